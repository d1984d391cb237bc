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
from rcclab.scheduler import local, queue, sbatch
from rcclab.scheduler.arrays import DEFAULT_MAX_ARRAY_SIZE, check_folder_name, directives, job_name, plan_arrays
from rcclab.scheduler.fit import misfit
from rcclab.scheduler.submissions import Submission, latest_jobs, record_submission
from rcclab.sweep import Sweep, load
from rcclab.version import __version__
from rcclab_analysis.errors import CheckError, InputError
from rcclab_analysis.results.files import write_record, write_whole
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
    if not on_this_machine:
        check_folder_name(folder.path)
    _check_unused(folder)
    if not on_this_machine:
        _check_fit(sweep.launch, sweep.plan.cells)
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
        _submit(folder, plan, launch, plan.cells, on_this_machine=on_this_machine)
    except BaseException:
        _undo(folder, plan, keep_folder=existed)
        raise
    return folder


def resume(path: Path) -> list[Cell]:
    """Submit the cells that still want a pair and have no job, and return them."""
    from rcclab_analysis.verdict.schedule import wants_pair

    folder = Folder(path.expanduser().resolve())
    plan, launch = read_plan(folder), read_launch(folder)
    with locked(folder.submissions / "lock"):
        state = _known(survey(folder.path))
        missing = [
            results.cell
            for results, status in zip(state.recorded.cells, state.cells, strict=True)
            if not status.active and wants_pair(plan, results.cell, results.runs)
        ]
        if missing:
            _check_secrets(launch)
            on_this_machine = state.is_local
            if on_this_machine and state.active_jobs:
                raise InputError(f"{path} is still running. Wait for it, or `rcclab cancel` it first.")
            if not on_this_machine:
                check_folder_name(folder.path)
                _check_fit(launch, missing)
            follow_move(folder, launch)
            _submit(folder, plan, launch, missing, on_this_machine=on_this_machine, after=state.active_jobs)
    return missing


def cancel(path: Path) -> list[str]:
    """Ask the sweep's jobs to end, and return their ids. Finished runs stay."""
    folder = Folder(path)
    state = _known(survey(path))
    if state.active_jobs:
        _cancel(state.active_jobs, state.recorded.plan)
        with suppress(OSError):
            write_record(folder.cancellation, sorted({*state.cancelled, *state.active_jobs}))
    return list(state.active_jobs)


def _known(state: Survey) -> Survey:
    if state.unanswered:
        raise CheckError(f"{state.unanswered} Nothing was changed.")
    return state


def _cancel(ids: Sequence[str], plan: Plan) -> None:
    for job in filter(local.is_local, ids):
        local.cancel_local(job)
    if queued := [job for job in ids if not local.is_local(job)]:
        sbatch.cancel_jobs(queued, job_name(plan))


def _submit(
    folder: Folder,
    plan: Plan,
    launch: Launch,
    cells: Sequence[Cell],
    *,
    on_this_machine: bool,
    after: Sequence[str] = (),
) -> None:
    take_from_cache(folder, launch)
    if on_this_machine:
        job = local.start_local(folder, [cell.index for cell in cells])
        record_submission(folder, Submission(cells={cell.index: job for cell in cells}))
        return
    name, path = job_name(plan), str(folder.path)
    directory = launch.directory if Path(launch.directory).is_dir() else path
    size = int(queue.config().get("MaxArraySize", DEFAULT_MAX_ARRAY_SIZE))
    builds: list[str] = []
    if unbuilt(folder, launch):
        options = launch.build.slurm
        asked = directives(name, 1, options, directory)
        builds = sbatch.submit_calls(jobs.run_build, [[path]], logs=folder.slurm, directives=asked, setup=options.setup)
        record_submission(folder, Submission(build=builds[0]))
    lanes: dict[int, list[str]] = {}
    for array in plan_arrays(launch, cells, size):
        ahead = lanes.setdefault(array.lane, list(dict.fromkeys(job.partition("_")[0] for job in after)))
        ids = sbatch.submit_calls(
            jobs.run_cell,
            [[path, index] for index in array.cells],
            logs=folder.slurm,
            directives=directives(name, array.nodes, array.options, directory)
            | sbatch.waiting_for(ended=ahead, succeeded=builds),
            setup=array.options.setup,
            throttle=array.throttle,
        )
        record_submission(folder, Submission(cells=dict(zip(array.cells, ids, strict=True))))
        ahead.append(ids[0].partition("_")[0])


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


def _check_fit(launch: Launch, cells: Sequence[Cell]) -> None:
    sbatch.require_slurm()
    nodes = queue.nodes()
    shapes = {(cell.nodes, launch.cells[cell.index].slurm): cell for cell in reversed(cells)}
    for (count, options), cell in shapes.items():
        if why := misfit(count, options, nodes):
            raise InputError(f"cell {cell.name} could never start: {why}.")


def _undo(folder: Folder, plan: Plan, *, keep_folder: bool) -> None:
    submitted = latest_jobs(folder)
    ids = [*filter(None, [submitted.build]), *submitted.cells.values()]
    _cancel(ids, plan)
    _await_end(ids)  # A job that has started would write its log, and so make the folder again.
    shutil.rmtree(folder.path, ignore_errors=True)
    if keep_folder:
        folder.path.mkdir(exist_ok=True)


def _await_end(ids: Sequence[str]) -> None:
    deadline = time.monotonic() + _UNDO_SECONDS
    queued = [job for job in ids if not local.is_local(job)]
    with suppress(CheckError):
        while time.monotonic() < deadline and (
            any(map(local.is_running, filter(local.is_local, ids)))
            or any(job.active for job in queue.jobs(queued).values())
        ):
            time.sleep(0.25)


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
