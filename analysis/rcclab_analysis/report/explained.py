"""All that `rcclab explain` says, as data: of a results folder, or of traces that a user names."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from rcclab_analysis.errors import InputError
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.traces.explanation import ExplainedRow
from rcclab_analysis.traces.reading import read_arm
from rcclab_analysis.traces.reason import compare_arms, describe_arm

if TYPE_CHECKING:
    from rcclab_analysis.report.build import Report, Reports


class Explained(Struct, frozen=True, kw_only=True):
    label: str = ""
    """The sweep's caveat, such as that the library is a stand-in."""
    rows: tuple[ExplainedRow, ...]
    warnings: tuple[str, ...] = ()
    """Why a row that a reader may look for is not here."""


def time_unit(row: ExplainedRow) -> str:
    return "ms a step" if all(arm.steps for arm in row.arms) else "ms"


def explain_paths(paths: Sequence[Path], baseline: Sequence[Path] = (), candidate: Sequence[Path] = ()) -> Explained:
    """Explain a results folder or the traces of one run, or else compare the traces of two runs."""
    if bool(baseline) != bool(candidate) or bool(paths) == bool(baseline):
        raise InputError("give a results folder, or the traces of one run, or traces for both baseline and candidate.")
    folders = [path for path in (*paths, *baseline, *candidate) if Folder(path).plan.exists()]
    if folders and len(paths) != 1:
        raise InputError(f"{folders[0]} is a results folder. Give it alone, or name the folder of one run in it.")
    if folders:
        return _explain_folder(folders[0])
    if paths:
        return Explained(rows=(describe_arm(read_arm("traces", paths)),))
    return Explained(rows=(compare_arms(read_arm("baseline", baseline), read_arm("candidate", candidate)),))


def explained_reports(results: "Reports") -> Explained:
    """Gather the explanations of one or more sweeps."""
    rows = [
        replace(row, cell=results.qualified(sweep, row.cell or ""))
        for sweep, report in results.reports.items()
        for row in report.explanations
    ]
    return Explained(
        label=" ".join(results.labels),
        rows=tuple(rows),
        warnings=tuple(dict.fromkeys(filter(None, map(_why_rows_are_missing, results.reports.values())))),
    )


def _explain_folder(path: Path) -> Explained:
    # A report's modules take longer to import than most traces take to read.
    from rcclab_analysis.report.build import Reports, build_report
    from rcclab_analysis.results.reading import read_folder

    report = build_report(read_folder(path))
    explained = explained_reports(Reports({"": report}))
    if not (explained.rows or report.recorded.plan.explain):
        raise InputError(explained.warnings[0])
    return explained


def _why_rows_are_missing(report: "Report") -> str | None:
    plan, done = report.recorded.plan, report.explanations
    cells = dict.fromkeys(row.cell for row in report.rows if row.verdict in ("slower", "faster") and not row.traced)
    if not (plan.explain or done):
        folder, sweep = str(report.recorded.path or "DIR"), plan.rerun[2] if plan.rerun[2:] else "SWEEP"
        return (
            f"{report.recorded.path or plan.name} has no profiled runs, since its sweep did not have `explain: true`. "
            "To profile both arms of each row that is slower or faster, run: "
            + shlex.join(["rcclab", "extend", folder, sweep, "--set", "explain=true"])
        )
    if cells:
        return (
            f"No profiled run of both arms has ended in {', '.join(cells)}. They follow a cell's timed runs, where the "
            "workload makes at least 3 steps. If the sweep has stopped, `rcclab resume` runs what is missing."
        )
    return None if done else "No row is slower or faster, so no run was profiled."
