"""Decide when a run must end, and why. This is a pure function of the agents' events and a clock."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from rcclab import protocol
from rcclab.launch import Budgets
from rcclab_analysis.wording import duration, ranks_named

Phase = Literal["launch", "image", "startup", "clique", "steps", "shutdown"]

LAUNCH_SECONDS = 600.0
"""How long srun may take to start any agent. It waits by itself for a busy controller."""
AUTO_FLOOR_SECONDS = 300.0
"""The least that `step: auto` allows, so that a checkpoint or an evaluation is not taken for a stall."""
AUTO_FACTOR = 10
_STEPS_TO_LEARN = 3
_SPARE_FILES = 4
"""A call that runs out of file descriptors closes those that it opened, so the count can stay just under the limit."""
_EARLY_EXIT_SECONDS = 5.0


class Ending(Struct, frozen=True):
    """Why the driver ends a run."""

    kind: Literal["exited", "crash", "stall", "shutdown-hang", "trouble", "lost", "interrupted"]
    cause: str | None = None
    detail: str = ""
    rank: int | None = None
    recurs: bool = False
    evidence: tuple[str, ...] = ()


@dataclass(slots=True)
class RankState:
    node: str = ""
    heard: float | None = None
    ready: bool = False
    progressed: bool = False
    done: int = 0
    printed_last: bool = False
    """Whether it has printed the last step that its log interval lets it print."""
    waits: dict[str, tuple[float, str]] = field(default_factory=dict)
    """The open clique waits: since when, and the line that said so."""
    library_printed: bool = False
    compiling: bool = False
    stopped: bool = False
    files: tuple[int, int] | None = None
    samples_at_limit: int = 0
    exit: protocol.Exit | None = None


class Watchdog:
    def __init__(self, ranks: int, budgets: Budgets, steps: int | None) -> None:
        """The clock reads 0 as the agents are launched. `steps` is how many a whole run makes, if that is known."""
        self.ranks = [RankState() for _ in range(ranks)]
        self._budgets, self._steps = budgets, steps
        self._first_hello: float | None = None
        self._started: float | None = None
        self._last_progress: float | None = None
        self._last_compiling = 0.0
        self._silent_exit: tuple[float, int] | None = None
        self._leader: RankState | None = None
        self._leader_times: list[float] = []
        self._longest_gap = 0.0
        self._ending: Ending | None = None

    def start(self, now: float) -> None:
        """The agents have been told to start the workload."""
        self._started = now

    def observe(self, event: protocol.Event, now: float) -> None:
        rank = self.ranks[event.rank]
        rank.heard = now
        match event:
            case protocol.Progress() if event.done or self._steps is None:
                # When steps are counted, a success marker alone is not progress.
                self._progress(rank, event, now)
            case protocol.Hello():
                rank.node = event.node
                self._first_hello = now if self._first_hello is None else self._first_hello
            case protocol.Ready():
                rank.ready = True
            case protocol.Stuck():
                rank.waits.setdefault(event.key, (now, event.line))
                self._set_compiling(rank, False, now)
            case protocol.Unstuck():
                # Older XLA does not say which wait has cleared, but each thread that warned says so once.
                rank.waits.pop(event.key or next(iter(rank.waits), ""), None)
            case protocol.LibraryOutput():
                rank.library_printed = True
            case protocol.Sample():
                self._sample(rank, event, now)
            case protocol.Trouble():
                self._end(Ending("trouble", event.cause, self._about(event.rank, event.text), event.rank, event.recurs))
            case protocol.Terminated():
                self._end(Ending("lost", "heartbeat-lost", "the agents were told to stop"))
            case protocol.Exit():
                self._exit(rank, event, now)

    @property
    def all_ready(self) -> bool:
        return all(rank.ready for rank in self.ranks)

    @property
    def has_progress(self) -> bool:
        return self._last_progress is not None

    @property
    def finished(self) -> bool:
        """Whether every rank that prints steps has made its last one. Some trainers print on one rank only."""
        whole = (rank.printed_last if rank.progressed else not rank.waits for rank in self.ranks)
        return self.has_progress and all(whole)

    @property
    def phase(self) -> Phase:
        if self._started is None:
            return "image" if all(rank.heard is not None for rank in self.ranks) else "launch"
        if self.finished:
            return "shutdown"
        if any(rank.waits for rank in self.ranks):
            return "clique"
        return "steps" if self.has_progress else "startup"

    @property
    def step_budget(self) -> float:
        """How long a step may take. It is learnt from this run, since the other arm may be several times faster."""
        if self._budgets.step is not None:
            return self._budgets.step
        if len(self._leader_times) < _STEPS_TO_LEARN:
            return self._budgets.startup  # The second step often compiles again.
        return max(AUTO_FLOOR_SECONDS, AUTO_FACTOR * self._longest_gap)

    @property
    def _shutdown_budget(self) -> float:
        """Allow one more step budget when the log interval leaves the last steps unprinted."""
        hidden = any(rank.progressed and rank.done < (self._steps or 0) for rank in self.ranks)
        return self._budgets.shutdown + (self.step_budget if hidden else 0)

    def verdict(self, now: float) -> Ending | None:
        """Return why the run must end now, or None while it may go on."""
        if self._ending:
            return self._ending
        if all(rank.exit for rank in self.ranks):
            return Ending("exited")
        if self._started is None:
            return self._before_start(now)
        if lost := self._lost_heartbeat(now):
            return lost
        since = self._started if self._last_progress is None else self._last_progress
        if self.finished:
            return self._shutdown_hang() if now - since > self._shutdown_budget else None
        budget = self.step_budget if self.has_progress else self._budgets.startup
        waiting = any(rank.waits for rank in self.ranks)
        exhausted = waiting and any(rank.samples_at_limit >= 2 for rank in self.ranks)
        if exhausted or now - since > budget or (waiting and self._clique_overdue(now)):
            return self.explain_stall(now)
        return None

    def explain_stall(self, now: float) -> Ending:
        """Name a stall by what the ranks' latest samples show, and the rank that holds the others up."""
        evidence = tuple(line for rank in self.ranks for _, line in list(rank.waits.values())[:1])[:4]
        if full := self._where(rank.samples_at_limit > 0 for rank in self.ranks):
            count, limit = self.ranks[full[0]].files or (0, 0)
            detail = self._about(full[0], f"it has {count} files open, and its limit is {limit}")
            return Ending("stall", "too-many-open-files", detail, full[0], evidence=evidence)
        quiet = duration(now - (self._last_progress or self._started or 0))
        compiling = self._where(rank.compiling and not rank.library_printed for rank in self.ranks)
        if compiling and not self.has_progress:
            detail = f"no step and no NCCL output for {quiet}, with a thread at 100 % on {self._named(compiling)}"
            return Ending("stall", "compile-stall", detail, compiling[0], evidence=evidence)
        if evidence:
            oldest = min(since for rank in self.ranks for since, _ in rank.waits.values())
            cause, detail = "clique-stall", f"a clique wait did not clear in {duration(now - oldest)}"
        elif self.has_progress:
            cause, detail = "step-stall", f"no next step for {quiet}"
        else:
            cause, detail = "startup-stall", f"no first step after {quiet}"
        if late := self._laggards():
            detail += f"; the others wait for {self._named(late)}"
        return Ending("stall", cause, detail, late[0] if late else None, evidence=evidence)

    def _progress(self, rank: RankState, event: protocol.Progress, now: float) -> None:
        rank.progressed, rank.done, self._last_progress = True, event.done, now
        rank.printed_last = self._steps is not None and event.done + event.unprinted >= self._steps
        rank.waits.clear()
        rank.samples_at_limit, rank.stopped = 0, False
        self._set_compiling(rank, False, now)
        self._leader = self._leader or rank
        if rank is self._leader:  # Gaps between different ranks' lines would be far shorter than a step.
            self._leader_times = [*self._leader_times[1 - _STEPS_TO_LEARN :], now]
            if len(self._leader_times) == _STEPS_TO_LEARN:
                self._longest_gap = max(self._longest_gap, now - self._leader_times[-2])
        if self._silent_exit and event.done and now - self._silent_exit[0] > _EARLY_EXIT_SECONDS:
            index = self._silent_exit[1]
            self._end(Ending("crash", "too-few-steps", self._about(index, "it left, and the others trained on"), index))

    def _sample(self, rank: RankState, sample: protocol.Sample, now: float) -> None:
        self._set_compiling(rank, sample.busy and not rank.waits and not rank.progressed and not rank.exit, now)
        rank.stopped = sample.stopped
        if sample.open_files is not None and sample.file_limit is not None:
            rank.files = (sample.open_files, sample.file_limit)
            at_limit = sample.open_files >= sample.file_limit - _SPARE_FILES
            rank.samples_at_limit = rank.samples_at_limit + 1 if at_limit else 0

    def _set_compiling(self, rank: RankState, compiling: bool, now: float) -> None:
        if rank.compiling:
            self._last_compiling = now
        rank.compiling = compiling

    def _exit(self, rank: RankState, event: protocol.Exit, now: float) -> None:
        rank.exit = event
        rank.waits.clear()
        self._set_compiling(rank, False, now)
        if rank.printed_last if rank.progressed else self.finished:
            return
        if event.code:
            detail = self._about(event.rank, f"it {exit_described(event.code)}")
            self._end(Ending("crash", "host-oom" if event.out_of_memory else None, detail, event.rank))
        elif not rank.progressed:
            self._silent_exit = self._silent_exit or (now, event.rank)
        elif self._steps is not None:
            detail = self._about(event.rank, f"it ended after {rank.done} of {self._steps} steps")
            self._end(Ending("crash", "too-few-steps", detail, event.rank))

    def _end(self, ending: Ending) -> None:
        self._ending = self._ending or ending

    def _before_start(self, now: float) -> Ending | None:
        if self._first_hello is None:
            detail = f"srun started no agent in {duration(now)}"
            return Ending("lost", "startup-stall", detail) if now > LAUNCH_SECONDS else None
        if lost := self._lost_heartbeat(now):
            return lost
        late = self._where(not rank.ready for rank in self.ranks)
        if late and now - self._first_hello > self._budgets.image:
            detail = f"the image was not ready on {self._named(late)} after {duration(now - self._first_hello)}"
            return Ending("stall", "startup-stall", detail, late[0])
        return None

    def _lost_heartbeat(self, now: float) -> Ending | None:
        oldest, fallback = now - self._budgets.heartbeat, self._first_hello or 0
        if silent := self._where((fallback if rank.heard is None else rank.heard) < oldest for rank in self.ranks):
            detail = f"no heartbeat from the agent of {self._named(silent)} for {duration(self._budgets.heartbeat)}"
            return Ending("lost", "heartbeat-lost", detail, silent[0])
        return None

    def _shutdown_hang(self) -> Ending:
        hung = self._where(rank.exit is None for rank in self.ranks)
        detail = f"{self._named(hung)} had not exited {duration(self._shutdown_budget)} after the last step"
        return Ending("shutdown-hang", detail=detail, rank=hung[0])

    def _clique_overdue(self, now: float) -> bool:
        """Time in which a peer compiles does not count. The start-up or step budget still limits it."""
        if any(rank.compiling for rank in self.ranks):
            return False
        for rank in self.ranks:
            # A rank that prints no steps of its own is not stuck while the others make theirs.
            moved = 0 if rank.progressed else self._last_progress or 0
            for since, _ in rank.waits.values():
                if now - max(since, moved, self._last_compiling) > self._budgets.clique:
                    return True
        return False

    def _laggards(self) -> list[int]:
        """Return the ranks that the others wait for, by the first symptom that only some ranks have."""
        furthest = max(rank.done for rank in self.ranks)
        waiting = sum(bool(rank.waits) for rank in self.ranks)
        printing = sum(rank.progressed for rank in self.ranks)
        alone = waiting == 1 and len(self.ranks) > 2
        symptoms = (
            [rank.stopped for rank in self.ranks],
            [rank.compiling for rank in self.ranks],
            [bool(rank.waits) == alone for rank in self.ranks],
            [rank.progressed and rank.done < furthest for rank in self.ranks],
            [not rank.progressed and printing * 2 > len(self.ranks) for rank in self.ranks],
            [rank.exit is None for rank in self.ranks],
        )
        return next((self._where(flags) for flags in symptoms if any(flags) and not all(flags)), [])

    def _where(self, flags: Iterable[bool]) -> list[int]:
        return [index for index, flag in enumerate(flags) if flag]

    def _named(self, indexes: list[int]) -> str:
        return ranks_named([(index, self.ranks[index].node) for index in indexes])

    def _about(self, index: int, text: str) -> str:
        return f"{self._named([index])}: {text}"


def exit_described(code: int) -> str:
    return f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
