"""How a run ended. It says nothing of whether the run counts."""

from typing import Literal

from msgspec import Struct

from rcclab_analysis.results.hang import Hang
from rcclab_analysis.wording import ranks_named

Kind = Literal[
    "exited",  # Every rank exited by itself, with any code.
    "stopped",  # It has made enough steps for the verdict.
    "overshoot",  # It went on making steps long after it was due to end.
    "shutdown-hang",  # It printed its last step, and did not exit.
    "crash",
    "stall",
    "endless",  # It keeps starting over.
    "trouble",  # An agent, or the driver, knows that the run cannot count.
    "lost",  # An agent, or srun, is gone.
    "interrupted",  # The job is being ended.
    "unseen",  # rcclab did not run it, and has only its logs.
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
    hang: Hang | None = None
    ends_cell: bool = False
    """The fault is not the arm's, and would spoil every other run too."""
    stopped_after: int | None = None
    cut: bool = False
    """For a run that was stopped. `Run` explains these two."""
    exit_codes: dict[int, int] = {}
    """Of the ranks that exited by themselves."""
    nodes: dict[int, str] = {}
    relaunched: bool = False
    """A new process took the place of a rank's trainer."""

    @property
    def stopped_by_us(self) -> bool:
        """Whether it was killed while it trained well. Its ranks may then complain of each other."""
        return self.kind in ("stopped", "overshoot")

    @property
    def bad_exit(self) -> tuple[int, str] | None:
        """The first rank whose exit code is not 0, and a clause that says so."""
        rank = next((rank for rank, code in self.exit_codes.items() if code), None)
        return None if rank is None else (rank, f"{self.named([rank])} {exit_described(self.exit_codes[rank])}")

    def named(self, ranks: list[int]) -> str:
        return ranks_named([(rank, self.nodes.get(rank, "")) for rank in sorted(ranks)])


def exit_described(code: int) -> str:
    return f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
