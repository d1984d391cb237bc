"""Turn resolved cells into the Plan (what is compared) and the Launch (how it is run)."""

import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal

from msgspec.structs import replace

from rcclab.launch import ArmLaunch, CellLaunch, Launch, Program, SlurmOptions
from rcclab.sweep import values
from rcclab.sweep.checks import ALLOWANCES, read_allowed
from rcclab.sweep.env import Env
from rcclab.sweep.policy import read_budgets, read_gate, read_pairs, sets_min_pairs
from rcclab.sweep.resolve import ResolvedArm, ResolvedCell, Shared
from rcclab.sweep.slurm import job_seconds, read_build, read_slurm
from rcclab.sweep.tree import Node, merge
from rcclab.sweep.workload import settings_of
from rcclab.workloads.spec import Expanded
from rcclab_analysis.results.plan import Arm, Cell, Plan

_GOALS: tuple[Literal["compare", "best"], ...] = ("compare", "best")
_LENGTHS: tuple[Literal["full", "auto"], ...] = ("full", "auto")


def make_plan(shared: Shared, cells: Sequence[ResolvedCell], names: Sequence[str], default_name: str) -> Plan:
    root = shared.root
    pairs, allowed = read_pairs(root["pairs"]), read_allowed(root)
    settings = _cell_settings(cells)
    return Plan(
        name=values.optional(root["name"], values.line) or default_name,
        arms=_arms(cells[0].arms),
        cells=tuple(
            _cell(index, names[index], cell, settings[index], shared, pairs) for index, cell in enumerate(cells)
        ),
        margin_percent=values.optional(root["margin"], values.percent) or 1.0,
        method="sequential",
        goal=_goal(root["goal"], cells),
        length=values.choice(root["length"], _LENGTHS) if root["length"] else "full",
        explain=values.flag(root["explain"]),
        allow=tuple(name for name in ALLOWANCES if name in allowed),
        same_library=values.flag(root["same_library"]),
        label=values.prose(root["label"]),
    )


def _goal(node: Node, cells: Sequence[ResolvedCell]) -> Literal["compare", "best"]:
    goal = values.choice(node, _GOALS) if node else "compare"
    if goal == "best" and any(cell.baseline.command.measure == "markers" for cell in cells):
        raise node.error("a cell with only `success` is not timed, so it has no fastest arm. Set its workload.steps.")
    return goal


def _arms(arms: Sequence[ResolvedArm]) -> tuple[Arm, ...]:
    """Give every arm its value of each setting that any arm sets, whether it is its own or inherited."""
    names = dict.fromkeys(name for arm in arms for name in arm.entry.env)
    keys = dict.fromkeys(key for arm in arms for key in settings_of(arm.entry.workload))
    return tuple(
        Arm(
            name=arm.entry.launch.name,
            settings=arm.entry.settings
            | {f"env.{name}": value for name, value in _shown(arm.env, names).items()}
            | {f"workload.{key}": value for key, value in _workload_settings(arm, keys).items()},
        )
        for arm in arms
    )


def _workload_settings(arm: ResolvedArm, keys: Collection[str]) -> dict[str, str]:
    workload = arm.workload
    found = {key: node.text() for key, node in settings_of(arm.node).items() if node and isinstance(node.value, str)}
    found |= {
        key: shlex.join(words) for key, words in (("command", workload.command), ("args", workload.args)) if words
    }
    found |= {f"overrides.{key}": str(value) for key, value in workload.overrides.items()}
    return {key: found[key] for key in keys if key in found}


def _cell(
    index: int, name: str, cell: ResolvedCell, settings: dict[str, str], shared: Shared, pairs: tuple[int, int]
) -> Cell:
    node, baseline = cell.entry.node, cell.baseline
    precisions = {arm.command.precision or arm.workload.precision for arm in cell.workloads}
    least, most = read_pairs(node["pairs"], pairs)
    return Cell(
        index=index,
        name=name,
        nodes=cell.entry.nodes,
        model=cell.model,
        note=values.prose(node["note"]),
        settings=settings,
        measure=baseline.command.measure,
        steps=baseline.command.steps,
        warmup=baseline.workload.warmup,
        sizes=baseline.workload.sizes,
        gpu=cell.target.gpu,
        gpus=cell.target.gpus or None,
        precision=precisions.pop() if len(precisions) == 1 else None,  # MFU needs one peak for all arms.
        min_pairs=least,
        max_pairs=most,
        min_pairs_set=sets_min_pairs(shared.root["pairs"]) or sets_min_pairs(node["pairs"]),
        gate=read_gate(merge(shared.root["gate"], node["gate"])),
    )


def _cell_settings(cells: Sequence[ResolvedCell]) -> list[dict[str, str]]:
    """Return each cell's values of the env and the overrides that cells set, and that are not the same in all."""
    names = dict.fromkeys(name for cell in cells for name in cell.own_env)
    rows = [_shown(cell.baseline.env, names) | _as_text(cell.baseline.workload.overrides) for cell in cells]
    differing = _differing(rows)
    return [{name: value for name, value in row.items() if name in differing} for row in rows]


def _shown(env: Env, names: Iterable[str]) -> dict[str, str]:
    return {name: str(env[name].shown) for name in names if name in env}


def _as_text(texts: Mapping[str, str]) -> dict[str, str]:
    """Turn each Expanded into a plain string, which is all that can be stored."""
    return {name: str(text) for name, text in texts.items()}


def _differing(rows: Sequence[Mapping[str, str]]) -> set[str]:
    return {name for row in rows for name, _ in row.items() ^ rows[0].items()}


def make_launch(shared: Shared, cells: Sequence[ResolvedCell]) -> Launch:
    root = shared.root
    slurm_node = merge(shared.profile["slurm"], root["slurm"]) if root["slurm"] else shared.profile["slurm"]
    slurm = read_slurm(slurm_node, job_seconds(root["time"], SlurmOptions().seconds))
    varied = _varied(cells)
    return Launch(
        directory=str(root.place.folder),
        runtime=shared.runtime,
        site=shared.site,
        container=shared.container,
        secrets=shared.secrets,
        library_name=shared.library_name,
        same_library=values.flag(root["same_library"]),
        max_parallel=values.optional(root["max_parallel"], values.count) or 1,
        retries=values.count(root["retries"], 0, 100) if root["retries"] else 1,
        build=read_build(merge(shared.profile["build"], root["build"]), slurm_node),
        arms=_arm_launches(cells),
        cells=tuple(_cell_launch(cell, shared, slurm, varied) for cell in cells),
    )


def _arm_launches(cells: Sequence[ResolvedCell]) -> tuple[ArmLaunch, ...]:
    """Every image that is built gets the packages of Primus's hooks, which would else be installed at each launch."""
    hooks = tuple(sorted({hook for cell in cells for arm in cell.workloads if (hook := arm.command.primus_hook)}))
    launches = (arm.entry.launch for arm in cells[0].arms)
    return tuple(
        replace(arm, recipe=replace(arm.recipe, primus_hooks=hooks)) if arm.recipe and arm.recipe.base_image else arm
        for arm in launches
    )


def _varied(cells: Sequence[ResolvedCell]) -> set[str]:
    """Return the variables that an arm or a cell sets, and that are not the same in every run."""
    names = {name for arm in cells[0].arms for name in arm.entry.env} | {name for c in cells for name in c.own_env}
    return _differing([_shown(arm.env, names & arm.env.keys()) for cell in cells for arm in cell.arms])


def _cell_launch(cell: ResolvedCell, shared: Shared, slurm: SlurmOptions, varied: set[str]) -> CellLaunch:
    node, baseline = cell.entry.node, cell.baseline
    return CellLaunch(
        slurm=replace(slurm, seconds=job_seconds(node["time"], slurm.seconds)),
        programs=tuple(_program(arm, varied) for arm in cell.arms),
        budgets=read_budgets(merge(shared.root["watchdog"], node["watchdog"])),
        step_pattern=baseline.workload.step_pattern,
        success_markers=baseline.workload.success,
        mpi=baseline.command.mpi,
        gpu_ranks=baseline.command.gpu_ranks,
    )


def _program(arm: ResolvedArm, varied: set[str]) -> Program:
    env = {name: variable.value for name, variable in arm.env.items() if variable.value is not None}
    return Program(
        argv=tuple(map(str, arm.command.argv)),
        smoke_argv=tuple(map(str, arm.smoke_argv)) if arm.smoke_argv else None,
        workdir=arm.workload.workdir or arm.command.workdir,
        env=_as_text(env),
        append={name: variable.append for name, variable in arm.env.items() if variable.append},
        aliases=arm.command.aliases,
        varied=tuple(sorted(varied & arm.env.keys())),
        expanded=_expanded(arm.node, (*arm.command.argv, *env.values())),
    )


def _expanded(node: Node, texts: Sequence[str]) -> tuple[str, ...]:
    """The agent recognises a word to expand by its text, so the same text cannot also stay as typed."""
    expanded = dict.fromkeys(str(text) for text in texts if isinstance(text, Expanded) and "$" in text)
    for text in texts:
        if text in expanded and not isinstance(text, Expanded):
            raise node.error(f"{text!r} is given both with {{expand: ...}} and without. Write it the same way twice.")
    return tuple(expanded)
