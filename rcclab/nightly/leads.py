"""For a row that fails: since when it has, its last good commit, and the command that finds the bad one."""

import itertools
import shlex
from collections.abc import Sequence

from rcclab_analysis.history.series import Series

_FAILING = ("regression", "broken")


def leads(series: Series, rerun: Sequence[str]) -> tuple[str, ...]:
    """Return the lines for a series whose last entry is tonight's. `rerun` is the `submit` command of its sweep."""
    tonight = series.entries[-1]
    if tonight.point.outcome not in _FAILING:
        return ()
    since_pass = list(itertools.takewhile(lambda entry: entry.point.outcome != "pass", reversed(series.entries)))
    first = [entry for entry in since_pass if entry.point.outcome in _FAILING][-1]
    lines = ["It began tonight." if first is tonight else f"It has failed since {first.night.started:%Y-%m-%d}."]
    if len(since_pass) < len(series.entries):
        night, point = series.entries[-len(since_pass) - 1]
        good = point.candidate.commit
        lines.append(f"It last passed on {night.started:%Y-%m-%d}{f', at commit {good[:12]}' if good else ''}.")
    else:
        good = tonight.point.baseline.commit
        lines.append(f"No night has passed with this set-up{f'. The baseline is at {good[:12]}' if good else ''}.")
    # A commit that failed in another way, such as one that did not build, would send the search after that.
    bad = [point for _, point in since_pass if point.outcome == tonight.point.outcome][-1].candidate.commit
    if good and good == bad:
        lines.append("It first failed at that same commit, so look at the nodes, the image and the settings.")
    elif good and bad and rerun:
        _, _, sweep, *flags = rerun
        words = ["rcclab", "bisect", sweep, f"--cell={series.cell}", f"--arm={series.candidate}"]
        lines.append(f"To find the commit: {shlex.join([*words, '--good', good[:12], '--bad', bad[:12], *flags])}")
    return tuple(lines)
