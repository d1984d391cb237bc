"""Docker. Its containers belong to the daemon and outlive the job, so each is labelled and removed on every way out."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from rcclab.launch import Container, Mount
from rcclab.protocol import Assignment
from rcclab.runtimes.base import SCRATCH_INSIDE, Image, Invocation, Runtime, Task, run_tool
from rcclab_analysis.errors import CheckError

_PREFIX = "rcclab-rank-"


class Docker(Runtime):
    engine = "docker"

    def prepare(self, assignment: Assignment, host_env: Mapping[str, str]) -> Image:
        if assignment.build:
            from rcclab.overlay.images import ensure_loaded

            return self._inspect(ensure_loaded(assignment.build, self.engine))
        name = assignment.image or ""
        with suppress(CheckError):
            return self._inspect(name)
        run_tool([self.engine, "pull", "--quiet", "--", name], timeout=None)
        return self._inspect(name)

    def invocation(self, task: Task, host_env: Mapping[str, str]) -> Invocation:
        argv = [self.engine, "run", f"--name={_PREFIX}{task.owner}", f"--label={_user_label()}", "--pull=never"]
        # An image's ENTRYPOINT would take the command as its arguments. The agent alone keeps the log.
        argv += ["--init", "--entrypoint=", "--log-driver=none", "--network=host", "--ipc=host"]
        argv += [_mount(Mount(source=task.scratch, target=SCRATCH_INSIDE)), *self._options(task.container)]
        argv += [f"--workdir={task.workdir}"] if task.workdir else []
        argv += [f"--env={name}={value}" for name, value in task.env.items()]
        argv += [f"--env={name}" for name in task.secrets]
        argv += [*task.container.args, "--", task.image.reference, *task.argv]
        return Invocation(argv=tuple(argv), env=dict(host_env))

    def root_pid(self, task: Task, started: int) -> int | None:
        return int(self._state(task, "Pid") or 0) or None

    def run_inside(self, task: Task, argv: Sequence[str], timeout: float) -> bytes | None:
        with suppress(CheckError):
            return run_tool([self.engine, "exec", _PREFIX + task.owner, *argv], timeout)
        return None

    def ran_out_of_memory(self, task: Task) -> bool:
        return self._state(task, "OOMKilled") == "true"

    def remove(self, task: Task) -> None:
        self._remove(_PREFIX + task.owner)

    def reclaim(self, image: Image, folder: Path) -> None:
        mount = _mount(Mount(source=str(folder), target=SCRATCH_INSIDE))
        chown = ["chown", "-hR", f"{os.getuid()}:{os.getgid()}", SCRATCH_INSIDE]
        options = ["--rm", "--network=none", "--user=0", "--entrypoint=", mount]
        run_tool([self.engine, "run", *options, "--", image.reference, *chown])

    def remove_leftovers(self, is_dead: Callable[[str], bool]) -> list[str]:
        listed = run_tool([self.engine, "ps", "--all", f"--filter=label={_user_label()}", "--format={{.Names}}"])
        left = [name for name in listed.decode().split() if is_dead(name.removeprefix(_PREFIX))]
        for name in left:
            self._remove(name)
        return left

    def _options(self, container: Container) -> list[str]:
        options = [_mount(mount) for mount in container.mounts]
        options += [f"--device={device}" for device in container.devices]
        options += [f"--group-add={group}" for group in container.groups]
        options += [f"--cap-add={capability}" for capability in container.capabilities]
        options += ["--privileged"] if container.privileged else []
        return options + [f"--ulimit={name}={limit}:{limit}" for name, limit in container.ulimits.items()]

    def _inspect(self, name: str) -> Image:
        facts = msgspec.json.decode(run_tool([self.engine, "image", "inspect", "--", name]))[0]
        variables = (entry.partition("=") for entry in (facts.get("Config") or {}).get("Env") or ())
        # By id, since a tag can move between this look and the start.
        return Image(reference=facts["Id"], id=facts["Id"], env={name: value for name, _, value in variables})

    def _state(self, task: Task, field: str) -> str | None:
        with suppress(CheckError):
            argv = [self.engine, "container", "inspect", f"--format={{{{.State.{field}}}}}", _PREFIX + task.owner]
            return run_tool(argv, timeout=10).decode().strip()
        return None

    def _remove(self, name: str) -> None:
        try:
            run_tool([self.engine, "rm", "--force", "--volumes", name])  # Not `stop`: JAX catches TERM and stays.
        except CheckError as error:
            if not any(harmless in str(error).lower() for harmless in ("no such container", "already in progress")):
                raise


def _user_label() -> str:
    return f"rcclab.user={os.getuid()}"


def _mount(mount: Mount) -> str:
    """`--mount` refuses a missing source, where `-v` would make an empty folder of it. Its value is one CSV record."""
    fields = ["type=bind", f"source={mount.source}", f"target={mount.target}", *(["readonly"] * mount.read_only)]
    quoted = ('"' + field.replace('"', '""') + '"' if set(field) & set(',"\n') else field for field in fields)
    return "--mount=" + ",".join(quoted)


RUNTIME = Docker()
