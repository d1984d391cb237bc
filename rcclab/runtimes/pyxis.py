"""Pyxis, Slurm's plugin for enroot. It wraps a whole task, so the agent stays on the host and starts a one-node step.

The workload is then a child of slurmstepd, and no descendant of the agent.
"""

import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from os import environ
from pathlib import Path

from rcclab.host.placement import is_local
from rcclab.launch import ENGINES, Container, Mount
from rcclab.protocol import Assignment
from rcclab.runtimes import grant
from rcclab.runtimes.base import (
    SCHEDULER_PREFIXES,
    SCRATCH_INSIDE,
    Image,
    Invocation,
    Task,
    run_runtime,
    unapplied_privileges,
)
from rcclab.runtimes.image_files import image_file, registry_address
from rcclab.runtimes.starter import ShellStarted, starter_argv
from rcclab_analysis.errors import CheckError

_STEP = "rcclab-workload-"
_HOOK_SETTINGS = ("ENROOT_", "NVIDIA_", "MELLANOX_")
_NOT_PROPAGATED = ("msgqueue", "nice", "rtprio")
# Pyxis splits its list at the first two, and writes each path into a shell script between double quotes.
_UNSAFE_IN_MOUNT = frozenset(',:"$`\\\n')
# For a PyTorch image, pyxis sets RANK and WORLD_SIZE from the one-node step, so each node would be rank 0 of 1.
_UNSET_STEP_VARIABLES = (
    "unset RANK LOCAL_RANK WORLD_SIZE $(env | while IFS== read -r _name _; do case $_name in *[!A-Za-z0-9_]*) ;; "
    f'{"|".join(f"{prefix}*" for prefix in SCHEDULER_PREFIXES)}) echo "$_name";; esac; done); '
)


class Pyxis(ShellStarted):
    def check(self, host_env: Mapping[str, str]) -> None:
        if "SLURM_JOB_ID" not in host_env or is_local(host_env):
            raise CheckError("pyxis starts containers through Slurm. Leave out --local, or choose another `runtime`.")
        if "--container-image" not in run_runtime(["srun", "--help"], timeout=20):
            raise CheckError("srun has no --container-image, so pyxis is not installed. Choose another `runtime`.")

    def caveats(self, container: Container) -> list[str]:
        for path in (path for mount in container.mounts for path in (mount.source, mount.target)):
            if unsafe := _UNSAFE_IN_MOUNT & set(path):
                raise CheckError(f"pyxis cannot mount {path}, which has {min(unsafe)!r} in it. Mount a link to it.")
        lost = [
            f"Slurm does not pass the limit {name} to pyxis" for name in _NOT_PROPAGATED if name in container.ulimits
        ]
        return unapplied_privileges("pyxis", container) + lost

    def prepare(self, assignment: Assignment, host_env: Mapping[str, str]) -> Image:
        self.check(host_env)
        self.caveats(assignment.container)
        return image_file(assignment, "sqsh", _import)

    def invocation(self, task: Task, host_env: Mapping[str, str]) -> Invocation:
        # enroot's hooks read these before the workload starts. Without these two, they do not mount the driver.
        for_hooks = {"NVIDIA_VISIBLE_DEVICES": "all", "NVIDIA_DRIVER_CAPABILITIES": "compute,utility"}
        for_hooks = for_hooks if task.gpu_vendor == "nvidia" else {}
        for_hooks |= {name: value for name, value in task.env.items() if name.startswith(_HOOK_SETTINGS)}
        for_enroot = [name for name in host_env if name == "USER" or name.startswith(("ENROOT_", "XDG_"))]
        exported = dict.fromkeys(["HOME", *task.secrets, *for_hooks, *for_enroot])
        mounts = [Mount(source=task.scratch, target=SCRATCH_INSIDE), *task.image.mounts, *task.container.mounts]
        argv = [
            "srun",
            "--overlap",
            "--nodes=1",
            "--ntasks=1",
            f"--nodelist={host_env.get('SLURMD_NODENAME', '<node>')}",
        ]
        argv += [f"--job-name={_STEP}{task.owner}", "--quiet", "--mpi=none", "--cpu-bind=none", "--propagate=ALL"]
        argv += [f"--export={','.join(exported)}", f"--container-image={task.image.reference}"]
        argv += [f"--container-mounts={','.join(map(_mount, mounts))}", "--no-container-mount-home"]
        argv += ["--no-container-entrypoint", "--container-remap-root", "--container-writable"]
        argv += [f"--container-workdir={task.workdir}"] if task.workdir else []
        argv += [f"--container-env={','.join(task.secrets)}"] if task.secrets else []  # Or the image's ENV beats them.
        first = _UNSET_STEP_VARIABLES
        if task.gpu_vendor == "amd":  # Slurm sets all three, and HIP would apply one after the other.
            first += f'[ -z "${grant.VISIBLE["amd"]}" ] || unset CUDA_VISIBLE_DEVICES GPU_DEVICE_ORDINAL; '
        argv += [*task.container.args, *starter_argv(task, task.env, first)]
        return Invocation(argv=tuple(argv), env={**host_env, **for_hooks}, ulimits=task.container.ulimits)

    def remove_leftovers(self, is_dead: Callable[[str], bool]) -> list[str]:
        """A step whose srun is killed while enroot still unpacks the image would go on to start the workload."""
        names = []
        with suppress(CheckError, KeyError):  # Without Slurm, the processes are still killed by their owner's name.
            argv = ["squeue", "--noheader", "--steps", f"--jobs={environ['SLURM_JOB_ID']}", "--format=%i %N %j"]
            for line in run_runtime(argv, timeout=5).splitlines():
                step, _, rest = line.partition(f" {environ['SLURMD_NODENAME']} {_STEP}")
                if rest and is_dead(rest):
                    run_runtime(["scancel", "--quiet", "--signal=KILL", step], timeout=5)
                    names.append(_STEP + rest)
        return names


def _mount(mount: Mount) -> str:
    return f"{mount.source}:{mount.target}{':ro' if mount.read_only else ''}"


def _import(assignment: Assignment, target: Path) -> None:
    source = registry_address(assignment.image or "")
    if assignment.build:
        from rcclab.overlay.images import ensure_loaded

        # enroot reads no archive, only an engine's store.
        engine = next(filter(shutil.which, ENGINES), None)
        if not engine:
            archive = Path(assignment.build.archive or "")
            raise CheckError(
                "enroot imports a built arm only through docker or podman, and this node has neither. Where one is, "
                f"load {archive} (after its parent's, if layering.json beside it names one), and `enroot import` it "
                f"to sqsh/{target.name} in the same folder."
            )
        source = f"{'dockerd' if engine == 'docker' else engine}://{ensure_loaded(assignment.build, engine)}"
    run_runtime(["enroot", "import", "--output", str(target), source], timeout=None)


RUNTIME = Pyxis()
