"""The docker and podman commands that overlays use."""

import json
import os
import re
import resource
import subprocess
import tarfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from rcclab.host import commands
from rcclab.launch import RUNTIMES
from rcclab.overlay import space
from rcclab_analysis.errors import CheckError

_TEMPORARY = "localhost/rcclab-building"
_LONGEST_BUILD_SECONDS = 7 * 86400


@dataclass(frozen=True)
class StoredImage:
    id: str
    created: str
    """UTC, to the second, in a form that sorts."""
    size: int
    user: str


@dataclass(frozen=True)
class Engine:
    program: str

    @property
    def limits(self) -> list[str]:
        """Options for `run` and `build`. Podman fails where its default limits are above the job's hard ones."""
        if RUNTIMES[self.program].has_daemon:
            return []
        most = {"nofile": 1 << 20, "nproc": int(Path("/proc/sys/kernel/pid_max").read_text())}
        hard = {name: resource.getrlimit(getattr(resource, f"RLIMIT_{name.upper()}"))[1] for name in most}
        allowed = {name: hard[name] if 0 <= hard[name] < most[name] else most[name] for name in most}
        return [f"--ulimit={name}={limit}:{limit}" for name, limit in allowed.items()]

    def throwaway(self, entrypoint: str, network: str = "none") -> list[str]:
        """Return the words that run a program as root in a container that is then removed. The image comes next."""
        options = ["--rm", "--interactive", "--user=0", f"--network={network}", f"--entrypoint={entrypoint}"]
        return ["run", *self.limits, *options]

    def answers(self) -> bool:
        try:
            return commands.attempt([self.program, "version"], timeout=20).returncode == 0
        except CheckError:
            return False

    def run(self, *words: str | Path, stdin: IO[bytes] | None = None, stdout: IO[bytes] | None = None) -> str:
        """Run one command and return its output, or raise CheckError with the engine's own words."""
        done = self.attempt(*words, stdin=stdin, stdout=stdout)
        if done.returncode:
            complaint = commands.complaint(done)[-1000:]
            raise CheckError(f"`{self.program} {words[0]}` failed: {complaint}")
        return done.stdout or ""

    def attempt(
        self, *words: str | Path, stdin: IO[bytes] | None = None, stdout: IO[bytes] | None = None
    ) -> subprocess.CompletedProcess[str]:
        try:
            return commands.attempt([self.program, *words], timeout=None, stdin=stdin, stdout=stdout)
        except commands.CommandNotFoundError:
            node = os.uname().nodename
            raise CheckError(f"{self.program} is not installed on {node}. Use a machine that has it.") from None

    @contextmanager
    def piped(self, *words: str, into: bool) -> Iterator[IO[bytes]]:
        """Run a command, and give a pipe into its input or from its output. Its own failure explains any other."""
        reading, writing = os.pipe()
        with os.fdopen(reading, "rb") as source, os.fdopen(writing, "wb") as sink, ThreadPoolExecutor(1) as pool:
            ours, theirs = (sink, source) if into else (source, sink)
            done = pool.submit(self.run, *words, stdin=source if into else None, stdout=None if into else sink)
            done.add_done_callback(lambda _: theirs.close())
            try:
                with ours:
                    yield ours
                    while not into and ours.read(1 << 16):  # An archive's padding, or the command dies of SIGPIPE.
                        pass
            except (BrokenPipeError, tarfile.TarError):
                done.result()
                raise
            done.result()

    def loads_thin_archives(self) -> bool:
        """Docker's classic store skips the layers that it has. Podman and containerd's store read them all."""
        done = self.attempt("info", "--format={{.DriverStatus}}")
        return done.returncode == 0 and "containerd" not in done.stdout

    def require_room(self, size: int, purpose: str) -> None:
        """Raise NoSpaceError if the disk of the engine's store has less than `size` bytes free."""
        field = "{{.DockerRootDir}}" if RUNTIMES[self.program].has_daemon else "{{.Store.GraphRoot}}"
        store = self.attempt("info", f"--format={field}").stdout.strip()
        if store and Path(store).is_dir():
            fix = f"Make room on {os.uname().nodename}, as with `rcclab overlay prune --nodes`."
            space.require(Path(store), size, purpose, fix)

    def image(self, name: str) -> StoredImage | None:
        """Return what the store holds under a name or an id."""
        done = self.attempt("image", "inspect", "--", name)
        if done.returncode:
            self.run("version")  # An engine that is down must not read as an image that is absent.
            return None
        found = json.loads(done.stdout)[0]
        return StoredImage(
            id=full_id(found["Id"]),
            created=found.get("Created", "")[:19],
            size=found["Size"],
            user=(found.get("Config") or {}).get("User", ""),
        )

    def images_in_use(self) -> set[str]:
        """Return the image of every container, running or not."""
        containers = self.run("ps", "--all", "--quiet").split()
        # One that has gone since the listing fails the command, and the others are still printed.
        found = self.attempt("container", "inspect", "--format", "{{.Image}}", *containers).stdout
        return {full_id(image) for image in found.split()}

    @contextmanager
    def tagged(self, image_id: str) -> Iterator[str]:
        """Give an image a temporary tag, since BuildKit's FROM takes no id. An image with no other goes with it."""
        name = f"{_TEMPORARY}:{int(time.time())}-{os.urandom(6).hex()}"
        self.run("tag", image_id, name)
        try:
            yield name
        finally:
            self.attempt("rmi", name)

    def release_stale(self) -> None:
        """Remove the temporary tags of killed builds, each of which would keep an image for ever."""
        names = self.run("images", "--format={{.Repository}}:{{.Tag}}", _TEMPORARY)
        for name, given in re.findall(rf"^({_TEMPORARY}:(\d+)-\w+)$", names, re.MULTILINE):
            if time.time() - int(given) > _LONGEST_BUILD_SECONDS:
                self.attempt("rmi", name)


def full_id(image_id: str) -> str:
    return f"sha256:{image_id.removeprefix('sha256:')}"  # podman leaves the prefix out.
