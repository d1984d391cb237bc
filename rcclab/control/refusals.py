"""Refuse a sweep whose verdict would be about something else than its user meant, by what this machine shows."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from rcclab.launch import RUNTIMES, Launch, is_library_variable
from rcclab.overlay.builds import repositories
from rcclab.overlay.sources import uncommitted_at
from rcclab.proof.named_files import named_files
from rcclab.proof.names import LIBRARY_FILE, names_in_files, nearest
from rcclab.protocol import Assignment, assignment_for
from rcclab.sweep import Sweep
from rcclab.sweep.checks import with_way_out
from rcclab_analysis.errors import InputError
from rcclab_analysis.results.plan import Allowance
from rcclab_analysis.wording import some

_READ_BY_OTHERS = re.compile(
    r"NCCL_(ASYNC_ERROR_HANDLING|BLOCKING_WAIT|DESYNC_DEBUG|ENABLE_TIMING|(\w+_)?TIMEOUT|HOME|ROOT|VERSION)$"
    r"|NCCL_(OFI|UCX|SHARP|PLUGIN|PROFILE|INSPECTOR|FASTRAK|GPUDIRECTTCPX)_"
)
"""Names of PyTorch, launchers and plugins. They look like typos, and only a run shows whether their reader is there."""


def refuse_mistaken(sweep: Sweep, file: Path | None = None) -> None:
    """Raise InputError, unless the sweep allows what is found. `file` is the sweep's own."""
    checks: dict[Allowance, Iterator[str]] = {
        "setting-unknown": _misspelt_settings(sweep),
        "uncommitted": _uncommitted(sweep.launch, file),
    }
    found = [
        with_way_out(text, name) for name, texts in checks.items() if name not in sweep.plan.allow for text in texts
    ]
    if found:
        raise InputError("\n".join(found))


def _uncommitted(launch: Launch, sweep_file: Path | None) -> Iterator[str]:
    for repo, ref in repositories(launch):
        changed = [path for path in uncommitted_at(repo, ref) if not sweep_file or path != sweep_file.resolve()]
        if changed:
            yield (
                f"an arm names {ref}, which {repo} has checked out with uncommitted changes that the arm would lack: "
                f"{some([path.name for path in changed])}. Commit or stash them."
            )


def _misspelt_settings(sweep: Sweep) -> Iterator[str]:
    """What the trainer loads beside the library cannot be seen from here, so only a likely typo is refused."""
    launch = sweep.launch
    users = {
        (name, arm): cell
        for cell in sweep.plan.cells
        for arm, program in enumerate(launch.cells[cell.index].programs)
        for name in program.varied
        if is_library_variable(name) and not _READ_BY_OTHERS.match(name)
    }
    runs = {arm: assignment_for(launch, cell, arm, None) for (_, arm), cell in users.items()}
    libraries = {arm: _library_files(launch, arm, run) for arm, run in runs.items()}
    names = {file: names_in_files([file]) for file in {file for files in libraries.values() for file in files}}
    known: set[str] = set().union(*names.values())
    for name in dict.fromkeys(name for name, _ in users if name not in known):
        arms = [arm for one, arm in users if one == name]
        readable = all(any(names[file] for file in libraries[arm]) for arm in arms)
        if readable and (meant := nearest(name, known, only_typos=True)):
            scripts = {file for arm in arms for file in named_files(runs[arm]).values()}
            if name not in names_in_files(scripts):
                yield f"{launch.library_name} has no setting {name} (setting-unknown). Did you mean {meant}?"


def _library_files(launch: Launch, arm: int, run: Assignment) -> list[Path]:
    """Return the arm's library and the plugins on its search path, or nothing if the library is not on this machine."""
    recipe, program = launch.arms[arm].recipe, run.program
    if recipe and recipe.commit:
        return []
    beside = []
    if not RUNTIMES[launch.runtime].has_container:
        inherited = {"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
        layers = (program.prepend, inherited | program.env, program.append)
        folders = [Path(part) for layer in layers for part in layer.get("LD_LIBRARY_PATH", "").split(":") if part]
        beside = [file for folder in folders for file in folder.glob("lib?ccl*") if LIBRARY_FILE.match(file.name)]
    if recipe and recipe.library:
        return [Path(recipe.library), *beside] if ".so" in Path(recipe.library).name else []
    return beside if any(file.name.startswith(launch.library_name) for file in beside) else []
