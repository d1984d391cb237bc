"""The table that rccl-tests and nccl-tests print."""

import math
import re
from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter
from statistics import median
from typing import NamedTuple

from rcclab_analysis.logs.formats.base import last_place, number
from rcclab_analysis.logs.lines import Line
from rcclab_analysis.logs.scan import Topic
from rcclab_analysis.logs.worlds import Worlds
from rcclab_analysis.results.records import Transfer

ROW_LITERALS = ("float ", "float16 ", "half ", "double ", "int8 ", "int32 ", "int64 ", "e4m3 ", "e5m2 ")
"""A row has no fixed text but the name of its data type."""

_REAL = r"\d{1,12}(?:\.\d{1,6})?(?:e\+\d\d)?"
_GROUP = rf"\s+({_REAL})\s+({_REAL})\s+({_REAL})\s+(N/A|\d{{1,12}}|\d(?:\.\d{{1,6}})?e[-+]\d\d)(\*?)(?!\S)"
_HEAD = re.compile(
    r"(?<![\w.])(?P<size>0|[1-9]\d{0,14})\s+(?P<count>\d{1,15})\s+"
    r"(?P<type>b?float(?:16)?|half|double|u?int(?:8|32|64)|\w{0,4}e[45]m[23])\s(?:\s*(?P<operation>[a-z]+)\b)?"
)
_RESULTS = re.compile(rf"(?:\s*-?\d{{1,6}}(?=\s))?{_GROUP}(?:{_GROUP})?")
_AVERAGE = re.compile(r"Avg bus bandwidth\s*:\s*(\d[\d.]{0,20}(?:e[-+]\d\d)?)(\s|$)")
_BOUNDS = re.compile(r"Out of bounds values\s*:\s*\d+\s+FAILED")
_DEVICE = re.compile(r"# +Rank +(\d{1,6}) (?:Group +\d+ )?Pid +(\d+) on +(\S+) device ")
_COLLECTIVE = re.compile(r"Collective test starting: (\w+_perf)\b")
_MOST_REPEATS = 1000
_LIBRARY_LINE = re.compile(r"(?<= )(N/A|0(?:e\+00)?(?![.\d]*\s))?(\S*?)(?:\[[-\d :.]+\] \S*)?:\d+:\d+ \[-?\d+\] .*")
"""It starts with a host's name, right after the last column. Of that column, only a 0 can be told from the name."""
_NO_RESULTS_YET = re.compile(r"\s*(?:-?\d{1,6}|N/A)?\s*")
_HALVES = re.compile(rf"(?:^|[:\]])((?:{_GROUP}){{1,2}})\s*$")
_MOST_LINES_INSIDE_A_ROW = 200_000


class TableRow(NamedTuple):
    kind: str
    """The data type and the operation."""
    transfer: Transfer
    resolution: float
    has_both_halves: bool
    adds_up: bool
    """Its size over its time gives its bandwidth."""


def parse_row(text: str) -> TableRow | None:
    """The row in a line, unless it is cut or spliced."""
    head = _HEAD.search(text)
    results = _RESULTS.match(text, head.end() - (not head["operation"])) if head else None
    if not head or not results:
        return None
    time, algorithm, bus = results.group(1, 2, 3)
    size, count, seconds = int(head["size"]), int(head["count"]), round(float(time) * 1e-6, 12)
    if not seconds:
        return None
    # A row that lost its end can shift by a column, and one that lost its start has the wrong size. Neither adds up.
    rate_fits = math.isclose(size / seconds / 1e9, float(algorithm), rel_tol=0.02, abs_tol=0.011)
    size_fits = (size >= count and size % max(count, 1) == 0) or (rate_fits and float(algorithm) >= 1)
    if not size_fits or not (rate_fits or results[6]):
        return None
    counts = [wrong for at in (4, 9) if results[at] and (wrong := _wrong(results[at], results[at + 1])) is not None]
    transfer = Transfer(
        size=size,
        seconds=seconds,
        algorithm_bandwidth=float(algorithm),
        bus_bandwidth=float(bus),
        wrong=sum(counts) if counts else None,
    )
    kind = f"{head['type']} {head['operation'] or ''}".strip()
    return TableRow(kind, transfer, float(f"{last_place(time) * 1e-6:.0e}"), bool(results[6]), rate_fits)


def _before_library_line(text: str) -> str:
    return _LIBRARY_LINE.sub(lambda match: match[1] or "N/A", text, 1) if "CCL " in text else text


def _wrong(text: str, star: str) -> int | None:
    """Old versions print the largest error here, and not a count. rccl-tests adds * if it is too large."""
    value = number(text)
    if value is None or ("e" in text and not 1e6 <= value < 1e18):
        return 1 if star else None
    return int(value)


class TableLog:
    """The last table of one log."""

    def __init__(self) -> None:
        self.rows_seen = 0
        self._tables = 0
        self._collective: str | None = None
        self._open, self._lines_inside = "", 0
        """The start of a row that the library's lines have split, and how many have come since."""
        self._open_row: TableRow | None = None
        """What that start gave, if it has the first half."""
        self.worlds = Worlds()
        self._start()

    def _start(self) -> None:
        self._rows: dict[int, list[TableRow]] = {}
        self._kind = ""
        self._hosts: dict[int, str] = {}
        self._other_kinds = False
        self.damaged = 0
        self.wrong_lines: list[Line] = []
        """The first row with wrong values, and the footer that reports them."""
        self.bus_bandwidth: float | None = None

    @property
    def wrong_values(self) -> bool:
        return bool(self.wrong_lines)

    def topics(self) -> list[Topic]:
        return [
            Topic(("nThread",), self._header),
            Topic((" Pid ", "Collective test starting"), self._setup),
            Topic(ROW_LITERALS, self._row, wants_all=lambda: bool(self._open)),
            Topic(("Avg bus bandwidth", "Out of bounds values"), self._footer),
        ]

    def _header(self, line: Line) -> None:
        if "minBytes" in line.text:
            self._close_row()
            self._start()

    def _setup(self, line: Line) -> None:
        if device := _DEVICE.search(line.text):
            self._hosts[int(device[1])] = device[3]
            if not int(device[1]):
                self.worlds.begin(device[3], device[2], line)
        elif collective := _COLLECTIVE.search(line.text):
            self._collective = collective[1]

    def work(self) -> dict[str, str]:
        """What was measured. Ranks and nodes count only if no rank's line is missing."""
        if not self._rows:
            return {}
        work = {"data type and operation": self._kind} | ({"collective": self._collective} if self._collective else {})
        if self._hosts and len(self._hosts) == max(self._hosts) + 1:
            work |= {"ranks": str(len(self._hosts)), "nodes": str(len(set(self._hosts.values())))}
        return work

    def _row(self, line: Line) -> None:
        """The test prints a row's first columns, then each half once it has run. The library may print in between."""
        text = _before_library_line(line.text)
        if head := _HEAD.search(text):
            self._close_row()
            if row := parse_row(text):
                self._add(row, line)
            if row and not row.has_both_halves:
                self._open, self._open_row = text, row
            elif not row and _NO_RESULTS_YET.fullmatch(text, head.end()):
                self._open = text[: head.end()]
            elif not row:
                self.damaged += 1
        elif self._open and (halves := _HALVES.search(text)):
            self._go_on(self._open + halves[1], line)
        elif self._open:
            self._lines_inside += 1
            if self._lines_inside > _MOST_LINES_INSIDE_A_ROW:
                self._close_row()

    def _go_on(self, text: str, line: Line) -> None:
        row = parse_row(text)
        if not row or not row.adds_up:
            self._close_row()
            return
        if self._open_row and self._rows.get(row.transfer.size):
            self._rows[row.transfer.size][-1] = row
            self._check(row, line)
        else:
            self._add(row, line)
        self._open, self._open_row = "" if row.has_both_halves else text, row

    def _close_row(self) -> None:
        self.damaged += bool(self._open and not self._open_row)
        self._open, self._open_row, self._lines_inside = "", None, 0

    def _check(self, row: TableRow, line: Line) -> None:
        if row.transfer.wrong and not self.wrong_lines:
            self.wrong_lines.append(line)

    def _add(self, row: TableRow, line: Line) -> None:
        self.worlds.row(repeated=row.transfer.size in self._rows)
        if self.bus_bandwidth is not None:
            self._start()
        self._tables += not self._rows
        if self._rows and row.kind != self._kind:
            self._rows, self._other_kinds = {}, True
        self._kind = row.kind
        self.rows_seen += 1
        self._check(row, line)
        repeats = self._rows.setdefault(row.transfer.size, [])
        if len(repeats) < _MOST_REPEATS:
            repeats.append(row)

    def _footer(self, line: Line) -> None:
        self._close_row()
        if "Avg bus" in line.text:
            self.worlds.end()
        if _BOUNDS.search(line.text):
            self.wrong_lines[1:] = [line]
        if (average := _AVERAGE.search(line.text)) and (average[2] or line.ended or "." in average[1][:-3]):
            self.bus_bandwidth = number(average[1])

    def transfers(self) -> tuple[Transfer, ...]:
        if self.worlds.separate:
            return ()
        return merge_transfers(row.transfer for rows in self._rows.values() for row in rows)

    def resolution(self) -> float | None:
        """The precision of the coarsest time: the column has a fixed width, so long times lose their decimals."""
        return max((row.resolution for rows in self._rows.values() for row in rows), default=None)

    def warnings(self) -> list[str]:
        if self.worlds.separate:
            return []
        found = []
        if self._tables > 1 and self._rows:
            found.append(f"holds {self._tables} tables, one after another; only the last was read")
        elif self._tables and not self._rows:
            found.append("its last test printed no rows; the tables of earlier tests were left out")
        if self._other_kinds:
            found.append(f"the table has several data types or operations; only the last ({self._kind}) was read")
        if self._rows and self.damaged:
            found.append(
                f"left out {self.damaged} cut or spliced table row(s); NCCL_DEBUG_FILE keeps NCCL's lines apart"
            )
        if self._rows and self.bus_bandwidth is None:
            found.append("the table has no footer, so the test did not finish or the log is cut")
        if self.wrong_values:
            found.append("the test found wrong values, so its times prove nothing")
        return found


def merge_transfers(transfers: Iterable[Transfer]) -> tuple[Transfer, ...]:
    """Return each size once, the smallest first."""
    size = attrgetter("size")
    return tuple(_merged(list(repeats)) for _, repeats in groupby(sorted(transfers, key=size), size))


def _merged(repeats: list[Transfer]) -> Transfer:
    """One size that was measured several times: the medians, and every wrong value."""
    counts = [transfer.wrong for transfer in repeats if transfer.wrong is not None]
    return Transfer(
        size=repeats[0].size,
        seconds=median(transfer.seconds for transfer in repeats),
        algorithm_bandwidth=median(transfer.algorithm_bandwidth for transfer in repeats),
        bus_bandwidth=median(transfer.bus_bandwidth for transfer in repeats),
        wrong=sum(counts) if counts else None,
    )
