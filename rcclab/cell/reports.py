"""What the agents reported of a run, and whether something on their nodes voids it. This is pure."""

from collections import Counter
from dataclasses import dataclass, field

from rcclab import protocol
from rcclab_analysis.results.records import Arrival, Health
from rcclab_analysis.runs.ending import Ending
from rcclab_analysis.wording import ranks_named

_FAULTS = {"link_downed": "the link of {} went down", "ecc_uncorrectable": "{} had an uncorrectable memory error"}


@dataclass
class AgentReports:
    messages: list[str]
    """What srun and the agents wrote to stderr."""
    ending: Ending = field(default_factory=lambda: Ending("exited"))
    exit_codes: dict[int, int] = field(default_factory=dict)
    """Unlike the ending's, these include the ranks that rcclab killed."""
    log_sizes: dict[int, int] = field(default_factory=dict)
    hellos: dict[int, protocol.Hello] = field(default_factory=dict)
    readies: dict[int, protocol.Ready] = field(default_factory=dict)
    notes: dict[str, list[int]] = field(default_factory=dict)
    """Each text, with the ranks that sent it."""
    arrivals: dict[int, list[Arrival]] = field(default_factory=dict)
    """Only of the first rank to print a step. Ranks keep pace, so it speaks for all."""
    by_probe: bool | None = None
    """Whether the steps that the run was watched by were the probe's. None before the first step."""
    strangers: list[protocol.Stranger] = field(default_factory=list)
    changes: list[protocol.CounterChange] = field(default_factory=list)
    health_seconds: float | None = None
    """The longest time over which an agent counted those changes."""

    def keep(self, event: protocol.Event) -> None:
        match event:
            case protocol.Hello():
                self.hellos[event.rank] = event
            case protocol.Ready():
                self.readies[event.rank] = event
            case protocol.Exit():
                self.exit_codes[event.rank] = event.code
            case protocol.LogClosed():
                self.log_sizes[event.rank] = event.size
            case protocol.Remark():
                self.notes.setdefault(event.text, []).append(event.rank)
            case protocol.Stranger():
                self.strangers.append(event)
            case protocol.CounterChange():
                self.changes.append(event)
            case protocol.CountersRead():
                self.health_seconds = max(event.seconds, self.health_seconds or 0)

    def keep_arrival(self, rank: int, arrival: Arrival) -> None:
        if not self.arrivals:
            self.arrivals[rank] = [arrival]
        elif rank in self.arrivals and arrival.lines > self.arrivals[rank][-1].lines:
            self.arrivals[rank].append(arrival)

    @property
    def health(self) -> tuple[Health, ...]:
        """Ranks that share a node read the same counters, so each is given once."""
        changes = {(self.hellos[one.rank].node, one.device, one.counter): one.change for one in self.changes}
        return tuple(Health(*place, change) for place, change in sorted(changes.items()))

    def outside_fault(self) -> Ending | None:
        """Return the ending of a run that something other than its arm has spoilt.

        Where ranks share a machine, each takes the others' processes for strangers, so all of them have to agree.
        """
        ranks = Counter(hello.host for hello in self.hellos.values())
        witnesses = Counter((self.hellos[one.rank].host, one.pid) for one in self.strangers)
        for stranger in self.strangers:
            host = self.hellos[stranger.rank].host
            if witnesses[host, stranger.pid] == ranks[host]:
                return self._trouble(stranger.rank, "gpu-busy", stranger.text)
        for change in self.changes:
            if change.is_fault:
                return self._trouble(change.rank, "hardware-fault", _FAULTS[change.counter].format(change.device))
        return None

    def _trouble(self, rank: int, cause: str, text: str) -> Ending:
        return Ending("trouble", cause, f"{ranks_named([(rank, self.hellos[rank].node)])}: {text}", rank)
