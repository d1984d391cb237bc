"""Make tonight's sweep: the cells that are due, under the gate's rule, with each branch at its commit."""

import calendar
import dataclasses
from collections.abc import Sequence
from datetime import date, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from rcclab.launch import ArmLaunch, Launch
from rcclab.nightly.digests import planned_digest
from rcclab.overlay import checkouts, stack
from rcclab.overlay.arms import pin_library
from rcclab.overlay.cache import Cache
from rcclab.sweep import Sweep
from rcclab_analysis.errors import CheckError, InputError
from rcclab_analysis.history.noise import recent_noise
from rcclab_analysis.history.records import Night
from rcclab_analysis.history.series import split_series
from rcclab_analysis.results.plan import Cell, Plan


def is_due(cell: Cell, today: date, last_night: date | None) -> bool:
    """A weekly cell whose day passed with no night on record is made up for at the next."""
    if cell.gate.every == "night":
        return True
    its_day = today - timedelta((today.weekday() - getattr(calendar, cell.gate.every.upper())) % 7)
    return its_day == today or (last_night is not None and last_night < its_day)


class Tonight(NamedTuple):
    sweep: Sweep
    stale_branches: tuple[str, ...]
    """A warning for each branch that came from the cache. Such a night tests old code, and must not be quiet."""


def tonights_sweep(sweep: Sweep, today: date, last_night: date | None) -> Tonight | None:
    """Return None when no cell is due."""
    due = [cell.index for cell in sweep.plan.cells if is_due(cell, today, last_night)]
    if not due:
        return None
    tested, stale = _pinned(sweep.launch)
    # The history knows a row by its pinned rdma-core. That is not under test, so it may be stale.
    arms = tuple(replace(arm, recipe=arm.recipe and stack.pin(arm.recipe, Cache.of(sweep.launch))) for arm in tested)
    alike = sweep.plan.same_library or _one_build(arms) or _one_source(sweep.launch.arms, arms)
    return Tonight(as_gate(sweep.select(cells=due)).with_launch(arms=arms).with_plan(same_library=alike), stale)


def as_gate(sweep: Sweep) -> Sweep:
    """A gate holds every candidate to the baseline, in every cell."""
    if len(sweep.plan.arms) < 2:
        raise InputError("a gate compares arms with a baseline, and this sweep has only one arm. Add another.")
    return sweep.with_plan(goal="compare", gate_rows=len(sweep.plan.cells) * (len(sweep.plan.arms) - 1))


def stale_branches(launch: Launch) -> tuple[str, ...]:
    """Return a warning for each branch or address that only the cache can resolve."""
    return _pinned(launch)[1]


def refuse_stale(plan: Plan, warnings: Sequence[str]) -> None:
    """A gate that passed yesterday's commit would be taken to have passed today's."""
    if warnings and "stale-branch" not in plan.allow:
        stale = "".join(f"{warning.rstrip('.')}.\n" for warning in warnings)
        raise CheckError(f"{stale}Nothing was run. To test what the cache has, add 'allow: [stale-branch]'.")


def with_history(sweep: Sweep, nights: Sequence[Night]) -> Sweep:
    """Give each row the noise of its recent nights, if it is set up as it was on those."""
    latest = {(series.cell, series.candidate): series for series in split_series(nights)}
    cells = []
    for cell in sweep.plan.cells:
        history = {}
        for arm, candidate in enumerate(sweep.plan.arms[1:], 1):
            series = latest.get((cell.name, candidate.name))
            points = [entry.point for entry in series.entries] if series else []
            if (noise := recent_noise(points)) and points[-1].planned == planned_digest(sweep.launch, cell, arm):
                history[candidate.name] = noise
        cells.append(replace(cell, gate=replace(cell.gate, history=history)))
    return sweep.with_plan(cells=tuple(cells))


def _pinned(launch: Launch) -> tuple[list[ArmLaunch], tuple[str, ...]]:
    """Return the arms with what their branches and addresses stand for tonight, and the warnings of stale ones."""
    stale: list[str] = []
    cache, arms = dataclasses.replace(Cache.of(launch), warn=stale.append), []
    for arm in launch.arms:
        recipe = arm.recipe and pin_library(arm.recipe, cache)
        arms.append(replace(arm, recipe=recipe, source=arm.source and checkouts.pin(arm.source, cache)))
    return arms, tuple(dict.fromkeys(stale))


def _one_source(typed: Sequence[ArmLaunch], pinned: Sequence[ArmLaunch]) -> bool:
    """Whether a branch of the user's code stands on the baseline's commit tonight, with the baseline's library."""
    return any(
        named.source != typed[0].source and replace(arm, name=pinned[0].name) == pinned[0]
        for named, arm in zip(typed, pinned, strict=True)
    )


def _one_build(arms: tuple[ArmLaunch, ...]) -> bool:
    """Whether a branch stands on another arm's commit tonight. They then share a library, and that is no mistake."""
    recipes = [arm.recipe for arm in arms if arm.recipe and arm.recipe.commit]
    return len({(recipe.commit, recipe.cmake, recipe.gpu_targets) for recipe in recipes}) < len(recipes)
