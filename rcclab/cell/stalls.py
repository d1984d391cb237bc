"""Say which kind of stall a run is in, and add what the evidence shows of it. This is pure."""

from msgspec.structs import replace

from rcclab.cell.rank_state import Ranks
from rcclab_analysis.results.hang import Hang
from rcclab_analysis.runs.ending import Ending
from rcclab_analysis.wording import counted, duration


def explain_stall(ranks: Ranks, now: float, quiet: float) -> Ending:
    """`quiet` is the time since the last step, or since the start where none came."""
    evidence = tuple(line for rank in ranks for _, line in list(rank.waits.values())[:1])[:4]
    if full := ranks.where(rank.samples_at_limit for rank in ranks):
        count, limit = ranks[full[0]].files or (0, 0)
        detail = ranks.about(full[0], f"it has {count} files open, and its limit is {limit}")
        return Ending("stall", "too-many-open-files", detail, full[0], evidence=evidence)
    progress = [rank.progress for rank in ranks if rank.progress]
    if evidence:
        oldest = min(began for rank in ranks for began, _ in rank.waits.values())
        cause, detail = "clique-stall", f"a clique wait did not clear in {duration(now - oldest)}"
    elif progress:
        cause, detail = "step-stall", f"no next step for {duration(quiet)}"
        if restarts := max(each.count.falls for each in progress):
            detail += f", and its step numbers had gone back {counted(restarts, 'time')}"
    else:
        cause, detail = "startup-stall", f"no first step after {duration(quiet)}"
    return Ending("stall", cause, detail, evidence=evidence)


def with_hang(ending: Ending, hang: Hang, ranks: Ranks) -> Ending:
    """A rank that has not exited may only be waiting, so the hang's culprit replaces the ending's rank."""
    if ending.cause == "too-many-open-files":
        return ending
    detail = ending.detail
    if hang.culprits and ending.kind != "crash":
        detail += f"; the others wait for {ranks.named(hang.culprits)}"
    general = ending.kind == "shutdown-hang" and hang.kind in ("late", "stuck")
    return replace(
        ending,
        cause=hang.cause or ending.cause,
        detail=detail,
        rank=next(iter(hang.culprits), None),
        advice=ending.advice if general else hang.advice or ending.advice,
        hang=hang,
    )
