"""Turn a checked sweep into a results folder and its jobs, and later finish or cancel it."""

import os
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from rcclab import jobs
from rcclab.control.status import Survey, survey
from rcclab.host.lock import locked
from rcclab.launch import Launch, read_launch
from rcclab.overlay.builds import follow_move, pin_arms, take_from_cache, unbuilt
from rcclab.runtimes import runtime_named
from rcclab.scheduler.arrays import job_name
from rcclab.scheduler.backend import Backend, Work
from rcclab.scheduler.backends import LOCAL, SLURM
from rcclab.sweep import Sweep, load
from rcclab.version import __version__
from rcclab_analysis.errors import CheckError, InputError
from rcclab_analysis.results.files import write_record, write_whole
from rcclab_analysis.results.jobs import latest_jobs, record_cancellation
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.plan import Cell, Plan
from rcclab_analysis.results.reading import read_plan

_UNDO_SECONDS = 60


def default_out(plan: Plan) -> Path:
    return Path("results", f"{job_name(plan).removeprefix('rcclab-')}-{time.strftime('%Y%m%d-%H%M%S')}")


def start(sweep: Sweep, out: Path, *, on_this_machine: bool = False) -> Folder:
    """Make the results folder and submit its jobs. If that fails, no job and no folder is left."""
    folder = Folder(out.expanduser().resolve())
    _check_secrets(sweep.launch)
    _check_unused(folder)
    backend = LOCAL if on_this_machine else SLURM
    backend.check(folder, sweep.launch, sweep.plan.cells)
    existed = folder.path.exists()
    try:
        folder.submissions.mkdir(parents=True)  # Of two submits to one folder, only one gets past this.
    except FileExistsError:
        raise InputError(f"another submit has just taken {folder.path}. Choose another --out.") from None
    plan = replace(sweep.plan, created=time.time(), rcclab_version=__version__)
    try:
        launch = pin_arms(folder, sweep.launch)
        write_whole(folder.sweep, sweep.text.encode())
        write_record(folder.launch, launch)
        write_record(folder.plan, plan)
        _submit(backend, folder, plan, launch, plan.cells)
    except BaseException:
        _undo(backend, folder, plan, keep_folder=existed)
        raise
    return folder


def resume(path: Path) -> list[Cell]:
    """Submit the cells that still need runs and have no job, and return them."""
    from rcclab_analysis.verdict.schedule import next_round

    folder = Folder(path.expanduser().resolve())
    plan, launch = read_plan(folder), read_launch(folder)
    with locked(folder.submissions / "lock"):
        state = _answered(survey(folder.path))
        missing = [
            results.cell
            for results, status in zip(state.recorded.cells, state.cells, strict=True)
            if not status.active and next_round(plan, results.cell, results.runs)
        ]
        if missing:
            _check_secrets(launch)
            state.backend.check(folder, launch, missing)
            follow_move(folder, launch)
            _submit(state.backend, folder, plan, launch, missing, after=state.active_jobs)
    return missing


def cancel(path: Path) -> list[str]:
    """Ask the sweep's jobs to end, and return their ids. Finished runs stay."""
    folder = Folder(path)
    state = _answered(survey(path))
    if state.active_jobs:
        state.backend.cancel(state.active_jobs, state.recorded.plan)
        with suppress(OSError):
            record_cancellation(folder, state.active_jobs)
    return list(state.active_jobs)


def _answered(state: Survey) -> Survey:
    if state.unanswered:
        raise CheckError(f"{state.unanswered} Nothing was changed.")
    return state


def _submit(
    backend: Backend, folder: Folder, plan: Plan, launch: Launch, cells: Sequence[Cell], after: Sequence[str] = ()
) -> None:
    take_from_cache(folder, launch)
    run_build = jobs.run_build if unbuilt(folder, launch) else None
    backend.start(Work(folder, plan, launch, cells, jobs.run_cell, run_build, after))


def _check_secrets(launch: Launch) -> None:
    if missing := [name for name in launch.secrets if not os.environ.get(name)]:
        raise InputError(
            f"the secret {missing[0]} is not set here. Export it, or take it out of the sweep's `secrets`."
        )


def _check_unused(folder: Folder) -> None:
    if folder.plan.exists():
        raise InputError(
            f"{folder.path} already holds results. Choose another --out, or finish those with `rcclab resume`."
        )
    if folder.path.exists() and (not folder.path.is_dir() or any(folder.path.iterdir())):
        raise InputError(f"{folder.path} exists and is not an empty folder. Choose another --out.")


def _undo(backend: Backend, folder: Folder, plan: Plan, *, keep_folder: bool) -> None:
    submitted = latest_jobs(folder)
    if ids := [*filter(None, [submitted.build]), *submitted.cells.values()]:
        backend.cancel(ids, plan)
    # Wait for them to end: a job that has started would write its log, and so make the folder again.
    deadline = time.monotonic() + _UNDO_SECONDS
    with suppress(CheckError):
        while time.monotonic() < deadline and any(job.active for job in backend.jobs(folder, ids).values()):
            time.sleep(0.25)
    shutil.rmtree(folder.path, ignore_errors=True)
    if keep_folder:
        folder.path.mkdir(exist_ok=True)


def load_for_submit(
    path: str | os.PathLike[str], *, only: Sequence[str], overrides: Sequence[str], local: bool
) -> Sweep:
    """Load a sweep, with the command that would submit it again in its plan."""
    only, overrides = ([texts] if isinstance(texts, str) else texts for texts in (only, overrides))
    sweep = load(path, only=only, overrides=overrides)
    rerun = ["rcclab", "submit", os.fspath(path), *["--local"] * local]
    rerun += [*(f"--only={name}" for name in only), *(f"--set={setting}" for setting in overrides)]
    caveats = runtime_named(sweep.launch.runtime).caveats(sweep.launch.container)
    return replace(sweep, plan=replace(sweep.plan, rerun=tuple(rerun)), warnings=(*sweep.warnings, *caveats))
