"""Which library each rank had mapped, by content. ON and OFF builds print the same banner, so that is not enough."""

from collections.abc import Iterator, Sequence

from rcclab.proof.observations import Finding, RankObservation, RunObservations
from rcclab_analysis.results.plan import Arm
from rcclab_analysis.results.records import Build

_SOURCE_KEYS = ("overlay.repo", "overlay.commit", "overlay.cmake", "overlay.gpu_targets")
_SAME_ADVICE = (
    "Check each arm's library with `rcclab overlay inspect`. If they are meant to be one, set `same_library: true`."
)


def findings(case: RunObservations) -> Iterator[Finding]:
    yield from _one_image(case.witnesses)
    yield _mapped(case)
    if case.build and case.build.commit:
        yield _banner(case.build.commit, case.witnesses)
    if not case.launch.same_library:
        claims = [claim(arm) for arm in case.plan.arms]
        for other in (other for other in case.others if claims[other] != claims[case.arm]):
            finding = _distinct(case, other)
            # A row shows its two arms' checks, so with more arms a run keeps only the one that is about its row.
            if finding.outcome == "failed" or other == 0 or len(claims) == 2:
                yield finding


def claim(arm: Arm) -> tuple[str | None, ...]:
    """What an arm says that its library is. Arms that differ only in env, rdma-core or Primus claim the same one."""
    settings = arm.settings
    if settings.get("library", "stock") != "stock":
        return ("file", settings["library"])
    if "overlay.commit" in settings and "library" not in settings:
        return ("built", *(settings.get(key) for key in _SOURCE_KEYS))
    return ("stock", settings.get("image"))


def wrapper_note(case: RunObservations) -> str | None:
    """The wrappers sit on the verbs calls, which one node never makes."""
    if not (case.build and case.build.fault_injection) or case.cell.nodes == 1:
        return None
    if any(witness.facts.fault_wrappers for witness in case.witnesses):
        return None
    note = (
        "this build has fault injection, but its wrappers never announced themselves. Newer RCCL installs them only "
        "when RCCL_NET_IB_FAULT_INJECTION (earlier, RCCL_INJECT_FAULTS) is not 0"
    )
    verbose = case.program.env.get("NCCL_DEBUG", "").upper() in ("INFO", "TRACE")
    return note if verbose else f"{note}, and says so only at NCCL_DEBUG=INFO"


def _one_image(witnesses: Sequence[RankObservation]) -> Iterator[Finding]:
    first = witnesses[0]
    if odd := next((witness for witness in witnesses if witness.image_id != first.image_id), None):
        detail = f"{first.name} ran image {_short(first.image_id)}, and {odd.name} ran {_short(odd.image_id)}"
        advice = "The tag means different images on these nodes. Name the image by digest, or pull it again on each."
        yield Finding("image", "failed", detail, "wrong-library", odd.rank, advice)


def _mapped(case: RunObservations) -> Finding:
    name, expected = case.launch.library_name, case.build.sha256s if case.build else ()
    for witness in case.witnesses:
        if fault := _mapping_fault(case, witness, expected):
            return Finding("library", "failed", f"{witness.name} {fault}", "wrong-library", witness.rank)
    contents = [{library.sha256 for library in witness.probe.libraries} for witness in case.witnesses]
    if unseen := next((w for w, own in zip(case.witnesses, contents, strict=True) if not own or None in own), None):
        why = f"it mapped no {name}" if unseen.probe.training and not unseen.probe.libraries else "it could not be read"
        return Finding("library", "unchecked", f"no library was seen on {unseen.name}: {why}")
    hashes = ", ".join(sorted(_short(digest) for digest in set().union(*contents)))
    if expected:
        return Finding("library", "proved", f"every rank mapped the arm's own {name} (sha256 {hashes})")
    if odd := next((w for w, own in zip(case.witnesses, contents, strict=True) if not own & contents[0]), None):
        detail = f"{odd.name} and {case.witnesses[0].name} mapped different files as {name} (sha256 {hashes})"
        return Finding("library", "failed", detail, "wrong-library", odd.rank)
    return Finding("library", "proved", f"every rank mapped the same stock {name} (sha256 {hashes})")


def _mapping_fault(case: RunObservations, witness: RankObservation, expected: Sequence[str]) -> str | None:
    if not expected or not case.build:
        return None
    probe, name = witness.probe, case.launch.library_name
    for library in probe.libraries:
        if library.sha256 and library.sha256 not in expected:
            return f"mapped {library.path} (sha256 {_short(library.sha256)}), not the arm's {_short(expected[0])}"
    preloaded = case.build.library and not case.build.image
    if preloaded and probe.trainer_without_library:
        return f"trained without the arm's {name}: a launcher dropped LD_PRELOAD, or the file cannot be loaded"
    communicates = case.cell.nodes > 1 or case.launch.site.gpus > 1
    if communicates and probe.training and not probe.libraries:
        return f"trained with no {name} mapped, so the arm's library played no part"
    return None


def _banner(commit: str, witnesses: Sequence[RankObservation]) -> Finding:
    printed = [(witness, witness.facts.banner_commit) for witness in witnesses if witness.facts.banner_commit]
    for witness, seen in printed:
        if not commit.startswith(seen.lower()):
            detail = f"{witness.name} printed the banner of commit {seen}, not {commit[:12]}"
            return Finding("banner", "failed", detail, "wrong-library", witness.rank)
    if len(printed) < len(witnesses):
        detail = f"{len(printed)} of {len(witnesses)} ranks printed a version banner; all do at NCCL_DEBUG=INFO"
        return Finding("banner", "unchecked", detail)
    return Finding("banner", "proved", f"every rank's banner names commit {commit[:12]}")


def _distinct(case: RunObservations, other: int) -> Finding:
    arms = f"{case.plan.arms[min(other, case.arm)].name} and {case.plan.arms[max(other, case.arm)].name}"
    theirs = case.others[other]
    seen = _identities(case.witnesses), _identities(theirs)
    built = _built_identities(case.build), _built_identities(case.builds[other])
    one_image = case.witnesses[0].image_id is not None and case.witnesses[0].image_id == theirs[0].image_id
    if shared := (seen[0] or built[0]) & (seen[1] or built[1]):
        detail = f"{arms} claim different libraries, and have the same one ({max(shared)})"
    elif one_image and not all(seen):
        detail = f"{arms} claim different libraries, and ran the same image ({_short(theirs[0].image_id)})"
    elif all(seen):
        return Finding("distinct", "proved", f"{arms} mapped different libraries")
    else:
        return Finding("distinct", "unchecked", f"{arms} were not both seen to map a library")
    return Finding("distinct", "failed", detail, "wrong-library", advice=_SAME_ADVICE)


def _identities(witnesses: Sequence[RankObservation]) -> set[str]:
    """The swap changes a file's hash and keeps its build id, so either one makes two files the same library."""
    libraries = [library for witness in witnesses for library in witness.probe.libraries]
    return _named([library.sha256 for library in libraries], [library.build_id for library in libraries])


def _built_identities(build: Build | None) -> set[str]:
    return _named(build.sha256s, [build.build_id]) if build else set()


def _named(hashes: Sequence[str | None], build_ids: Sequence[str | None]) -> set[str]:
    return {f"sha256 {_short(one)}" for one in hashes if one} | {f"build id {_short(one)}" for one in build_ids if one}


def _short(digest: str | None) -> str:
    return (digest or "?").removeprefix("sha256:")[:12]
