"""Tell transfer from waiting, by finding each collective on all its ranks.

The rank that arrives last waits for nobody, so a collective's shortest duration is its transfer. Only durations are
compared, never timestamps, since the nodes' clocks differ.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from rcclab_analysis.traces.timeline import Call


class Matched(NamedTuple):
    transfers: dict[int, list[tuple[Call, float]]]
    """Each rank's calls, with the seconds of each that were transfer."""
    unequal: dict[str, tuple[int, int]]
    """The kinds whose ranks made different numbers of calls, with the least and the most."""


def match(calls: Mapping[int, Sequence[Call]], *, complete: bool) -> Matched:
    """Match the calls of each rank. `complete` says that no rank of the job is missing."""
    transfers: dict[int, list[tuple[Call, float]]] = {rank: [] for rank in calls}
    series: defaultdict[Hashable, dict[int, list[Call]]] = defaultdict(dict)
    for rank, own in calls.items():
        for call in own:
            if call.series is None:
                transfers[rank].append((call, call.seconds))
            else:
                series[call.series].setdefault(rank, []).append(call)
    unequal = {}
    for ranks in series.values():
        first = next(iter(ranks.values()))[0]
        counts = [len(own) for own in ranks.values()]
        if complete and len(ranks) < min(first.group_size or len(calls), len(calls)):
            counts.append(0)
        if min(counts) == max(counts):
            shortest = [min(call.seconds for call in same) for same in zip(*ranks.values(), strict=True)]
            for rank, own in ranks.items():
                transfers[rank] += zip(own, shortest, strict=True)
        else:
            unequal[first.kind] = (min(counts), max(counts))
            least = _least_means(ranks)
            for rank, own in ranks.items():
                transfers[rank] += [(call, least[call.bytes]) for call in own]
    return Matched(transfers, unequal)


def _least_means(ranks: Mapping[int, Sequence[Call]]) -> dict[int | None, float]:
    """Where calls cannot be paired, a size's transfer is at most the least mean duration that any rank has for it."""
    least: dict[int | None, float] = {}
    for own in ranks.values():
        by_size = defaultdict(list)
        for call in own:
            by_size[call.bytes].append(call.seconds)
        for size, durations in by_size.items():
            least[size] = min(fmean(durations), least.get(size, float("inf")))
    return least
