"""Recognise a mistake in the user's program, and the other cells that would only find it again."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from rcclab.cell.ending import Ending
from rcclab.launch import Launch, Program
from rcclab_analysis.results.plan import Cell
from rcclab_analysis.results.records import Run

Mistake = Literal["unloadable", "in-the-code"]
"""An `unloadable` program never runs a line. A mistake `in-the-code` may lie on a path that only some cells take."""

FIX_IT = "Fix the program, then run `rcclab resume`. If you change the sweep file, submit it again."
_UNLOADABLE = re.compile(
    r"\b(Syntax|Indentation|Tab)Error: |python[\d.]*: (can't open file|No module named)"
    r"|executable file not found|exec \S+ failed: No such file"
)
_IN_THE_CODE = re.compile(
    r"\b(ModuleNotFound|Import|Name)Error: |AttributeError: module |: (command )?not found$"
    r"|: error: (unrecognized arguments|the following arguments are required)"
)
_LIBRARY_VARIABLES = ("NCCL_", "RCCL_", "XLA_", "HSA_")
_SCRIPTS = (".py", ".sh")
_LONGEST_SCRIPT = 1 << 20


def mistake_in(run: Run, ending: Ending) -> Mistake | None:
    """Return the kind of mistake that kept a run from its first step. Memory, the network and the GPUs are none."""
    if run.cause == "no-step-lines":
        return "in-the-code"
    if ending.kind == "trouble":  # An agent that cannot even start the command says that this will recur.
        return "unloadable" if ending.recurs and run.cause == "unknown" else None
    crashed = run.cause in ("python-exception", "missing-library", "container-error", "launch-failure", "unknown")
    if not crashed or any(rank.steps for rank in run.ranks):
        return None
    if any(map(_UNLOADABLE.search, run.evidence)):
        return "unloadable"
    return "in-the-code" if any(map(_IN_THE_CODE.search, run.evidence)) else None


def would_repeat(launch: Launch, failed: Cell, arm: int, mistake: Mistake) -> Callable[[Cell], bool]:
    """Return a test of whether another cell would meet the same mistake. In doubt, that cell runs."""
    spec = launch.cells[failed.index]
    ours = spec.programs[arm]
    code = _code(ours, Path(ours.workdir or launch.directory))

    def matters(variable: str) -> bool:
        if variable.endswith("PATH"):
            return True
        harmless = mistake == "unloadable" or variable.startswith(_LIBRARY_VARIABLES)
        return not harmless and (code is None or variable in code)

    def repeats(cell: Cell) -> bool:
        other = launch.cells[cell.index]
        theirs = other.programs[arm]
        varied = {name for name, _ in (ours.env | ours.append).items() ^ (theirs.env | theirs.append).items()}
        if theirs.workdir != ours.workdir or other.slurm.setup != spec.slurm.setup or any(map(matters, varied)):
            return False
        if mistake == "unloadable":
            return _up_to_script(theirs) == _up_to_script(ours)
        # Code that only several nodes reach may be missing from a smaller cell's path.
        return theirs.argv == ours.argv and other.step_pattern == spec.step_pattern and cell.nodes >= failed.nodes

    return repeats


def _up_to_script(program: Program) -> tuple[str, ...]:
    at = next((at for at, word in enumerate(program.argv) if word.endswith(".py")), len(program.argv))
    return program.argv[: at + 1]


def _code(program: Program, folder: Path) -> str | None:
    """The command and the text of its scripts, or None where they cannot be read from here."""
    with suppress(OSError):
        scripts = [folder / word for word in program.argv if word.endswith(_SCRIPTS)]
        if scripts and all(script.stat().st_size < _LONGEST_SCRIPT for script in scripts):
            return "\n".join([*program.argv, *(script.read_text(errors="replace") for script in scripts)])
    return None
