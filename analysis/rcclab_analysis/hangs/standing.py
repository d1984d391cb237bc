"""Where each trainer process stands, by all the evidence together."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from rcclab_analysis.hangs.evidence import Frame, ProcessState, RankEvidence
from rcclab_analysis.hangs.ledger import OpenCollective, ledger_of
from rcclab_analysis.hangs.stacks import WAITS, StackActivity, activity_of, frame_text, is_own, own_frames

State = Literal[
    "waiting",  # For other ranks.
    "stopped",
    "killed",  # The rank exited, with an error.
    "gone",  # The trainer has vanished, and its launcher is still there.
    "silent",
    "raised",
    "finished",
    "compiling",
    "working",  # At something that needs no other rank.
    "sleeping",
    "polling",
    "blocked",  # On something unknown, which may be another rank.
    "unseen",
]

_OF_THE_LIBRARY = re.compile(r"gloo|[nr]ccl", re.IGNORECASE)


class ProcessStanding(NamedTuple):
    rank: RankEvidence
    process: ProcessState
    state: State
    place: tuple[Frame, ...]
    """The user's frames of its main thread, innermost first."""
    collective: OpenCollective | None
    """The one that it waits in, where that is known."""
    all_entered: bool
    """The collective that it waits in lacks no member."""
    missed: OpenCollective | None
    """One that others have entered, and it has not."""
    called: OpenCollective | None
    """Its own call, where the members of its group did not all call the same."""
    in_doubt: bool
    """Its stack does not rule out that it waits for another rank."""

    @property
    def where(self) -> str | None:
        return frame_text(self.place[0]) if self.place else None

    @property
    def waits_on(self) -> Frame | None:
        """The user's line in the worker or thread that its main thread waits for."""
        if activity_of(self.process.main).doing not in ("loading", "on-thread"):
            return None
        others = (*self.process.workers, *self.process.threads[1:])
        return next((frame for thread in others for frame in thread.frames if is_own(frame)), None)


def having(standings: Sequence[ProcessStanding], *states: State) -> list[ProcessStanding]:
    return [one for one in standings if one.state in states]


def standings_of(ranks: Sequence[RankEvidence]) -> list[ProcessStanding]:
    trainers = [(rank, process) for rank in ranks for process in rank.processes or (ProcessState(),)]
    ledger = ledger_of(trainers)
    found = []
    for index, (rank, process) in enumerate(trainers):
        activities = _activities(process)
        wait = next((activity for activity in activities if activity.doing in WAITS), None)
        if wait and wait.doing == "on-device" and process.recorder and index in ledger.behind:
            wait = None  # With no collective pending, it is its own GPU that it waits for.
        collective = ledger.waits.get(index) or (OpenCollective(wait.collective) if wait and wait.collective else None)
        state = _fate(rank, process, waits=wait is not None) or (
            "waiting" if wait or collective else _occupation(process, activities[0])
        )
        found.append(
            ProcessStanding(
                rank,
                process,
                state,
                place=own_frames(process.main),
                collective=collective,
                all_entered=index in ledger.all_entered,
                missed=ledger.behind.get(index),
                called=ledger.differing.get(index),
                in_doubt=any(activity.hidden or activity.may_wait for activity in activities),
            )
        )
    return found


def _activities(process: ProcessState) -> list[StackActivity]:
    """Return that of the main thread, and those of the threads that it may be waiting for."""
    main = activity_of(process.main)
    others = process.threads[1:] if main.doing in ("on-thread", "loading", "sleeping", "polling") else ()
    return [main, *map(activity_of, others)]


def _fate(rank: RankEvidence, process: ProcessState, *, waits: bool) -> State | None:
    """Return the state of a process that no longer trains."""
    if rank.exit_code is not None:
        return "killed" if rank.exit_code else "finished"
    if process.state == "stopped" or process.state == "silent":
        return process.state
    if process.error:  # An error out of a collective is what waiting ends in.
        return "waiting" if waits or _OF_THE_LIBRARY.search(process.error) else "raised"
    if process.state == "gone":
        return "finished" if process.exiting else "gone"
    return None


def _occupation(process: ProcessState, main: StackActivity) -> State:
    if (process.exiting and main.doing != "on-thread") or main.doing == "exiting":
        return "finished"
    if main.doing == "compiling" or main.doing == "sleeping" or main.doing == "polling":
        return main.doing
    if not process.main.frames:
        return "unseen"
    computes = main.doing == "other" and (process.holds_gil or (process.busy and not main.hidden))
    return "working" if computes or main.doing == "loading" or process.state == "in-io" else "blocked"
