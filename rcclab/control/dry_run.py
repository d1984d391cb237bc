"""Print all that a sweep would do. It needs no Slurm, runtime or network, and runs the code that a real run does."""

import shlex
from collections.abc import Iterator

from rcclab.cell.coordinator import chosen_address
from rcclab.launch import Launch, SlurmOptions
from rcclab.protocol import assignment_for
from rcclab.rank.network import chosen_port
from rcclab.rank.task import rank_task
from rcclab.runtimes import runtime_named
from rcclab.runtimes.base import Image
from rcclab.scheduler.arrays import directives, job_name, plan_arrays
from rcclab.scheduler.fanout import srun_command
from rcclab.sweep import Sweep
from rcclab_analysis.results.differences import arm_differences
from rcclab_analysis.results.plan import Cell
from rcclab_analysis.results.records import Build
from rcclab_analysis.wording import counted


def dry_run(sweep: Sweep) -> Iterator[str]:
    """Yield the lines. A value that is known only at run time is shown in angle brackets."""
    plan, launch = sweep.plan, sweep.launch
    node_hours = sum(cell.nodes * launch.cells[cell.index].slurm.seconds for cell in plan.cells) / 3600
    yield f"Sweep {plan.name}: {counted(len(plan.cells), 'cell')}, {len(plan.arms)} arms, runtime {launch.runtime}"
    yield f"Node-hours at worst: {round(node_hours, 2):g}, with {counted(launch.max_parallel, 'cell')} at a time"
    if launch.secrets:
        yield f"Secrets, passed by name: {', '.join(launch.secrets)}"
    yield from _differences(sweep)
    yield from _jobs(sweep)
    for cell in plan.cells:
        pairs = f"{cell.min_pairs} to {cell.max_pairs} pairs"
        yield f"\nCell {cell.name}: {pairs if cell.min_pairs < cell.max_pairs else counted(cell.max_pairs, 'pair')}"
        yield f"  {shlex.join(srun_command(cell.nodes, launch.cells[cell.index].mpi))} <agent>"
        for arm in range(len(plan.arms)):
            yield from _ranks(launch, cell, arm)


def _differences(sweep: Sweep) -> Iterator[str]:
    yield f"\nDifferences between the arms ({sweep.plan.arms[0].name} is the baseline)"
    differences = arm_differences(sweep.plan)
    for difference in differences:
        yield f"  {difference.key}"
        yield from (f"    {arm}: {'(unset)' if value is None else value}" for arm, value in difference.values.items())
    if not differences:
        yield "  none: an A/A test"


def _jobs(sweep: Sweep) -> Iterator[str]:
    plan, launch = sweep.plan, sweep.launch
    if built := [arm.name for arm in launch.arms if arm.recipe and (arm.recipe.base_image or arm.recipe.commit)]:
        yield f"\nBuild job, unless the cache has them: {', '.join(built)}"
        yield from _script(sweep, 1, launch.build.slurm, {})
    previous: dict[int, int] = {}
    for number, array in enumerate(plan_arrays(launch, plan.cells), start=1):
        after = f", after array {previous[array.lane]}" if array.lane in previous else ""
        previous[array.lane], count = number, len(array.cells)
        yield f"\nJob array {number}{after}: {', '.join(plan.cells[index].name for index in array.cells)}"
        elements = {"array": f"0-{count - 1}%{min(array.throttle, count)}"} if count > 1 else {}
        yield from _script(sweep, array.nodes, array.options, elements)


def _script(sweep: Sweep, nodes: int, options: SlurmOptions, more: dict[str, str]) -> Iterator[str]:
    for key, value in (directives(job_name(sweep.plan), nodes, options, sweep.launch.directory) | more).items():
        yield f"  #SBATCH --{key}={shlex.quote(value)}" if value else f"  #SBATCH --{key}"
    yield from (f"  {line}" for line in options.setup)


def _ranks(launch: Launch, cell: Cell, arm: int) -> Iterator[str]:
    spec, runtime = launch.arms[arm], runtime_named(launch.runtime)
    build = None
    if spec.recipe and not spec.recipe.base_image:
        build = Build(key="", library=f"<library-of-{spec.name}>/{launch.library_name}")
    assignment = assignment_for(launch, cell, arm, build)
    env = assignment.program.env
    image = Image(
        reference=f"<image-of-{spec.name}>" if spec.recipe else spec.image or "",
        env={name: f"<{name}>" for name in assignment.program.append},
    )
    coordinator = (chosen_address(env) or "<rank-0-address>", chosen_port(env) or "<free-port>")
    for rank in range(cell.nodes):
        task = rank_task(
            assignment, runtime, rank=rank, coordinator=coordinator, image=image, owner="<agent>", scratch="<scratch>"
        )
        invocation = runtime.invocation(task, {})
        yield f"\n  {spec.name}, rank {rank}"
        yield from (f"    ulimit {name}={limit}" for name, limit in invocation.ulimits.items())
        if invocation.cwd:
            yield f"    cd {shlex.quote(invocation.cwd)}"
        words = [f"{name}={shlex.quote(value)}" for name, value in invocation.env.items()]
        wrapper = invocation.argv[: len(invocation.argv) - len(task.argv)]
        words += [*_lines(wrapper), shlex.join(invocation.argv[len(wrapper) :])]
        yield "    " + " \\\n      ".join(words)
        if rank == cell.nodes - 1 and assignment.program.smoke_argv:
            yield f"    A smoke run comes first, with: {shlex.join(assignment.program.smoke_argv)}"


def _lines(argv: tuple[str, ...]) -> list[str]:
    """Put each of a runtime's options on a line of its own."""
    lines: list[str] = []
    for word in argv:
        if word.startswith("-") or not lines:
            lines.append(shlex.quote(word))
        else:
            lines[-1] += f" {shlex.quote(word)}"
    return lines
