"""No container: the workload runs on the host, in the job's environment."""

from collections.abc import Mapping

from rcclab.launch import Container
from rcclab.protocol import Assignment
from rcclab.runtimes.base import SCHEDULER_PREFIXES, Image, Invocation, Runtime, Task, unapplied_privileges


class Host(Runtime):
    def caveats(self, container: Container) -> list[str]:
        unapplied = [f"the mount at {mount.target}" for mount in container.mounts if mount.source != mount.target]
        unapplied += ["container.args"] if container.args else []
        said = [f"runtime none starts no container, so it does not apply {', '.join(unapplied)}"] if unapplied else []
        return said + unapplied_privileges("none", container)

    def prepare(self, assignment: Assignment, host_env: Mapping[str, str]) -> Image:
        return Image(env=dict(host_env))

    def invocation(self, task: Task, host_env: Mapping[str, str]) -> Invocation:
        # An MPI program finds its peers through those very variables.
        inherited = {
            name: value for name, value in host_env.items() if task.mpi or not name.startswith(SCHEDULER_PREFIXES)
        }
        return Invocation(argv=task.argv, env=inherited | task.env, cwd=task.workdir, ulimits=task.container.ulimits)

    def scratch_inside(self, scratch: str) -> str:
        return scratch


RUNTIME = Host()
