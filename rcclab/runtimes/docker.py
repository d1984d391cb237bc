"""Docker. Its containers belong to the daemon and outlive the job, so each is labelled and removed on every way out."""

import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from rcclab.launch import RUNTIMES, Container, Mount
from rcclab.protocol import Assignment
from rcclab.runtimes import grant
from rcclab.runtimes.base import SCRATCH_INSIDE, Image, Invocation, Runtime, Task, mount_option, run_runtime
from rcclab_analysis.errors import CheckError

_PREFIX = "rcclab-rank-"
_DYING = re.compile("did not receive an exit event|already in progress|did not die within timeout")
"""Docker's words, and then Podman's, for a container that has been killed and is not gone yet."""
_DYING_SECONDS = 120


class Docker(Runtime):
    engine = "docker"
    leaves_job = True
    engine_options: tuple[str, ...] = ()
    """Options for every container of this engine."""

    def check(self, host_env: Mapping[str, str]) -> None:
        run_runtime([self.engine, "version"], timeout=20)

    def prepare(self, assignment: Assignment, host_env: Mapping[str, str]) -> Image:
        if assignment.build:
            from rcclab.overlay.images import ensure_loaded

            return self._inspect(ensure_loaded(assignment.build, self.engine))
        name = (assignment.image or "").removeprefix("docker://")
        if name.startswith("sha256:"):  # An id, which no registry knows.
            return self._inspect(name)
        with suppress(CheckError):
            return self._inspect(name)
        run_runtime([self.engine, "pull", "--quiet", "--", name], timeout=None)
        return self._inspect(name)

    def invocation(self, task: Task, host_env: Mapping[str, str]) -> Invocation:
        argv = [self.engine, "run", f"--name={_PREFIX}{task.owner}", f"--label={_user_label()}", "--pull=never"]
        # An image's ENTRYPOINT would take the command as its arguments. The agent alone keeps the log.
        argv += ["--init", "--entrypoint=", "--log-driver=none", "--network=host", "--ipc=host", *self.engine_options]
        argv += [mount_option(Mount(source=task.scratch, target=SCRATCH_INSIDE)), *self._options(task.container)]
        argv += [*self._ulimits(task.container.ulimits, task.image), *self._gpu_options(task, host_env)]
        argv += [f"--workdir={task.workdir}"] if task.workdir else []
        argv += [f"--env={name}={value}" for name, value in task.env.items()]
        argv += [f"--env={name}" for name in task.secrets]
        argv += [*task.container.args, "--", task.image.reference, *task.argv]
        ulimits = {} if RUNTIMES[self.engine].has_daemon else task.container.ulimits
        return Invocation(argv=tuple(argv), env=dict(host_env), ulimits=ulimits)

    def root_pid(self, task: Task, started: int) -> int | None:
        return int(self._state(task, "Pid") or 0) or None

    def run_inside(self, task: Task, argv: Sequence[str], timeout: float) -> bytes | None:
        with suppress(CheckError):
            return run_runtime([self.engine, "exec", _PREFIX + task.owner, *argv], timeout).encode()
        return None

    def ran_out_of_memory(self, task: Task) -> bool:
        return self._state(task, "OOMKilled") == "true"

    def remove(self, owner: str) -> None:
        """Return once the container is gone. The daemon gives up after 12 s, and a GPU's process can take longer."""
        deadline = time.monotonic() + _DYING_SECONDS
        while True:
            try:
                run_runtime([self.engine, "rm", "--force", "--volumes", _PREFIX + owner])  # JAX catches `stop`'s TERM.
            except CheckError as error:
                if "no such container" in str(error).lower():
                    return
                if not _DYING.search(str(error)) or time.monotonic() > deadline:
                    raise
                time.sleep(0.2)
            else:
                return

    def reclaim(self, image: Image, *paths: Path) -> None:
        mounts = [mount_option(Mount(source=str(one), target=f"{SCRATCH_INSIDE}/{n}")) for n, one in enumerate(paths)]
        chown = ["chown", "-hR", self._user_inside(), SCRATCH_INSIDE]
        options = ["--rm", "--network=none", "--user=0", "--entrypoint=", *self.engine_options, *mounts]
        options += self._ulimits({}, image)
        run_runtime([self.engine, "run", *options, "--", image.reference, *chown])

    def remove_leftovers(self, is_dead: Callable[[str], bool]) -> list[str]:
        listed = run_runtime([self.engine, "ps", "--all", f"--filter=label={_user_label()}", "--format={{.Names}}"])
        left = [name for name in listed.split() if is_dead(name.removeprefix(_PREFIX))]
        for name in left:
            self.remove(name.removeprefix(_PREFIX))
        return left

    def _options(self, container: Container) -> list[str]:
        options = [mount_option(mount) for mount in container.mounts]
        options += [f"--device={device}" for device in container.devices]
        options += [f"--group-add={group}" for group in self._groups(container)]
        options += [f"--cap-add={capability}" for capability in container.capabilities]
        return options + (["--privileged"] if container.privileged else [])

    def _ulimits(self, wanted: Mapping[str, int], image: Image) -> list[str]:
        return [f"--ulimit={name}={limit}:{limit}" for name, limit in wanted.items()]

    def _gpu_options(self, task: Task, host_env: Mapping[str, str]) -> list[str]:
        """A container that runs outside the job is limited to the job's GPUs by their node-wide numbers."""
        granted = grant.on_node(host_env) if self.leaves_job else ()
        if task.gpu_vendor == "nvidia" and granted and not task.container.privileged:  # Privileged sees every GPU.
            options, visible = self._nvidia(granted), {}
        else:
            options = self._nvidia(()) if task.gpu_vendor == "nvidia" else []
            visible = grant.visible(task.gpu_vendor, host_env, in_job=not self.leaves_job)
        if any(word.startswith(grant.GPU_OPTIONS) for word in task.container.args):
            options = []
        return options + [f"--env={name}={value}" for name, value in visible.items() if name not in task.env]

    def _nvidia(self, numbers: Sequence[str]) -> list[str]:
        return [f'--gpus="device={",".join(numbers)}"' if numbers else "--gpus=all"]  # The value is a CSV record.

    def _groups(self, container: Container) -> Sequence[str]:
        return container.groups

    def _user_inside(self) -> str:
        return f"{os.getuid()}:{os.getgid()}"

    def _inspect(self, name: str) -> Image:
        facts = msgspec.json.decode(run_runtime([self.engine, "image", "inspect", "--", name]))[0]
        variables = (entry.partition("=") for entry in (facts.get("Config") or {}).get("Env") or ())
        # By id, since a tag can move between this inspection and the container's start.
        whole = f"sha256:{facts['Id'].removeprefix('sha256:')}"  # podman leaves the prefix out.
        lasting = (whole, *(facts.get("RepoDigests") or ()))  # By the latter, another node can pull it.
        return Image(
            reference=whole, id=whole, lasting_names=lasting, env={name: value for name, _, value in variables}
        )

    def _state(self, task: Task, field: str) -> str | None:
        with suppress(CheckError):
            argv = [self.engine, "container", "inspect", f"--format={{{{.State.{field}}}}}", _PREFIX + task.owner]
            return run_runtime(argv, timeout=10).strip()
        return None


def _user_label() -> str:
    return f"rcclab.user={os.getuid()}"


RUNTIME = Docker()
