"""NVIDIA's real NCCL wheel, which loads with no GPU. `python -m support.nccl` installs it, once."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

_WHEEL = "nvidia-nccl-cu12==2.20.5"
_FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rcclab-ci", _WHEEL.replace("==", "-"))
_LIBRARY = _FOLDER / "nvidia/nccl/lib/libnccl.so.2"


def wheel_library() -> Path:
    """Return the wheel's library, which a test must not change. It reports version 22005."""
    if not _LIBRARY.is_file():
        give_up = pytest.fail if os.environ.get("RCCLAB_REQUIRE_ALL") == "1" else pytest.skip
        give_up("NCCL's wheel is not installed: run `PYTHONPATH=tests python -m support.nccl`")
    return _LIBRARY


if __name__ == "__main__" and not _LIBRARY.is_file():
    options = ["--quiet", "--no-deps", "--no-cache-dir", "--upgrade", f"--target={_FOLDER}"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, _WHEEL], check=True)
