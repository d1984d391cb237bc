"""Who waits in which collective and who has not reached it, by the counts that the libraries keep."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rcclab_analysis.hangs.evidence import Member, ProcessState, RankEvidence, RasCommunicator, RecordedCall
from rcclab_analysis.hangs.names import CLIQUE, INIT, collective_named
from rcclab_analysis.hangs.recorder import DEFAULT_GROUP

Trainers = Sequence[tuple[RankEvidence, ProcessState]]
"""A ledger names each process by its index here."""


class OpenCollective(NamedTuple):
    name: str
    sequence: int | None = None
    group: str = ""
    shape: str = ""

    def __str__(self) -> str:
        number = "" if self.sequence is None else f" {self.sequence}"
        return f"{self.name}{number} of {self.group}" if self.group else f"{self.name}{number}"


@dataclass
class Ledger:
    waits: dict[int, OpenCollective] = field(default_factory=dict)
    behind: dict[int, OpenCollective] = field(default_factory=dict)
    """The first collective that another member has entered, and this process has not."""
    all_entered: set[int] = field(default_factory=set)
    """The waiters whose collective lacks no member."""
    differing: dict[int, OpenCollective] = field(default_factory=dict)
    """What each member called, where they did not all call the same."""


def ledger_of(trainers: Trainers) -> Ledger:
    """The flight recorder comes first, since it knows which calls have finished."""
    ledger = Ledger()
    _enter_recorders(ledger, trainers)
    # An answer from the small side of a broken network lacks most ranks.
    answers = {rank.rank: rank.ras for rank, _ in trainers if rank.ras}.values()
    ras = max(answers, key=lambda ras: sum(bool(member.counts) for one in ras for member in one.members), default=())
    finder = _Finder(trainers)
    for communicator in ras:
        _enter_communicator(ledger, _launches(communicator, finder, trainers))
    _enter_joins(ledger, trainers)
    return ledger


def _enter_recorders(ledger: Ledger, trainers: Trainers) -> None:
    recorders = {index: process.recorder for index, (_, process) in enumerate(trainers) if process.recorder}
    groups = {key: group for recorder in recorders.values() for key, group in recorder.groups.items()}
    titles = {key: "" if group.title in (DEFAULT_GROUP, "undefined") else group.title for key, group in groups.items()}
    made: dict[str, dict[int, dict[int, RecordedCall]]] = defaultdict(dict)
    """For each group and member, its collectives by number."""
    first_pending: dict[int, RecordedCall] = {}
    everyone = [key for key, group in groups.items() if group.title == DEFAULT_GROUP]
    for index, recorder in recorders.items():
        for key in (*recorder.groups, *everyone):
            made[key][index] = {}
        for call in recorder.calls:
            if call.sequence is not None:
                made[call.group][index][call.sequence] = call
            if call.pending:
                first_pending.setdefault(index, call)
    ledger.waits = {
        index: OpenCollective(call.name, call.sequence, titles[call.group]) for index, call in first_pending.items()
    }
    awaited = set(ledger.waits.values())
    for key, members in made.items():
        _enter_group(ledger, members, titles[key], awaited)
    entered = Counter((key, number) for key, members in made.items() for calls in members.values() for number in calls)
    for index, call in first_pending.items():
        size = groups[call.group].size or (len(trainers) if call.group in everyone else None)
        if call.sequence is not None and entered[call.group, call.sequence] == size:
            ledger.all_entered.add(index)


def _enter_group(
    ledger: Ledger, members: Mapping[int, Mapping[int, RecordedCall]], title: str, awaited: set[OpenCollective]
) -> None:
    versions: defaultdict[int, set[tuple[str, str]]] = defaultdict(set)
    for calls in members.values():
        for number, call in calls.items():
            versions[number].add((call.name, call.shape))
    if not ledger.differing and (differing := [number for number, seen in versions.items() if len(seen) > 1]):
        first = min(differing)
        called = {index: calls[first] for index, calls in members.items() if first in calls}
        ledger.differing = {
            index: OpenCollective(call.name, first, title, call.shape) for index, call in called.items()
        }
    pending = {number for calls in members.values() for number, call in calls.items() if call.pending}
    reached = {index: max(calls, default=0) for index, calls in members.items()}
    # A member with no entries may have made them so long ago that they are gone, so only pending calls count for it.
    missed = {
        last: min((number for number in (versions if last else pending) if number > last), default=None)
        for last in set(reached.values())
    }
    lacking = {
        last: OpenCollective(min(versions[number])[0], number, title) for last, number in missed.items() if number
    }
    for index, last in reached.items():
        if last in lacking and (index not in ledger.behind or lacking[last] in awaited):
            ledger.behind[index] = lacking[last]
        if lacking and last > min(lacking) > 0:  # Gloo retires a call that has timed out.
            ledger.waits.setdefault(index, lacking[min(lacking)])


class _Finder:
    """Finds the process that RAS means. Containers repeat each other's pids, and several nodes may share a host."""

    def __init__(self, trainers: Trainers) -> None:
        self._count = len(trainers)
        self._by_pid: defaultdict[tuple[str | None, int], list[int]] = defaultdict(list)
        self._hosts = {host for rank, _ in trainers for host in rank.addresses}
        self._by_number: dict[int, int] = {}
        for index, (rank, process) in enumerate(trainers):
            for host in (*rank.addresses, None):
                self._by_pid[host, process.pid].append(index)
            if process.world_rank is not None or len(rank.processes) == 1:
                self._by_number[rank.rank if process.world_rank is None else process.world_rank] = index

    def find(self, member: Member, size: int) -> int | None:
        found = self._by_pid[member.host if member.host in self._hosts else None, member.pid]
        if len(found) == 1:
            return found[0]
        numbered = self._by_number.get(member.rank) if size == self._count else None
        return numbered if numbered in found else None


def _launches(communicator: RasCommunicator, finder: _Finder, trainers: Trainers) -> dict[int, dict[str, int]]:
    """Return each process's counts. A member that is none of `trainers` gets a negative index."""
    listed = {}
    for member in communicator.members:
        index = finder.find(member, communicator.size)
        listed[-2 - member.rank if index is None else index] = member.counts
    if others := communicator.others:
        # The text does not say who the others are. Any process may be one, unless its stack can speak for it.
        all_found = communicator.size == len(trainers) and min(listed, default=0) >= 0
        furthest = {
            name: max([count, *((own or {}).get(name, 0) for own in listed.values())]) for name, count in others.items()
        }
        for index, (_, process) in enumerate(trainers):
            if index not in listed and (all_found or not process.threads):
                listed[index] = others if all_found else furthest
        listed[-1] = others
    return {index: counts for index, counts in listed.items() if counts is not None}


def _enter_communicator(ledger: Ledger, launches: Mapping[int, Mapping[str, int]]) -> None:
    kinds = sorted({kind for counts in launches.values() for kind in counts})
    vectors = {index: tuple(counts.get(kind, 0) for kind in kinds) for index, counts in launches.items()}
    columns = list(zip(*set(vectors.values()), strict=True))
    least, most = tuple(map(min, columns)), tuple(map(max, columns))
    names = [collective_named(kind, in_library=True) or kind for kind in kinds]

    def first_above(counts: Sequence[int], floor: Sequence[int]) -> OpenCollective | None:
        above = (
            OpenCollective(name, low + 1) for name, count, low in zip(names, counts, floor, strict=True) if count > low
        )
        return next(above, None)

    waits = {vector: first_above(vector, least) for vector in set(vectors.values())}
    behind = {vector: first_above(most, vector) for vector in waits}
    known = {index: vector for index, vector in vectors.items() if index >= 0}
    for index, vector in known.items():
        if collective := waits[vector]:
            ledger.waits.setdefault(index, collective)
        if collective := behind[vector]:
            ledger.behind.setdefault(index, collective)
    if all(behind.values()) and not ledger.differing:  # Each has launched something that another has not.
        ledger.differing = {index: call for index, vector in known.items() if (call := waits[vector])}


def _enter_joins(ledger: Ledger, trainers: Trainers) -> None:
    members: defaultdict[tuple[str, int], set[int]] = defaultdict(set)
    """For each communicator with its size, the ranks in it that have entered."""
    entrants: defaultdict[tuple[str, int], set[int]] = defaultdict(set)
    waits = {}
    for index, (rank, process) in enumerate(trainers):
        for join in (join for join in rank.joins if process.pid in (join.pid, 0)):
            key = join.communicator, join.size
            members[key].add(join.rank)
            entrants[key].add(index)
            if not join.complete:
                ledger.waits[index], waits[index] = OpenCollective(INIT), key
        if rank.in_clique:
            ledger.waits.setdefault(index, OpenCollective(CLIQUE))
    ledger.all_entered |= {index for index, key in waits.items() if len(members[key]) == key[1]}
    for key in set(waits.values()):
        if len(members[key]) < key[1] >= len(trainers):  # Only so large a communicator needs everyone.
            ledger.behind |= dict.fromkeys(set(range(len(trainers))) - entrants[key], OpenCollective(INIT))
