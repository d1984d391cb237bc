"""Carry one run from launch to clean-up: the thin layer between the agents and the watchdog."""

import sys
import time
from collections.abc import Callable

from msgspec.structs import replace

from rcclab import protocol
from rcclab.cell.coordinator import chosen_address, coordinator_address
from rcclab.cell.early_stop import EarlyStop
from rcclab.cell.inspection import LiveInspector, RunInspection
from rcclab.cell.reports import AgentReports
from rcclab.cell.stalls import with_hang
from rcclab.cell.watchdog import Watchdog
from rcclab.protocol import Assignment
from rcclab.scheduler.ending import first_dead_task
from rcclab.scheduler.fanout import Fanout
from rcclab_analysis.errors import CheckError
from rcclab_analysis.hangs.answer import explain_hang
from rcclab_analysis.hangs.sentences import KILLED
from rcclab_analysis.results.layout import RunFolder
from rcclab_analysis.runs.ending import Ending

_TICK_SECONDS = 0.25
_LONGEST_TICK = 2.0
_CLEANUP_SILENCE_SECONDS = 5.0
_CLEANUP_SECONDS = 900.0
"""How long an agent that still sends heartbeats may take to remove its container and copy its scratch folder back."""
_ROUTINE = (protocol.Beat, protocol.Progress, protocol.StepTime, protocol.Output, protocol.Sample)


class Supervisor:
    def __init__(
        self,
        fanout: Fanout,
        folder: RunFolder,
        assignment: Assignment,
        watchdog: Watchdog,
        early_stop: EarlyStop | None = None,
    ) -> None:
        self._early_stop = early_stop
        self._fanout, self._assignment, self._watchdog = fanout, assignment, watchdog
        self._step = fanout.start([sys.executable, "-P", "-m", "rcclab.rank", str(folder.path)], assignment.mpi)
        self._reports = AgentReports(self._step.messages)
        self._now, self._read_at = 0.0, time.monotonic()
        self._heard: dict[int, float] = {}
        self._live = LiveInspector(folder, watchdog, self._step.send)
        self._inspection: RunInspection | None = None
        self._sent_look = False

    def run(self, interrupted: Callable[[], bool], on_tick: Callable[[Watchdog], None]) -> AgentReports:
        """Return once the run has ended and nothing of it is left running."""
        reports, ranks = self._reports, self._watchdog.ranks
        try:
            ending = self._watch(interrupted, on_tick)
            ending = self._with_evidence(ending) if self._watchdog.has_started else ending
            self._finish_probes(ending)
        finally:
            self._stop_agents()
        if ending.kind != "interrupted":  # It also explains a crash or a hang.
            ending = reports.outside_fault(ranks) or ending
        gone = sorted(range(len(ranks)) - reports.by_rank(protocol.Done).keys())
        ending = replace(
            ending,
            exit_codes={index: rank.exit.code for index, rank in enumerate(ranks) if rank.exit},
            nodes={index: rank.node for index, rank in enumerate(ranks)},
            relaunched=any(rank.relaunched for rank in ranks),
        )
        reports.ending = self._with_lost_agents(ending, gone) if ending.kind == "lost" else ending
        if gone and self._watchdog.has_started and not interrupted():
            self._fanout.run(
                [sys.executable, "-P", "-m", "rcclab.rank.leftovers", self._assignment.runtime], timeout=30
            )
        return reports

    def _with_lost_agents(self, ending: Ending, gone: list[int]) -> Ending:
        messages = self._reports.messages
        ending = replace(ending, evidence=tuple(messages[-5:]))
        if ending.rank is not None or not self._reports.all(protocol.Hello) or not gone:
            return ending
        dead = [rank for rank in gone if rank == first_dead_task(messages)] or gone
        whose = "the agents" if len(dead) == self._assignment.nodes > 1 else f"the agent of {ending.named(dead)}"
        return replace(ending, detail=f"{whose} died, or lost srun", rank=dead[0] if len(dead) == 1 else None)

    def _watch(self, interrupted: Callable[[], bool], on_tick: Callable[[Watchdog], None]) -> Ending:
        judged = 0.0
        while not interrupted():
            events = self._read()
            for event in events:
                self._observe(event)
            if not self._sent_look and self._watchdog.has_progress:
                self._sent_look = True
                self._step.send(protocol.Look())
            urgent = self._step.broken or not all(isinstance(event, _ROUTINE) for event in events)
            if not urgent and self._now - judged < _TICK_SECONDS:
                continue
            judged = self._now
            spoilt = self._reports.outside_fault(self._watchdog.ranks)
            if ending := spoilt or self._watchdog.verdict(self._now) or self._start_when_ready():
                return ending
            if self._early_stop and (ending := self._early_stop.ending(self._watchdog)):
                return ending
            if self._step.broken:
                return Ending(
                    "lost", "heartbeat-lost" if self._heard else "launch-failure", "no agent could be started"
                )
            on_tick(self._watchdog)
            if self._watchdog.has_started:
                self._live.tick(self._now)
        return Ending("interrupted")

    def _observe(self, event: protocol.Event) -> None:
        """The first step line of any rank takes the place of the probe's steps on all of them."""
        if isinstance(event, protocol.StepTime) or (isinstance(event, protocol.Progress) and not event.marker):
            if event.by_probe and self._reports.by_probe is False:
                return
            if self._reports.by_probe and not event.by_probe:
                self._watchdog.forget_steps()
                self._reports.arrivals.clear()
                self._early_stop = self._early_stop and EarlyStop(self._early_stop.rule)
            self._reports.by_probe = event.by_probe
        if isinstance(event, protocol.Progress) and event.arrival:
            self._reports.keep_arrival(event.rank, event.arrival)
        self._watchdog.observe(event, self._now)
        if self._early_stop and isinstance(event, protocol.StepTime):
            self._early_stop.observe(event, self._now)

    def _finish_probes(self, ending: Ending) -> None:
        """A run that may count is asked for its losses before any of its ranks is killed."""
        may_count = ending.stopped_by_us or ending.kind == "shutdown-hang"
        if may_count and self._assignment.probe:
            self._step.send(protocol.Finish())
            deadline = self._now + protocol.FINISH_SECONDS + _LONGEST_TICK
            while self._now < deadline and not self._step.broken:
                if len(self._reports.all(protocol.Finished)) >= self._assignment.nodes:
                    break
                self._read()

    def _start_when_ready(self) -> Ending | None:
        """Ranks start together, so that one node's slow image load cannot use up the others' coordinator timeout."""
        if self._watchdog.has_started or not self._watchdog.all_ready:
            return None
        first, hellos = self._reports.by_rank(protocol.Ready)[0], self._reports.by_rank(protocol.Hello)
        named = chosen_address(self._assignment.program.env) or first.address
        try:
            hosts = [hello.host for hello in hellos.values()]
            address = coordinator_address(named, hosts, lambda: self._fanout.address(hellos[0].node))
        except CheckError as error:
            return Ending("trouble", "coordinator-timeout", str(error), recurs=True)
        self._step.send(protocol.Start(address, first.port or 0))
        self._watchdog.start(self._now)
        return None

    def _with_evidence(self, ending: Ending) -> Ending:
        """Ask where every rank is, before any is killed. A rank that got SIGKILL leaves the others hanging too."""
        ranks, ended = self._watchdog.ranks, self._now
        stalled, lost = ending.kind in ("stall", "shutdown-hang"), ending.kind == "lost" and ending.rank is not None
        killed = any(rank.exit and rank.exit.code in KILLED for rank in ranks) and not all(rank.exit for rank in ranks)
        if not (stalled or lost or (killed and ending.kind == "crash" and ending.cause is None)):
            return ending
        self._inspection = RunInspection(protocol.Inspect(0, deep=stalled, save=True), len(ranks) - lost, ended)
        self._step.send(self._inspection.command)
        while not self._inspection.is_over(self._now) and not self._step.broken:
            for event in self._read():
                if isinstance(event, protocol.Sample):
                    self._watchdog.observe(event, self._now)
        if lost:
            return ending
        ending = self._watchdog.explain_stall(ended) if ending.kind == "stall" else ending
        return with_hang(ending, explain_hang(self._inspection.evidence(ranks)), ranks)

    def _stop_agents(self) -> None:
        """Close the agents' input, wait while they clean up, and kill any that remain."""
        self._step.close_input()
        began = self._now
        while not self._step.ended and self._now - began < _CLEANUP_SECONDS:
            self._read()
            left = self._reports.by_rank(protocol.Done)
            last_heard = max((heard for rank, heard in self._heard.items() if rank not in left), default=began)
            if self._now - max(last_heard, began) > _CLEANUP_SILENCE_SECONDS:
                break
        self._fanout.finish(self._step, next((hello.step_id for hello in self._reports.all(protocol.Hello)), None))

    def _read(self) -> list[protocol.Event]:
        events = [event for event in self._step.read(_TICK_SECONDS) if 0 <= event.rank < self._assignment.nodes]
        # Do not charge the run for time in which the driver was paused (a suspended job, a stalled file system).
        moment = time.monotonic()
        self._now += min(moment - self._read_at, _LONGEST_TICK)
        self._read_at = moment
        for event in events:
            self._heard[event.rank] = self._now
            if isinstance(event, protocol.EvidencePart) and (inspection := self._inspection or self._live.inspection):
                inspection.take(event)
            elif not isinstance(event, _ROUTINE):
                self._reports.keep(event)
        return events
