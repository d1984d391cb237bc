"""Why the driver ends a run."""

from typing import Literal

from msgspec import Struct

Kind = Literal[
    "exited",  # Every rank exited by itself.
    "stopped",  # It has made enough steps for the verdict.
    "overshoot",  # It made all its steps, and went on making more.
    "shutdown-hang",  # It made all its steps, and did not exit.
    "crash",
    "stall",
    "endless",  # It keeps starting over.
    "trouble",  # An agent, or the driver, knows that the run cannot count.
    "lost",  # An agent, or srun, is gone.
    "interrupted",  # The job is being ended.
]


class Ending(Struct, frozen=True):
    kind: Kind
    cause: str | None = None
    detail: str = ""
    rank: int | None = None
    recurs: bool = False
    evidence: tuple[str, ...] = ()
    advice: str | None = None
    """It replaces the cause's general advice."""
    still_printing: bool = False
    """For a stall: whether the workload was printing other lines up to the end."""
    ends_cell: bool = False
    """The fault is not the arm's, and would spoil every other run too."""
    stopped_after: int | None = None
    cut: bool = False
    """For a run that was stopped. `Run` explains these two."""


def exit_described(code: int) -> str:
    return f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
