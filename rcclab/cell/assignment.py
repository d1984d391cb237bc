"""What the agents are told for one arm of one cell. This is pure: the dry run uses it too."""

from msgspec.structs import replace

from rcclab.launch import Launch
from rcclab.protocol import Assignment
from rcclab_analysis.results.plan import Cell
from rcclab_analysis.results.records import Build


def assignment_for(launch: Launch, cell: Cell, arm: int, build: Build | None, *, smoke: bool = False) -> Assignment:
    spec = launch.cells[cell.index]
    program = spec.programs[arm]
    return Assignment(
        nodes=cell.nodes,
        program=replace(program, argv=program.smoke_argv) if smoke and program.smoke_argv else program,
        runtime=launch.runtime,
        image=launch.arms[arm].image,
        build=build,
        container=launch.container,
        site=launch.site,
        secrets=launch.secrets,
        library_name=launch.library_name,
        watched=tuple(sorted({name for other in spec.programs for name in other.varied})),
        step_pattern=spec.step_pattern,
        success_markers=spec.success_markers,
        mpi=spec.mpi,
    )
