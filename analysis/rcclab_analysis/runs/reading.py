"""Read all the logs of a finished run."""

from collections.abc import Iterable, Sequence
from itertools import dropwhile, pairwise
from pathlib import Path
from statistics import median_high, median_low
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from rcclab_analysis.diagnosis.error_lines import LogErrors
from rcclab_analysis.errors import InputError
from rcclab_analysis.logs import worlds
from rcclab_analysis.logs.attempts import merge_steps
from rcclab_analysis.logs.count import Count
from rcclab_analysis.logs.facts import LibraryFacts, slowest_transport
from rcclab_analysis.logs.formats import step_formats
from rcclab_analysis.logs.formats.base import Trust
from rcclab_analysis.logs.passes import Expected
from rcclab_analysis.logs.rank_steps import RankSteps
from rcclab_analysis.logs.setup import precision
from rcclab_analysis.logs.sources import LogPaths, log_name, named_rank
from rcclab_analysis.logs.tables import merge_transfers
from rcclab_analysis.logs.work import Range, describe_work
from rcclab_analysis.results.records import Run, Step, Transfer
from rcclab_analysis.runs.log_files import read_file, read_logs
from rcclab_analysis.runs.rank_log import LogReading, RankLog

if TYPE_CHECKING:
    from rcclab_analysis.logs.suggestion import Suggestion

_MOST_SAMPLED = 4


class RankReading(Struct, frozen=True, kw_only=True):
    """What one rank printed. Ranks that share a file share its transfers, markers and facts."""

    rank: int
    steps: tuple[Step, ...]
    count: Count
    transfers: tuple[Transfer, ...]
    nan_loss: bool
    markers: tuple[str, ...]
    marked_after_steps: bool
    facts: LibraryFacts
    last_lines: tuple[str, ...]


class RunReading(Struct, frozen=True, kw_only=True):
    """What a run's logs say, merged over its ranks."""

    format: str | None
    resolution: float
    """The precision of the times, in seconds."""
    steps: tuple[Step, ...]
    transfers: tuple[Transfer, ...]
    wrong_values: bool
    bus_bandwidth: float | None
    precision: str | None
    gpu: str | None
    warnings: tuple[str, ...]
    ranks: tuple[RankReading, ...]
    errors: tuple[LogErrors, ...]
    """One for each file."""
    work: dict[str, str]
    """The batch size, tokens a step, ranks and so on, where the logs give one value for the whole run."""
    tokens: Range | None
    """The tokens of its steps, which vary where sequences are packed."""
    transport: str | None
    network: str | None
    tuning: str | None
    epochs: int
    restarts: int
    """How often the trainer went back to a checkpoint or to its start."""
    notes: tuple[str, ...]
    """Those warnings that a report of the times must repeat, without the names of the files."""
    time_span: tuple[float, float] | None
    """The time stamps of the first and last step lines."""
    rate_only: bool
    own_pattern: bool
    pattern_error: str | None
    suggestion: "Suggestion | None"
    """Where no step has a time: the lines that look most like steps."""
    time_source: str | None
    """The key of a JSON record that gave the times."""
    ranks_alone: bool
    """Whether rccl-tests ran a world in each process. Its tables are then left out."""


def with_reading(run: Run, reading: RunReading) -> Run:
    """Return the run's record with what its logs say of the run as a whole."""
    return replace(
        run,
        log_format=reading.format,
        rate_only=reading.rate_only,
        resolution=reading.resolution,
        transport=reading.transport,
        network=reading.network,
        tuning=reading.tuning,
        work=reading.work,
    )


def _rank_reading(log: LogReading, rank: int, printed: Sequence[RankSteps]) -> RankReading:
    return RankReading(
        rank=rank,
        steps=printed[0].steps if len(printed) == 1 else merge_steps(each.steps for each in printed),
        count=max((each.step_count for each in printed), key=lambda count: (count.made, count.lines), default=Count()),
        transfers=log.table.transfers(),
        nan_loss=log.nan or any(each.nan for each in printed),
        markers=log.markers,
        marked_after_steps=log.marked_after_steps,
        facts=log.facts,
        last_lines=log.last_lines,
    )


def _ranks_of_shared_file(log: LogReading) -> list[RankReading]:
    labels = [each.origin.rank for each in log.printed]
    ranks = range(len(labels)) if None in labels else [label or 0 for label in labels]
    groups: dict[int, list[RankSteps]] = {}
    for rank, each in zip(ranks, log.printed, strict=True):
        groups.setdefault(rank, []).append(each)
    return [_rank_reading(log, rank, printed) for rank, printed in groups.items()] or [_rank_reading(log, 0, [])]


def read_run(
    paths: LogPaths,
    *,
    step_pattern: str | None = None,
    markers: Sequence[str] = (),
    details: bool = True,
    one_run: bool = False,
    planned: int | None = None,
    by_probe: bool = False,
) -> RunReading:
    """Read files or folders as the ranks of one run. `-` is standard input.

    `markers` are texts to look for. Without `details`, facts and errors stay empty, and a big log reads faster.
    A sweep passes `one_run`, since it knows that no rerun was appended, and the steps that it `planned`. A pattern that
    catches part of a number then sets `pattern_error`, and otherwise raises it.
    """
    expected = Expected(one_run, planned, by_probe)

    def read(path: Path) -> LogReading:
        log = read_file(path, RankLog(step_pattern, expected, markers, facts=details, errors=details, joins=False))
        # The errors may be those of a later run, but the transport has to be that of the steps.
        return log._replace(errors=log.errors._replace(transport=log.facts.transport))

    logs = read_logs(paths, read, metrics_too=step_pattern is None)
    files = _most_trusted(logs.files)
    if logs.others:
        files = [log._replace(facts=logs.others[0].facts) for log in files]
    misread = next((log for log in files if log.pattern_error), None)
    if misread and not one_run:
        raise InputError(f"{log_name(misread.path)}: {misread.pattern_error}")
    if len(files) == 1 and named_rank(files[0].path) is None:
        ranks = _ranks_of_shared_file(files[0])
    else:
        ranks = [_rank_reading(log, log.rank, log.printed) for log in files]
    tables = [] if logs.ranks_alone else [log.table for log in files]
    setup = {name: value for log in (*logs.others, *files) for name, value in log.setup.items()}
    names = list(dict.fromkeys(log.format.name(setup) for log in files if log.format))
    steps = merge_steps(rank.steps for rank in ranks)
    transfers = merge_transfers(each for table in tables for each in table.transfers())
    printed = [each for log in files for each in log.printed]
    places = [each.resolution for each in printed] if steps else [log.table.resolution() for log in files]
    batch, tokens = (printed[0].batch, printed[0].tokens) if printed else (None, None)
    if refusal := next((each.refusal for each in printed if each.refusal), None):
        steps = tuple(replace(step, seconds=None) for step in steps)
    source = next((each.source for each in printed if each.source), None)
    work = describe_work(setup, batch, tokens, (rank.facts for rank in ranks))
    if not steps:
        work |= {name: value for log in files for name, value in log.table.work().items()}
    run = RunReading(
        format=names[0] if names else "rccl-tests" if transfers else None,
        resolution=max(filter(None, places), default=0.001),
        steps=steps,
        transfers=transfers,
        wrong_values=any(log.table.wrong_values for log in files),
        bus_bandwidth=next((table.bus_bandwidth for table in tables if table.bus_bandwidth is not None), None),
        precision=precision(setup),
        gpu=setup.get("gpu"),
        warnings=(*logs.file_warnings, *(f"{log_name(log.path)}: {text}" for log in files for text in log.warnings)),
        ranks=tuple(ranks),
        errors=logs.errors,
        work=work | ({"source of the times": source} if source else {}),
        tokens=tokens,
        transport=slowest_transport(log.transport for log in logs.errors),
        network=_distinct(name for rank in ranks for name in (rank.facts.network or "").split(", ")),
        tuning=_distinct(rank.facts.tuning for rank in ranks),
        epochs=max((log.epochs for log in files), default=1),
        restarts=max((log.restarts for log in files), default=0),
        notes=tuple(dict.fromkeys(note for log in files for note in log.notes)),
        time_span=next((log.time_span for log in files if log.time_span), None),
        rate_only=any(log.format.amount for log in files if log.format),
        own_pattern=step_pattern is not None,
        pattern_error=misread.pattern_error if misread else refusal,
        suggestion=None if transfers or logs.ranks_alone else _suggestion(files),
        time_source=source,
        ranks_alone=logs.ranks_alone,
    )
    return replace(
        run, warnings=(*run.warnings, *_gaps(run, step_pattern), *_disagreements(run, names, files, one_run))
    )


def _most_trusted(files: Sequence[LogReading]) -> list[LogReading]:
    """Some trainers print on one rank only. What the others' logs have in its place is left out."""
    trust = max((log.format.trust for log in files if log.format), default=0)
    return [log._replace(printed=[], format=None) if log.format and log.format.trust < trust else log for log in files]


def _suggestion(files: Sequence[LogReading]) -> "Suggestion | None":
    """A format that rcclab knows needs no pattern, even where its lines give no time."""
    if any(not log.sample or (log.format and not log.format.own and log.format.trust > Trust.KEYS) for log in files):
        return None
    from rcclab_analysis.logs.suggestion import suggest  # Most logs need none.

    found = None
    # Steps are printed by the first rank, or the last.
    for log in (*files[:_MOST_SAMPLED], *files[_MOST_SAMPLED:][-1:]):
        suggestion = suggest(log.sample.lines()) if log.sample else None
        if suggestion and suggestion.pattern:
            return suggestion
        found = found or suggestion
    return found


def _distinct(names: Iterable[str | None]) -> str | None:
    return ", ".join(sorted(set(filter(None, names)))) or None


def _gaps(run: RunReading, step_pattern: str | None) -> Iterable[str]:
    if run.ranks_alone:
        yield f"no table was read: {worlds.DETAIL}"
    elif not run.steps and not run.transfers:
        tried = "; ".join(form.title for form in step_formats(step_pattern))
        yield f"no steps found. Tried: {tried}; rccl-tests and nccl-tests tables. For others, give a step pattern"
    elif run.pattern_error:
        yield run.pattern_error
    elif run.steps and all(step.seconds is None for step in run.steps):
        yield "the steps have no times, and the log has no time stamps, batch size or key to work them out from"
    if run.suggestion:
        shown = "".join(f"\n    {line}" for line in run.suggestion.lines)
        yield f"these lines look most like steps:{shown}\n{run.suggestion.advice}"
    if run.epochs == 1 and _has_holes([step.step for step in run.steps]):
        yield f"steps are missing: {len(run.steps)} were found from {run.steps[0].step} to {run.steps[-1].step}"
    if any(rank.nan_loss for rank in run.ranks):
        yield "the loss became NaN, so the step times may not be those of real training"


def _has_holes(numbers: Sequence[int]) -> bool:
    """A trainer that logs every tenth step may log its first few and its last as well. Some log each power of two."""
    if len(numbers) > 3 and all(after == 2 * before for before, after in pairwise(numbers) if before):
        return False
    strides = [after - before for before, after in pairwise(numbers)]
    if len(strides) > 2 and strides[-1] < strides[-2] == strides[-3]:
        strides.pop()
    usual = median_low(strides[len(strides) // 2 :] or [1])
    return len(set(dropwhile(lambda stride: stride < usual, strides))) > 1


def _disagreements(run: RunReading, names: list[str], files: list[LogReading], one_run: bool) -> Iterable[str]:
    """Signs that the files are not the ranks of one run, or that its ranks were not timed alike."""
    if len(names) > 1:
        yield f"the files are in different formats ({', '.join(names)}), but were merged as the ranks of one run"
    if (tables := sum(bool(log.table.transfers()) for log in files)) > 1:
        yield f"{tables} files hold a table, though one run prints only one; each size has the median over them"
    ends = {rank.steps[-1].step for rank in run.ranks if rank.steps}
    if len(ends) > 1 and len(files) > 1:
        yield f"the ranks end at different steps, from {min(ends)} to {max(ends)}"
    times = [[step.seconds for step in rank.steps if step.seconds] for rank in run.ranks]
    middles = [median_high(own) for own in times if len(own) >= 5]
    if middles and max(middles) - min(middles) > max(0.1 * min(middles), 2 * run.resolution):
        meaning = "the printed time may miss part of a step" if one_run else "these may be different runs"
        yield (
            f"the ranks' median step times range from {min(middles):g} to {max(middles):g} s. "
            f"Ranks of one run keep pace, so {meaning}"
        )
