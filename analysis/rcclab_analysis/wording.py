"""Numbers and names as every table, note and plot writes them. A missing number is the empty string."""

import re
from collections.abc import Sequence

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")

CODE = re.compile(r"(`[^`<>&\\|]+`)")
"""A command or key in a sentence, which pages and Markdown show as code."""


def printable(text: str) -> str:
    """Return `text` on one line, with no character that a terminal would obey or XML refuse."""
    return _UNPRINTABLE.sub(lambda match: " " if match[0].isspace() else "\ufffd", text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], most: int = 4) -> str:
    """List the first few names, and count the rest."""
    if len(names) <= most:
        return ", ".join(names)
    return f"{', '.join(names[: most - 1])} and {len(names) - most + 1:,} more"


def listed(parts: Sequence[str]) -> str:
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else "".join(parts)


def short_commit(commit: str) -> str:
    """Shorten a full hash, and leave a branch or tag as it is."""
    return commit[:12] if re.fullmatch("[0-9a-f]{40,}", commit) else commit


def percent(value: float | None) -> str:
    return "" if value is None else f"{_signed(value)} %"


def interval(low: float | None, high: float | None) -> str:
    return "" if low is None or high is None else f"{_signed(low)} to {percent(high)}"


def seconds(value: float | None, like: float | None = None, sign: str = "") -> str:
    """Write a time, in the unit and to the digits that suit the time `like`."""
    if value is None:
        return ""
    scale = like or value
    if scale < 0.01:
        return f"{value * 1e6:{sign}z.{2 if scale < 1e-3 else 1}f} us"
    return f"{value:{sign}z.{4 if scale < 10 else 2}f} s"


def size(byte_count: float) -> str:
    for unit, factor in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if byte_count >= factor and byte_count % factor == 0:
            return f"{byte_count // factor:.0f} {unit}"
    return f"{byte_count:.0f} B"


def _signed(value: float) -> str:
    if abs(value) >= 1e5:
        return f"{value:+.0e}"
    return f"{value:+z.{2 if abs(value) < 100 else 1}f}"


def duration(seconds: float) -> str:
    whole = round(seconds)
    if whole < 120:
        return f"{whole} s"
    hours, minutes = divmod(round(whole / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def ranks_named(ranks: Sequence[tuple[int, str]]) -> str:
    """Name a few ranks with their nodes: `rank 1 (n2) and rank 3 (n4)`."""
    names = [f"rank {rank} ({node})" if node else f"rank {rank}" for rank, node in ranks[:3]]
    names += [f"{len(ranks) - 3} more"] if len(ranks) > 3 else []
    return listed(names)
