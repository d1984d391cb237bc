"""Turn the evidence of a stall into its answer. This is pure.

A culprit is a process that others wait for, and that does not itself wait. Where the evidence leaves a doubt, nobody is
named: the groups of stacks still show where everyone is.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rcclab_analysis.hangs.evidence import RankEvidence
from rcclab_analysis.hangs.ledger import OpenCollective
from rcclab_analysis.hangs.names import POINT_TO_POINT
from rcclab_analysis.hangs.sentences import Conclusion, advice_for, state_text, summary_of
from rcclab_analysis.hangs.stacks import frame_text
from rcclab_analysis.hangs.standing import ProcessStanding, having, standings_of
from rcclab_analysis.results.hang import Hang, HangKind, StackGroup
from rcclab_analysis.wording import printable

_MOST_STACKS = 32
"""The groups after these keep only their line."""


def explain_hang(ranks: Sequence[RankEvidence], *, moving: bool = False, starting: bool = False) -> Hang:
    """Nobody is named in a live run that is `moving`, or that is `starting` and has a rank at work."""
    everyone = standings_of(ranks)
    at_work = (one.state == "compiling" or (one.process.busy and one.state != "waiting") for one in everyone)
    moving = moving or (starting and any(at_work))
    kind, culprits = ("moving", []) if moving else _decide(everyone)
    collective = None if moving else _awaited(kind, everyone, culprits)
    conclusion = Conclusion(kind, culprits, everyone, collective)
    return Hang(
        kind=kind,
        culprits=tuple(sorted({culprit.rank.rank for culprit in culprits})),
        collective=collective.name if collective else None,
        sequence=collective.sequence if collective else None,
        summary=printable(summary_of(conclusion)),
        advice=advice_for(conclusion),
        groups=_groups(everyone, culprits),
        sources=tuple(_sources(ranks, everyone)),
    )


def _decide(everyone: Sequence[ProcessStanding]) -> tuple[HangKind, list[ProcessStanding]]:
    waiting = having(everyone, "waiting")
    ended: tuple[tuple[HangKind, list[ProcessStanding]], ...] = (
        ("dead", having(everyone, "killed")),
        ("stopped", having(everyone, "stopped")),
        ("dead", having(everyone, "gone") if waiting else []),
        ("silent", _if_few(having(everyone, "silent"), everyone)),
        ("raised", having(everyone, "raised")),
    )
    for kind, found in ended:
        if found:
            return kind, found if len(found) < len(everyone) else []
    if callers := [one for one in everyone if one.called]:
        return "mismatch", _outvoted(callers)
    if not waiting:
        return _with_no_waiter(everyone)
    if all(one.all_entered for one in waiting):
        return "network", []
    if len(waiting) == len(everyone):
        return "network" if _wait_together(everyone) else "deadlock", []
    free = [one for one in everyone if one.state != "waiting"]
    return _among_the_free([one for one in free if one.missed] or free, everyone)


def _among_the_free(
    free: Sequence[ProcessStanding], everyone: Sequence[ProcessStanding]
) -> tuple[HangKind, list[ProcessStanding]]:
    """Choose among the processes that do not wait. The surer it is that one needs no other, the earlier it comes."""
    if occupied := having(free, "working", "sleeping"):
        return _late(occupied if _one_place(occupied) or not having(free, "sleeping") else [])  # It may be a poll.
    if compiling := having(free, "compiling"):
        return "compiling", compiling
    if blocked := having(free, "blocked", "polling"):
        sure = _one_place(blocked) and all(one.missed or not one.in_doubt for one in blocked)
        return _late(_if_few(blocked, everyone) if sure else [])
    if unseen := having(free, "unseen", "silent"):
        return _late(_if_few(unseen, everyone) if all(one.missed for one in unseen) else [])
    return "ahead", _if_few(having(free, "finished"), everyone)


def _with_no_waiter(everyone: Sequence[ProcessStanding]) -> tuple[HangKind, list[ProcessStanding]]:
    left = [one for one in everyone if one.state != "finished"]
    if having(left, "compiling"):
        return "compiling", []
    if not left or not left[0].place or not _one_place(left):
        return "unclear", []
    if len(left) == len(everyone):
        return "stuck", []
    return _late(left if all(one.state in ("working", "sleeping") for one in left) else [])


def _late(culprits: list[ProcessStanding]) -> tuple[HangKind, list[ProcessStanding]]:
    return "late" if culprits else "unclear", culprits


def _if_few(some: list[ProcessStanding], everyone: Sequence[ProcessStanding]) -> list[ProcessStanding]:
    """When most ranks did not come, it is as likely that the few called what they should not have."""
    return some if 2 * len(some) <= len(everyone) else []


def _one_place(some: Sequence[ProcessStanding]) -> bool:
    return len({one.place for one in some}) == 1


def _wait_together(everyone: Sequence[ProcessStanding]) -> bool:
    collectives = {one.collective for one in everyone}
    if any(one.missed for one in everyone) or any(one and one.name in POINT_TO_POINT for one in collectives):
        return False
    return len(collectives) == 1 and _one_place(everyone)


def _outvoted(callers: Sequence[ProcessStanding]) -> list[ProcessStanding]:
    usual, votes = Counter(one.called for one in callers).most_common(1)[0]
    return [one for one in callers if one.called != usual] if 2 * votes > len(callers) else []


def _awaited(
    kind: HangKind, everyone: Sequence[ProcessStanding], culprits: Sequence[ProcessStanding]
) -> OpenCollective | None:
    """Return the collective that holds the run up. A culprit may have missed several, and the others wait in one."""
    if kind == "mismatch":
        candidates = Counter(one.called for one in everyone if one.called)
    else:
        waits = Counter(one.collective for one in having(everyone, "waiting") if one.collective)
        candidates = Counter({one.missed: waits[one.missed] for one in culprits if one.missed}) or waits
    return candidates.most_common(1)[0][0] if candidates else None


def _groups(everyone: Sequence[ProcessStanding], culprits: Sequence[ProcessStanding]) -> tuple[StackGroup, ...]:
    blamed = set(map(id, culprits))
    alike: defaultdict[tuple[bool, str, object], list[ProcessStanding]] = defaultdict(list)
    for one in everyone:
        alike[id(one) in blamed, state_text(one), one.place].append(one)
    ordered = sorted(alike.items(), key=lambda group: (not group[0][0], -len(group[1])))
    return tuple(
        StackGroup(
            ranks=tuple(sorted({one.rank.rank for one in members})),
            where=members[0].where,
            stack=_stack(members[0]) if position < _MOST_STACKS else (),
            state=state,
            processes=len(members),
            culprit=culprit,
        )
        for position, ((culprit, state, _), members) in enumerate(ordered)
    )


def _stack(one: ProcessStanding) -> tuple[str, ...]:
    main = one.process.main
    return (*(main.native or ()), *map(frame_text, main.frames))


def _sources(ranks: Sequence[RankEvidence], everyone: Sequence[ProcessStanding]) -> Iterator[str]:
    answered = {
        "Python stacks": any(one.place for one in everyone),
        "native stacks": any(one.process.main.native is not None for one in everyone),
        "RAS": any(rank.ras is not None for rank in ranks),
        "flight recorder": any(one.process.recorder for one in everyone),
        "log lines": any(rank.in_clique or not all(join.complete for join in rank.joins) for rank in ranks),
    }
    return (name for name, there in answered.items() if there)
