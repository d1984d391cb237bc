"""A time at the very end of a line may have lost digits. The other lines show how many it should have."""

from collections import Counter
from collections.abc import Sequence

from rcclab_analysis.logs.formats.base import StepLine, timed

_FIXED_WIDTH_SHARE = 0.8
_HARMLESS = 1e-4  # Of the time. Digits beyond this change no verdict.


def without_cut_times(lines: Sequence[StepLine]) -> tuple[list[StepLine], int]:
    """Return the lines without the times that seem to be cut short, and the number of such times."""
    whole = [line.resolution for line in lines if line.resolution and not line.open_ended]
    if whole:
        usual = max(whole)
        kept = [line for line in lines if not _shorter(line, usual)]
        return kept, len(lines) - len(kept)
    places = Counter(line.resolution for line in lines if line.resolution).most_common(1)
    if not places or places[0][1] < min(_FIXED_WIDTH_SHARE * len(lines), len(lines) - 1):
        return list(lines), 0
    # Every line ends in its time, and a short one may only lack a trailing zero. So the step stays, without a time.
    short = {line for line in lines if _shorter(line, places[0][0])}
    kept = [timed(line, None, None) if line in short else line for line in lines]
    return kept, len(short)


def _shorter(line: StepLine, usual: float) -> bool:
    return line.open_ended and (line.resolution or 0) > max(usual, _HARMLESS * (line.step.seconds or 0))
