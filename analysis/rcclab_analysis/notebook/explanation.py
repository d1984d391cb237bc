"""`explain` for a notebook."""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import pandas as pd
from msgspec.structs import asdict

from rcclab_analysis.render.explanation import as_text, heading, tables
from rcclab_analysis.render.markup import template
from rcclab_analysis.report.explained import Explained, explain_paths
from rcclab_analysis.traces.explanation import ArmTime, RankTime

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
_ARM_COLUMNS = ["cell", "candidate", "arm", "steps"]


class Explanation:
    """Where the time went, and why the arms differ. It shows as what `rcclab explain` prints."""

    def __init__(self, explained: Explained) -> None:
        self.explained = explained

    @cached_property
    def reasons(self) -> pd.DataFrame:
        """A row for each cell and candidate. Its times are for one step."""
        numbers = ["reason_seconds", "delta_seconds", "delta_percent"]
        columns = ["cell", "baseline", "candidate", "reason", *numbers, "summary", "notes"]
        frame = pd.DataFrame([asdict(row) for row in self.explained.rows], columns=columns)
        return frame.astype(dict.fromkeys(numbers, float))

    @cached_property
    def ranks(self) -> pd.DataFrame:
        """A row for each device of each arm, numbered by `rank`. Its times are totals over `steps` steps."""
        fields = RankTime.__struct_fields__
        rows = [
            where | asdict(rank) | {"straggler": rank.rank == arm.straggler}
            for where, arm in self._arms()
            for rank in arm.ranks
        ]
        frame = pd.DataFrame(rows, columns=[*_ARM_COLUMNS, *fields, "straggler"])
        return frame.astype({"steps": "Int64"} | {name: "float" for name in fields if name.endswith("_seconds")})

    @cached_property
    def collectives(self) -> pd.DataFrame:
        """A row for each kind and size of collective in each arm. Calls and seconds are totals over `steps` steps."""
        rows = [where | asdict(one) for where, arm in self._arms() for one in arm.collectives]
        frame = pd.DataFrame(rows, columns=[*_ARM_COLUMNS, "kind", "bytes", "calls", "seconds"])
        return frame.astype({"steps": "Int64", "bytes": "Int64"})

    def _arms(self) -> list[tuple[dict[str, object], ArmTime]]:
        return [
            ({"cell": row.cell, "candidate": row.candidate, "arm": arm.arm, "steps": arm.steps}, arm)
            for row in self.explained.rows
            for arm in row.arms
        ]

    def __repr__(self) -> str:
        return as_text(self.explained).rstrip()

    def _repr_html_(self) -> str:
        return template("explanation.html").render(explained=self.explained, heading=heading, tables=tables)


def explain(*sources: Paths, baseline: Paths = (), candidate: Paths = ()) -> Explanation:
    """Read a results folder, the traces of one run, or the traces of two runs to compare.

    explain("results/fi")
    explain("traces/")
    explain(baseline="traces/off", candidate=["on-0.json.gz", "on-1.json.gz"])
    """
    paths = [path for source in sources for path in as_paths(source)]
    return Explanation(explain_paths(paths, as_paths(baseline), as_paths(candidate)))


def as_paths(source: Paths) -> list[Path]:
    return [Path(path).expanduser() for path in ([source] if isinstance(source, str | os.PathLike) else source)]
