"""Delete old nights' logs. The records stay, so `history` and `report` still read those nights."""

import re
from collections.abc import Iterator
from pathlib import Path

from rcclab.host.scratch import remove_tree
from rcclab_analysis.history.records import HistoryFolder, read_nights

_WRITTEN = {
    "cells/*/*/*": re.compile(r"rank-\d+\.log|evidence-\d+\.txt|output-\d+"),
    "slurm/*": re.compile(r"(?:[\d_]+|local-.+)_(?:log\.out|submitted\.pkl|result\.pkl|submission\.sh)"),
    "arms/*": re.compile(r"\d+\.log"),
    "sources/*": re.compile(r"[0-9a-f]{12}"),
    "libraries/*": re.compile(r"[0-9a-f]{16}"),
}
"""Only what has one of rcclab's own names goes. A note or a trace that someone put beside it stays."""


def prune(history: HistoryFolder, keep: int) -> int:
    """Keep the logs of the latest `keep` nights on record, and return how many nights lost theirs."""
    nights, _ = read_nights(history)
    pruned = 0
    for night in nights[: max(0, len(nights) - keep)]:
        paths = list(_logs(history.results(night.id)))
        for path in paths:
            if path.is_dir():
                remove_tree(path)
            else:
                path.unlink()
        pruned += bool(paths)
    return pruned


def _logs(results: Path) -> Iterator[Path]:
    """A link leads to what someone has moved away to keep."""
    if results.is_symlink():
        return
    root = results.resolve()
    for pattern, name in _WRITTEN.items():
        yield from (path for path in root.glob(pattern) if name.fullmatch(path.name) and path.resolve() == path)
