"""Put the probe where a rank's Python will find it."""

import json
import shutil
import signal
from collections.abc import Sequence
from pathlib import Path

from rcclab.host.scratch import UNKEPT
from rcclab.launch import Profile

PROBE_FOLDER = f"{UNKEPT}/probe"
"""In the rank's scratch folder, which every runtime shows to the workload. It must be on `PYTHONPATH`."""
STACKS_SIGNAL = getattr(signal, "SIGRTMIN", 34) + 19
"""Trainers and Slurm use SIGUSR1 and SIGUSR2 for checkpoints."""


def install_probe(
    scratch: Path,
    *,
    reports: bool = True,
    trace: Profile | None = None,
    libraries: str = r"librccl\.so",
    watched: Sequence[str] = (),
    step_pattern: str | None = None,
    markers: Sequence[str] = (),
) -> Path:
    """Copy the probe into `scratch`, for whichever user the container runs as. Return the folder of its reports.

    `libraries` is a pattern for the start of the library's file name. Only the `watched` variables are reported.
    """
    source, folder = Path(__file__).parent, scratch / PROBE_FOLDER
    shutil.copytree(source / "inside", folder / "_rcclab_probe")
    shutil.copy(source / "sitecustomize.py", folder)
    settings = {
        "reports": reports,
        "trace": trace and {"skip": trace.skip, "steps": trace.steps},
        "libraries": libraries,
        "watched": watched,
        "step_pattern": step_pattern,
        "markers": markers,
        "signal": STACKS_SIGNAL,
    }
    (folder / "settings.json").write_text(json.dumps(settings))
    # The agent can remove another user's files from a folder of its own, so it makes every folder.
    for name in ("processes", "__pycache__", "_rcclab_probe/__pycache__"):
        (folder / name).mkdir(exist_ok=True)
    for path in (folder.parent, folder, *folder.rglob("*")):
        path.chmod(0o777 if path.is_dir() else 0o644)
    return folder / "processes"
