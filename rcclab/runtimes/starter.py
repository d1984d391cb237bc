"""The shell that sets the variables inside an Apptainer or pyxis container, and then becomes the workload.

These runtimes rewrite some variables, and let the image's values override others. A variable that is set from inside
arrives as typed. The shell also sets a marker variable, which separates the workload's processes from the runtime's.
"""

from collections.abc import Mapping

from rcclab.host.owner import OWNER_VARIABLE
from rcclab.host.processes import read_stats, with_variable
from rcclab.runtimes.base import Runtime, Task

_MARK = "RCCLAB_WORKLOAD"
# Only a name reaches `eval`, and the sweep admits none but letters, digits and underscores.
_SCRIPT = (
    'until [ "$1" = -- ]; do _pair=${1#*=}; case $1 in '
    '--set=*) export "$_pair";; '
    '--append=*) eval "_head=\\$${_pair%%=*}"; export "${_pair%%=*}=${_head:+$_head:}${_pair#*=}";; '
    '--prepend=*) eval "_tail=\\$${_pair%%=*}"; export "${_pair%%=*}=${_pair#*=}${_tail:+:$_tail}";; '
    'esac; shift; done; shift; exec "$@"'
)


def starter_argv(task: Task, env: Mapping[str, str], first: str = "") -> list[str]:
    """Return the command that runs the shell lines `first`, then the task with `env`."""
    marks = dict.fromkeys((OWNER_VARIABLE, _MARK), task.owner)  # The runtime's own processes have only the first.
    options = [f"--set={name}={value}" for name, value in {**env, **marks}.items()]
    options += [f"--append={name}={tail}" for name, tail in task.append.items()]
    options += [f"--prepend={name}={head}" for name, head in task.prepend.items()]
    return ["/bin/sh", "-c", first + _SCRIPT, "rcclab", *options, "--", *task.argv]


class ShellStarted(Runtime):
    """A runtime whose command ends in `starter_argv`."""

    appends_inside = True

    def root_pid(self, task: Task, started: int) -> int | None:
        """Return the process that the shell became, or None before it has."""
        everyone, owners = read_stats("/proc"), with_variable(_MARK)
        parents = {one.id: one.parent for one in everyone if owners.get(one.id) == task.owner}
        return min((pid for pid, parent in parents.items() if parent not in parents), default=None)
