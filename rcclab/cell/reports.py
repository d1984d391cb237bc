"""What the agents reported of a run, and whether something on their nodes voids it. This is pure."""

from collections import Counter, defaultdict
from typing import Any, TypeVar

from rcclab import protocol
from rcclab.cell.rank_state import Ranks
from rcclab_analysis.results.records import Arrival, Health
from rcclab_analysis.runs.ending import Ending

_FAULTS = {"link_downed": "the link of {} went down", "ecc_uncorrectable": "{} had an uncorrectable memory error"}
_PASSING = (protocol.Stuck, protocol.Unstuck, protocol.AwaitingGpus, protocol.EvidencePart)
"""These may come without end, and nothing asks for them later."""
_Kind = TypeVar("_Kind", bound=protocol.Event)


class AgentReports:
    def __init__(self, messages: list[str]) -> None:
        self.messages = messages
        """What srun and the agents wrote to stderr."""
        self.ending = Ending("exited")
        self.arrivals: dict[int, list[Arrival]] = {}
        """Only of the first rank to print a step. Ranks keep pace, so it speaks for all."""
        self.by_probe: bool | None = None
        """Whether the steps that the run was watched by were the probe's. None before the first step."""
        self._events: defaultdict[type, list[Any]] = defaultdict(list)

    def keep(self, event: protocol.Event) -> None:
        if not isinstance(event, _PASSING):
            self._events[type(event)].append(event)

    def all(self, kind: type[_Kind]) -> list[_Kind]:
        return self._events[kind]

    def by_rank(self, kind: type[_Kind]) -> dict[int, _Kind]:
        """Return each rank's event, of a kind that an agent sends once."""
        return {event.rank: event for event in self.all(kind)}

    def keep_arrival(self, rank: int, arrival: Arrival) -> None:
        if not self.arrivals:
            self.arrivals[rank] = [arrival]
        elif rank in self.arrivals and arrival.lines > self.arrivals[rank][-1].lines:
            self.arrivals[rank].append(arrival)

    @property
    def health(self) -> tuple[Health, ...]:
        """Ranks that share a node read the same counters, so each is given once."""
        hellos, sent = self.by_rank(protocol.Hello), self.all(protocol.CounterChange)
        changes = {(hellos[one.rank].node, one.device, one.counter): one.change for one in sent}
        return tuple(Health(*place, change) for place, change in sorted(changes.items()))

    def outside_fault(self, ranks: Ranks) -> Ending | None:
        """Return the ending of a run that something other than its arm has spoilt.

        Where ranks share a machine, each takes the others' processes for strangers, so all of them have to agree.
        """
        hosts = {hello.rank: hello.host for hello in self.all(protocol.Hello)}
        sharing, strangers = Counter(hosts.values()), self.all(protocol.Stranger)
        witnesses = Counter((hosts[one.rank], one.pid) for one in strangers)
        for one in strangers:
            if witnesses[hosts[one.rank], one.pid] == sharing[hosts[one.rank]]:
                return Ending("trouble", "gpu-busy", ranks.about(one.rank, one.text), one.rank)
        for change in self.all(protocol.CounterChange):
            if change.is_fault:
                text = _FAULTS[change.counter].format(change.device)
                return Ending("trouble", "hardware-fault", ranks.about(change.rank, text), change.rank)
        return None
