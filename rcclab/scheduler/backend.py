"""The interface over the places where a sweep's jobs can run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import ClassVar, NamedTuple

from rcclab.launch import Launch
from rcclab.scheduler.queue_records import Job
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.plan import Cell, Plan

CELL_FAILED = 3
"""The exit code of a job whose driver ended in good order, with a cell that failed."""


class Work(NamedTuple):
    """What a back end is asked to run. The functions come from the caller, so that scheduler/ need not import them."""

    folder: Folder
    plan: Plan
    launch: Launch
    cells: Sequence[Cell]
    run_cell: Callable[[str, int], None]
    run_build: Callable[[str], None] | None
    """None when every arm is built. Otherwise no cell starts until it has succeeded."""
    after: Sequence[str] = ()
    """The sweep's jobs that are still active."""


class Backend(ABC):
    detached: ClassVar[bool]
    """Whether its jobs go on after the process that started them has ended."""

    @abstractmethod
    def check(self, folder: Folder, launch: Launch, cells: Sequence[Cell]) -> None:
        """Raise InputError if one of the cells could never run."""

    @abstractmethod
    def start(self, work: Work) -> None:
        """Start the jobs, and record each of them in the results folder."""

    @abstractmethod
    def jobs(self, folder: Folder, ids: Collection[str]) -> dict[str, Job]:
        """Return the jobs that it knows. A missing one has ended. Raise CheckError if it cannot tell."""

    @abstractmethod
    def may_answer_later(self) -> bool:
        """Whether it is worth asking again after `jobs` has raised."""

    @abstractmethod
    def cancel(self, ids: Sequence[str], plan: Plan) -> None:
        """Ask the jobs to end, without waiting for them."""

    def withdraw(self, ids: Sequence[str], plan: Plan) -> None:  # noqa: B027
        """Cancel those of the jobs that still wait in a queue."""

    def cancel_strays(self, folder: Folder) -> list[str]:
        """Cancel the folder's jobs whose submission broke off, wait for them to go, and return their ids."""
        return []

    def ended_at(self, folder: Folder, job_id: str, job: Job | None) -> float | None:
        """Return when a job ended, if its driver got to close its records on another machine."""
        return None
