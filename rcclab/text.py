"""Phrases that several messages share."""

from collections.abc import Sequence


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
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)
