"""Turn a checked sweep into a results folder and its jobs, and later finish or cancel it."""

import os
import shlex
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from rcclab import jobs
from rcclab.control.pinning import pinned
from rcclab.control.refusals import refuse_mistaken
from rcclab.control.status import Survey, survey
from rcclab.host import logins, secrets
from rcclab.host.commands import for_exec
from rcclab.host.lock import BusyError, holding
from rcclab.host.paths import check_storable
from rcclab.launch import Launch
from rcclab.overlay import checkouts
from rcclab.overlay.builds import follow_move, take_from_cache, unbuilt
from rcclab.runtimes import runtime_named
from rcclab.scheduler.arrays import job_name
from rcclab.scheduler.backend import Backend, Work
from rcclab.scheduler.backends import HERE, LOCAL, SLURM, by_backend
from rcclab.scheduler.sbatch import LostAnswerError
from rcclab.sweep import Sweep, load
from rcclab.sweep.resolved import read_sweep, write_sweep
from rcclab.version import __version__
from rcclab_analysis.errors import CheckError, InputError
from rcclab_analysis.results.endings import last_job
from rcclab_analysis.results.files import listed, write_whole
from rcclab_analysis.results.jobs import Submission, latest_jobs, record_cancellation
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.plan import Cell, Plan
from rcclab_analysis.results.reading import read_cell, read_plan

_UNDO_SECONDS = 60


class UnfinishedSubmitError(CheckError):
    """A submit broke off, and jobs of it may be in the queue. The results folder is kept, so that they can be found."""


def load_for_submit(
    path: str | os.PathLike[str],
    *,
    only: Sequence[str] = (),
    overrides: Sequence[str] = (),
    local: bool = False,
    here: bool = False,
    allow: Sequence[str] = (),
) -> Sweep:
    """Load a sweep, with the command that would submit it again in its plan."""
    if local and here:
        raise InputError("a sweep runs either on this machine or in this allocation. Choose --local or --here.")
    sweep = load(path, only=only, overrides=overrides, allow=allow)
    rerun = ["rcclab", "submit", os.fspath(path), *(["--local"] if local else []), *(["--here"] if here else [])]
    rerun += [*(f"--only={name}" for name in only), *(f"--set={logins.conceal(setting)}" for setting in overrides)]
    return ready(sweep, [*rerun, *(f"--allow={name}" for name in allow)], Path(path).expanduser())


def ready(sweep: Sweep, rerun: Sequence[str], file: Path | None = None) -> Sweep:
    """Check what this machine shows of the sweep. Add the command that submits it again, and its runtime's warnings."""
    refuse_mistaken(sweep, file)
    caveats = runtime_named(sweep.launch.runtime).caveats(sweep.launch.container)
    return replace(sweep, plan=replace(sweep.plan, rerun=tuple(rerun)), warnings=(*sweep.warnings, *caveats))


def default_out(plan: Plan) -> Path:
    name = job_name(plan).removeprefix("rcclab-")
    name = name if for_exec(name) == name else "sweep"  # This locale could not print the folder's name.
    return Path("results", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}")


def start(sweep: Sweep, out: Path, *, on_this_machine: bool = False, here: bool = False) -> Folder:
    """Make the results folder and submit its jobs.

    If that fails, no job and no folder is left, unless the error is an UnfinishedSubmitError.
    """
    folder = Folder(out.resolve())
    backend = LOCAL if on_this_machine else HERE if here else SLURM
    _check_unused(folder)
    check_storable(sweep, str(folder.path))
    check_cells(backend, folder, sweep.launch, sweep.plan.cells)
    existed = folder.path.exists()
    sweep = sweep.with_plan(created=time.time(), rcclab_version=__version__)
    with submitting(folder):
        _check_unused(folder)  # Another submit may have held the lock.
        shutil.rmtree(folder.build(0).parent, ignore_errors=True)  # A killed one may have been of another file.
        try:
            sweep = pinned(folder, sweep, range(len(sweep.plan.arms)))
            write_whole(folder.sweep, sweep.text.encode())
            write_sweep(folder, sweep)
            submit_cells(backend, folder, sweep, sweep.plan.cells)
        except UnfinishedSubmitError:
            raise
        except BaseException:
            shutil.rmtree(folder.path, ignore_errors=True)
            if existed:
                folder.path.mkdir(exist_ok=True)
            raise
    return folder


def resume(path: Path, *, here: bool = False) -> list[Cell]:
    """Submit the cells that still need runs and have no job, and return them."""
    from rcclab_analysis.verdict.schedule import next_round

    folder = Folder(path.resolve())
    read_plan(folder)  # Refuse any other folder before the lock writes to it.
    with submitting(folder):
        sweep, state = read_sweep(folder), survey_without_strays(folder)
        missing = [
            results.cell
            for results, status in zip(state.recorded.cells, state.cells, strict=True)
            if not status.active and next_round(sweep.plan, results.cell, results.runs)
        ]
        if missing:
            backend = next_backend(state, here=here)
            if state.active_jobs and not (backend.detached and state.backend.detached):
                raise InputError(f"{path} is still running. Wait for it, or `rcclab cancel` it first.")
            check_cells(backend, folder, sweep.launch, missing)
            follow_move(folder, sweep.launch)
            submit_cells(backend, folder, sweep, missing, after=state.active_jobs)
    return missing


def cancel(path: Path) -> list[str]:
    """Ask the sweep's jobs to end, and return their ids. Finished runs stay."""
    folder = Folder(path.resolve())
    submitted, state = latest_jobs(folder), _cancel_known_jobs(folder)
    ended = list(state.active_jobs)
    try:
        with submitting(folder):  # Wait for a submit that is under way: its latest job would look like a stray.
            if latest_jobs(folder) != submitted:
                ended += _cancel_known_jobs(folder).active_jobs
            ended += state.backend.cancel_strays(folder)
    except (CheckError, OSError):
        if any(cell.job is None for cell in state.cells):
            raise
    return list(dict.fromkeys(ended))


def _cancel_known_jobs(folder: Folder) -> Survey:
    state = answered_survey(folder)
    for backend, ids in by_backend(state.active_jobs).items():
        backend.cancel(ids, state.recorded.plan)
        with suppress(OSError):
            record_cancellation(folder, ids)
    return state


@contextmanager
def submitting(folder: Folder) -> Iterator[None]:
    """Let one process at a time submit for a folder, so that no cell is queued twice."""
    with ExitStack() as stack:
        try:
            stack.enter_context(holding(folder.submissions, brief=True))
        except BusyError as error:
            raise CheckError(f"{error} is submitting for {folder.path}. Try again when it has ended.") from None
        yield


def answered_survey(folder: Folder) -> Survey:
    state = survey(folder.path)
    if state.unanswered:
        raise CheckError(f"{state.unanswered} Nothing was changed.")
    return state


def survey_without_strays(folder: Folder) -> Survey:
    """Cancel the jobs that a killed submit left half submitted. They would do no work, and hide that it is missing."""
    state = answered_survey(folder)
    return answered_survey(folder) if state.active_jobs and state.backend.cancel_strays(folder) else state


def next_backend(state: Survey, *, here: bool) -> Backend:
    """A sweep goes on where it last ran. One that ran with `--here` is queued if this shell holds no allocation."""
    if here:
        return HERE
    if not any(cell.job for cell in state.cells) and "--local" in state.recorded.plan.rerun:  # Its submit was killed.
        return LOCAL
    return SLURM if state.backend is HERE and not HERE.is_available() else state.backend


def check_cells(backend: Backend, folder: Folder, launch: Launch, cells: Sequence[Cell]) -> None:
    """Raise InputError for whatever would keep the cells from starting. It changes nothing."""
    if missing := [name for name in launch.secrets if not os.environ.get(name)]:
        raise InputError(
            f"the secret {missing[0]} is not set here. Export it, or take it out of the sweep's `secrets`."
        )
    secrets.declare(launch.secrets)
    logins.restore(launch.login_files)
    logins.reveal(repr([launch.cells[cell.index] for cell in cells]))
    backend.check(folder, launch, cells)


def submit_cells(
    backend: Backend, folder: Folder, sweep: Sweep, cells: Sequence[Cell], after: Sequence[str] = ()
) -> None:
    """Submit all of the cells or none. The caller holds the folder with `submitting`."""
    plan, launch = sweep.plan, sweep.launch
    take_from_cache(folder, launch)
    checkouts.copy_missing(folder, launch)
    for cell in cells:
        files = folder.cell(cell.index, cell.name)
        files.path.mkdir(parents=True, exist_ok=True)  # So that it can be listed: see `listed`.
        files.stopped.unlink(missing_ok=True)
    folder.build(0).parent.mkdir(exist_ok=True)
    if folder.slurm.exists():
        backend.cancel_strays(folder)
    before, records = latest_jobs(folder), listed(folder.submissions)
    run_build = jobs.run_build if unbuilt(folder, launch) else None
    try:
        backend.start(Work(folder, plan, launch, cells, jobs.run_cell, run_build, after))
    except BaseException as error:
        try:
            withdrawn = _withdraw(backend, folder, plan, before)
        except CheckError:
            withdrawn = None
        if withdrawn is None or isinstance(error, LostAnswerError):
            place = shlex.quote(_shortest(folder.path))
            raise UnfinishedSubmitError(
                f"{str(error) or 'The submit was interrupted.'}\nSome of the sweep's jobs may be in the queue. Once "
                f"Slurm answers, `rcclab resume {place}` submits the rest, and `rcclab cancel {place}` ends them all."
            ) from None
        if not any(last_job(read_cell(folder, cell).record) in withdrawn for cell in cells):
            for name in listed(folder.submissions) - records:
                (folder.submissions / name).unlink(missing_ok=True)
        raise


def _withdraw(backend: Backend, folder: Folder, plan: Plan, before: Submission) -> list[str]:
    """Cancel the jobs that were submitted since `before`, and return their ids once they have ended."""
    now, earlier = latest_jobs(folder), {before.build, *before.cells.values()}
    ids = [job for job in dict.fromkeys([now.build, *now.cells.values()]) if job and job not in earlier]
    if ids:
        backend.cancel(ids, plan)
        record_cancellation(folder, ids)
    ending = [*ids, *backend.cancel_strays(folder)]
    # A job that has started would write its log, and so make a removed folder again.
    deadline = time.monotonic() + _UNDO_SECONDS
    while time.monotonic() < deadline and any(job.active for job in backend.jobs(folder, ending).values()):
        time.sleep(0.25)
    return ids


def _shortest(path: Path) -> str:
    return min(os.path.relpath(path), str(path), key=len)


def _check_unused(folder: Folder) -> None:
    if folder.plan.exists():
        raise InputError(
            f"{folder.path} already holds results. Choose another --out, or finish those with `rcclab resume`."
        )
    # A submit that was killed before it wrote the plan has queued nothing, so the next one takes its place.
    own = (folder.submissions, folder.sweep, folder.launch, folder.libraries, folder.sources, folder.build(0).parent)
    names = {name for name in listed(folder.path) if not name.endswith(".partial")}
    was_killed = folder.submissions.is_dir() and names <= {path.name for path in own}
    if folder.path.exists() and (not folder.path.is_dir() or (any(folder.path.iterdir()) and not was_killed)):
        raise InputError(f"{folder.path} exists and is not an empty folder. Choose another --out.")
