"""Turn what a rank's log says into the few events that the driver needs."""

from collections.abc import Iterator

from rcclab.protocol import Assignment, Event, Output, Progress, StepTime, Stuck, Trouble, Unstuck
from rcclab_analysis.logs.count import Count
from rcclab_analysis.logs.passes import Expected
from rcclab_analysis.results.records import Arrival
from rcclab_analysis.runs.rank_log import RankLog

_MOST_WAITS = 256
_MOST_REPLAYS = 3
"""A trainer that goes back to its checkpoint this often without getting further is not making progress."""
_OUTPUT_SECONDS = 1.0


class Reporter:
    """Feed it the workload's output. Many lines between two calls of `events` give few events."""

    def __init__(self, rank: int, assignment: Assignment) -> None:
        expected = Expected(True, assignment.steps, assignment.steps_from == "probe")
        markers = assignment.success_markers
        self.log = RankLog(assignment.step_pattern, expected, markers, facts=False, errors=False)
        self._rank, self._awaited, self._most_times = rank, set(markers), assignment.step_times
        self._count, self._arrived = Count(), 0.0
        self._by_probe = False
        self._times = self._rows = self._evaluations = 0
        self._has_output, self._output_sent = False, float("-inf")
        self._waits: set[str] = set()
        self._sent_once: set[str] = set()

    def feed(self, chunk: bytes, seconds: float = 0.0) -> None:
        """Take output that came `seconds` after the workload started."""
        last_step_line = self.log.steps.last_at
        self.log.feed(chunk)
        if self.log.steps.last_at != last_step_line:
            self._arrived = round(seconds, 4)
        self._has_output |= bool(chunk)

    def feed_probe_line(self, line: str, seconds: float = 0.0) -> bool:
        """Take a step that the probe saw, and return whether it counts, since the trainer has printed none."""
        self.log.feed_probe_line(line)
        if self.log.steps.by_probe:
            self._arrived = round(seconds, 4)
        return self.log.steps.by_probe

    def events(self, now: float) -> list[Event]:
        """Return what is new since the last call."""
        progress = list(self._progress())
        if progress:
            self._waits.clear()
        elif self._has_output and now - self._output_sent > _OUTPUT_SECONDS:
            progress.append(Output(self._rank, self.log.steps.evaluations > self._evaluations))
            self._output_sent, self._evaluations = now, self.log.steps.evaluations
        self._has_output = False
        return [*progress, *self._clique_waits(), *self._said_once()]

    def _progress(self) -> Iterator[Event]:
        log, by_probe = self.log, self.log.steps.by_probe
        if by_probe != self._by_probe:
            self._by_probe, self._count, self._times = by_probe, Count(), 0
        before = self._count
        self._count, steps = log.steps.furthest()
        count, maybe_evaluation = self._count, log.steps.maybe_evaluation
        for copies in [] if maybe_evaluation else steps[self._times : self._most_times]:
            self._times += 1
            yield StepTime(self._rank, count.made, copies[0].step.seconds, by_probe)
        markers = self._awaited & log.markers.keys()
        self._awaited -= markers
        marked_last = any(log.markers[marker] >= log.steps.last_at for marker in markers)
        if markers and not marked_last:
            yield Progress(self._rank, before, marker=True)
        if count != before and count.replays < _MOST_REPLAYS:
            lines, seconds = max(count.lines - before.lines, 1), steps[-1][0].step.seconds
            arrival = None if maybe_evaluation else Arrival(len(steps), self._arrived)
            yield Progress(
                self._rank, count, lines, seconds, maybe_evaluation=maybe_evaluation, arrival=arrival, by_probe=by_probe
            )
        elif log.table.rows_seen > self._rows:
            self._rows = log.table.rows_seen
            yield Progress(self._rank, count)
        if marked_last:
            yield Progress(self._rank, count, marker=True)

    def _clique_waits(self) -> Iterator[Event]:
        for wait, line in self.log.take_clique_waits():
            key = f"{hash(wait.key):x}" if wait.key else None  # A clique's name can run to kilobytes.
            if wait.stuck and len(self._waits) < _MOST_WAITS:
                self._waits.add(key or "")
                yield Stuck(self._rank, key or "", line)
            elif not wait.stuck and self._waits:
                self._waits.discard(key)
                yield Unstuck(self._rank, key)

    def _said_once(self) -> Iterator[Event]:
        steps, found = self.log.steps, dict[str, Event]()
        if nan := steps.first_nan():
            found["nan"] = Trouble(self._rank, "nan-loss", f"the loss is not a number: {nan.text}", recurs=True)
        if steps.misread and not steps.maybe_evaluation:
            found["misread"] = Trouble(self._rank, "no-step-lines", steps.misread, recurs=True)
        yield from (event for name, event in found.items() if name not in self._sent_once)
        self._sent_once |= found.keys()
