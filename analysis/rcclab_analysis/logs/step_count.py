"""How many steps a rank has made, from the numbers that it printed."""

from collections import deque
from collections.abc import Iterable

_GAPS_KEPT = 4
_MOST_REPLAYS = 3
"""A trainer that goes back to its checkpoint this often without getting further is not making progress."""


class StepCount:
    """Trainers count from 0 or 1, print at any interval, and may start at a checkpoint's step.

    Numbers that fall back to the first one begin a new epoch, whose steps add to the count. Numbers that fall back
    less far are a replay from a checkpoint, whose steps have been counted already.
    """

    def __init__(self, numbers: Iterable[int] = ()) -> None:
        self.restarts = 0
        """How often the numbers have fallen back, for either reason."""
        self.highest = 0
        """The highest number in this epoch."""
        self.in_earlier_epochs = 0
        self._first: int | None = None
        self._recent: deque[int] = deque(maxlen=3)
        self._gaps: deque[int] = deque(maxlen=_GAPS_KEPT)
        self._widest_gap = 0
        self._shared = False
        self._earlier_unprinted = self._replays = 0
        for number in numbers:
            self.add(number)

    def add(self, number: int) -> bool:
        """Count a printed step, and return whether it shows progress."""
        if self._first is None:
            self._first = self.highest = number
        elif self._is_repeat(number):
            return False
        elif number > self.highest:
            self._gaps.append(number - self.highest)
            self._widest_gap = max(self._widest_gap, number - self.highest)
            self.highest, self._replays = number, 0
        elif number < self._recent[-1]:
            self._fall_back(number, self._first)
        self._recent.append(number)
        return self._replays < _MOST_REPLAYS

    @property
    def done(self) -> int:
        """How many steps it has certainly made."""
        if self._first is None:
            return 0
        counts_from_one = 1 <= self._first <= self._widest_gap
        return self.in_earlier_epochs + (self.highest if counts_from_one else self.highest - self._first + 1)

    @property
    def unprinted(self) -> int:
        """How many more it may have made unseen: one that prints every tenth of 25 steps stops at 20."""
        return self._earlier_unprinted + self._before_first + self._next_gap - 1

    @property
    def _before_first(self) -> int:
        """How many may have come before the first printed step: step 0, or a whole interval after a checkpoint."""
        if self._first is None or self._first <= 1 or self._next_gap == 1:
            return 0
        return 1 if self._first <= self._widest_gap else self._next_gap

    @property
    def _next_gap(self) -> int:
        if not self._gaps or self._gaps[-1] == 1:
            return 1
        # After 1, 2, 4, 8 or after 1, 2, 3, 10 the interval is still opening up, and the next number may be double.
        opening = len(self._gaps) > 1 and self._gaps[-1] > self._gaps[-2] and 2 * self._gaps[-1] >= self.highest
        return self.highest if opening or (self._first, len(self._gaps)) == (1, 1) else max(self._gaps)

    def _is_repeat(self, number: int) -> bool:
        """Several processes may print each step into one log, and one of them may be a step or two behind."""
        self._shared |= number == self._recent[-1]
        lag = 0 if self._widest_gap > 1 else 2 if self._shared else 1
        return number in list(self._recent)[-1 - lag :]

    def _fall_back(self, number: int, first: int) -> None:
        self.restarts += 1
        if number < first + self._next_gap:
            self.in_earlier_epochs, self._earlier_unprinted = self.done, self.unprinted
            self._first = self.highest = number
        else:
            self._replays += 1
