"""Turn resolved cells into the Plan (what is compared) and the Launch (how it is run)."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from rcclab.launch import CellLaunch, Launch, Program, SlurmOptions
from rcclab.sweep import values
from rcclab.sweep.env import Env
from rcclab.sweep.policy import read_budgets, read_gate, read_pairs
from rcclab.sweep.resolve import ResolvedCell, Shared
from rcclab.sweep.slurm import job_seconds, read_build, read_slurm
from rcclab.sweep.tree import merge
from rcclab_analysis.results.plan import Arm, Cell, Plan


def make_plan(shared: Shared, cells: Sequence[ResolvedCell], names: Sequence[str], default_name: str) -> Plan:
    root = shared.root
    arm_names = dict.fromkeys(name for env in shared.arm_envs for name in env)
    arms = tuple(
        Arm(name=arm.launch.name, settings=arm.settings | {f"env.{k}": v for k, v in _shown(env, arm_names).items()})
        for arm, env in zip(shared.arms, cells[0].envs, strict=True)
    )
    pairs = read_pairs(root["pairs"])
    settings = _cell_settings(cells)
    return Plan(
        name=values.optional(root["name"], values.line) or default_name,
        arms=arms,
        cells=tuple(
            _cell(index, names[index], cell, settings[index], shared, pairs) for index, cell in enumerate(cells)
        ),
        margin_percent=values.optional(root["margin"], values.percent) or 1.0,
        label=values.prose(root["label"]),
    )


def _cell(
    index: int, name: str, cell: ResolvedCell, settings: dict[str, str], shared: Shared, pairs: tuple[int, int]
) -> Cell:
    node = cell.entry.node
    least, most = read_pairs(node["pairs"], pairs)
    return Cell(
        index=index,
        name=name,
        nodes=cell.entry.nodes,
        model=cell.model,
        note=values.prose(node["note"]),
        settings=settings,
        measure=cell.command.measure,
        steps=cell.command.steps,
        warmup=cell.workload.warmup,
        sizes=cell.workload.sizes,
        gpu=cell.target.gpu,
        precision=cell.command.precision or cell.workload.precision,
        min_pairs=least,
        max_pairs=most,
        gate=read_gate(merge(shared.root["gate"], node["gate"])),
    )


def _cell_settings(cells: Sequence[ResolvedCell]) -> list[dict[str, str]]:
    """Return each cell's values of the env and the overrides that cells set, and that are not the same in all."""
    names = dict.fromkeys(name for cell in cells for name in cell.own_env)
    rows = [_shown(cell.envs[0], names) | cell.workload.overrides for cell in cells]
    differing = _differing(rows)
    return [{name: value for name, value in row.items() if name in differing} for row in rows]


def _shown(env: Env, names: Iterable[str]) -> dict[str, str]:
    return {name: env[name].shown for name in names if name in env}


def _differing(rows: Sequence[Mapping[str, str]]) -> set[str]:
    return {name for row in rows for name, _ in row.items() ^ rows[0].items()}


def make_launch(shared: Shared, cells: Sequence[ResolvedCell]) -> Launch:
    root = shared.root
    slurm_node = merge(shared.profile["slurm"], root["slurm"]) if root["slurm"] else shared.profile["slurm"]
    slurm = read_slurm(slurm_node, job_seconds(root["time"], SlurmOptions().seconds))
    names = {name for env in (*shared.arm_envs, *(cell.own_env for cell in cells)) for name in env}
    varied = _differing([_shown(env, names & env.keys()) for cell in cells for env in cell.envs])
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
        arms=tuple(arm.launch for arm in shared.arms),
        cells=tuple(_cell_launch(cell, shared, slurm, varied) for cell in cells),
    )


def _cell_launch(cell: ResolvedCell, shared: Shared, slurm: SlurmOptions, varied: set[str]) -> CellLaunch:
    node = cell.entry.node
    return CellLaunch(
        slurm=replace(slurm, seconds=job_seconds(node["time"], slurm.seconds)),
        programs=tuple(_program(cell, env, varied) for env in cell.envs),
        budgets=read_budgets(merge(shared.root["watchdog"], node["watchdog"])),
        step_pattern=cell.workload.step_pattern,
        success_markers=cell.workload.success,
        mpi=cell.command.mpi,
        gpu_ranks=cell.command.gpu_ranks,
    )


def _program(cell: ResolvedCell, env: Env, varied: set[str]) -> Program:
    plain = {name: variable.value for name, variable in env.items() if variable.value is not None}
    return Program(
        argv=cell.command.argv,
        smoke_argv=cell.smoke_argv,
        workdir=cell.workload.workdir or cell.command.workdir,
        env=plain,
        append={name: variable.append for name, variable in env.items() if variable.append},
        aliases=cell.command.aliases,
        varied=tuple(sorted(varied & plain.keys())),
    )
