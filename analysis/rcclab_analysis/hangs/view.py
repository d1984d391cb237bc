"""The groups of a hang as a few lines of text, however many ranks there are."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from rcclab_analysis.results.hang import Hang, StackGroup
from rcclab_analysis.wording import counted, listed, printable

_MOST_GROUPS = 4
_MOST_FRAMES = 4


def group_lines(hang: Hang) -> list[str]:
    """Give each group a heading, and below it the frames around the user's own line, outermost first."""
    lines = [line for group in hang.groups[:_MOST_GROUPS] for line in _lines(group)]
    if rest := hang.groups[_MOST_GROUPS:]:
        ranks = sorted({rank for group in rest for rank in group.ranks})
        lines.append(f"{_ranks_text(ranks)}: at {counted(len(rest), 'other place')}")
    if hang.sources:
        lines.append(f"From {listed(hang.sources)}.")
    return list(map(printable, lines))


def _ranks_text(ranks: Sequence[int]) -> str:
    """Write `ranks 0-3, 5`."""
    stretches = [[rank for _, rank in run] for _, run in groupby(enumerate(ranks), lambda pair: pair[1] - pair[0])]
    parts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in stretches]
    if len(parts) > 6:
        return f"{len(ranks):,} ranks ({', '.join(parts[:4])}, ...)"
    return f"{'rank' if len(ranks) == 1 else 'ranks'} {', '.join(parts)}"


def _lines(group: StackGroup) -> Iterator[str]:
    processes = f" ({group.processes:,} processes)" if group.processes > len(group.ranks) else ""
    yield f"{_ranks_text(group.ranks)}{processes}: {group.state}"
    if group.where in group.stack:
        own = group.stack.index(group.where)
        # Its callers, the line itself, what the line called, and where that ended up.
        shown = sorted({*range(own, len(group.stack))[: _MOST_FRAMES - 2], max(own - 1, 0), 0}, reverse=True)
        yield from (f"  {'>' if index == own else ' '} {group.stack[index]}" for index in shown)
