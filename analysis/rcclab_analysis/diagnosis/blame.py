"""Pick the first cause out of every rank's findings."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from rcclab_analysis.diagnosis.causes import ADVICE
from rcclab_analysis.diagnosis.findings import Finding, Trouble
from rcclab_analysis.diagnosis.signatures import Depth
from rcclab_analysis.logs.facts import slowest_transport
from rcclab_analysis.logs.patterns import step_formats
from rcclab_analysis.logs.sources import LogPaths, log_name, named_rank, run_logs, scan_log

_SAME_FAILURE = 12 * 3600  # Stamps further apart than this differ in their year or zone, and cannot be ordered.


class Diagnosis(Struct, frozen=True):
    """Why a run died. A cause of None means that the logs show nothing wrong."""

    cause: str | None = None
    rank: int | None = None
    """The rank whose lines are the evidence."""
    evidence: tuple[str, ...] = ()
    advice: str | None = None
    transport: str | None = None
    log: str | None = None
    """The file that holds the evidence."""
    warnings: tuple[str, ...] = ()


class _Log(NamedTuple):
    name: str
    rank: int | None
    trouble: Trouble


def diagnose(paths: LogPaths, *, failed: bool = False, step_pattern: str | None = None) -> Diagnosis:
    """Diagnose files or folders as the ranks of one run. `-` is standard input.

    With `failed`, the caller knows that the run failed: errors after the last step count, and there is always a cause.
    """
    formats, sources = step_formats(step_pattern), run_logs(paths)
    logs, warnings = [], []
    for rank, path in sources:
        log = _Log(log_name(path), rank if len(sources) > 1 else named_rank(path), Trouble(formats))
        warnings += [f"{log.name}: {warning}" for warning in scan_log(path, log.trouble.topics())]
        logs.append(log)
    transport = slowest_transport(log.trouble.transport.name for log in logs)
    finished = any(log.trouble.finished for log in logs)
    blamed = _first([(log, _standing(log.trouble, finished, failed)) for log in logs])
    if failed and not blamed:  # Buffered step lines can land after the error that ended them.
        blamed = _first([(log, [each for each in log.trouble.findings() if each.depth == Depth.ROOT]) for log in logs])
    if not failed and not blamed:
        blamed = _socket_fallback(logs)
    if not blamed:
        cause = "unknown" if failed else None
        return Diagnosis(
            cause, None, (), cause and ADVICE[cause], transport, None, (*warnings, *_doubts(logs, finished))
        )
    log, finding = blamed
    rank = finding.rank if log.rank is None else log.rank
    advice = ADVICE[finding.cause]
    return Diagnosis(finding.cause, rank, tuple(finding.evidence), advice, transport, log.name, tuple(warnings))


def _standing(trouble: Trouble, finished: bool, failed: bool) -> list[Finding]:
    """The findings that may have ended the run."""
    found = [finding for finding in trouble.findings() if not trouble.outlived(finding)]
    if failed:
        return found
    if finished:
        return [finding for finding in found if finding.lasting]
    if trouble.shutdown_at is not None and trouble.progress:
        return [finding for finding in found if finding.offset < trouble.shutdown_at]
    return found


def _first_in_log(found: list[Finding]) -> Finding:
    stop = next((each for each in found if each.depth in (Depth.SCHEDULER, Depth.STOP)), None)
    if stop:
        # Slurm also cancels a step because a task died, and that task's traceback may come later.
        spared = Depth.NODE if stop.depth == Depth.SCHEDULER else Depth.CRASH
        found = [
            each
            for each in found
            if each.offset <= stop.offset or each.depth <= spared or each.depth == Depth.SCHEDULER
        ]
    # Within one log, the order of the lines tells a wait from the loss that it led to, or came from.
    return min(found, key=lambda each: (Depth.WAIT if each.depth == Depth.LOSS else each.depth, each.offset))


def _first(logs: Sequence[tuple[_Log, list[Finding]]]) -> tuple[_Log, Finding] | None:
    firsts = [(log, _first_in_log(found)) for log, found in logs if found]
    if not firsts:
        return None
    depth = min(finding.depth for _, finding in firsts)
    deepest = [(log, finding) for log, finding in firsts if finding.depth == depth]
    stamps = [finding.seconds for _, finding in deepest if finding.seconds is not None]
    if len(stamps) == len(deepest) and max(stamps) - min(stamps) < _SAME_FAILURE:
        return deepest[stamps.index(min(stamps))]
    return min(deepest, key=lambda blamed: blamed[1].cause in ("peer-lost", "unknown"))


def _socket_fallback(logs: Sequence[_Log]) -> tuple[_Log, Finding] | None:
    for log in logs:
        if log.trouble.transport.name == "socket":
            lines = sorted(log.trouble.transport.socket_lines.values())
            first, *others = (log.trouble.finding("socket-fallback", Depth.ROOT, line) for line in lines)
            first.evidence += [text for other in others for text in other.evidence]
            return log, first
    return None


def _doubts(logs: Sequence[_Log], finished: bool) -> list[str]:
    """Why logs with no error in them may still not be those of a good run."""
    if any(log.trouble.table.wrong_values for log in logs):
        return ["the test found wrong values, so the library or the network corrupts data"]
    if finished:
        return []
    if not any(log.trouble.progress for log in logs):
        return ["no steps were found either: the run may be starting, hang in silence, or print an unknown format"]
    if any("steps" in log.trouble.steps.setup or log.trouble.table.rows_seen for log in logs):
        return ["the logs end before the run's last step: it is still going, hangs in silence, or was killed"]
    return []
