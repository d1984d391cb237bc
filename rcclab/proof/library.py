"""Which library each rank had mapped, by content. ON and OFF builds print the same banner, so that is not enough."""

from collections.abc import Iterator, Sequence

from rcclab.proof.observations import Finding, RankObservation, RunObservations
from rcclab_analysis.results.plan import Arm
from rcclab_analysis.results.records import Build

_SOURCE_KEYS = ("overlay.repo", "overlay.commit", "overlay.cmake", "overlay.gpu_targets")
_SAME_ADVICE = (
    "Check each arm's library with `rcclab overlay inspect`. If they are meant to be one, set `same_library: true`."
)


def findings(run: RunObservations) -> Iterator[Finding]:
    yield from _one_image(run.ranks)
    yield _mapped(run)
    if run.build and run.build.commit:
        yield _banner(run.build.commit, run.ranks)
    if not run.launch.same_library:
        claims = [claim(arm) for arm in run.plan.arms]
        for other in (other for other in run.others if claims[other] != claims[run.arm]):
            finding = _distinct(run, other)
            # A row shows its two arms' checks, so with more arms a run keeps only the one that is about its row.
            if finding.outcome == "failed" or other == 0 or len(claims) == 2:
                yield finding


def claim(arm: Arm) -> tuple[str | None, ...]:
    """Return the library that an arm names. Arms that differ only in env, rdma-core or Primus name the same one."""
    settings = arm.settings
    if settings.get("library", "stock") != "stock":
        return ("file", settings["library"])
    if "overlay.commit" in settings and "library" not in settings:
        return ("built", *(settings.get(key) for key in _SOURCE_KEYS))
    return ("stock", settings.get("image"))


def wrapper_note(run: RunObservations) -> str | None:
    """Warn when a fault-injection build never installed its wrappers. They wrap RDMA calls, so one node has none."""
    if not (run.build and run.build.fault_injection) or run.cell.nodes == 1:
        return None
    if any(rank.facts.fault_wrappers for rank in run.ranks):
        return None
    note = (
        "this build has fault injection, but its wrappers never announced themselves. Newer RCCL installs them only "
        "when RCCL_NET_IB_FAULT_INJECTION (earlier, RCCL_INJECT_FAULTS) is not 0"
    )
    verbose = run.program.env.get("NCCL_DEBUG", "").upper() in ("INFO", "TRACE")
    return note if verbose else f"{note}, and says so only at NCCL_DEBUG=INFO"


def _one_image(ranks: Sequence[RankObservation]) -> Iterator[Finding]:
    first = ranks[0]
    if odd := next((rank for rank in ranks if rank.image_id != first.image_id), None):
        detail = f"{first.name} ran image {_short(first.image_id)}, and {odd.name} ran {_short(odd.image_id)}"
        advice = "The tag means different images on these nodes. Name the image by digest, or pull it again on each."
        yield Finding("image", "failed", detail, "wrong-library", odd.rank, advice)


def _mapped(run: RunObservations) -> Finding:
    name, expected = run.launch.library_name, run.build.sha256s if run.build else ()
    for rank in run.ranks:
        if fault := _mapping_fault(run, rank, expected):
            return Finding("library", "failed", f"{rank.name} {fault}", "wrong-library", rank.rank)
    contents = [{library.sha256 for library in rank.probe.libraries} for rank in run.ranks]
    if unseen := next((rank for rank, own in zip(run.ranks, contents, strict=True) if not own or None in own), None):
        why = f"it mapped no {name}" if unseen.probe.training and not unseen.probe.libraries else "it could not be read"
        return Finding("library", "unchecked", f"no library was seen on {unseen.name}: {why}")
    hashes = ", ".join(sorted(_short(digest) for digest in set().union(*contents)))
    if expected:
        return Finding("library", "proved", f"every rank mapped the arm's own {name} (sha256 {hashes})")
    if odd := next((rank for rank, own in zip(run.ranks, contents, strict=True) if not own & contents[0]), None):
        detail = f"{odd.name} and {run.ranks[0].name} mapped different files as {name} (sha256 {hashes})"
        return Finding("library", "failed", detail, "wrong-library", odd.rank)
    return Finding("library", "proved", f"every rank mapped the same stock {name} (sha256 {hashes})")


def _mapping_fault(run: RunObservations, rank: RankObservation, expected: Sequence[str]) -> str | None:
    if not expected or not run.build:
        return None
    probe, name = rank.probe, run.launch.library_name
    for library in probe.libraries:
        if library.sha256 and library.sha256 not in expected:
            return f"mapped {library.path} (sha256 {_short(library.sha256)}), not the arm's {_short(expected[0])}"
    preloaded = run.build.library and not run.build.image
    if preloaded and probe.trainer_without_library:
        return f"trained without the arm's {name}: a launcher dropped LD_PRELOAD, or the file cannot be loaded"
    communicates = run.cell.nodes > 1 or run.launch.site.gpus > 1
    if communicates and probe.training and not probe.libraries:
        return f"trained with no {name} mapped, so the arm's library played no part"
    return None


def _banner(commit: str, ranks: Sequence[RankObservation]) -> Finding:
    printed = [(rank, rank.facts.banner_commit) for rank in ranks if rank.facts.banner_commit]
    for rank, seen in printed:
        if not commit.startswith(seen.lower()):
            detail = f"{rank.name} printed the banner of commit {seen}, not {commit[:12]}"
            return Finding("banner", "failed", detail, "wrong-library", rank.rank)
    if len(printed) < len(ranks):
        detail = f"{len(printed)} of {len(ranks)} ranks printed a version banner; all do at NCCL_DEBUG=INFO"
        return Finding("banner", "unchecked", detail)
    return Finding("banner", "proved", f"every rank's banner names commit {commit[:12]}")


def _distinct(run: RunObservations, other: int) -> Finding:
    arms = f"{run.plan.arms[min(other, run.arm)].name} and {run.plan.arms[max(other, run.arm)].name}"
    theirs = run.others[other]
    seen = _identities(run.ranks), _identities(theirs)
    built = _built_identities(run.build), _built_identities(run.builds[other])
    one_image = run.ranks[0].image_id is not None and run.ranks[0].image_id == theirs[0].image_id
    if shared := (seen[0] or built[0]) & (seen[1] or built[1]):
        detail = f"{arms} claim different libraries, and have the same one ({max(shared)})"
    elif one_image and not all(seen):
        detail = f"{arms} claim different libraries, and ran the same image ({_short(theirs[0].image_id)})"
    elif all(seen):
        return Finding("distinct", "proved", f"{arms} mapped different libraries")
    else:
        return Finding("distinct", "unchecked", f"{arms} were not both seen to map a library")
    return Finding("distinct", "failed", detail, "wrong-library", advice=_SAME_ADVICE)


def _identities(ranks: Sequence[RankObservation]) -> set[str]:
    """The swap changes a file's hash and keeps its build id, so either one makes two files the same library."""
    libraries = [library for rank in ranks for library in rank.probe.libraries]
    return _named([library.sha256 for library in libraries], [library.build_id for library in libraries])


def _built_identities(build: Build | None) -> set[str]:
    return _named(build.sha256s, [build.build_id]) if build else set()


def _named(hashes: Sequence[str | None], build_ids: Sequence[str | None]) -> set[str]:
    return {f"sha256 {_short(one)}" for one in hashes if one} | {f"build id {_short(one)}" for one in build_ids if one}


def _short(digest: str | None) -> str:
    return (digest or "?").removeprefix("sha256:")[:12]
