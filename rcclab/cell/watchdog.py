"""Decide when a run must end. This is a pure function of the agents' events and a clock.

Whether the run counts is for `judge_run` to say, from its logs.
"""

from typing import Literal

from msgspec.structs import replace

from rcclab import protocol
from rcclab.cell.rank_state import Ranks, RankState
from rcclab.cell.stalls import explain_stall
from rcclab.launch import Budgets
from rcclab_analysis.runs.ending import Ending, exit_described
from rcclab_analysis.wording import counted, duration

Phase = Literal["launch", "image", "gpus", "startup", "clique", "steps", "shutdown"]

LAUNCH_SECONDS = 600.0
"""How long srun may take to start any agent. It waits by itself for a busy controller."""
AUTO_FLOOR_SECONDS = 300.0
"""The least that `step: auto` allows, so that a checkpoint or an evaluation is not taken for a stall."""
AUTO_FACTOR = 10
BUSY_FACTOR = 10
"""A run that is evaluating or saving gets up to this many times a budget."""
_STEPS_TO_LEARN = 3
_EARLY_EXIT_SECONDS = 5.0
_MOST_RELAUNCHES = 10
_QUIET_SECONDS, _QUIET_START = 3.0, 10.0
_SLOW_IMAGE = "Check that the node can reach the image, and has room for it. For a large one, raise watchdog.image."
_SLOW_SHUTDOWN = "If it evaluates or saves for that long without printing, raise watchdog.shutdown."
_ENDLESS = (
    "If a wrapper restarts the trainer, its log shows why it ends: fix that, or run the trainer without the wrapper. "
    "If these are epochs, make the program stop, and set workload.steps to the steps of all epochs together."
)


class Watchdog:
    def __init__(self, ranks: int, budgets: Budgets, steps: int | None, *, awaits_marker: bool = False) -> None:
        """The clock reads 0 as the agents are launched. `steps` is how many a whole run makes, if that is known."""
        self.ranks = Ranks(RankState() for _ in range(ranks))
        self._budgets, self.steps, self._awaits_marker = budgets, steps, awaits_marker
        self._first_hello: float | None = None
        self._started: float | None = None
        self._last_progress: float | None = None
        self._last_output: float | None = None
        self._last_evaluation = self._last_working = 0.0
        self._silent_exit: tuple[float, int] | None = None
        self._leader: RankState | None = None
        self._leader_times: list[float] = []
        self._longest_gap = 0.0
        self._due_to_end: float | None = None
        """When the run reached its last step, by any way of counting."""
        self._most_steps = 0
        self._ending: Ending | None = None

    def start(self, now: float) -> None:
        """The agents have been told to start the workload."""
        self._started = now

    def forget_steps(self) -> None:
        """Count the steps anew, since they come from another source from now on."""
        self._leader, self._leader_times, self._due_to_end, self._most_steps = None, [], None, 0
        for rank in self.ranks:
            rank.progress, rank.printed_last, rank.may_go_on, rank.furthest = None, False, False, 0

    def observe(self, event: protocol.Event, now: float) -> None:
        rank = self.ranks[event.rank]
        rank.heard = now
        match event:
            case protocol.Progress(marker=True) if self.steps is not None:
                self._awaits_marker, self._last_output, rank.marked = False, now, self.has_progress
            case protocol.Progress() if event.count.made or self.steps is None:
                self._progress(rank, event, now)
            case protocol.Output():
                self._last_output = now
                self._last_evaluation = now if event.evaluation else self._last_evaluation
            case protocol.Relaunched():
                self._relaunch(rank, event.rank)
            case protocol.Stuck():
                rank.waits.setdefault(event.key, (now, event.line))
                self._set_working(rank, False, now)
            case protocol.Unstuck():
                # Older XLA does not say which wait has cleared, but each thread that warned says so once.
                rank.waits.pop(event.key or next(iter(rank.waits), ""), None)
            case _:
                self._agent_event(rank, event, now)

    def _agent_event(self, rank: RankState, event: protocol.Event, now: float) -> None:
        """Take an event that does not come from the workload's output."""
        match event:
            case protocol.Hello():
                rank.node = event.node
                self._first_hello = now if self._first_hello is None else self._first_hello
            case protocol.Ready() | protocol.AwaitingGpus():
                rank.ready = isinstance(event, protocol.Ready)
                rank.awaits_gpus = not rank.ready
            case protocol.Sample():
                self._set_working(rank, event.busy and not (rank.waits or rank.progress or rank.exit), now)
                rank.sample(event)
            case protocol.Trouble():
                detail = self.ranks.about(event.rank, event.text)
                self._end(Ending("trouble", event.cause, detail, event.rank, event.recurs, ends_cell=event.ends_cell))
            case protocol.Terminated():
                self._end(Ending("lost", "heartbeat-lost", "the agents were told to stop"))
            case protocol.Exit():
                self._exit(rank, event, now)

    @property
    def all_ready(self) -> bool:
        return all(rank.ready for rank in self.ranks)

    @property
    def has_started(self) -> bool:
        return self._started is not None

    @property
    def has_progress(self) -> bool:
        return self._last_progress is not None

    @property
    def only_exit_left(self) -> bool:
        """Whether no step is still to be waited for, so that one rank's exit is no reason to end the others."""
        return self._printed_all and any(self._is_through(rank) for rank in self.ranks)

    def _is_through(self, rank: RankState) -> bool:
        """Steps may still be owed where the lines do not show them all. A marker or a clean exit ends the wait."""
        exited = rank.printed_last and rank.exit is not None and not rank.exit.code
        shows_all = rank.progress is not None and self.steps is not None and rank.progress.count.shows_all(self.steps)
        return rank.marked or exited or shows_all

    @property
    def _printed_all(self) -> bool:
        """Whether no more step lines are owed. Some trainers print on one rank only."""
        whole = (rank.printed_last if rank.progress else not rank.waits for rank in self.ranks)
        return self.has_progress and all(whole)

    @property
    def phase(self) -> Phase:
        if any(rank.awaits_gpus for rank in self.ranks):
            return "gpus"
        if not self.has_started:
            return "image" if all(rank.heard is not None for rank in self.ranks) else "launch"
        if self.only_exit_left:
            return "shutdown"
        if any(rank.waits for rank in self.ranks):
            return "clique"
        return "steps" if self.has_progress else "startup"

    @property
    def _step_budget(self) -> float:
        """How long a step may take. It is learnt from this run, since the other arm may be several times faster."""
        if self._budgets.step is not None:
            return self._budgets.step
        if not self.knows_pace:
            return self._budgets.startup  # The second step often compiles again.
        return max(AUTO_FLOOR_SECONDS, AUTO_FACTOR * self._longest_gap)

    @property
    def knows_pace(self) -> bool:
        return len(self._leader_times) == _STEPS_TO_LEARN

    def quiet(self, now: float) -> float:
        """Return the time since the last step, or since the start."""
        return now - (self._last_progress or self._started or 0)

    def is_quiet(self, now: float) -> bool:
        """Whether a step is overdue, though its budget may be far from used up."""
        return self.quiet(now) > (max(_QUIET_SECONDS, 3 * self._longest_gap) if self.knows_pace else _QUIET_START)

    def verdict(self, now: float) -> Ending | None:
        """Return why the run must end now, or None while it may go on."""
        if self._ending:
            return self._ending
        if all(rank.exit for rank in self.ranks):
            return Ending("exited")
        if self._first_hello is None:
            detail = f"srun started no agent in {duration(now)}"
            return Ending("lost", "launch-failure", detail) if now > LAUNCH_SECONDS else None
        if lost := self._lost_heartbeat(now, self._first_hello):
            return lost
        if self._started is None:
            return self._slow_image(now - self._first_hello)
        since = self._last_progress or self._started
        if self._printed_all:
            return self._after_last_line(now, since)
        budget = self._step_budget if self.has_progress else self._budgets.startup
        overdue = now - max(since, self._last_evaluation) > budget or now - since > BUSY_FACTOR * budget
        waiting = any(rank.waits for rank in self.ranks)
        exhausted = waiting and any(rank.samples_at_limit >= 2 for rank in self.ranks)
        return self.explain_stall(now) if overdue or exhausted or (waiting and self._clique_overdue(now)) else None

    def explain_stall(self, now: float) -> Ending:
        lately = min(self._budgets.startup / 2, AUTO_FLOOR_SECONDS)
        printing = self._last_output is not None and now - self._last_output < lately
        stall = explain_stall(self.ranks, now, self.quiet(now))
        return replace(stall, still_printing=printing)

    def _after_last_line(self, now: float, since: float) -> Ending | None:
        """A final evaluation or checkpoint may be long. Its output, or a marker that is still to come, buys time."""
        shutdown = self._budgets.shutdown
        more_steps = not self.only_exit_left or any(rank.may_go_on for rank in self.ranks)
        deadline = since + (self._step_budget if more_steps else 0)
        silent = not self._awaits_marker and now > max(deadline, self._last_output or 0) + shutdown
        if not silent and now <= deadline + BUSY_FACTOR * shutdown:
            return None
        if not self.only_exit_left:
            return self.explain_stall(now)
        hung = self.ranks.where(rank.exit is None for rank in self.ranks)
        detail = f"{self.ranks.named(hung)} had not exited {duration(now - since)} after the last step"
        return Ending("shutdown-hang", detail=detail, rank=hung[0], advice=_SLOW_SHUTDOWN)

    def _progress(self, rank: RankState, event: protocol.Progress, now: float) -> None:
        new_steps = event.count.made - rank.done
        rank.advance(event, self.steps)
        self._last_progress = now
        self._set_working(rank, False, now)
        self._leader = self._leader or rank
        if rank is self._leader:  # Gaps between different ranks' lines would be far shorter than a step.
            self._learn_pace(now, (event.seconds or 0) * new_steps if event.lines > 1 else 0)
            self._check_overshoot(event, now)
        # Lines that come several at once were held in a buffer, and may be older than the other rank's exit.
        fresh = rank.done and event.lines == 1 and not rank.printed_last
        if self._silent_exit and fresh and now - self._silent_exit[0] > _EARLY_EXIT_SECONDS:
            index = self._silent_exit[1]
            detail = self.ranks.about(index, "it left, and the others trained on")
            self._end(Ending("crash", "ranks-alone", detail, index))

    def _learn_pace(self, now: float, buffered_seconds: float) -> None:
        self._leader_times = [*self._leader_times[1 - _STEPS_TO_LEARN :], now]
        self._longest_gap = max(self._longest_gap, buffered_seconds)
        if self.knows_pace:
            self._longest_gap = max(self._longest_gap, now - self._leader_times[-2])

    def _check_overshoot(self, event: protocol.Progress, now: float) -> None:
        """One restart from the very start may take nearly twice the steps."""
        count, shutdown = event.count, self._budgets.shutdown
        if self.steps is None:
            if event.marker and count.made:
                self._due_to_end = now
            elif self._due_to_end is not None and now - self._due_to_end > shutdown * BUSY_FACTOR:
                self._end(Ending("overshoot", detail="it went on making steps after its success marker"))
            return
        if self._most_steps < count.made < self.steps:  # It is still getting further.
            self._due_to_end = None
        shows_all = count.shows_all(self.steps)  # It falls again only if those lines were an evaluation's.
        self._most_steps = 0 if event.maybe_evaluation or shows_all else max(self._most_steps, count.made)
        if self._due_to_end is None:
            self._due_to_end = now if shows_all or count.attempted >= 2 * self.steps else None
        elif now - self._due_to_end > shutdown * (BUSY_FACTOR if self._awaits_marker or event.maybe_evaluation else 1):
            if shows_all:
                self._end(Ending("overshoot", detail=f"it had made {count.made} steps, not {self.steps}"))
            else:
                detail = f"its step numbers started over {counted(count.falls, 'time')}, and it did not end"
                self._end(Ending("endless", "too-few-steps", detail, event.rank, advice=_ENDLESS))

    def _relaunch(self, rank: RankState, index: int) -> None:
        rank.relaunches, rank.relaunched = rank.relaunches + 1, True
        if rank.relaunches >= _MOST_RELAUNCHES:
            text = f"its trainer was started again {rank.relaunches} times, and never got past step {rank.furthest}"
            self._end(Ending("endless", "too-few-steps", self.ranks.about(index, text), index, advice=_ENDLESS))

    def _set_working(self, rank: RankState, working: bool, now: float) -> None:
        if rank.working:
            self._last_working = now
        rank.working = working

    def _exit(self, rank: RankState, event: protocol.Exit, now: float) -> None:
        rank.exit = event
        rank.waits.clear()
        self._set_working(rank, False, now)
        if not event.code and rank.progress and self.steps is not None:
            rank.printed_last = rank.progress.count.may_be_all(self.steps)
        if self.only_exit_left or (rank.progress and self._is_through(rank)):
            return
        if event.code:
            unseen = f", and its log does not show that it made all {self.steps} steps" if rank.printed_last else ""
            detail = self.ranks.about(event.rank, f"it {exit_described(event.code)}{unseen}")
            self._end(Ending("crash", "host-oom" if event.out_of_memory else None, detail, event.rank))
        elif not rank.progress:
            self._silent_exit = self._silent_exit or (now, event.rank)
        elif self.steps is not None:
            detail = self.ranks.about(event.rank, f"it ended after {rank.done} of {self.steps} steps")
            self._end(Ending("crash", "too-few-steps", detail, event.rank))

    def _end(self, ending: Ending) -> None:
        self._ending = self._ending or ending

    def _slow_image(self, waited: float) -> Ending | None:
        late = self.ranks.where(not (rank.ready or rank.awaits_gpus) for rank in self.ranks)
        if late and waited > self._budgets.image:
            detail = f"the image was not ready on {self.ranks.named(late)} after {duration(waited)}"
            return Ending("stall", "startup-stall", detail, late[0], advice=_SLOW_IMAGE)
        return None

    def _lost_heartbeat(self, now: float, first_hello: float) -> Ending | None:
        budget = self._budgets.heartbeat
        heard = (first_hello if rank.heard is None else rank.heard for rank in self.ranks)
        if silent := self.ranks.where(moment < now - budget for moment in heard):
            detail = f"no heartbeat from the agent of {self.ranks.named(silent)} for {duration(budget)}"
            return Ending("lost", "heartbeat-lost", detail, silent[0])
        return None

    def _clique_overdue(self, now: float) -> bool:
        """Time in which a peer may be compiling does not count. The start-up or step budget still limits it."""
        if any(rank.working for rank in self.ranks):
            return False
        for rank in self.ranks:
            # A rank that prints no steps of its own is not stuck while the others make theirs.
            moved = 0 if rank.progress else self._last_progress or 0
            for since, _ in rank.waits.values():
                if now - max(since, moved, self._last_working) > self._budgets.clique:
                    return True
        return False
