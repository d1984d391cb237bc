"""Which library each rank had mapped, by content. ON and OFF builds print the same banner, so that is not enough."""

from collections.abc import Iterator, Sequence

from rcclab.proof.observations import ProofResult, RankObservation, RunObservations
from rcclab_analysis.results.records import Build
from rcclab_analysis.verdict.libraries import SAME_LIBRARY_ADVICE, Identity, claim, distinct, identity, short_digest


def findings(run: RunObservations) -> Iterator[ProofResult]:
    yield from _one_image(run.ranks)
    yield _mapped(run)
    if run.build and run.build.commit:
        yield _banner(run.build.commit, run.ranks)
    yield from _distinct(run)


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


def _one_image(ranks: Sequence[RankObservation]) -> Iterator[ProofResult]:
    first = ranks[0]
    if odd := next((rank for rank in ranks if rank.image_id != first.image_id), None):
        detail = (
            f"{first.name} ran image {short_digest(first.image_id)}, and {odd.name} ran {short_digest(odd.image_id)}"
        )
        advice = "The tag means different images on these nodes. Name the image by digest, or pull it again on each."
        yield ProofResult("image", "failed", detail, "wrong-library", odd.rank, advice)


def _mapped(run: RunObservations) -> ProofResult:
    name, expected = run.launch.library_name, run.build.sha256s if run.build else ()
    for rank in run.ranks:
        if run.build and expected and (fault := _mapping_fault(run, run.build, rank)):
            return ProofResult("library", "failed", f"{rank.name} {fault}", "wrong-library", rank.rank)
    for rank in run.ranks:
        if why := _why_unseen(rank, name):
            return ProofResult("library", "unchecked", f"no library was seen on {rank.name}: {why}")
    contents = [{library.sha256 for library in rank.libraries} for rank in run.ranks]
    hashes = ", ".join(sorted(short_digest(digest) for digest in set().union(*contents)))
    if expected:
        return ProofResult("library", "proved", f"every rank mapped the arm's own {name} (sha256 {hashes})")
    if odd := next((rank for rank, own in zip(run.ranks, contents, strict=True) if not own & contents[0]), None):
        detail = f"{odd.name} and {run.ranks[0].name} mapped different files as {name} (sha256 {hashes})"
        return ProofResult("library", "failed", detail, "wrong-library", odd.rank)
    return ProofResult("library", "proved", f"every rank mapped the same stock {name} (sha256 {hashes})")


def _why_unseen(rank: RankObservation, name: str) -> str | None:
    trainer, logged = rank.trainer, rank.logged_library
    if not trainer.libraries_known:
        return trainer.doubt
    if not trainer.libraries:
        return f"its trainer mapped no {name}"
    if logged and not any(library.sha256 == logged.sha256 for library in trainer.libraries):
        return f"its log names {logged.path}, which its trainer was not seen to map"
    return None if all(library.sha256 for library in rank.libraries) else "the file could not be read"


def _mapping_fault(run: RunObservations, build: Build, rank: RankObservation) -> str | None:
    trainer, name, logged = rank.trainer, run.launch.library_name, rank.logged_library
    own = f"the arm's {short_digest(build.sha256s[0])}"
    preloaded = build.library and not build.image
    # In an image, a path that could not be read may still be a link to the arm's file.
    if logged and logged.sha256 not in build.sha256s and (logged.sha256 or preloaded) and logged.path != build.library:
        return f"ran {logged.path} by its own log, which is not {own}"
    for library in rank.libraries:
        if library.sha256 and library.sha256 not in build.sha256s:
            return f"mapped {library.path} (sha256 {short_digest(library.sha256)}), not {own}"
    if preloaded and trainer.trainer_without_library:
        return f"trained without the arm's {name}: a launcher dropped LD_PRELOAD, or the file cannot be loaded"
    communicates = run.cell.nodes > 1 or run.launch.site.gpus > 1
    if communicates and trainer.libraries_known and not trainer.libraries:
        return f"trained with no {name} mapped, so the arm's library played no part"
    return None


def _banner(commit: str, ranks: Sequence[RankObservation]) -> ProofResult:
    printed = [(rank, rank.facts.banner_commit) for rank in ranks if rank.facts.banner_commit]
    for rank, seen in printed:
        if not commit.startswith(seen.lower()):
            detail = f"{rank.name} printed the banner of commit {seen}, not {commit[:12]}"
            return ProofResult("banner", "failed", detail, "wrong-library", rank.rank)
    if len(printed) < len(ranks):
        detail = f"{len(printed)} of {len(ranks)} ranks printed a version banner; all do at NCCL_DEBUG=INFO"
        return ProofResult("banner", "unchecked", detail)
    if bare := next((rank for rank in ranks if rank.trainer.libraries_known and not rank.trainer.libraries), None):
        return ProofResult(
            "banner", "unchecked", f"the banner on {bare.name} is not its trainer's, which had no library"
        )
    return ProofResult("banner", "proved", f"every rank's banner names commit {commit[:12]}")


def _distinct(run: RunObservations) -> Iterator[ProofResult]:
    """With more than two arms, a run may be good in one row and not in another, so only the row is judged."""
    arms = run.plan.arms
    other = 1 - run.arm
    if run.plan.same_library or len(arms) != 2 or other not in run.others or claim(arms[0]) == claim(arms[1]):
        return
    names = f"{arms[0].name} and {arms[1].name}"
    check = distinct(names, _identity(run.ranks, run.build), _identity(run.others[other], run.builds[other]))
    yield ProofResult(check.name, check.outcome, check.detail, "wrong-library", advice=SAME_LIBRARY_ADVICE)


def _identity(ranks: Sequence[RankObservation], build: Build | None) -> Identity:
    return identity((library for rank in ranks for library in rank.libraries), ranks[0].image_id, build)
