"""What the traces say, as data. Times are in seconds, and are totals over the traced window."""

from typing import Literal

from msgspec import Struct

Reason = Literal["communication", "compute", "straggler", "idle"]


class RankTime(Struct, frozen=True, kw_only=True):
    """Where one device's time went. The first four times add up to its window."""

    rank: int
    compute_seconds: float
    exposed_communication_seconds: float
    exposed_copy_seconds: float
    idle_seconds: float
    transfer_seconds: float | None = None
    """The part of its collectives that moved data. Like the wait, it includes time hidden under compute."""
    wait_seconds: float | None = None
    """The part of its collectives that waited for other ranks. None where the traces cannot tell."""

    @property
    def window_seconds(self) -> float:
        return self.compute_seconds + self.exposed_communication_seconds + self.exposed_copy_seconds + self.idle_seconds


class Collective(Struct, frozen=True, kw_only=True):
    """One rank's collectives of one kind and size."""

    kind: str
    bytes: int | None
    """Of one call."""
    calls: int
    seconds: float
    """The transfer time of all the calls."""


class ArmTime(Struct, frozen=True, kw_only=True):
    """All that one run's traces say."""

    arm: str
    steps: int | None
    """None if the traces do not mark their steps."""
    straggler: int | None
    ranks: tuple[RankTime, ...]
    """One for each device. Its seconds are totals over the traced steps."""
    collectives: tuple[Collective, ...]
    transfer_may_hold_waiting: bool = False
    """Whether the transfer time is only an upper bound, as it is when ranks are missing."""
    notes: tuple[str, ...] = ()
    folder: str | None = None
    """For a sweep: the folder of the profiled run, which holds the traces."""

    def per_step(self, seconds: float) -> float:
        """Divide a total by the steps. Traces that mark no steps count as one."""
        return seconds / (self.steps or 1)


class ExplainedRow(Struct, frozen=True, kw_only=True):
    """Why one candidate differs from the baseline, or where the time of one arm went."""

    cell: str | None = None
    """None for traces that are not from a sweep."""
    baseline: str | None = None
    candidate: str | None = None
    reason: Reason | None = None
    summary: str
    """The answer in one sentence. Where there is no reason, it says why."""
    reason_seconds: float | None = None
    """How much of `delta_seconds` the reason accounts for."""
    delta_seconds: float | None = None
    """The candidate's traced step less the baseline's."""
    delta_percent: float | None = None
    arms: tuple[ArmTime, ...] = ()
    """The baseline first. It is empty if a profiled run failed, or its traces cannot be read."""
    notes: tuple[str, ...] = ()
    """What these traces cannot show."""
