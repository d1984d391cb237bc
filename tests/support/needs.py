"""What a test needs of the machine. A missing thing skips the test, or fails it when RCCLAB_REQUIRE_ALL=1."""

import functools
import importlib.util
import os
import shutil
import subprocess

import pytest

_PROGRAMS = {
    "slurm": ("slurmctld", "slurmd", "sbatch", "srun", "munged"),
    "accounting": ("slurmdbd", "sacct", "sacctmgr", "mariadbd"),
}


def need(*things: str) -> None:
    """Go on only with each of `things`: `slurm`, `accounting`, `docker`, `jax`, `root`, or any program's name."""
    for thing in things:
        if reason := _lack(thing):
            if os.environ.get("RCCLAB_REQUIRE_ALL") == "1":
                pytest.fail(f"{reason}, and RCCLAB_REQUIRE_ALL=1 allows no skip", pytrace=False)
            pytest.skip(reason, allow_module_level=True)


@functools.cache
def _lack(thing):
    if thing == "jax":
        return None if importlib.util.find_spec("jax") else "JAX is not installed"
    if thing in ("root", "debootstrap") and os.geteuid() != 0:
        return "needs root" if thing == "root" else "debootstrap needs root to build the base image"
    if thing == "root":
        return None
    path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/usr/local/sbin"])
    for program in _PROGRAMS.get(thing, (thing,)):
        if not shutil.which(program, path=path):
            return f"{program} is not installed"
    if thing == "docker" and subprocess.run(["docker", "version"], capture_output=True, timeout=60).returncode:
        return "the Docker engine does not answer"
    return None
