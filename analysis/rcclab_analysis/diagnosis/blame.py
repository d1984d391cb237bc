"""Choose the root cause of a failure from the errors of all ranks."""

from collections.abc import Sequence
from dataclasses import replace

from msgspec import Struct

from rcclab_analysis.diagnosis.error_lines import ErrorLine, LogErrors
from rcclab_analysis.diagnosis.signatures.base import Depth
from rcclab_analysis.logs.facts import slowest_transport
from rcclab_analysis.results.causes import cause_named
from rcclab_analysis.results.hang import Hang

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
    hang: Hang | None = None


def blame(logs: Sequence[LogErrors], *, failed: bool = False) -> Diagnosis:
    """Diagnose the logs as the ranks of one run.

    With `failed`, the caller knows that the run failed: errors after the last step count, and there is always a cause.
    """
    blamed = _first(logs if failed else _before_shutdown(logs))
    if blamed and blamed[1].depth == Depth.HINT and not failed:
        started = any(log.has_progress or log.has_losses for log in logs)
        blamed = None if started else _first([log.only(lambda each: each.may_end) for log in logs])
    if not (blamed or failed):
        blamed = next(((log, log.socket_fallback) for log in logs if log.socket_fallback), None)
    transport = slowest_transport(log.transport for log in logs)
    if not blamed:
        cause = "unknown" if failed else None
        return Diagnosis(cause, None, (), cause and cause_named(cause).advice, transport, None, _health_warnings(logs))
    log, error = blamed
    warnings = []
    if not failed and log.has_steps and not log.reach.planned and error.depth > Depth.NODE:
        warnings.append("the log does not say how many steps were planned. If all were done, this came at shutdown")
    rank, advice = _rank(logs, log, error), error.advice or cause_named(error.cause).advice
    fatal = error.depth < Depth.HINT and not (error.lasting or error.warning)
    return Diagnosis(error.cause, rank, tuple(error.evidence), advice, transport, log.name, tuple(warnings), fatal)


def blame_restarts(logs: Sequence[LogErrors]) -> Diagnosis:
    """Diagnose only the errors that came just before a restart of the trainer."""
    return blame([log._replace(found=log.before_restarts) for log in logs], failed=True)


def reached_its_end(logs: Sequence[LogErrors]) -> bool:
    """Return whether the logs hold the last step that they planned, or a whole rccl-tests table."""
    return _trained_to_end(logs) or _tested_to_end(logs)


def _trained_to_end(logs: Sequence[LogErrors]) -> bool:
    """One rank's last step is enough, since some frameworks print steps on one rank only."""
    return any(log.reach.finished for log in logs) and not any(log.reach.started_again for log in logs)


def _tested_to_end(logs: Sequence[LogErrors]) -> bool:
    return not any(log.trains for log in logs) and any(log.tested for log in logs)


def _before_shutdown(logs: Sequence[LogErrors]) -> list[LogErrors]:
    """The logs without the errors that came after the work was done."""
    trained, tested = _trained_to_end(logs), _tested_to_end(logs)

    def counts(error: ErrorLine) -> bool:
        if error.lasting or error.cause == "nan-loss":
            return True
        if tested:  # A job often runs the test first, and then its real program.
            return error.depth == Depth.ROOT or error.cause == "python-exception"
        return not trained and not error.at_shutdown

    return [log.only(counts) for log in logs]


def _first_in_log(found: list[ErrorLine]) -> ErrorLine:
    if stop := next((each for each in found if each.depth in (Depth.SCHEDULER, Depth.STOP)), None):
        # Slurm also cancels a step because a task died, and that task's traceback may come later.
        still_count = (Depth.ROOT, Depth.NODE, Depth.SCHEDULER, Depth.CRASH if stop.depth == Depth.STOP else Depth.ROOT)
        found = [each for each in found if each.offset <= stop.offset or each.depth in still_count]
    errors = [
        each for each in found if each.depth in (Depth.NETWORK, Depth.WAIT) and not (each.warning or each.transient)
    ]

    def order(error: ErrorLine) -> tuple[Depth, int]:
        # Python puts the rank in front of its lines, and the library in the same process does not.
        if error.depth == Depth.CRASH and any(
            (error.rank == each.rank or None in (error.rank, each.rank)) and each.offset < error.offset
            for each in errors
        ):
            return Depth.EXIT, error.offset  # The rank crashed because of the earlier error.
        # A timeout can cause a lost peer, or be caused by one. The earlier line is the cause.
        return Depth.WAIT if error.depth == Depth.LOSS else error.depth, error.offset

    first = min(found, key=order)
    return _explained(first, found) if first.depth == Depth.EXIT else first


def _explained(ending: ErrorLine, found: list[ErrorLine]) -> ErrorLine:
    """Put the first real error in front of a line that only says that the process died."""
    hints = [each for each in found if each.depth == Depth.HINT and each.offset < ending.offset]
    hint = min(hints, key=lambda each: not each.may_end, default=None)
    if not hint:
        return ending
    named = ending if hint.cause == "unknown" else hint
    return replace(ending, cause=named.cause, advice=named.advice, evidence=[*hint.evidence, *ending.evidence])


def _first(logs: Sequence[LogErrors]) -> tuple[LogErrors, ErrorLine] | None:
    firsts = [(log, _first_in_log(log.found)) for log in logs if log.found]
    if not firsts:
        return None
    depth = min(error.depth for _, error in firsts)
    deepest = [(log, error) for log, error in firsts if error.depth == depth]
    stamps = [error.seconds for _, error in deepest if error.seconds is not None]
    if len(stamps) == len(deepest) and max(stamps) - min(stamps) < _MAX_CLOCK_GAP:
        return deepest[stamps.index(min(stamps))]
    return min(deepest, key=lambda blamed: blamed[1].cause in ("peer-lost", "unknown"))


def _rank(logs: Sequence[LogErrors], log: LogErrors, error: ErrorLine) -> int | None:
    # A rank that was killed prints no error, though its shell or launcher may report the exit.
    silent = [
        other.rank for other in logs if other.rank is not None and all(each.depth >= Depth.EXIT for each in other.found)
    ]
    missing = silent[0] if cause_named(error.cause).about_another_rank and len(silent) == 1 else None
    # A file named for its rank holds one node's output. The prefixes inside it number that node's GPUs.
    first_exit = None if error.depth in (Depth.SCHEDULER, Depth.STOP) else log.first_exit
    only_noticed = error.depth in (Depth.LOSS, Depth.EXIT)
    inside = (first_exit, error.rank) if only_noticed else (error.rank, log.position, first_exit)
    return next((rank for rank in (error.accused, missing, log.rank, *inside, log.position) if rank is not None), None)


def _health_warnings(logs: Sequence[LogErrors]) -> tuple[str, ...]:
    """Why logs that show no cause may still not be those of a good run."""
    if reached_its_end(logs):
        return ()
    if not any(log.has_progress for log in logs):
        return ("no steps were found either: the run may be starting, hang in silence, or print an unknown format",)
    if any(log.reach.stopped_short or log.has_rows for log in logs):
        return ("the logs end before the run's last step: it is still going, hangs in silence, or was killed",)
    return ()
