"""Git repositories, mirrored in the cache so that a machine without internet can resolve and build them."""

import logging
import re
import shutil
from pathlib import Path
from typing import NamedTuple

from rcclab.host import commands
from rcclab.host.lock import locked
from rcclab.overlay.cache import Cache, filling, lock_file, mark_used
from rcclab.overlay.engine import with_proxy
from rcclab_analysis.errors import CheckError, InputError

_PROBE_SECONDS = 30
_HASH = re.compile(r"[0-9a-fA-F]{7,40}")
_FULL_HASH = re.compile(r"[0-9a-f]{40}")
_SETTINGS = ("gc.auto=0", "maintenance.auto=false", "http.lowSpeedLimit=1", "http.lowSpeedTime=300")
_LIBRARY_FOLDER = "projects/rccl"


class Resolved(NamedTuple):
    commit: str
    stale: str | None = None
    """A warning, if the repository could not be reached and `commit` is only what the cache last saw."""


def resolve_ref(repo: str, ref: str, cache: Path, *, proxy: str | None = None) -> Resolved:
    """Return the full hash of a branch, tag or commit: as it is now, or offline as the cache last saw it."""
    return Resolved(ref) if is_pinned(ref) else _mirrored(repo, ref, Cache(cache).mirror(repo), proxy)


def resolve(repo: str, ref: str, cache: Path, *, proxy: str | None = None) -> str:
    """Like `resolve_ref`, but log the warning about a stale answer and return only the hash."""
    return _warned(resolve_ref(repo, ref, cache, proxy=proxy))


def _warned(resolved: Resolved) -> str:
    if resolved.stale:
        logging.getLogger(__name__).warning(resolved.stale)
    return resolved.commit


def is_pinned(ref: str) -> bool:
    return bool(_FULL_HASH.fullmatch(ref))


def checkout(repo: str, ref: str, cache: Path, *, proxy: str | None = None, submodules: bool = False) -> Path:
    """Return a read-only work tree in the cache. It keeps `.git`, which the banner's hash needs."""
    commit = resolve(repo, ref, cache, proxy=proxy)
    entry, mirror = Cache(cache).checkout(commit, submodules=submodules), Cache(cache).mirror(repo)
    if not entry.is_dir():
        _mirrored(repo, commit, mirror, proxy)
        with locked(lock_file(entry)):
            if not entry.is_dir():
                with filling(entry) as folder:
                    _git(folder, "init", "--quiet")
                    _git(folder, "fetch", "--quiet", "--depth=1", str(mirror.resolve()), commit)
                    _git(folder, "checkout", "--quiet", "--detach", commit)
                    if submodules:
                        _add_submodules(folder, repo, proxy)
    mark_used(entry)
    return entry


def cached_checkout(repo: str, ref: str, cache: Path) -> Path | None:
    """Return the tree that `checkout` made for the ref as the cache last saw it. It uses no network, and only reads."""
    commit = ref if is_pinned(ref) else _lookup(Cache(cache).mirror(repo), ref)
    entry = Cache(cache).checkout(commit, submodules=False) if commit else None
    return entry if entry and entry.is_dir() else None


def primus_checkout(repo: str, ref: str, cache: Path, *, proxy: str | None = None) -> Path:
    """Return a checkout of Primus that can start a run."""
    folder = checkout(repo, ref, cache, proxy=proxy)
    if not (folder / "primus-cli").is_file():
        raise InputError(f"Primus at {ref} has no primus-cli, which starts every run. Name a newer tag.")
    return folder


def commits_between(repo: str, good: str, bad: str, cache: Path) -> list[str]:
    """Return the commits after `good` up to and including `bad`, oldest first, along first parents."""
    mirror = Cache(cache).mirror(repo)
    first, last = (_warned(_mirrored(repo, ref, mirror, None)) for ref in (good, bad))
    if _git(mirror, "rev-list", "--max-count=1", f"{last}..{first}"):
        raise InputError(f"{good} is not an ancestor of {bad}. The good commit must come before the bad one.")
    return _git(mirror, "rev-list", "--first-parent", "--reverse", f"{first}..{last}").split()


def _mirrored(repo: str, ref: str, mirror: Path, proxy: str | None) -> Resolved:
    """Return the commit of `ref`, after fetching it into the mirror if need be."""
    if not re.fullmatch(r"[^\s:*?\[\\-][^\s:*?\[\\]*", ref):
        raise InputError(f"{ref!r} cannot be a commit, branch or tag. Give one of those.")
    commit = _lookup(mirror, ref)
    if commit and _HASH.fullmatch(ref) and commit.startswith(ref.lower()):
        return Resolved(commit)
    try:
        _update(repo, ref, mirror, proxy)
    except CheckError as error:
        if commit is None:
            raise InputError(
                f"{ref} is not in the cache, and {shown(repo)} cannot be read: {error}\nCheck the address, set the "
                "build's proxy, or run `rcclab overlay fetch SWEEP` on a machine that can reach it."
            ) from None
        stale = f"{shown(repo)} cannot be reached, so {ref} is taken as the cache last saw it: {commit[:12]}"
        return Resolved(commit, stale)
    if commit := _lookup(mirror, ref):
        return Resolved(commit)
    raise InputError(
        f"{shown(repo)} has no branch, tag or commit {ref}. If it once had, it is gone: name a tag or a commit, "
        "which last longer than branches."
    )


def shown(text: str) -> str:
    """Return text without the user and password of any URL in it."""
    return re.sub(r"(?<=://)[^/@\s]+@", "", text)


def _lookup(mirror: Path, ref: str) -> str | None:
    try:
        return _git(mirror, "rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}") if mirror.is_dir() else None
    except CheckError:
        return None


def _update(repo: str, ref: str, mirror: Path, proxy: str | None) -> None:
    # A firewall that drops packets would hold a fetch for many minutes, and a fetch can have no time limit.
    listing = _git(None, "ls-remote", "--symref", "--", repo, "HEAD", ref, proxy=proxy, timeout=_PROBE_SECONDS)
    wanted = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]
    if ref.startswith("refs/") and f"\t{ref}" in listing:
        wanted.append(f"+{ref}:{ref}")
    with locked(lock_file(mirror)):
        if not mirror.is_dir():
            if not Path(repo).exists():
                logging.getLogger(__name__).warning("mirroring %s in the cache, once", shown(repo))
            with filling(mirror) as folder:
                _git(folder, "init", "--quiet", "--bare")
                _git(folder, "config", "uploadpack.allowAnySHA1InWant", "true")
        fetch = ("fetch", "--quiet", "--no-write-fetch-head", "--update-shallow", "--prune", "--", repo)
        _git(mirror, *fetch, *wanted, proxy=proxy)
        if head := re.search(r"^ref: (\S+)\tHEAD$", listing, re.MULTILINE):
            _git(mirror, "symbolic-ref", "HEAD", head[1])
        if is_pinned(ref) and not _lookup(mirror, ref):  # On no branch, as a pull request's commit is.
            try:
                _git(mirror, *fetch, f"{ref}:refs/pinned/{ref}", proxy=proxy)
            except CheckError:
                return


def _add_submodules(folder: Path, repo: str, proxy: str | None) -> None:
    # Relative addresses start from the origin. Only a repository on this machine may name other local folders.
    settings = ["-c", f"remote.origin.url={repo}"]
    if Path(repo.removeprefix("file://")).exists():
        settings += ["-c", "protocol.file.allow=always"]
    within = _LIBRARY_FOLDER if (folder / _LIBRARY_FOLDER).is_dir() else "."
    try:
        _git(folder, *settings, "submodule", "--quiet", "update", "--init", "--recursive", "--", within, proxy=proxy)
    except CheckError as error:
        raise CheckError(
            f"the submodules of {shown(repo)} are not in the cache, and could not be fetched: {error}\n"
            "Set the build's proxy, or run `rcclab overlay fetch SWEEP` on a machine that can reach them."
        ) from None


def _git(folder: Path | None, *words: str, proxy: str | None = None, timeout: float | None = None) -> str:
    if not shutil.which("git"):
        raise InputError("git is not installed, and an overlay's sources need it. Install it, or load its module.")
    # A git hook or `git bisect run` exports these, and they would aim each command at the caller's repository.
    inherited = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    env = {name: value for name, value in with_proxy(proxy).items() if name not in inherited}
    argv = ["git", *(word for setting in _SETTINGS for word in ("-c", setting)), *words]
    try:
        done = commands.attempt(argv, cwd=folder, env=env | {"GIT_TERMINAL_PROMPT": "0"}, timeout=timeout)
    except commands.CommandTimeoutError:
        raise CheckError(f"no answer in {timeout} s") from None
    if done.returncode:
        raise CheckError(shown(done.stderr.strip()))
    return done.stdout.strip()
