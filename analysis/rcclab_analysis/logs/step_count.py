"""How many steps a rank has made, from the numbers that it printed."""

from collections.abc import Iterable


class StepCount:
    """Trainers count from 0 or 1, may print every tenth step, and may start at a checkpoint's step."""

    def __init__(self, numbers: Iterable[int] = ()) -> None:
        self._first: int | None = None
        self._last = 0
        self._stride = 0
        for number in numbers:
            self.add(number)

    def add(self, number: int) -> bool:
        """Count a step. Return False for a repeat of the last one, which is no progress."""
        if self._first is None:
            self._first = self._last = number
            return True
        if number == self._last:
            return False
        if number > self._last:
            self._stride = min(self._stride or number, number - self._last)
        self._first, self._last = min(self._first, number), number
        return True

    @property
    def unprinted(self) -> int:
        """How many more it may have made unseen: one that prints every tenth of 25 steps stops at 20."""
        return max(self._stride - 1, 0)

    @property
    def done(self) -> int:
        if self._first is None:
            return 0
        counts_from_one = 1 <= self._first <= self._stride
        return self._last if counts_from_one else self._last - self._first + 1
