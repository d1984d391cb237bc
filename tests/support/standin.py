"""The stand-in for librccl: compiled both ways, or as a git repository to build from."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from rcclab.demo import sweep
from rcclab.demo.standin import compile_standin
from rcclab.host.shipped import shipped
from support.needs import need

TRAINER = sweep.TRAINER
"""The demo's JAX training. Run it as `python TRAINER --steps N`."""


class Standin(NamedTuple):
    on: Path
    off: Path


def compile_both(folder: Path) -> Standin:
    need("cc")
    return Standin(
        on=compile_standin(folder / "on", fault_injection=True),
        off=compile_standin(folder / "off", fault_injection=False),
    )


class Repository:
    """A git repository with the stand-in in `subfolder`, as rocm-systems holds RCCL, and one commit on `develop`."""

    def __init__(self, path: Path, subfolder: str = "projects/rccl"):
        need("git")
        self.path = path
        self.source = path / subfolder
        shutil.copytree(shipped("overlays/standin"), self.source, dirs_exist_ok=True)
        self.git("init", "--initial-branch=develop")
        self.commit("Add the library")

    @property
    def head(self) -> str:
        return self.git("rev-parse", "HEAD")

    def commit(self, message: str, *, send_delay_us: int | None = None) -> str:
        """Commit whatever changed, and return the hash. `send_delay_us` plants a slowdown in both builds."""
        if send_delay_us is not None:
            file = self.source / "standin.c"
            file.write_text(re.sub(r"(?<=#define SEND_DELAY_US )\d+", str(send_delay_us), file.read_text()))
        self.git("add", "--all")
        self.git("-c", "user.name=Test", "-c", "user.email=test@example.org", "commit", "--allow-empty", "-m", message)
        return self.head

    def git(self, *words: str) -> str:
        env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        done = subprocess.run(["git", *words], cwd=self.path, env=env, check=True, stdout=subprocess.PIPE, text=True)
        return done.stdout.strip()
