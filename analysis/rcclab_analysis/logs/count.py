"""How many steps a process has made, from the numbers that it printed."""

from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct

_GAPS_READ = 4


class Count(Struct, frozen=True, omit_defaults=True):
    made: int = 0
    """The steps that count. One that was repeated after a restart counts once."""
    unprinted: int = 0
    """How many more it may have made unseen. A trainer that prints every tenth of 25 steps stops at 20."""
    last: int = 0
    """The highest step number of this epoch, as printed."""
    guessed: int = 0
    """How many lie in earlier epochs that the log did not number. Those may be evaluations or reruns instead."""
    lines: int = 0
    """How many step lines it printed, those that do not count included."""
    attempted: int = 0
    """About how many steps those lines stand for."""
    falls: int = 0
    """How often the numbers have fallen back, for any reason."""
    replays: int = 0
    """How often it has gone back to a checkpoint since it last got further."""

    def printed_last(self, planned: int) -> bool:
        """Return whether no further step line is owed."""
        return self.made + self.unprinted >= planned

    def shows_all(self, planned: int) -> bool:
        """Return whether the lines alone show that every step was made."""
        return self.made - self.guessed >= planned

    def may_be_all(self, planned: int) -> bool:
        """Return whether a clean exit may follow. A run from a checkpoint may count `planned` from step 0."""
        return self.printed_last(planned) or self.made < self.last <= planned <= self.last + 1 + self.unprinted


def count_epoch(numbers: Sequence[int], earlier: Count) -> Count:
    """Add rising step numbers to `earlier`. They may start at 0, 1 or a checkpoint, and come at any interval."""
    first, last = numbers[0], numbers[-1]
    interval = _next_interval(numbers)
    widest = max([*_gaps(numbers[: _GAPS_READ + 1]), *_gaps(numbers[-_GAPS_READ - 1 :])], default=0)
    made = last if 1 <= first <= widest else last - first + 1
    # Before the first printed step may lie step 0, or a whole interval after a checkpoint.
    before_first = 0 if first <= 1 or interval == 1 else 1 if first <= widest else interval
    return Count(earlier.made + made, earlier.unprinted + before_first + interval - 1, last, earlier.guessed)


def _gaps(numbers: Sequence[int]) -> list[int]:
    return [after - before for before, after in pairwise(numbers)]


def _next_interval(numbers: Sequence[int]) -> int:
    gaps, last = _gaps(numbers[-_GAPS_READ - 1 :]), numbers[-1]
    if not gaps or gaps[-1] == 1:
        return 1
    # After 1, 2, 4, 8 or after 1, 2, 3, 10 the interval is still growing, and the next number may be double.
    growing = len(gaps) > 1 and gaps[-1] > gaps[-2] and 2 * gaps[-1] >= last
    return last if growing or (numbers[0], len(gaps)) == (1, 1) else max(gaps)
