"""Say why a run died or hangs, from whatever a user has of it."""

from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from rcclab_analysis.diagnosis.blame import Diagnosis, blame
from rcclab_analysis.hangs.files import ExplainedHang, dumps_in, explain_dumps, explain_joins, explain_ras
from rcclab_analysis.hangs.ras import is_ras_answer
from rcclab_analysis.logs.sources import LogPaths, log_name, rank_logs
from rcclab_analysis.results.causes import cause_named
from rcclab_analysis.results.files import read_record
from rcclab_analysis.results.hang import Hang
from rcclab_analysis.results.layout import Folder, RunFolder
from rcclab_analysis.results.reading import read_folder
from rcclab_analysis.results.records import Run
from rcclab_analysis.runs.log_files import read_file, read_logs
from rcclab_analysis.runs.rank_log import LogReading, RankLog
from rcclab_analysis.wording import counted


def diagnose(paths: LogPaths, *, failed: bool = False, step_pattern: str | None = None) -> Diagnosis:
    """Diagnose a results folder, or the logs, dumps and RAS answer of one run. `-` is standard input."""
    given = [Path(path) for path in paths]
    if len(given) == 1 and (found := _from_records(given[0])):
        return found
    dumps = {path: dumps_in(path) for path in given}
    logs = [log for path in given for log in (_logs_beside_dumps(path) if dumps[path] else [path])]
    found, explained = _from_logs(logs, failed, step_pattern)
    if files := [file for own in dumps.values() for file in own]:
        explained = explain_dumps(files)
    found = replace(found, warnings=(*found.warnings, *explained.warnings))
    return _with_hang(found, explained.hang) if explained.hang else found


class _LogOrRas(RankLog):
    """Keeps the whole of a file that starts as an answer of RAS does. Standard input cannot be read twice."""

    is_ras: bool | None = None
    kept = b""

    def feed(self, chunk: bytes) -> None:
        if self.is_ras is None and chunk:
            self.is_ras = is_ras_answer(chunk[:512].decode(errors="replace"))
        if self.is_ras:
            self.kept += chunk
        else:
            super().feed(chunk)


def _from_logs(paths: Iterable[Path], failed: bool, step_pattern: str | None) -> tuple[Diagnosis, ExplainedHang]:
    of_ras: ExplainedHang | None = None

    def read(path: Path) -> LogReading | None:
        nonlocal of_ras
        reading = read_file(path, log := _LogOrRas(step_pattern, facts=False))
        if log.is_ras:
            of_ras = explain_ras(log_name(path), log.kept.decode(errors="replace"))
        return None if log.is_ras else reading

    logs = read_logs(paths, read, metrics_too=step_pattern is None)
    if not logs.files:
        return Diagnosis(), of_ras or ExplainedHang()
    found = blame(logs.errors, failed=failed)
    found = replace(found, warnings=(*logs.file_warnings, *found.warnings))
    # A rank that fails also leaves the others at `Init START`, and then its error is the answer.
    hung = found.cause in (None, "socket-fallback") or cause_named(found.cause).hang
    joins = {log.rank: log.joins for log in logs.files} if hung else {}
    return found, of_ras or ExplainedHang(explain_joins(joins))


def _logs_beside_dumps(path: Path) -> list[Path]:
    return rank_logs(path) if path.is_dir() and any(path.glob("*.log")) else []


def _with_hang(found: Diagnosis, hang: Hang) -> Diagnosis:
    """The rank that prints a timeout is one that waited, so only the hang names a rank."""
    if found.fatal and not cause_named(found.cause).hang and not cause_named(found.cause).fallout:
        return replace(found, hang=hang)
    stall = "step-stall" if hang.sequence is not None or not hang.collective else "startup-stall"
    cause = hang.cause or (found.cause if cause_named(found.cause).hang else None) or stall
    rank, advice = next(iter(hang.culprits), None), hang.advice or cause_named(cause).advice
    evidence = found.evidence if found.cause != "socket-fallback" else ()
    return replace(found, cause=cause, rank=rank, evidence=evidence, advice=advice, hang=hang)


def _from_records(path: Path) -> Diagnosis | None:
    """Return what rcclab recorded, for a results folder or the folder of a run that hung."""
    if not Folder(path).plan.exists():
        run = read_record(RunFolder(path).record, Run) if path.is_dir() else None
        return _recorded(run, RunFolder(path)) if run and run.hang else None
    runs = [(results.cell, run) for results in read_folder(path).cells for run in results.runs]
    if not (wrong := [(cell, run) for cell, run in runs if run.cause or run.late_cause]):
        live = any(run.status == "running" for _, run in runs)
        return Diagnosis(warnings=("no run has failed. `rcclab stacks` shows the one that is running",) if live else ())
    cell, run = min(wrong, key=lambda one: one[1].started)
    found = _recorded(run, Folder(path).cell(cell.index, cell.name).run(run.number, run.arm))
    others = f"this is the first of {counted(len(wrong), 'run')} that went wrong. `rcclab status` lists them"
    return replace(found, warnings=(others,)) if len(wrong) > 1 else found


def _recorded(run: Run, files: RunFolder) -> Diagnosis:
    log = str(files.log(run.rank or 0))
    evidence = (run.detail or run.late_detail, *run.evidence)
    return Diagnosis(run.cause or run.late_cause, run.rank, evidence, run.advice, run.transport, log, hang=run.hang)
