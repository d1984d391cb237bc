"""What launchers and loggers put in front of a line: who printed it, and when."""

import re
from datetime import datetime
from typing import NamedTuple

_PREFIX_LENGTH = 200
_RANK = re.compile(
    r"^ *(\d{1,6}): "  # srun --label
    r"|\[(?:rank|default)(\d{1,6})\]:"  # torchrun
    r"|\[rank-(\d{1,6})/\d+\]"  # Primus
    r"|^\[\d+, ?(\d{1,6})\] ?<std(?:out|err)>"  # mpirun --tag-output
    r"|^\[[\w.-]+@\d+,(\d{1,6})\] ?<std(?:out|err)>"  # The same, from Open MPI 5 on
)
_SPLICED = re.compile(r"\[(?:rank|default)(\d{1,6})\]: ?(?:\[rank\d{1,6}\]:)?")
_HOST = re.compile(
    r"pid=\d+, ip=([\w.:]+)\)"  # Ray. Its pid changes with each rerun, so it cannot name a rank.
    r"|^\[pod/([\w.-]+)/"  # kubectl logs --prefix
    r"|^((?:\d{1,3}\.){3}\d{1,3}|(?:worker|node|algo)-?\d{1,6}): "  # pdsh
)
_TIME = re.compile(
    r"(?:(?<!\d)(?P<year>20\d\d)[-/]?|\b[IWEF])(?P<month>\d\d)[-/]?(?P<day>\d\d)[ T]"
    r"(?P<hour>\d\d):(?P<minute>\d\d):(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?"
)


class Origin(NamedTuple):
    """Who printed a line. The outermost launcher's rank comes first."""

    ranks: tuple[int, ...] = ()
    host: str = ""

    @property
    def rank(self) -> int | None:
        return self.ranks[0] if self.ranks else None


class Clock(NamedTuple):
    """A line's time stamp. Only differences mean anything, since the zone and often the year are not printed."""

    seconds: float
    resolution: float


def origin(text: str) -> Origin:
    ranks = tuple(int(match[match.lastindex or 0]) for match in _RANK.finditer(text, 0, _PREFIX_LENGTH))
    host = _HOST.search(text, 0, _PREFIX_LENGTH)
    return Origin(ranks, host[host.lastindex or 0] if host else "")


def rank_at(text: str, position: int) -> int | None:
    """The rank that printed the text at `position`. One rank's line may be spliced into the middle of another's."""
    starts = list(_SPLICED.finditer(text, 0, position))
    return int(starts[-1][1]) if len(starts) > 1 and not starts[0].start() else origin(text).rank


def clock(prefix: str) -> Clock | None:
    """The last stamp in `prefix`: the program's own, where a collector has put another in front."""
    for match in reversed(list(_TIME.finditer(prefix))):
        fraction = match["fraction"] or ""
        month, day, hour, minute, second = map(int, match.group("month", "day", "hour", "minute", "second"))
        try:
            moment = datetime(int(match["year"] or 2000), month, day, hour, minute, second)
        except ValueError:
            continue
        return Clock((moment - datetime(2000, 1, 1)).total_seconds() + float(f"0.{fraction}"), 10.0 ** -len(fraction))
    return None
