"""No container: the workload runs on the host, in the job's environment."""

from collections.abc import Mapping

from rcclab.protocol import Assignment
from rcclab.runtimes.base import Image, Invocation, Runtime, Task

# With SLURM_LOCALID in sight JAX takes one GPU a node, even when it is given a coordinator.
_SCHEDULER_PREFIXES = ("SLURM_", "SLURMD_", "SUBMITIT_", "PMI_", "PMIX_")


def without_scheduler(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not name.startswith(_SCHEDULER_PREFIXES)}


class Host(Runtime):
    def prepare(self, assignment: Assignment, host_env: Mapping[str, str]) -> Image:
        return Image(env=dict(host_env))

    def invocation(self, task: Task, host_env: Mapping[str, str]) -> Invocation:
        # An MPI program finds its peers through those very variables.
        inherited = dict(host_env) if task.mpi else without_scheduler(host_env)
        return Invocation(argv=task.argv, env=inherited | task.env, cwd=task.workdir, ulimits=task.container.ulimits)

    def scratch_inside(self, scratch: str) -> str:
        return scratch


RUNTIME = Host()
