"""Notice when the script prints a step line, and tell whether the line is its own."""

from __future__ import annotations

import functools
import os
import re
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from types import CodeType, FrameType
from typing import Any

from . import facts
from .bounded import BoundedSearch

# How the log formats that rcclab knows lead up to a step's number: MaxText's, Megatron's, TorchTitan's and JSON lines.
_KNOWN_STEP_LINES = (
    r"(?:completed step: |iteration\s+(?=\d+/)|(?<!validate )\bstep:\s*(?=\d+\s+loss:)"
    r'|^(?=.*(?:loss|time|elapsed))[^{]*\{.*?"(?:global_step|step|iteration|iter)":\s*(?=\d+\s*[,}]))(?P<step>\d+)'
)
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_EVALUATION = re.compile(r"(?i)\b(?:eval[a-z]*|val|valid[a-z]*|test)[\W_]{1,3}(?:step|iter|batch)")
_LONGEST_LINE = 4096
_MOST_TIMEOUTS = 20
"""A line on which a careless pattern takes too long is skipped. The trainer must not pay for that on every line."""


class StepLines:
    def __init__(
        self,
        pattern: str | None,
        markers: Sequence[str],
        before: Callable[[int | None, str], None],
        after: Callable[[int], None],
    ) -> None:
        """`before` gets a line's step number, which is None for a marker, and its text. `after` gets the steps made."""
        self._search = BoundedSearch(pattern) if pattern else functools.partial(re.search, _KNOWN_STEP_LINES)
        self._markers, self._before, self._after = markers, before, after
        self._last: int | None = None
        self._failed, self._timeouts = False, 0

    def watch(self, stream: Any) -> None:
        """Only `write` is replaced, so the stream keeps its type, and handlers of `logging` are watched too."""
        write, unfinished = stream.write, ""

        def watched(text: str) -> Any:
            nonlocal unfinished
            if self._failed or not isinstance(text, str):
                return write(text)
            *lines, rest = (unfinished + text).replace("\r", "\n").split("\n")
            unfinished = rest[-_LONGEST_LINE:]
            try:  # First, so that the report is there by the time that the agent reads the line.
                made = [steps for steps in map(self._read, filter(None, lines)) if steps]
            except Exception:
                self._failed, made = True, []
            written = write(text)
            for steps in made:
                self._after(steps)
            return written

        stream.write = watched

    def _read(self, line: str) -> int:
        if self._failed:
            return 0
        line = _COLOURS.sub("", line[-_LONGEST_LINE:])
        try:
            match = self._search(line)
        except TimeoutError:
            match, self._timeouts = None, self._timeouts + 1
            self._failed = self._timeouts >= _MOST_TIMEOUTS
        digits = re.sub(r"\D", "", match["step"] or "") if match and not _EVALUATION.search(line) else ""
        if match and digits and int(digits) != self._last:
            last, self._last = self._last, int(digits)
            self._before(self._last, match.string[match.start() :])
            return 1 if last is None else max(1, self._last - last)  # Numbers may start over each epoch.
        for marker in self._markers:
            if marker in line:
                self._before(None, marker)
        return 0


def role(text: str, faults_at_start: int) -> str:
    """Return `printer` if this process made the step that it is printing, and `relay` if it may only pass it on.

    Each of the three signs can mislead by itself, so it takes two.
    """
    code = "\n".join(_texts_on_the_stack())
    own_words = all(word in code for word in re.findall(r"[A-Za-z]{2,}", text)[:3])
    has_source = _has_child() or children_faults() != faults_at_start or _reads_a_pipe()
    return "printer" if own_words + (not has_source) + (facts.world() is not None) >= 2 else "relay"


def children_faults() -> int:
    """Return a number that rises with each child that has been reaped."""
    with open("/proc/self/stat", "rb") as file:
        return int(file.read().rpartition(b")")[2].split()[8])


def _has_child() -> bool:
    with suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return True
    return False


def _reads_a_pipe() -> bool:
    with suppress(OSError):
        return stat.S_ISFIFO(os.fstat(0).st_mode)
    return False


def _texts_on_the_stack() -> Iterator[str]:
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals.get("__package__") != __package__:
            yield from _texts(frame.f_code)
        frame = frame.f_back


def _texts(constant: object) -> Iterator[str]:
    if isinstance(constant, str):
        yield constant
    elif isinstance(constant, (CodeType, tuple)):
        for part in constant.co_consts if isinstance(constant, CodeType) else constant:
            yield from _texts(part)
