"""End all that a run started, and remove what this user's dead agents left running on this node.

A workload's keeper does the first if the agent dies, as `python -m rcclab.rank.leftovers RUNTIME OWNER SCRATCH BEGAN`.
Given only the runtime, that command does the second. The driver runs it when an agent did not confirm its clean-up.
"""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rcclab.host.owner import OWNER_VARIABLE, is_dead, owner_name
from rcclab.host.processes import Stat, command_line, family, with_variable
from rcclab.rank import script_containers
from rcclab.rank.script_containers import is_labelled_client, is_unlabelled_client
from rcclab.rank.survivors import Survivor
from rcclab.runtimes import runtime_named
from rcclab_analysis.errors import CheckError

REMOVED = "removed a container that a killed job had left: "

_CREATION_SECONDS = 30.0
_EXIT_SECONDS = 60.0
"""A killed process first gives back its memory, which takes a while for hundreds of gigabytes."""


@dataclass(frozen=True)
class Footprint:
    """All that a run started on this node. The methods also take the first process of the runtime's container."""

    keeper: int
    runtime: str
    owner: str
    scratch: Path
    began: float

    def processes(self, root: int | None) -> list[Stat]:
        """Return the keeper's descendants, the processes of the run's containers, and all that carry the run's mark."""
        marked = [pid for pid, owner in with_variable(OWNER_VARIABLE).items() if owner == self.owner]
        roots = [self.keeper, *marked, *script_containers.labelled_pids(self.scratch, self.owner)]
        return [process for process in family(root or self.keeper, *roots) if process.id != self.keeper]

    def end(self, root: int | None) -> list[Survivor]:
        """Kill every process, remove every container, and return what could not be ended.

        No TERM comes first: JAX catches it, and a timing run has nothing to save.
        """
        processes = {name: process for process in self.processes(root) if (name := owner_name(process.id))}
        calls = [command_line(process.id) for process in processes.values() if is_unlabelled_client(process)]
        containers = []
        _kill_all(self._unspared)
        with suppress(CheckError):  # An engine that does not answer leaves processes, which are found below.
            self._remove_containers()
            containers = script_containers.end_unlabelled(calls, self.owner, self.began)
        _kill_all(lambda: family(self.keeper)[1:])
        _kill_marked(lambda owner: owner == self.owner)
        return [*map(Survivor.of_container, containers), *_outliving(processes)]

    def _unspared(self) -> list[Stat]:
        """Return the keeper's descendants, but for those that the removal of the containers needs."""
        processes, spared = family(self.keeper)[1:], set[int]()
        for process in processes:  # Parents come first. Podman needs conmon to remove a container.
            if process.parent in spared or process.name == "conmon" or is_labelled_client(process):
                spared.add(process.id)
        return [process for process in processes if process.id not in spared]

    def _remove_containers(self) -> None:
        """A container that is still being created would appear after its client was killed.

        So containers are removed until the clients have exited by themselves.
        """
        deadline, has_clients = time.monotonic() + _CREATION_SECONDS, True
        while has_clients and time.monotonic() < deadline:
            has_clients = any(map(is_labelled_client, family(self.keeper)))
            runtime_named(self.runtime).remove(self.owner)
            script_containers.remove_labelled(self.scratch, self.owner)
            if has_clients:
                time.sleep(0.05)


def remove_leftovers(runtime: str) -> list[str]:
    """End what dead agents left, and return a note on each container that was removed."""
    _kill_marked(is_dead)
    return [REMOVED + name for name in runtime_named(runtime).remove_leftovers(is_dead)]


def kill(processes: Iterable[Stat]) -> None:
    for process in processes:
        with suppress(OSError):
            os.kill(process.id, signal.SIGKILL)


def _kill_marked(chosen: Callable[[str], bool]) -> None:
    """Kill the processes whose RCCLAB_OWNER is `chosen`, and their descendants."""
    _kill_all(lambda: family(*(pid for pid, owner in with_variable(OWNER_VARIABLE).items() if chosen(owner))))


def _kill_all(find: Callable[[], list[Stat]]) -> None:
    """Repeat until no new process is found, to catch children that were started meanwhile."""
    killed: set[int] = set()
    for _ in range(100):
        if not (found := [process for process in find() if process.id not in killed]):
            return
        kill(found)
        killed |= {process.id for process in found}


def _outliving(processes: dict[str, Stat]) -> list[Survivor]:
    """Wait for the processes, given by their owner names, to end. Return those that do not."""
    deadline = time.monotonic() + _EXIT_SECONDS
    while processes := {name: process for name, process in processes.items() if not is_dead(name)}:
        if time.monotonic() > deadline:
            break
        kill(processes.values())
        time.sleep(0.02)
    return [Survivor(description=f"process {one.id} ({one.name})", process=name) for name, one in processes.items()]


if __name__ == "__main__":
    match sys.argv[1:]:
        case [runtime, owner, scratch, began]:
            Footprint(os.getpid(), runtime, owner, Path(scratch), float(began)).end(root=None)
        case [runtime]:
            remove_leftovers(runtime)
