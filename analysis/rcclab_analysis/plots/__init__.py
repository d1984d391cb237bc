"""Plots of `rcclab_analysis.load`'s results. Each draws on `ax`, or on a new figure, and returns the Axes.

A plot of one cell takes the cell's name, as `SWEEP/CELL` where several sweeps have it. The default is the cell with
the largest delta.
"""

from rcclab_analysis.plots.distributions import ecdf, violin
from rcclab_analysis.plots.effects import bandwidth, deltas, scaling
from rcclab_analysis.plots.race import ranking, variables
from rcclab_analysis.plots.runs import heatmap, loss, timeline
from rcclab_analysis.plots.traces import collectives, split, waits

__all__ = [
    "bandwidth",
    "collectives",
    "deltas",
    "ecdf",
    "heatmap",
    "loss",
    "ranking",
    "scaling",
    "split",
    "timeline",
    "variables",
    "violin",
    "waits",
]
