"""Explain the rows of a sweep from its profiled runs. Nothing that is wrong with a trace raises an error here."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from rcclab_analysis.errors import InputError
from rcclab_analysis.results.files import read_record, write_record
from rcclab_analysis.results.layout import Folder, RunFolder
from rcclab_analysis.results.reading import CellResults
from rcclab_analysis.results.records import Run
from rcclab_analysis.traces.explanation import ArmTime, ExplainedRow
from rcclab_analysis.traces.files import is_other_file, read_trace, traces_under
from rcclab_analysis.traces.reading import Found, combine
from rcclab_analysis.traces.reason import compare_arms
from rcclab_analysis.traces.timeline import TraceError


class _Summary(Struct, frozen=True):
    """Stored beside a profiled run, so that its traces are read once, and may then be deleted."""

    files: dict[str, int]
    """The size of each file that was read."""
    arm: ArmTime


def explain_row(path: Path, results: CellResults, arms: tuple[str, str], timed_percent: float) -> ExplainedRow | None:
    """Explain the delta between a baseline and a candidate, if both were given a profiled run."""
    cell = results.cell.name
    profiled = [run for run in results.runs if run.purpose == "profiled" and run.status != "running"]
    tries = [[run for run in profiled if run.arm == arm] for arm in arms]
    if not all(tries):
        return None
    files = Folder(path).cell(results.cell.index, cell)
    try:
        runs = _closest_runs(*map(_sound_runs, tries))
        baseline, candidate = (_read_run(files.run(run.number, run.arm), run, results.cell.nodes) for run in runs)
    except (InputError, OSError) as error:
        summary = f"There is no reason: {str(error).rstrip('.')}."
        return ExplainedRow(cell=cell, baseline=arms[0], candidate=arms[1], summary=summary)
    explained = replace(compare_arms(baseline, candidate, timed_percent), cell=cell)
    if runs[0].allocation != runs[1].allocation:
        note = "The two profiled runs are from different allocations, so their nodes may differ."
        explained = replace(explained, notes=(*explained.notes, note))
    return explained


def _sound_runs(runs: Sequence[Run]) -> list[Run]:
    if sound := [run for run in runs if run.status == "ok"]:
        return sound
    last = runs[-1]
    how = "failed" if last.status == "failed" else f"is {last.status}"
    raise InputError(f"the profiled run of {last.arm} {how} ({last.detail.rstrip('.') or last.cause})")


def _closest_runs(baselines: Sequence[Run], candidates: Sequence[Run]) -> tuple[Run, Run]:
    """Take the candidate's last run, and the baseline's that ran nearest to it, in its allocation if one did."""
    last = candidates[-1]
    return min(baselines, key=lambda run: (run.allocation != last.allocation, abs(run.number - last.number))), last


def _read_run(folder: RunFolder, run: Run, nodes: int) -> ArmTime:
    paths = [traces_under(folder.output(node)) for node in range(nodes)]
    sizes = {str(path.relative_to(folder.path)): path.stat().st_size for own in paths for path in own if path.is_file()}
    summary = None
    with suppress(InputError, OSError):
        summary = read_record(folder.trace_summary, _Summary)
    if not (summary and sizes.items() <= summary.files.items()):  # A shared file system may show a file late.
        summary = _Summary(sizes, _read_traces(folder, run, paths))
        with suppress(OSError):  # The folder may be someone else's.
            write_record(folder.trace_summary, summary)
    return replace(summary.arm, folder=str(folder.path) if sizes else None)


def _read_traces(folder: RunFolder, run: Run, paths: Sequence[Sequence[Path]]) -> ArmTime:
    problems: list[str] = []
    nodes = [_read_node(folder, own, problems) for own in paths]
    if not any(nodes):
        raise InputError(
            f"in the profiled run of {run.arm}, {problems[0]}"
            if problems
            else f"the profiled run of {run.arm} left no trace in {folder.path}. "
            "Its trainer must be a Python program that keeps PYTHONPATH. It must use JAX, or step a torch.optim "
            "optimizer at least once for each step line"
        )
    arm = combine(run.arm, nodes)
    notes = [f"A trace was left out: {problem}." for problem in problems[:3]]
    return replace(arm, notes=(*arm.notes, *notes))


def _read_node(folder: RunFolder, paths: Sequence[Path], problems: list[str]) -> list[Found]:
    """Keep each rank's first trace: TorchTitan's profiler repeats."""
    found: dict[object, Found] = {}
    for path in paths:
        try:
            trace = read_trace(path, drop_first_xla_step=True)
        except TraceError as error:
            if not is_other_file(path, error):
                problems.append(f"{path.relative_to(folder.path)} {error}")
        else:
            found.setdefault(path if trace.rank is None else trace.rank, (path, trace))
    return list(found.values())
