"""Follow Python tracebacks, which span lines, and which several ranks may print at the same time."""

import re
from typing import NamedTuple

from rcclab_analysis.logs.lines import Line
from rcclab_analysis.logs.prefixes import Origin, origin

LITERALS = ("Traceback (most", "Exception", "Error", 'File "', "--- Logging error", "error: ", "errors.", "exceptions.")

_IGNORED = re.compile(r"Exception ignored|Error in atexit|--- Logging error")
# torchrun's summary indents the tracebacks that it repeats by two spaces.
_RAISED = re.compile(r"(?:^(?:  )?|[:\])] ?|^ *\d+:   )(?:\w{1,40}\.){0,8}(?:\w{0,60}(?:Error|Exception))(?:: |:?$)")
# Exceptions such as socket.gaierror and requests.exceptions.InvalidURL.
_QUALIFIED = re.compile(r"(?:^|[:\])] ?)(?:\w{1,40}\.){1,8}(?:\w{0,40}error|(?:errors|exceptions)\.\w{1,60}): ")
# An exception with no traceback. A plain "Error: " does not count, since any program may print that.
_BARE = re.compile(r"(?: *\d+: )?(?:\[\w+\]: ?){0,2}(?:[\w.]{1,200}Error|[\w.]{0,200}Exception): ")
_LONGEST_IGNORED = 16_384
_MOST_OPEN = 4096


class Traceback(NamedTuple):
    header: Line | None
    frame: Line | None = None
    """The innermost frame so far."""
    ignored_at: int | None = None
    """The offset at which Python said that it ignores this exception, as it does at exit."""


class Tracebacks:
    """The tracebacks that each rank is still printing."""

    def __init__(self) -> None:
        self._open: dict[Origin, Traceback] = {}

    def take(self, line: Line) -> list[Line]:
        """If the line ends a traceback that counts: its header, its innermost frame and this line."""
        line = line._replace(text=line.text[:2000])
        who, ignored = origin(line.text), self.ignores(line)
        current = self._open.get(who)
        if _IGNORED.search(line.text):
            self._begin(who, Traceback(None, ignored_at=line.offset))
        elif "Traceback (most" in line.text:
            announced = current and ignored and not current.header
            self._begin(who, Traceback(line, ignored_at=line.offset if announced else None))
        elif 'File "' in line.text and not _RAISED.search(line.text.partition('File "')[0]):
            if current:
                self._open[who] = current._replace(frame=line)
        elif (_RAISED.search(line.text) or (current and _QUALIFIED.search(line.text))) and (
            current or _BARE.match(line.text)
        ):
            self._open.pop(who, None)
            return [] if ignored else [*filter(None, current[:2] if current else ()), line]
        return []

    def _begin(self, who: Origin, traceback: Traceback) -> None:
        if who in self._open or len(self._open) < _MOST_OPEN:
            self._open[who] = traceback

    def ignores(self, line: Line) -> bool:
        current = self._open.get(origin(line.text))
        return (
            current is not None
            and current.ignored_at is not None
            and line.offset < current.ignored_at + _LONGEST_IGNORED
        )

    def unfinished(self) -> list[list[Line]]:
        """The tracebacks that were cut, or whose exception has neither Error nor Exception in its name."""
        counted = (each for each in self._open.values() if each.header and each.ignored_at is None)
        return [[line for line in (each.header, each.frame) if line] for each in counted]
