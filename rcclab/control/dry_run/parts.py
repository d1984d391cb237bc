"""The jobs and the ranks' tasks of a sweep, with a placeholder for each value that only a real run knows."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from rcclab.cell.coordinator import chosen_address
from rcclab.launch import Launch, SlurmOptions
from rcclab.protocol import assignment_for
from rcclab.rank.network import chosen_port
from rcclab.rank.task import rank_task
from rcclab.runtimes import runtime_named
from rcclab.runtimes.base import Image, Task
from rcclab.scheduler.arrays import directives, job_name, plan_arrays
from rcclab.sweep import Sweep
from rcclab_analysis.results.pairs import runs_alone
from rcclab_analysis.results.plan import Cell, Plan
from rcclab_analysis.results.records import Build
from rcclab_analysis.wording import counted


class PlannedJob(NamedTuple):
    title: str
    members: list[str]
    """The arms that it builds, or the cells that it runs."""
    options: list[str]
    setup: tuple[str, ...]


def build_job(sweep: Sweep) -> PlannedJob | None:
    built = [arm.name for arm in sweep.launch.arms if arm.recipe and (arm.recipe.base_image or arm.recipe.commit)]
    slurm = sweep.launch.build.slurm
    if not built:
        return None
    return PlannedJob("Build job, unless the cache has them", built, _options(sweep, 1, slurm), slurm.setup)


def cell_jobs(sweep: Sweep) -> Iterator[PlannedJob]:
    previous: dict[int, int] = {}
    for number, array in enumerate(plan_arrays(sweep.launch, sweep.plan.cells), start=1):
        after = f", after array {previous[array.lane]}" if array.lane in previous else ""
        previous[array.lane], count = number, len(array.cells)
        options = _options(sweep, array.nodes, array.options)
        options += [f"--array=0-{count - 1}%{min(array.throttle, count)}"] if count > 1 else []
        names = [sweep.plan.cells[index].name for index in array.cells]
        yield PlannedJob(f"Job array {number}{after}", names, options, array.options.setup)


def _options(sweep: Sweep, nodes: int, slurm: SlurmOptions) -> list[str]:
    asked = directives(job_name(sweep.plan), nodes, slurm, sweep.launch.directory)
    return [f"--{key}={shlex.quote(value)}" if value else f"--{key}" for key, value in asked.items()]


def task_of(launch: Launch, cell: Cell, arm: int, rank: int, owner: str) -> Task:
    """`owner` names the arm in the placeholders for its image and its library."""
    spec = launch.arms[arm]
    build = None
    if spec.recipe and not spec.recipe.base_image:
        build = Build(key="", library=f"<library-of-{owner}>/{launch.library_name}")
    assignment = assignment_for(launch, cell, arm, build)
    program = assignment.program
    image = Image(
        reference=f"<image-of-{owner}>" if spec.recipe else spec.image or "",
        env={name: f"<{name}>" for name in program.append | program.prepend},
    )
    coordinator = (chosen_address(program.env) or "<rank-0-address>", chosen_port(program.env) or "<free-port>")
    runtime = runtime_named(launch.runtime)
    return rank_task(
        assignment, runtime, rank=rank, coordinator=coordinator, image=image, owner="<agent>", scratch="<scratch>"
    )


def extra_runs(launch: Launch, cell: Cell, arm: int) -> dict[str, str]:
    """Say how the smoke run and the profiled run differ from a timed one."""
    program = launch.cells[cell.index].programs[arm]

    def added(argv: tuple[str, ...]) -> str:
        return shlex.join(word for word in argv if word not in program.argv)

    found = {}
    if program.smoke_argv:
        found["smoke run"] = f"comes first, with {added(program.smoke_argv) or 'the same command'}"
    if profile := program.profile:
        how = "rcclab's probe" if profile.hook else added(profile.argv)
        how = " ".join((*(f"{name}={shlex.quote(value)}" for name, value in profile.env.items()), how))
        found["profiled run"] = f"traces steps {profile.skip + 1} to {profile.skip + profile.steps}, with {how}"
    return found


def pairs_of(plan: Plan, cell: Cell) -> str:
    if len(plan.arms) == 1:
        return counted(runs_alone(cell), "run")
    if cell.min_pairs < cell.max_pairs:
        return f"{cell.min_pairs} to {cell.max_pairs} pairs"
    return counted(cell.max_pairs, "pair")
