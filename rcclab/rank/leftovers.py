"""Remove what this user's dead agents left running on this node: processes and containers.

As `python -m rcclab.rank.leftovers RUNTIME [OWNER]`, it is run by an agent's guard process when the agent dies. The
driver also runs it on every node when an agent did not confirm its clean-up, or when a node is not idle.
"""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rcclab.host.owner import OWNER_VARIABLE, is_dead
from rcclab.host.processes import family
from rcclab.runtimes import runtime_named
from rcclab_analysis.errors import RcclabError

REMOVED = "removed a container that a killed job had left: "


def kill_family(root: int) -> None:
    for process in family(root):
        with suppress(OSError):
            os.kill(process.id, signal.SIGKILL)


def kill_owned(owned: Callable[[str], bool]) -> None:
    """Kill the processes whose RCCLAB_OWNER satisfies `owned`, including any that have left their session."""
    for _ in range(10):  # Repeat, to catch children that were started meanwhile.
        found = [pid for pid, owner in _owned_processes() if owned(owner)]
        if not found:
            return
        for pid in found:
            kill_family(pid)


def remove_leftovers(runtime: str, known_dead: str | None = None) -> list[str]:
    """Return the names of the containers that were removed."""

    def dead(owner: str) -> bool:
        return owner == known_dead or is_dead(owner)

    kill_owned(dead)
    return runtime_named(runtime).remove_leftovers(dead)


def _owned_processes() -> list[tuple[int, str]]:
    marker, found = f"\0{OWNER_VARIABLE}=".encode(), []
    for entry in os.scandir("/proc"):
        with suppress(OSError):
            if entry.name.isdecimal() and entry.stat().st_uid == os.getuid():
                _, present, rest = (b"\0" + Path(entry.path, "environ").read_bytes()).partition(marker)
                if present:
                    found.append((int(entry.name), rest.partition(b"\0")[0].decode(errors="replace")))
    return found


if __name__ == "__main__":
    try:
        for removed in remove_leftovers(*sys.argv[1:]):
            print(REMOVED + removed)
    except RcclabError as error:
        sys.exit(f"rcclab: {error}")
