"""Find the files that hold a run's steps and errors, and read each."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from rcclab_analysis.diagnosis.error_lines import ErrorLine, LogErrors
from rcclab_analysis.diagnosis.signatures.base import Depth
from rcclab_analysis.errors import InputError
from rcclab_analysis.logs import worlds
from rcclab_analysis.logs.lines import excerpt
from rcclab_analysis.logs.sources import (
    LogPaths,
    event_folders,
    log_name,
    named_rank,
    rank_logs,
    read_log,
    record_files,
    with_ranks,
)
from rcclab_analysis.runs.rank_log import LogReading, RankLog


class RunLogs(NamedTuple):
    """The logs of one run."""

    files: list[LogReading]
    """Where a folder's logs have no step times, these are its files of metrics."""
    others: list[LogReading]
    """Those logs."""
    ranks_alone: bool = False
    """Whether they hold the tables of separate worlds of rccl-tests."""

    @property
    def errors(self) -> tuple[LogErrors, ...]:
        return tuple(log.errors for log in (*self.others, *self.files))

    @property
    def file_warnings(self) -> tuple[str, ...]:
        return tuple(warning for log in (*self.others, *self.files) for warning in log.file_warnings)


def read_logs(paths: LogPaths, read: Callable[[Path], LogReading | None], *, metrics_too: bool) -> RunLogs:
    """With `metrics_too`, a folder whose logs give no step time is searched for JSON lines, then for event files.

    `read` gives None for a file that turns out to be no log.
    """
    given = [Path(path) for path in paths]
    logs = list(dict.fromkeys(log for path in given for log in rank_logs(path)))
    files = _read_each(logs, read)
    for find in (record_files, event_folders) if metrics_too and files and all(log.sample for log in files) else ():
        try:
            metrics = [found for path in given if path.is_dir() for found in find(path)]
        except InputError as error:
            files[0] = files[0]._replace(file_warnings=(*files[0].file_warnings, str(error)))
            break
        records = _read_each(metrics, read) if metrics != logs else []
        if not all(log.sample for log in records):
            return RunLogs(records, files)
    if leaders := worlds.separate_leaders([log.table.worlds for log in files]):
        evidence, own = [excerpt(line.text) for line in leaders], files[0].errors
        alone = ErrorLine("ranks-alone", Depth.ROOT, 0, 0, None, None, evidence, lasting=True, advice=worlds.ADVICE)
        files[0] = files[0]._replace(errors=own._replace(found=[alone, *own.found], rank=None, position=None))
    return RunLogs(files, [], bool(leaders))


def _read_each(paths: list[Path], read: Callable[[Path], LogReading | None]) -> list[LogReading]:
    logs = [log._replace(rank=rank) for rank, path in with_ranks(paths) if (log := read(path))]
    if len(logs) > 1 and all(log.errors.rank is None for log in logs):
        return [log._replace(errors=log.errors._replace(position=log.rank)) for log in logs]
    return logs


def read_file(path: Path, log: RankLog) -> LogReading:
    name, warnings = log_name(path), read_log(path, log.feed)
    log.close()
    reading = log.reading()
    errors = reading.errors._replace(name=name, rank=named_rank(path))
    return reading._replace(path=path, errors=errors, file_warnings=tuple(f"{name}: {text}" for text in warnings))
