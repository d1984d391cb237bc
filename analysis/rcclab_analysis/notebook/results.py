"""Open results for a notebook."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from msgspec.structs import asdict, replace

from rcclab_analysis.errors import InputError
from rcclab_analysis.notebook import frames
from rcclab_analysis.notebook.explanation import Explanation, Paths, as_paths
from rcclab_analysis.render import render
from rcclab_analysis.render.document import Document
from rcclab_analysis.render.markup import template
from rcclab_analysis.report.build import Report, Reports, build_report
from rcclab_analysis.report.cost import Cost, total_cost
from rcclab_analysis.report.explained import explained_reports
from rcclab_analysis.report.loose_runs import group_ranks
from rcclab_analysis.report.options import Options
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.plan import MeantDifference
from rcclab_analysis.results.reading import Recorded, read_folder
from rcclab_analysis.stats.choices import Statistic


class Results(Reports):
    """One or more sweeps, analysed. A notebook displays it as their delta tables."""

    steps = cached_property(frames.steps)
    transfers = cached_property(frames.transfers)
    runs = cached_property(frames.runs)
    hangs = cached_property(frames.hangs)
    health = cached_property(frames.health)
    deltas = cached_property(frames.deltas)
    best = cached_property(frames.best)
    ranking = cached_property(frames.ranking)
    variables = cached_property(frames.variables)

    @cached_property
    def steady(self) -> pd.DataFrame:
        """The rows of `steps` that are after warm-up, in runs that count."""
        return self.steps[~self.steps["warmup"] & (self.steps["status"] == "ok")]

    @cached_property
    def explanation(self) -> Explanation:
        """What the traces of the profiled runs say, under `explain: true`."""
        return Explanation(explained_reports(self))

    @property
    def cost(self) -> Cost:
        """The `node_hours` and `gpu_hours` that these sweeps have used."""
        return total_cost([report.cost for report in self.reports.values()])

    def reanalyse(
        self,
        *,
        warmup: int | None = None,
        statistic: Statistic | None = None,
        margin_percent: float | None = None,
        baseline: str | None = None,
        sizes: Sequence[int] | None = None,
    ) -> "Results":
        """Return the same runs analysed another way. What is not given stays as it is."""
        given: dict[str, Any] = {
            "warmup": warmup,
            "statistic": statistic,
            "margin_percent": margin_percent,
            "baseline": baseline,
            "sizes": None if sizes is None else tuple(sizes),
        }
        changes = {key: value for key, value in given.items() if value is not None}
        return Results(
            {
                name: build_report(report.original, Options(**asdict(report.options) | changes))
                for name, report in self.reports.items()
            }
        )

    def __repr__(self) -> str:
        return "\n".join(render(report, "table") for report in self._titled()).rstrip()

    def _repr_html_(self) -> str:
        return "".join(template("fragment.html").render(page=Document(report)) for report in self._titled())

    def _titled(self) -> list[Report]:
        """Several runs of one sweep file share its name, so each is shown under its folder's."""
        if len(self.reports) == 1:
            return list(self.reports.values())
        return [
            replace(report, recorded=replace(report.recorded, plan=replace(report.recorded.plan, name=name)))
            for name, report in self.reports.items()
        ]


def load(
    *sources: Paths | Mapping[str, Paths],
    step_pattern: str | None = None,
    allow: MeantDifference | Sequence[MeantDifference] = (),
) -> Results:
    """Read results folders, finished or not, or loose logs.

        load("results/fi")
        load("results/monday", "results/tuesday")
        load({"OFF": ["off-1.log", "off-2.log"], "ON": ["on-1.log", "on-2.log"]})
        load("off.log", "on.log")

    A mapping gives each arm's runs, as logs or folders of rank logs, and its first arm is the baseline. Logs outside
    a mapping are one run and one arm each. Files whose names differ only by a rank are the ranks of one run.
    `allow` names the ways in which loose logs are meant to differ: `loss-differs` or `work-differs`.
    """
    allow = [allow] if isinstance(allow, str) else allow
    paths = list(dict.fromkeys(path for one in sources if not isinstance(one, Mapping) for path in _paths(one)))
    folders = [path for path in paths if _is_results(path)]
    found = [(name, read_folder(path)) for name, path in zip(_names(folders), folders, strict=True)]
    loose = [
        {str(arm): list(group_ranks(_paths(runs)).values()) for arm, runs in source.items()}
        for source in sources
        if isinstance(source, Mapping)
    ]
    if runs := group_ranks([path for path in paths if path not in folders]):
        loose.append({name: [logs] for name, logs in zip(_names(list(runs)), runs.values(), strict=True)})
    for arms in loose:
        from rcclab_analysis.report.from_logs import read_loose  # It loads hyperscan, which only logs need.

        found.append(("logs", read_loose(arms, step_pattern=step_pattern, allow=allow)))
    if not found:
        raise InputError("there is nothing to load. Give a results folder or logs, and check that a glob matches.")
    return Results({name: build_report(recorded) for name, recorded in _numbered(found)})


def _paths(source: Paths) -> list[Path]:
    paths = as_paths(source)
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist. Name a results folder, a log, or a folder of rank logs.")
    return paths


def _is_results(path: Path) -> bool:
    return Folder(path).plan.exists() or Folder(path).launch.exists()


def _names(paths: Sequence[Path]) -> list[str]:
    """Name each path by its last part, or in full if two of those are equal."""
    short = [re.sub(r"(\.(log|out|err|txt|jsonl|gz))+$", "", path.resolve().name) for path in paths]
    return short if len(set(short)) == len(short) else [str(path) for path in paths]


def _numbered(found: Iterable[tuple[str, Recorded]]) -> Iterable[tuple[str, Recorded]]:
    seen: Counter[str] = Counter()
    for name, recorded in found:
        seen[name] += 1
        yield (name if seen[name] == 1 else f"{name} ({seen[name]})"), recorded
