"""Turn one rank's step lines into its steps, each with one time."""

from collections.abc import Sequence
from statistics import median_high
from typing import NamedTuple

from rcclab_analysis.logs.attempts import Attempts, merge_steps
from rcclab_analysis.logs.count import Count
from rcclab_analysis.logs.cuts import without_cut_times
from rcclab_analysis.logs.formats.base import Format, Setup, StepLine, timed
from rcclab_analysis.logs.kinds import main_kind
from rcclab_analysis.logs.prefixes import Origin
from rcclab_analysis.logs.work import Range, value_range
from rcclab_analysis.results.records import Step

_LIKE_THE_MEDIAN = 0.8


class RankSteps(NamedTuple):
    """The steps of one rank, which is known by its line prefix."""

    origin: Origin
    steps: tuple[Step, ...]
    step_count: Count
    resolution: float | None
    nan: bool
    cut: int
    """How many lines seem to have lost digits."""
    other_kind: int
    """How many lines of the user's pattern timed something else."""
    ambiguous: str | None
    """The error to show if it is unclear which lines of the user's pattern are the steps."""
    batch: Range | None
    tokens: Range | None
    refusal: str | None
    """Why what the user's pattern read cannot be step times. The steps then have none."""
    source: str
    """The key of a JSON record that gave the times."""


def rank_steps(form: Format, attempts: Attempts, setup: Setup) -> RankSteps:
    series = attempts.series
    matched = [line for same in series.steps for line in same]
    kinds = main_kind(matched)
    lines, cut = without_cut_times(kinds.kept)
    if form.add_times:
        lines = list(form.add_times([same[0] for same in series.steps], setup))
    if refusal := _refusal(form, lines):
        lines = [timed(line, None, None) for line in lines]
    return RankSteps(
        origin=attempts.origin,
        steps=merge_steps([[line.step for line in lines]]),
        step_count=series.count,
        resolution=_resolution(form, lines),
        nan=any(line.nan for line in lines),
        cut=cut,
        other_kind=len(matched) - len(kinds.kept),
        ambiguous=kinds.error,
        batch=value_range(line.batch for line in lines),
        tokens=value_range(line.tokens for line in lines),
        refusal=refusal,
        source=lines[0].source if lines else "",
    )


def _first_copies(lines: Sequence[StepLine]) -> list[StepLine]:
    """Return the first line of each step."""
    return [line for index, line in enumerate(lines) if not index or line.step.step != lines[index - 1].step.step]


def _refusal(form: Format, lines: Sequence[StepLine]) -> str | None:
    if not form.own:
        return None
    from rcclab_analysis.logs.plausibility import objection  # Most runs have no pattern.

    reason = objection(_first_copies(lines), form.group)
    return reason and f"the step pattern does not read step times: {reason}"


def _resolution(form: Format, lines: Sequence[StepLine]) -> float | None:
    known = [(line.resolution, line.step.seconds or 0) for line in lines if line.resolution]
    if not known:
        return None
    if form.add_times:  # A derived time has its own error.
        return median_high(place for place, _ in known)
    # A printed time may have lost trailing zeros, so the finest counts. A much shorter one may be in a finer unit.
    usual = median_high(seconds for _, seconds in known)
    return min(place for place, seconds in known if seconds >= _LIKE_THE_MEDIAN * usual)
