"""What the agent's clock shows: whether the printed times are the real ones, and how long a run takes to settle."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from rcclab_analysis import wording
from rcclab_analysis.results.pairs import Pair
from rcclab_analysis.results.records import Run
from rcclab_analysis.results.steps import CUT_FROM, run_warmup, step_numbers, step_seconds, step_values
from rcclab_analysis.verdict.notes import Note

_READ_SECONDS = 0.1
"""The agent reads a workload's output this often, so a line may be stamped that much late."""
_PROBE_READ_SECONDS = 0.2
_FEWEST_ARRIVALS = 3
_LARGE_GAP = 0.10
"""Honest lines arrive 1 to 2 % further apart than their times add up to."""
_UNEQUAL_GAPS, _UNEQUAL_IN_SHORT_RUNS = 0.01, 0.03
"""A run of a few seconds is also moved by whatever else its host does."""
_SLOW_START_RATIO, _SLOW_START_SECONDS = 1.5, 3.0


class Pace(NamedTuple):
    """A run's steady steps by the clock."""

    seconds: dict[int, float]
    """By step."""
    gap: float
    """Their time over the printed time."""
    error: float
    """The share by which late stamps can move that."""
    by_probe: bool = False

    @property
    def hidden_seconds(self) -> float:
        """The time in a step that the printed times leave out."""
        return fmean(self.seconds.values()) * max(1 - 1 / self.gap, 0)


def pace(run: Run, warmup: int) -> Pace | None:
    """Return None where the clock shows nothing, as when the lines came from a buffer, faster than their times."""
    numbers, printed = step_numbers(run)[: run.stopped_after], step_values(run, 0)
    if run.by_probe and printed.keys() >= set(numbers[warmup:]):  # The probe's own clock has missed nothing.
        return Pace(step_values(run, warmup), 1.0, 0.0, by_probe=True)
    if len(run.arrivals) < _FEWEST_ARRIVALS or run.restarted:
        return None
    arrivals = [one for one in run.arrivals if max(CUT_FROM if run.cut else warmup, 1) <= one.lines <= len(numbers)]
    if not run.by_probe and len(arrivals) > 1 and arrivals[-1].lines > arrivals[-2].lines + 1:
        del arrivals[-1]  # A buffer's last lines come only when the trainer exits.
    seconds = {
        step: (end.seconds - start.seconds) / (numbers[end.lines - 1] - numbers[start.lines - 1])
        for start, end in pairwise(arrivals)
        for step in numbers[start.lines : end.lines]
        if step in printed or run.by_probe  # The probe gives no time to a step with an evaluation or a checkpoint.
    }
    timed = [printed[step] for step in seconds if step in printed]
    if len(arrivals) < _FEWEST_ARRIVALS or not timed or min(seconds.values()) <= 0:
        return None
    gap = fmean(seconds.values()) / max(fmean(timed), run.resolution / len(timed))
    error = (_PROBE_READ_SECONDS if run.by_probe else _READ_SECONDS) / (arrivals[-1].seconds - arrivals[0].seconds)
    return Pace(seconds, gap, error, run.by_probe) if gap + error >= 1 - _LARGE_GAP else None


def hides_more(one: Pace, other: Pace) -> bool:
    """Whether a run's printed times leave out much, and clearly more than the other's do."""
    least = one.gap / (1 + one.error)
    if one.by_probe and one.hidden_seconds < 2 * other.hidden_seconds:  # Pauses that both arms make stay left out.
        return False
    unequal = min(_UNEQUAL_GAPS + 2 * other.error, _UNEQUAL_IN_SHORT_RUNS)
    return least > 1 + _LARGE_GAP and least > other.gap * (1 + other.error + unequal)


def deciding_paces(pairs: Sequence[Pair], warmup: int) -> list[tuple[Pace, Pace]]:
    """Return each pair's paces if one arm hides more time in at least half of the pairs. The clock then decides."""
    paces = []
    for pair in pairs:
        old, new = (pace(run, CUT_FROM if pair.cut else warmup) for run in pair)
        if not (old and new and old.seconds.keys() & new.seconds.keys()):
            return []
        paces.append((old, new))
    lead = sum(hides_more(new, old) - hides_more(old, new) for old, new in paces)
    return paces if 2 * abs(lead) >= len(paces) else []


def clock_note(pair: Pair, paces: Sequence[tuple[Pace, Pace]]) -> Note:
    old, new = (fmean(one.gap for one in side) for side in zip(*paces, strict=True))
    if pair.baseline.by_probe:
        arm = pair.candidate.arm if new > old else pair.baseline.arm
        text = f"{arm} spends more time on evaluations or checkpoints, so both arms' times include those pauses."
        return Note("by-clock", "info", text)
    return Note(
        "by-clock",
        "info",
        f"The printed times miss part of each step: the lines arrived {old:.2f} times as far apart in "
        f"{pair.baseline.arm}, and {new:.2f} times in {pair.candidate.arm}. So both are timed by the agent's clock.",
    )


def slow_start(pairs: Sequence[Pair], warmup: int, step_ratio: float) -> Iterator[Note]:
    """Tell of a candidate that takes far longer to reach a steady step, beyond its slower steps.

    Each arm's quickest start counts, since any one run may meet cold caches.
    """
    for measure in (_settled_by_clock, _settled_by_log):
        old = min(measure(run, min(warmup, run_warmup(run))) for run, _ in pairs)
        old_in_all, new = (min(measure(run, warmup) for run in side) for side in zip(*pairs, strict=True))
        # The steps that the baseline has made in the meantime allow little, or a long warm-up would hide itself.
        allowed = _SLOW_START_RATIO * old + (1 + _LARGE_GAP) * (old_in_all - old)
        if old > 0 and new > max(1, step_ratio) * allowed + _SLOW_START_SECONDS:
            baseline, candidate = pairs[0]
            text = (
                f"{candidate.arm} takes {wording.duration(new)} to reach a steady step, and {baseline.arm} takes "
                f"{wording.duration(old)}. The delta does not include that."
            )
            yield Note("slow-start", "doubt", text)
            return


def _settled_by_clock(run: Run, warmup: int) -> float:
    return next((one.seconds for one in run.arrivals if one.lines >= warmup), 0.0)


def _settled_by_log(run: Run, warmup: int) -> float:
    return sum(step_seconds(run)[:warmup])
