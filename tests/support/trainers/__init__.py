"""Real trainers, and the Pythons from conda-forge that run them. `python -m support.trainers` installs those, once."""

import os
from pathlib import Path
from typing import NamedTuple

import pytest

SCRIPTS = Path(__file__).parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
ENV = {
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    # OpenMP registers in /dev/shm by process id. The test nodes' containers share that folder and have the same ids, so
    # one that starts together with another can take it for a second copy of the library, and abort.
    "KMP_DUPLICATE_LIB_OK": "TRUE",
}


class Environment(NamedTuple):
    prefix: Path
    packages: str

    @property
    def python(self):
        """Asking for it skips a test that cannot have it."""
        if not (self.prefix / "ready").exists():
            give_up = pytest.fail if os.environ.get("RCCLAB_REQUIRE_ALL") == "1" else pytest.skip
            give_up(f"{self.packages} is not installed: run `PYTHONPATH=tests python -m support.trainers`")
        return str(self.prefix / "bin/python")


# PyPI's torch would bring CUDA with it.
TORCH = Environment(
    CACHE / "rcclab-real-trainers", "python=3.11 pytorch-cpu transformers accelerate lightning tensorboard"
)
OLD_PYTHON = Environment(CACHE / "rcclab-ci/python3.8", "python=3.8")
