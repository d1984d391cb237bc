"""Git repositories, mirrored in the cache so that a machine without internet can resolve and build them."""

import logging
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from rcclab.host import commands, logins, secrets
from rcclab.overlay.cache import MIRRORS, Cache, entry_lock, filling, mark_used
from rcclab_analysis.errors import CheckError, InputError, RcclabError

_PROBE_SECONDS = 30
_HASH = re.compile(r"[0-9a-fA-F]{7,40}")
_FULL_HASH = re.compile(r"[0-9a-f]{40}")
_USER = re.compile(r"(?<=://)[^/\s]+@")
_SETTINGS = ("gc.auto=0", "maintenance.auto=false", "http.lowSpeedLimit=1", "http.lowSpeedTime=300")
_OF_ANY_OWNER = "--upload-pack=git -c 'safe.directory=*' upload-pack"
"""Git distrusts a repository that another user owns, and a teammate may have made the mirror."""
LIBRARY_FOLDER = "projects/rccl"


def resolve(repo: str, ref: str, cache: Cache) -> str:
    """Return the full hash of a branch, tag or commit: as it is now, or offline as the cache last saw it."""
    return ref if _is_pinned(ref) else _mirrored(repo, ref, cache)


def checkout(repo: str, ref: str, cache: Cache, *, submodules: bool = False) -> Path:
    """Return a read-only work tree in the cache. It keeps `.git`, which the banner's hash needs."""
    commit = resolve(repo, ref, cache)
    entry, mirror = cache.checkout(commit, submodules=submodules), _mirror(repo, cache)
    if not entry.is_dir():
        _mirrored(repo, commit, cache)
        with entry_lock(entry):
            if not entry.is_dir():
                with filling(entry) as folder:
                    _git(folder, "init", "--quiet")
                    _git(folder, "fetch", "--quiet", "--depth=1", _OF_ANY_OWNER, str(mirror.resolve()), commit)
                    _git(folder, "checkout", "--quiet", "--detach", commit)
                    if submodules:
                        _add_submodules(folder, repo, cache)
    mark_used(entry)
    return entry


def cached_checkout(repo: str, ref: str, cache: Cache, *, submodules: bool = False) -> Path | None:
    """Return the tree that `checkout` made for the ref as the cache last saw it. It uses no network, and only reads."""
    commit = ref if _is_pinned(ref) else _lookup(_mirror(repo, cache), ref)
    entry = cache.checkout(commit, submodules=submodules) if commit else None
    return entry if entry and entry.is_dir() else None


def primus_checkout(repo: str, ref: str, cache: Cache) -> Path:
    """Return a checkout of Primus that can start a run."""
    folder = checkout(repo, ref, cache)
    if not (folder / "primus-cli").is_file():
        raise InputError(f"Primus at {ref} has no primus-cli, which starts every run. Name a newer tag.")
    return folder


def commits_between(repo: str, good: str, bad: str, cache: Cache) -> list[str]:
    """Return `good`, and the commits after it up to and including `bad`, along first parents."""
    mirror, first, last = _mirror(repo, cache), _mirrored(repo, good, cache), _mirrored(repo, bad, cache)
    if _git(mirror, "rev-list", "--max-count=1", f"{last}..{first}"):
        raise InputError(f"{good} is not an ancestor of {bad}. The good commit must come before the bad one.")
    return [first, *_git(mirror, "rev-list", "--first-parent", "--reverse", f"{first}..{last}").split()]


def tracked_files(checkout: Path, commit: str) -> set[tuple[str, str]]:
    """Return each file of a commit with the hash of its content. A submodule counts as one file."""
    entries = (entry.partition("\t") for entry in _git(checkout, "ls-tree", "-r", "-z", commit).split("\0") if entry)
    return {(path, about) for about, _, path in entries}


def subject(repo: str, commit: str, cache: Cache) -> str:
    return _git(_mirror(repo, cache), "log", "--max-count=1", "--no-show-signature", "--format=%s", commit)


def uncommitted(repo: str) -> list[Path]:
    """Return the tracked files that have changed, if `repo` is a work tree on this machine."""
    folder = _as_folder(repo)
    with suppress(RcclabError, OSError):
        if (folder / ".git").exists():
            listed = _git(folder, "--no-optional-locks", "diff", "--name-only", "-z", "HEAD", timeout=_PROBE_SECONDS)
            return [folder.resolve() / name for name in listed.split("\0") if name]
    return []


def uncommitted_at(repo: str, ref: str) -> list[Path]:
    """Return the changed files of a work tree on this machine, if `ref` names what it has checked out."""
    if changed := uncommitted(repo):
        with suppress(RcclabError):
            branch = _git(_as_folder(repo), "rev-parse", "--symbolic-full-name", "HEAD")
            return changed if ref in ("HEAD", "@", branch, branch.removeprefix("refs/heads/")) else []
    return []


def shown(text: str) -> str:
    """Return text without the user and password of any URL in it."""
    return secrets.hidden(_USER.sub("", text))


def without_login(repo: str) -> str:
    return _USER.sub("", repo, count=1) if repo.lower().startswith(("http://", "https://")) else repo


def _is_pinned(ref: str) -> bool:
    return bool(_FULL_HASH.fullmatch(ref))


def _as_folder(repo: str) -> Path:
    """It exists only if the repository is on this machine."""
    return Path(repo.removeprefix("file://"))


def _mirror(repo: str, cache: Cache) -> Path:
    return cache.mirror(without_login(repo))


def _mirrored(repo: str, ref: str, cache: Cache) -> str:
    """Return the commit of `ref`, after fetching it into the mirror if need be."""
    if "..." in ref:
        return _merge_base(repo, ref, cache)
    if not re.fullmatch(r"[^\s:*?\[\\-][^\s:*?\[\\]*", ref):
        raise InputError(f"{ref!r} cannot be a commit, branch or tag. Give one of those.")
    mirror = _mirror(repo, cache)
    commit = _lookup(mirror, ref)
    if commit and _HASH.fullmatch(ref) and commit.startswith(ref.lower()):
        return commit
    try:
        listing = _remote_refs(repo, ref, cache)
    except CheckError as error:
        if commit is None:
            raise InputError(
                f"{ref} is not in the cache, and {shown(repo)} cannot be read: {error}\nCheck the address, set the "
                "build's proxy, or run `rcclab overlay fetch SWEEP` on a machine that can reach it."
            ) from None
        cache.warn(f"{shown(repo)} cannot be reached, so {ref} is taken as the cache last saw it: {commit[:12]}")
        return commit
    try:
        _fetch(repo, ref, listing, cache)
    except (CheckError, OSError) as error:
        # The repository has answered, so the cache's commit may stand only if it is the one listed. That is how a
        # cache serves a user who may only read it.
        if not re.search(rf"(?m)^{_lookup(mirror, ref)}\t\S*\b{re.escape(ref)}(\^{{}})?$", listing):
            raise CheckError(
                f"{ref} of {shown(repo)} could not be fetched into {mirror}: {error}\nCheck that you may write there "
                "and that the disk has room. If that folder is damaged, delete it."
            ) from None
    # Only a repository itself knows its `origin/main`, or a HEAD that is on no branch.
    if not _is_pinned(ref) and (commit := _lookup(_as_folder(repo), ref)):
        return _mirrored(repo, commit, cache)
    if commit := _lookup(mirror, ref):
        return commit
    raise InputError(
        f"{shown(repo)} has no branch, tag or commit {ref}. If it once had, it is gone: name a tag or a commit, "
        "which last longer than branches."
    )


def _merge_base(repo: str, ref: str, cache: Cache) -> str:
    """Resolve `A...B` as `git checkout` does."""
    first, _, second = ref.partition("...")
    ends = [_mirrored(repo, end or "HEAD", cache) for end in (first, second)]
    try:
        return _git(_mirror(repo, cache), "merge-base", *ends)
    except CheckError:
        raise InputError(
            f"{first} and {second} have no merge base in {shown(repo)}. If it is a shallow clone, deepen it."
        ) from None


def _login(repo: str) -> dict[str, str]:
    """Return the variables that make git log in to the repository's host. An address would show in `ps`."""
    host = re.match(r"https?://[^/]+@[^/]+/", repo, re.IGNORECASE)
    if not host:
        return {}
    user, _, password = logins.reveal(host[0].partition("://")[2].rpartition("@")[0]).partition(":")
    number, key = int(os.environ.get("GIT_CONFIG_COUNT") or 0), f"credential.{without_login(host[0])}.helper"
    return {
        "GIT_CONFIG_COUNT": str(number + 2),
        f"GIT_CONFIG_KEY_{number}": key,
        f"GIT_CONFIG_VALUE_{number}": "",  # Drops the user's own helpers, which would store the password.
        f"GIT_CONFIG_KEY_{number + 1}": key,
        f"GIT_CONFIG_VALUE_{number + 1}": """!f() { printf '%s\\n' "$RCCLAB_GIT_CREDENTIAL"; }; f""",
        "RCCLAB_GIT_CREDENTIAL": f"username={unquote(user)}\npassword={unquote(password)}",
    }


def _lookup(mirror: Path, ref: str) -> str | None:
    try:
        return _git(mirror, "rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}") if mirror.is_dir() else None
    except CheckError:
        return None


def _remote_refs(repo: str, ref: str, cache: Cache) -> str:
    # A firewall that drops packets would hold a fetch for many minutes, and a fetch can have no time limit.
    words = ("ls-remote", "--symref", "--", logins.reveal(without_login(repo)), "HEAD", ref, f"{ref}^{{}}")
    return _git(None, *words, access=cache.proxy_env | _login(repo), timeout=_PROBE_SECONDS)


def _fetch(repo: str, ref: str, listing: str, cache: Cache) -> None:
    mirror, address = _mirror(repo, cache), logins.reveal(without_login(repo))
    access = cache.proxy_env | _login(repo)
    wanted = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]
    whole = f"refs/{ref.removeprefix('refs/')}"  # Neither branch nor tag, as `pull/7/head` is.
    if not whole.startswith(("refs/heads/", "refs/tags/")) and f"\t{whole}\n" in f"{listing}\n":
        wanted.append(f"+{whole}:{whole}")
    with entry_lock(mirror):
        if not mirror.is_dir():
            if not Path(repo).exists():
                logging.getLogger(__name__).warning("mirroring %s in the cache, once", shown(repo))
            with filling(mirror) as folder:
                _git(folder, "init", "--quiet", "--bare")
                _git(folder, "config", "uploadpack.allowAnySHA1InWant", "true")
        for left in mirror.rglob("*.lock"):  # Only a git that was killed leaves one, since we hold the mirror.
            left.unlink(missing_ok=True)
        fetch = ("fetch", "--quiet", "--no-write-fetch-head", "--update-shallow", "--prune", "--", address)
        _git(mirror, *fetch, *wanted, access=access)
        if head := re.search(r"^ref: (\S+)\tHEAD$", listing, re.MULTILINE):
            _git(mirror, "symbolic-ref", "HEAD", head[1])
        if _is_pinned(ref) and not _lookup(mirror, ref):  # On no branch, as a pull request's commit is.
            with suppress(CheckError):
                _git(mirror, *fetch, f"{ref}:refs/pinned/{ref}", access=access)


def _add_submodules(folder: Path, repo: str, cache: Cache) -> None:
    # Relative addresses start from the origin. Only a repository on this machine may name other local folders.
    settings = ["-c", f"remote.origin.url={without_login(repo)}"]
    if _as_folder(repo).exists():
        settings += ["-c", "protocol.file.allow=always"]
    within = LIBRARY_FOLDER if (folder / LIBRARY_FOLDER).is_dir() else "."
    try:
        update = ("submodule", "--quiet", "update", "--init", "--recursive", "--", within)
        _git(folder, *settings, *update, access=cache.proxy_env | _login(repo))
    except CheckError as error:
        raise CheckError(
            f"the submodules of {shown(repo)} are not in the cache, and could not be fetched: {error}\n"
            "Set the build's proxy, or run `rcclab overlay fetch SWEEP` on a machine that can reach them."
        ) from None


def _git(folder: Path | None, *words: str, access: dict[str, str] | None = None, timeout: float | None = None) -> str:
    """`access` holds the variables by which git reaches a server."""
    if not shutil.which("git"):
        raise InputError("git is not installed, and an arm's sources need it. Install it, or load its module.")
    # A git hook or `git bisect run` exports these, and they would aim each command at the caller's repository.
    inherited = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    env = {name: value for name, value in os.environ.items() if name not in inherited}
    env |= {"GIT_TERMINAL_PROMPT": "0", **(access or {})}
    if folder and folder.parent.name == MIRRORS:
        env["GIT_DIR"] = "."  # Git asks who owns a repository only when it has to look for one.
    argv = ["git", *(word for setting in _SETTINGS for word in ("-c", setting)), *words]
    try:
        done = commands.attempt(argv, cwd=folder, env=env, timeout=timeout)
    except commands.CommandTimeoutError:
        raise CheckError(f"no answer in {timeout} s") from None
    if done.returncode:
        raise CheckError(shown(done.stderr.strip()))
    return done.stdout.strip()
