"""Put the traces of one run together: each rank's split, the collectives and the straggler. This is pure."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import median, median_low

from msgspec.structs import replace

from rcclab_analysis.traces.explanation import ArmTime, Collective, RankTime
from rcclab_analysis.traces.matching import Matched, match
from rcclab_analysis.traces.timeline import Device, Trace
from rcclab_analysis.wording import counted

STRAGGLER_SHARE = 0.05
"""How much longer than a straggler the other ranks must wait, as a share of its window."""


def arm_time(name: str, devices: Mapping[int, Device], traces: Sequence[Trace], least_ranks: int) -> ArmTime:
    """Explain one run, given its devices by rank and the traces that they are from.

    `least_ranks` is how many ranks the run is known to have had, whatever the traces say.
    """
    calls = {rank: devices[rank].calls for rank in sorted(devices)}
    world = max(least_ranks, len(devices), *(trace.world_size or 0 for trace in traces))
    world = max([world, *(call.group_size or 0 for own in calls.values() for call in own)])
    alone = len(devices) == 1 and any(calls.values()) and not any(trace.world_size == 1 for trace in traces)
    missing = world > len(devices) or alone
    matched = match(calls, complete=not missing)
    unmatched = _unmatched_share(matched)
    # Of a few ranks' sends alone, nothing can be told: the other end of each may be a rank that is missing.
    knows_transfer = not (missing and unmatched == 1)
    knows_wait = knows_transfer and not alone and not matched.unequal
    ranks = [
        replace(
            devices[rank].time,
            rank=rank,
            transfer_seconds=sum((seconds for _, seconds in transfers), 0.0) if knows_transfer else None,
            wait_seconds=sum((call.seconds - seconds for call, seconds in transfers), 0.0) if knows_wait else None,
        )
        for rank, transfers in matched.transfers.items()
    ]
    step_counts = [trace.steps for trace in traces if trace.steps]
    notes = [note for trace in traces for note in trace.notes]
    if missing:
        notes.append(_missing_note(len(devices), world, knows_transfer))
    if world > 1 and not any(calls.values()):
        notes.append(
            f"The run has {world} ranks, but its traces show no communication. Either the ranks did not communicate, "
            "or rcclab does not know the kernels that did, and counts them as compute or copies."
        )
    notes += _matching_notes(matched, unmatched)
    if len(set(step_counts)) > 1:
        notes.append(f"The ranks' traces hold from {min(step_counts)} to {max(step_counts)} steps.")
    return ArmTime(
        arm=name,
        steps=median_low(step_counts) if step_counts else None,
        straggler=_straggler(ranks) if knows_wait and not missing else None,
        ranks=tuple(ranks),
        collectives=_collectives(matched),
        transfer_may_hold_waiting=missing or bool(matched.unequal) or unmatched > 0.1,
        notes=tuple(dict.fromkeys(notes)),
    )


def _straggler(ranks: Sequence[RankTime]) -> int | None:
    """The rank that the others wait for is the one that waits least."""
    if len(ranks) < 2:
        return None
    last, *others = sorted(ranks, key=lambda rank: rank.wait_seconds or 0)
    excess = median(rank.wait_seconds or 0 for rank in others) - (last.wait_seconds or 0)
    return last.rank if excess > STRAGGLER_SHARE * last.window_seconds else None


def _collectives(matched: Matched) -> tuple[Collective, ...]:
    """Each kind and size is given as the first rank with the most such calls made them. Pipeline stages differ."""
    found: dict[tuple[str, int | None], list[float]] = {}
    for transfers in matched.transfers.values():
        own = defaultdict(list)
        for call, seconds in transfers:
            own[call.kind, call.bytes].append(seconds)
        found |= {key: times for key, times in own.items() if len(times) > len(found.get(key, ()))}
    listed = (
        Collective(kind=k, bytes=size, calls=len(times), seconds=sum(times)) for (k, size), times in found.items()
    )
    return tuple(sorted(listed, key=lambda collective: -collective.seconds))


def _unmatched_share(matched: Matched) -> float:
    every = [one for transfers in matched.transfers.values() for one in transfers]
    total = sum(seconds for _, seconds in every)
    return sum(seconds for call, seconds in every if call.series is None) / total if total else 0.0


def _missing_note(seen: int, world: int, knows_transfer: bool) -> str:
    which = f"{seen} of {counted(world, 'rank')}" if world > seen else "only one rank"
    if not knows_transfer:
        return f"Ranks are missing: the traces hold {which}. Transfer, wait and straggler are unknown."
    wait = "the wait is unknown" if seen == 1 else "the wait is a lower bound"
    return (
        f"Ranks are missing: the traces hold {which}. "
        f"So transfer is only an upper bound, {wait}, and no straggler can be named."
    )


def _matching_notes(matched: Matched, unmatched: float) -> Iterator[str]:
    if matched.unequal:
        counts = ", ".join(f"{kind} from {least} to {most}" for kind, (least, most) in matched.unequal.items())
        yield (
            f"The ranks' counts of collectives differ ({counts}), so their calls cannot be matched. "
            "Transfer is only an upper bound, the wait is unknown, and no straggler can be named."
        )
    if unmatched:
        yield "Sends and receives cannot be matched across ranks. Their whole time is counted, with any waiting in it."
