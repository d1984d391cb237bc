"""Apptainer, made to behave as Docker does: nothing of the host's home, /tmp or environment reaches the workload."""

import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rcclab.host.owner import owner_name
from rcclab.host.scratch import make_scratch, remove_scratch
from rcclab.launch import Container, Mount
from rcclab.protocol import Assignment
from rcclab.runtimes import grant
from rcclab.runtimes.base import (
    SCHEDULER_PREFIXES,
    SCRATCH_INSIDE,
    Image,
    Invocation,
    Task,
    mount_option,
    run_runtime,
    unapplied_privileges,
)
from rcclab.runtimes.image_files import image_file, registry_address
from rcclab.runtimes.starter import ShellStarted, starter_argv
from rcclab_analysis.errors import CheckError

_HOME = "/rcclab-home"
_DRIVER_LIBRARIES = "/.singularity.d/libs"
_PASSED = ("APPTAINERENV_", "SINGULARITYENV_")


class Apptainer(ShellStarted):
    def check(self, host_env: Mapping[str, str]) -> None:
        run_runtime([_program(host_env), "version"], timeout=20)

    def caveats(self, container: Container) -> list[str]:
        return unapplied_privileges("apptainer", container)

    def prepare(self, assignment: Assignment, host_env: Mapping[str, str]) -> Image:
        image = image_file(assignment, "sif", _convert)
        return replace(image, workdir=assignment.program.workdir or _own_workdir(image.reference))

    def invocation(self, task: Task, host_env: Mapping[str, str]) -> Invocation:
        # Without --pid, grandchildren outlive a KILL. Without --no-eval, a secret's `$(...)` would be run.
        program = _program(host_env)
        argv = [program, "--quiet", "exec", "--pid", "--cleanenv", "--no-eval", "--no-privs", "--writable-tmpfs"]
        # The user's ~/.local would shadow the image's packages, and a compile cache in /tmp would serve the next arm.
        # PMIx keeps files in the host's /tmp.
        argv += ["--no-mount=home,cwd" if task.mpi else "--no-mount=home,cwd,tmp", f"--workdir={task.scratch}-private"]
        argv += [f"--scratch={_HOME}" if task.mpi else f"--scratch={_HOME},/tmp,/var/tmp"]
        mounts = [Mount(source=task.scratch, target=SCRATCH_INSIDE), *task.image.mounts, *task.container.mounts]
        if task.mpi and (server := host_env.get("PMIX_SERVER_TMPDIR")):
            mounts.append(Mount(source=server, target=server))
        argv += map(mount_option, mounts)
        # All of /dev is there already. `--rocm` would put the host's libraries ahead of the image's ROCm.
        argv += ["--nv"] if task.gpu_vendor == "nvidia" else []
        argv += [f"--pwd={workdir}"] if (workdir := task.workdir or task.image.workdir) else []
        argv += [*task.container.args, "--", task.image.reference, *starter_argv(task, _inside(task, host_env))]
        by_name = [
            name for name in host_env if name in task.secrets or (task.mpi and name.startswith(SCHEDULER_PREFIXES))
        ]
        env = {name: value for name, value in host_env.items() if not name.startswith(_PASSED)}
        env |= {f"{program.upper()}ENV_{name}": host_env[name] for name in by_name}
        return Invocation(argv=tuple(argv), env=env, ulimits=task.container.ulimits)


def _program(host_env: Mapping[str, str]) -> str:
    """Singularity takes the same options, and has its own prefix for variables."""
    found = (name for name in ("apptainer", "singularity") if shutil.which(name, path=host_env.get("PATH", "")))
    return next(found, "apptainer")


def _inside(task: Task, host_env: Mapping[str, str]) -> dict[str, str]:
    env = {"HOME": _HOME} | grant.visible(task.gpu_vendor, host_env, in_job=True) | task.env
    if task.gpu_vendor == "nvidia" and env.get("LD_LIBRARY_PATH"):
        env["LD_LIBRARY_PATH"] += f":{_DRIVER_LIBRARIES}"
    return env


def _convert(assignment: Assignment, target: Path) -> None:
    from rcclab.overlay.images import whole_archive

    unpacked = make_scratch(assignment.site.scratch, owner_name() or "")  # The next job removes it if we are killed.
    try:
        build = assignment.build
        archive = whole_archive(Path(build.archive), unpacked) if build and build.archive else None
        # By its bare name, since a colon in the path would be read as the start of a tag.
        source = f"docker-archive:{archive.name}" if archive else registry_address(assignment.image or "")
        # --fix-perms, or a folder that its owner cannot enter could not be removed afterwards.
        options = ["--disable-cache", "--fix-perms", f"--tmpdir={unpacked}"]
        run_runtime(
            [_program(os.environ), "build", *options, str(target), source], None, archive.parent if archive else None
        )
    finally:
        remove_scratch(unpacked)


def _own_workdir(file: str) -> str:
    """Apptainer ignores an image's WORKDIR, but keeps it in the file with the rest of Docker's configuration."""
    with suppress(CheckError, msgspec.DecodeError):
        listing = run_runtime([_program(os.environ), "sif", "list", file])
        for number in reversed(re.findall(r"(?m)^(\d+) .*\|JSON\.Generic", listing)):
            settings = msgspec.json.decode(run_runtime([_program(os.environ), "sif", "dump", number, file]), type=dict)
            if workdir := settings.get("WorkingDir"):
                return str(workdir)
    return "/"


RUNTIME = Apptainer()
