"""Choose the root cause of a failure from the findings of all ranks."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from rcclab_analysis.diagnosis.findings import Finding, LogFindings
from rcclab_analysis.diagnosis.signatures.base import Depth
from rcclab_analysis.logs.facts import slowest_transport
from rcclab_analysis.logs.patterns import step_formats
from rcclab_analysis.logs.sources import LogPaths, log_name, named_rank, run_logs, scan_log
from rcclab_analysis.results.causes import cause_named

_MAX_CLOCK_GAP = 12 * 3600  # Time stamps further apart differ in year or time zone, so cannot be ordered.


class Diagnosis(Struct, frozen=True):
    """Why a run died. A cause of None means that the logs show nothing wrong."""

    cause: str | None = None
    rank: int | None = None
    """The rank that went missing, where the logs show which. Otherwise the one that printed the evidence."""
    evidence: tuple[str, ...] = ()
    advice: str | None = None
    transport: str | None = None
    log: str | None = None
    """The file that holds the evidence."""
    warnings: tuple[str, ...] = ()
    fatal: bool = False
    """The evidence shows by itself that a process failed. Otherwise a run may print it and go on."""


class _Log(NamedTuple):
    name: str
    rank: int | None
    """The rank in the file's name."""
    position: int | None
    """The file's place among several, when none has a rank in its name."""
    collected: LogFindings
    found: list[Finding]


def diagnose(
    paths: LogPaths, *, failed: bool = False, step_pattern: str | None = None, earlier_attempts: bool = False
) -> Diagnosis:
    """Diagnose files or folders as the ranks of one run. `-` is standard input.

    With `failed`, the caller knows that the run failed: errors after the last step count, and there is always a cause.
    With `earlier_attempts`, only the errors just before a restart of the trainer count.
    """
    formats, sources = step_formats(step_pattern), run_logs(paths)
    by_position = len(sources) > 1 and all(named_rank(path) is None for _, path in sources)
    logs, warnings = [], []
    for position, path in sources:
        collected = LogFindings(formats)
        warnings += [f"{log_name(path)}: {warning}" for warning in scan_log(path, collected.topics())]
        logs.append(
            _Log(
                log_name(path),
                named_rank(path),
                position if by_position else None,
                collected,
                collected.before_restarts() if earlier_attempts else collected.findings(),
            )
        )
    transport = slowest_transport(log.collected.transport for log in logs)
    blamed = _first(logs if failed or earlier_attempts else _before_shutdown(logs))
    if blamed and blamed[1].depth == Depth.HINT and not failed:
        started = earlier_attempts or any(log.collected.progress or log.collected.has_losses for log in logs)
        blamed = None if started else _first([_only(log, lambda each: each.may_end) for log in logs])
    if not (blamed or failed or earlier_attempts):
        blamed = _socket_fallback(logs)
    if blamed:
        log, finding = blamed
        steps = log.collected.steps
        if not failed and steps.progress and not steps.planned and finding.depth > Depth.NODE:
            warnings.append("the log does not say how many steps were planned. If all were done, this came at shutdown")
        rank, advice = _rank(logs, log, finding), finding.advice or cause_named(finding.cause).advice
        fatal = finding.depth < Depth.HINT and not (finding.lasting or finding.warning)
        evidence = tuple(finding.evidence)
        return Diagnosis(finding.cause, rank, evidence, advice, transport, log.name, tuple(warnings), fatal)
    cause = "unknown" if failed else None
    return Diagnosis(
        cause, None, (), cause and cause_named(cause).advice, transport, None, (*warnings, *_health_warnings(logs))
    )


def _only(log: _Log, wanted: Callable[[Finding], bool]) -> _Log:
    return log._replace(found=list(filter(wanted, log.found)))


def _trained_to_end(logs: Sequence[_Log]) -> bool:
    """One rank's last step is enough, since some frameworks print steps on one rank only."""
    return any(log.collected.steps.finished for log in logs) and not any(
        log.collected.steps.started_again for log in logs
    )


def _tested_to_end(logs: Sequence[_Log]) -> bool:
    trains = any(log.collected.steps.progress or "steps" in log.collected.steps.setup for log in logs)
    return not trains and any(log.collected.table.bus_bandwidth is not None for log in logs)


def _before_shutdown(logs: Sequence[_Log]) -> list[_Log]:
    """The logs without the errors that came after the work was done."""
    trained, tested = _trained_to_end(logs), _tested_to_end(logs)

    def counts(collected: LogFindings, finding: Finding) -> bool:
        if finding.lasting or finding.cause == "nan-loss":
            return True
        if tested:  # A job often runs the test first, and then its real program.
            return finding.depth == Depth.ROOT or finding.cause == "python-exception"
        return not trained and not collected.at_shutdown(finding)

    return [_only(log, partial(counts, log.collected)) for log in logs]


def _first_in_log(found: list[Finding]) -> Finding:
    if stop := next((each for each in found if each.depth in (Depth.SCHEDULER, Depth.STOP)), None):
        # Slurm also cancels a step because a task died, and that task's traceback may come later.
        still_count = (Depth.ROOT, Depth.NODE, Depth.SCHEDULER, Depth.CRASH if stop.depth == Depth.STOP else Depth.ROOT)
        found = [each for each in found if each.offset <= stop.offset or each.depth in still_count]
    errors = [each for each in found if each.depth in (Depth.NETWORK, Depth.WAIT) and not each.warning]

    def order(finding: Finding) -> tuple[Depth, int]:
        if finding.depth == Depth.CRASH and any(
            finding.rank in (each.rank, None) and each.offset < finding.offset for each in errors
        ):
            return Depth.EXIT, finding.offset  # The rank crashed because of the earlier error.
        # A timeout can cause a lost peer, or be caused by one. The earlier line is the cause.
        return Depth.WAIT if finding.depth == Depth.LOSS else finding.depth, finding.offset

    first = min(found, key=order)
    return _explained(first, found) if first.depth == Depth.EXIT else first


def _explained(ending: Finding, found: list[Finding]) -> Finding:
    """Put the first real error in front of a line that only says that the process died."""
    hints = [each for each in found if each.depth == Depth.HINT and each.offset < ending.offset]
    hint = min(hints, key=lambda each: not each.may_end, default=None)
    if not hint:
        return ending
    named = ending if hint.cause == "unknown" else hint
    return replace(ending, cause=named.cause, advice=named.advice, evidence=[*hint.evidence, *ending.evidence])


def _first(logs: Sequence[_Log]) -> tuple[_Log, Finding] | None:
    firsts = [(log, _first_in_log(log.found)) for log in logs if log.found]
    if not firsts:
        return None
    depth = min(finding.depth for _, finding in firsts)
    deepest = [(log, finding) for log, finding in firsts if finding.depth == depth]
    stamps = [finding.seconds for _, finding in deepest if finding.seconds is not None]
    if len(stamps) == len(deepest) and max(stamps) - min(stamps) < _MAX_CLOCK_GAP:
        return deepest[stamps.index(min(stamps))]
    return min(deepest, key=lambda blamed: blamed[1].cause in ("peer-lost", "unknown"))


def _rank(logs: Sequence[_Log], log: _Log, finding: Finding) -> int | None:
    # A rank that was killed prints no error, though its shell or launcher may report the exit.
    silent = [
        other.rank for other in logs if other.rank is not None and all(each.depth >= Depth.EXIT for each in other.found)
    ]
    missing = silent[0] if cause_named(finding.cause).about_another_rank and len(silent) == 1 else None
    # A file named for its rank holds one node's output. The prefixes inside it number that node's GPUs.
    first_exit = None if finding.depth in (Depth.SCHEDULER, Depth.STOP) else log.collected.first_exit.rank
    only_noticed = finding.depth in (Depth.LOSS, Depth.EXIT)
    inside = (first_exit, finding.rank) if only_noticed else (finding.rank, log.position, first_exit)
    return next(
        (rank for rank in (finding.accused, missing, log.rank, *inside, log.position) if rank is not None), None
    )


def _socket_fallback(logs: Sequence[_Log]) -> tuple[_Log, Finding] | None:
    return next(((log, finding) for log in logs if (finding := log.collected.socket_fallback())), None)


def _health_warnings(logs: Sequence[_Log]) -> list[str]:
    """Why logs that show no cause may still not be those of a good run."""
    if _trained_to_end(logs) or _tested_to_end(logs):
        return []
    if not any(log.collected.progress for log in logs):
        return ["no steps were found either: the run may be starting, hang in silence, or print an unknown format"]
    if any(log.collected.steps.stopped_short or log.collected.table.rows_seen for log in logs):
        return ["the logs end before the run's last step: it is still going, hangs in silence, or was killed"]
    return []
