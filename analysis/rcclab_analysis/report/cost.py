"""The node-hours and GPU-hours that a sweep's cells have used. `status` imports this, so it must not import numpy."""

import math
from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from rcclab_analysis.results.reading import CellResults, Recorded


class Cost(Struct, frozen=True, kw_only=True):
    """A value is None where the records do not give it, as for loose logs."""

    node_hours: float | None = None
    gpu_hours: float | None = None

    def __str__(self) -> str:
        if self.node_hours is None:
            return ""
        nodes = f"{_hours(self.node_hours)} node-hours"
        return f"{_hours(self.gpu_hours)} GPU-hours ({nodes})" if self.gpu_hours else nodes


def sweep_cost(recorded: Recorded, now: float | None = None) -> Cost:
    """Add up the cells. With `now`, a cell that is still running is charged until then, not until its last record.

    A local run counts as the nodes and GPUs that it stands for. Build jobs are not counted.
    """
    if recorded.path is None and not any(results.record and results.record.allocations for results in recorded.cells):
        return Cost()
    return total_cost([_cell_cost(results, now) for results in recorded.cells])


def total_cost(costs: Sequence[Cost]) -> Cost:
    """A sum is unknown if any part of it is."""
    nodes, gpus = [cost.node_hours for cost in costs], [cost.gpu_hours for cost in costs]
    node_hours, gpu_hours = (None if None in parts else math.fsum(filter(None, parts)) for parts in (nodes, gpus))
    return Cost(node_hours=node_hours, gpu_hours=gpu_hours)


def _cell_cost(results: CellResults, now: float | None) -> Cost:
    hours, gpus = results.cell.nodes * _seconds_held(results, now) / 3600, results.cell.gpus
    return Cost(node_hours=hours, gpu_hours=None if gpus is None and hours else hours * (gpus or 0))


def _seconds_held(results: CellResults, now: float | None) -> float:
    """Each allocation counts from its first recorded time to its last, so one with no recorded end goes by its runs."""
    times: defaultdict[str, list[float | None]] = defaultdict(list)
    allocations = results.record.allocations if results.record else ()
    for allocation in allocations:
        times[allocation.id] += [allocation.started, allocation.ended]
    for run in results.runs:
        times[run.allocation] += [run.started, run.ended]
    if allocations and results.record and results.record.state == "running":
        times[allocations[-1].id].append(now)
    known = ([time for time in own if time] for own in times.values())
    return sum(max(own) - min(own) for own in known if own)


def _hours(hours: float) -> str:
    return f"{hours:,.1f}" if hours >= 1 else f"{hours:.2f}" if hours >= 0.01 or not hours else f"{hours:.4f}"
