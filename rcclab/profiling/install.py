"""Put the profiler hook where a rank's Python will find it."""

import json
from pathlib import Path

from rcclab.host.scratch import UNKEPT
from rcclab.launch import Profile

HOOK_FOLDER = f"{UNKEPT}/profiler-hook"
"""In the rank's scratch folder, which every runtime shows to the workload. It must be on `PYTHONPATH`."""

# How the log formats that rcclab knows begin a step's line: MaxText's, Megatron's and TorchTitan's.
_KNOWN_STEP_LINES = r"(?:completed step: |iteration\s+(?=\d+/)|(?<!validate )\bstep:\s*(?=\d+\s+loss:))(?P<step>\d+)"


def install_hook(scratch: Path, profile: Profile, step_pattern: str | None) -> None:
    """Write the hook and its settings into `scratch`, readable by whichever user the container runs as."""
    folder = scratch / HOOK_FOLDER
    folder.mkdir(parents=True)
    folder.parent.chmod(0o777)  # The workload keeps its caches there.
    folder.chmod(0o755)
    settings = {"skip": profile.skip, "steps": profile.steps, "step_pattern": step_pattern or _KNOWN_STEP_LINES}
    files = {
        "sitecustomize.py": Path(__file__).with_name("hook.py").read_bytes(),
        "settings.json": json.dumps(settings).encode(),
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)
        (folder / name).chmod(0o644)
