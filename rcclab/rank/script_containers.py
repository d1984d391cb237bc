"""Containers that a user's launch script starts. Killing `docker run` leaves its container training.

A wrapper on the script's PATH labels each one as the run's own. For a call that went past the wrapper, only the
command line is known. That is enough to suspect a container, and to remove it only if the call gave it its name.
"""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from rcclab.host.commands import attempt
from rcclab.host.owner import OWNER_VARIABLE
from rcclab.host.processes import Stat, command_line
from rcclab.host.scratch import UNKEPT
from rcclab.launch import ENGINES
from rcclab.runtimes.base import Task, run_runtime
from rcclab_analysis.errors import CheckError

_LABEL = "rcclab.owner"
_WRAPPER = """#!/bin/sh
case "$1 $2" in "container run"|"container create"|"container exec") shift;; esac
case $1 in
    run|create) verb=$1; shift; true 2>/dev/null >{used}; exec {engine} "$verb" --label={label}={owner} "$@";;
    exec) shift; exec {engine} exec --env={variable}={owner} "$@";;
esac
exec {engine} "$@"
"""
_KILL_MARKED = 'for p in /proc/[0-9]*; do if grep -qsF "$1" "$p/environ"; then kill -9 "${p#/proc/}"; fi; done'


class _State(Struct, rename="pascal"):
    pid: int
    started_at: datetime


class _Config(Struct, rename="pascal"):
    image: str
    labels: dict[str, str] | None = None


class RunningContainer(Struct, rename="pascal"):
    """The part of `docker inspect` that is needed here."""

    id: str
    name: str
    created: datetime
    state: _State
    config: _Config
    sessions: list[str] | None = msgspec.field(name="ExecIDs", default=None)

    def is_named_in(self, words: Sequence[str]) -> bool:
        ids = (word for word in words if re.fullmatch("[0-9a-f]{4,}", word))
        return self.name.lstrip("/") in words or any(map(self.id.startswith, ids))


def with_wrappers(task: Task) -> Task:
    """Return a task that runs on the host, with a wrapper on its PATH for each engine that it would find there."""
    path = task.env.get("PATH", os.environ.get("PATH", os.defpath))
    engines = {name: found for name in ENGINES if (found := shutil.which(name, path=path))}
    folder = _wrappers(Path(task.scratch))
    for name, engine in engines.items():
        words = {"engine": engine, "used": str(folder / f"{name}.used"), "owner": task.owner}
        quoted = {key: shlex.quote(word) for key, word in words.items()}
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(os.fsencode(_WRAPPER.format(label=_LABEL, variable=OWNER_VARIABLE, **quoted)))
        (folder / name).chmod(0o755)
    return replace(task, env=task.env | {"PATH": f"{folder}:{path}"}) if engines else task


def is_labelled_client(process: Stat) -> bool:
    """Whether it is an engine's client, for a container that has one of rcclab's labels."""
    return process.name in ENGINES and any(word.startswith("--label=rcclab.") for word in command_line(process.id))


def is_unlabelled_client(process: Stat) -> bool:
    return process.name in ("docker", "docker-compose") and not is_labelled_client(process)


def _wrappers(scratch: Path) -> Path:
    return scratch / UNKEPT / "bin"


def _labelled(scratch: Path, owner: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each engine that the script used, with the ids of the run's containers in it."""
    for engine in ENGINES:
        argv = [engine, "ps", "--quiet", "--all", f"--filter=label={_LABEL}={owner}"]
        if (_wrappers(scratch) / f"{engine}.used").exists() and (ids := run_runtime(argv).split()):
            yield engine, ids


def labelled_pids(scratch: Path, owner: str) -> list[int]:
    """Return the first process of each running container of the run."""
    with suppress(CheckError):
        return [one.state.pid for engine, ids in _labelled(scratch, owner) for one in _inspect(engine, ids)]
    return []


def remove_labelled(scratch: Path, owner: str) -> None:
    for engine, ids in _labelled(scratch, owner):
        _remove(engine, ids)


def running() -> list[RunningContainer]:
    """One that has just started may still be listed as created."""
    states = (f"--filter=status={state}" for state in ("created", "running", "paused"))
    return _inspect("docker", run_runtime(["docker", "ps", "--quiet", *states]).split())


def end_unlabelled(calls: Sequence[Sequence[str]], owner: str, began: float) -> list[RunningContainer]:
    """End what these calls of Docker provably started, and return the containers where they may still be at work.

    `calls` are the command lines of the run's Docker clients as it was killed, and `began` is when it started.
    """
    suspects = []
    for container in running() if calls else ():
        is_ours = any(label.startswith("rcclab.") for label in container.config.labels or ())
        is_new = container.state.started_at.timestamp() > began
        for words in () if is_ours else calls:
            if "exec" in words and container.is_named_in(words) and container.sessions:
                suspects += _end_session(container, owner)
            elif names := _given_names(words):
                if container.created.timestamp() > began and container.name.lstrip("/") in names:
                    _remove("docker", [container.id])
            elif is_new and (container.is_named_in(words) or container.config.image in words or "compose" in words):
                suspects.append(container)
    return list({container.id: container for container in suspects}.values())


def _given_names(words: Sequence[str]) -> set[str]:
    parts = [part for word in words for part in word.split("=", 1)]
    return {name for option, name in pairwise(parts) if option == "--name"} if "run" in words else set()


def _end_session(container: RunningContainer, owner: str) -> list[RunningContainer]:
    """The container is not the run's, so only the processes that carry the run's mark are killed."""
    with suppress(CheckError):
        run_runtime(["docker", "exec", container.id, "sh", "-c", _KILL_MARKED, "sh", f"{OWNER_VARIABLE}={owner}"], 20)
    return [
        now for now in _inspect("docker", [container.id]) if set(now.sessions or ()) >= {*(container.sessions or ())}
    ]


def _inspect(engine: str, ids: Sequence[str]) -> list[RunningContainer]:
    """A container that has gone meanwhile makes the command fail, but the others are printed all the same."""
    printed = attempt([engine, "container", "inspect", *ids]).stdout if ids else ""
    return [one for one in msgspec.json.decode(printed or "[]", type=list[RunningContainer]) if one.state.pid]


def _remove(engine: str, ids: Sequence[str]) -> None:
    """`--rm` may be removing one already, which fails the command. What counts is whether its processes end."""
    attempt([engine, "rm", "--force", "--volumes", *(["--time=0"] if engine == "podman" else []), *ids])
