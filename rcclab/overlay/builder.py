"""Run a build's long commands: log them without secrets, and end them when this process ends, however it does."""

import os
import shlex
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from rcclab.host import secrets
from rcclab.host.sharing import as_shared
from rcclab.host.shipped import shipped
from rcclab.overlay.blame import SourceError, source_is_at_fault
from rcclab.overlay.cache import PROXIES, Cache
from rcclab.overlay.engine import Engine, full_id
from rcclab_analysis.errors import CheckError, naming

PROXY_VARIABLES = (*PROXIES, "no_proxy", "NO_PROXY")
"""Passed on by name, since their values may hold a password."""
_TAIL_BYTES = 4000


@dataclass(frozen=True)
class Builder:
    """What one arm is built with, and where its commands write."""

    cache: Cache
    engine: Engine
    log: Path

    def say(self, line: str) -> None:
        self._append(f"rcclab: {line}\n")

    def run(
        self,
        argv: list[str],
        *,
        stdin: IO[bytes] | None = None,
        stdout: IO[bytes] | None = None,
        watch: Callable[[str], None] | None = None,
    ) -> None:
        """Run a command, or raise CheckError with the end of its output.

        Its input stays open after `stdin` until it ends or we do, which is how a container can tell that we are gone.
        `watch` gets the output's latest lines as they come, and may raise to end the command.
        """
        self.say(" ".join(argv))
        tail = ""
        with (
            tempfile.TemporaryFile() as output,
            subprocess.Popen(
                argv,
                stdin=subprocess.PIPE if stdin else subprocess.DEVNULL,
                stdout=stdout or output,
                stderr=output,
                env=os.environ | self.cache.proxy_env,
                bufsize=0,
                process_group=0,
            ) as process,
            _afterwards(f"kill -KILL -{process.pid}"),
        ):
            if stdin:
                threading.Thread(target=_feed, args=(stdin, process.stdin), daemon=True).start()
            for lines in _followed(process, output):
                self._append(lines)
                if watch:
                    watch(tail + lines)
                tail = (tail + lines)[-_TAIL_BYTES:]
        if process.returncode:
            kind = SourceError if source_is_at_fault(process.returncode, tail) else CheckError
            end = secrets.hidden("\n".join(tail.splitlines()[-20:]))
            raise kind(f"the build failed with exit code {process.returncode}. The end of {self.log}:\n{end}")

    def image(self, dockerfile: str, parent: str, context: Path, arguments: Mapping[str, str]) -> str:
        """Return the id of the image that a Dockerfile of overlays/ makes of the image with the id `parent`."""
        shutil.copy(shipped("overlays") / dockerfile, context / "Dockerfile")
        id_file = context.with_name(f"{context.name}.id")
        options = ["--network=host", "--force-rm", "--no-cache", f"--iidfile={id_file}", *self.engine.limits]
        with self.engine.tagged(parent) as tag:
            passed = [f"PARENT={tag}", *(f"{name}={value}" for name, value in arguments.items()), *PROXY_VARIABLES]
            self.run([self.engine.program, "build", *options, *(f"--build-arg={one}" for one in passed), str(context)])
        return full_id(id_file.read_text().strip())

    def _append(self, text: str) -> None:
        with as_shared(self.log), naming(self.log):
            self.log.parent.mkdir(parents=True, exist_ok=True)
            with self.log.open("a", encoding="utf-8", errors="replace") as log:
                log.write(secrets.hidden(text))


@contextmanager
def build_folder() -> Iterator[Path]:
    """Give a temporary folder that is removed even if this process is killed."""
    with (
        tempfile.TemporaryDirectory(prefix="rcclab-build-") as folder,
        _afterwards(f"rm -rf {shlex.quote(folder)} || {{ sleep 1; rm -rf {shlex.quote(folder)}; }}"),
        naming(folder),
    ):
        yield Path(folder)


@contextmanager
def _afterwards(command: str) -> Iterator[None]:
    """Have a shell run `command` when its input closes: at the end of the block, or when this process is killed."""
    argv = ["/bin/sh", "-c", f"trap '' TERM HUP INT; read -r _; {command}"]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True):
        yield


def _feed(source: IO[bytes], pipe: IO[bytes]) -> None:
    with suppress(OSError, ValueError):  # The command ended first, and its exit code says why.
        shutil.copyfileobj(source, pipe)


def _followed(process: subprocess.Popen[bytes], output: IO[bytes]) -> Iterator[str]:
    """Yield what a process writes to a file, in whole lines, until it ends. A daemon could keep a pipe open."""
    done = 0
    while True:
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.2)
        new = os.pread(output.fileno(), os.fstat(output.fileno()).st_size - done, done)
        lines = new if process.returncode is not None else new[: new.rfind(b"\n") + 1]
        done += len(lines)
        if lines:
            yield lines.decode(errors="replace")
        if process.returncode is not None:
            return
