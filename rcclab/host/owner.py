"""Name a process so that any other on its node can tell later whether it is still running.

Containers, scratch folders and workload processes carry the name of the agent that owns them, so finding what a dead
job left needs no answer from Slurm. A pid alone would not do: pids are reused, and start again at each boot.
"""

import os
from pathlib import Path

OWNER_VARIABLE = "RCCLAB_OWNER"


def owner_name(pid: int | None = None) -> str | None:
    """Return the name of a process, by default this one, or None if it is dead."""
    pid = pid or os.getpid()
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    state, start = fields[0], int(fields[19])
    return None if state in b"ZX" else f"{_boot()}-{_namespace()}-{pid}-{start}"


def owner_pid(name: str) -> int:
    return int(name.split("-")[2])


def is_dead(name: str) -> bool:
    """Whether the named process has surely ended. One in another PID namespace counts as running."""
    parts = name.split("-")
    if len(parts) != 4 or not parts[2].isdecimal():
        return False
    if parts[0] != _boot():
        return True
    return parts[1] == _namespace() and owner_name(owner_pid(name)) != name


def _boot() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text()[:8]


def _namespace() -> str:
    return str(Path("/proc/self/ns/pid").stat().st_ino)
