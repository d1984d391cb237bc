"""The two places in which a library is swapped, a folder and a container, behind one interface."""

import os
import platform
import shutil
import stat
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import IO, Protocol

from rcclab.host import commands
from rcclab.overlay.builder import build_folder
from rcclab.overlay.engine import Engine
from rcclab_analysis.errors import CheckError, InputError, naming

_LOADERS = {"aarch64": "/lib/ld-linux-aarch64.so.1", "ppc64le": "/lib64/ld64.so.2"}
LOADER = _LOADERS.get(platform.machine(), "/lib64/ld-linux-x86-64.so.2")
_TRACE = {"LD_TRACE_LOADED_OBJECTS": "1", "LC_ALL": "C", "LD_PRELOAD": ""}
_NOT_FILES = ("/proc", "/sys", "/dev")
_IN_ROOT = f"import os, sys; os.chroot(sys.argv[1]); os.chdir('/'); os.execve(sys.argv[2], sys.argv[2:], {_TRACE})"


class Tree(Protocol):
    name: str

    def find(self, *patterns: str) -> dict[PurePosixPath, bool]:
        """Return the files and links whose names match, each with whether it is a link."""

    def real(self, path: PurePosixPath) -> PurePosixPath:
        """Return the path with every link followed."""

    def content(self, path: PurePosixPath) -> Path:
        """Return a file on this machine with the same bytes, valid until the next call."""

    def trace(self, path: PurePosixPath) -> subprocess.CompletedProcess[str]:
        """Have the loader list what a library needs, as `ldd` does."""

    def put(self, path: PurePosixPath, source: Path) -> None:
        """Replace a file, keeping its mode and owner. Other hard links to the old file keep the old content."""

    def link(self, path: PurePosixPath, target: str) -> None: ...

    def remove(self, path: PurePosixPath) -> None: ...


class FolderTree:
    """A folder on this machine. One that has a loader of its own is a root file system, and is judged from inside."""

    def __init__(self, root: Path, undo: ExitStack):
        self.name = str(root)
        self._root = root.resolve()
        self._undo = undo
        self._is_system = self._root != Path("/") and self._inside(PurePosixPath(LOADER)).is_file()
        self.replaced: list[Path] = []

    def find(self, *patterns: str) -> dict[PurePosixPath, bool]:
        found = {}
        for folder, folders, names in os.walk(self._root, onerror=_unreadable):
            folders[:] = [name for name in folders if str(Path(folder, name)) not in _NOT_FILES]
            for path in (Path(folder, name) for name in names if any(fnmatchcase(name, each) for each in patterns)):
                if path.is_symlink() or path.is_file():
                    found[PurePosixPath(path)] = path.is_symlink()
        return dict(sorted(found.items()))

    def real(self, path: PurePosixPath) -> PurePosixPath:
        if self._is_system:
            return PurePosixPath(self._inside("/" / path.relative_to(self._root)))
        return PurePosixPath(os.path.realpath(path))

    def content(self, path: PurePosixPath) -> Path:
        return Path(path)

    def trace(self, path: PurePosixPath) -> subprocess.CompletedProcess[str]:
        if not self._is_system:
            return commands.attempt([LOADER, str(path)], env=os.environ | _TRACE, timeout=None)
        as_root = ["unshare", "--map-root-user"] if os.geteuid() else []
        inner = [str(self._root), LOADER, f"/{path.relative_to(self._root)}"]
        return commands.attempt([*as_root, sys.executable, "-I", "-c", _IN_ROOT, *inner], timeout=None)

    def put(self, path: PurePosixPath, source: Path) -> None:
        place = self._place(path)
        new = place.with_name(f".rcclab-{os.urandom(4).hex()}.new")
        self._undo.callback(new.unlink, missing_ok=True)
        shutil.copyfile(source, new)
        if place.is_file():
            before = place.stat()
            if os.geteuid() == 0:
                os.chown(new, before.st_uid, before.st_gid)
            new.chmod(stat.S_IMODE(before.st_mode))
        if os.path.lexists(place):
            self.remove(path)
        else:
            self._undo.callback(place.unlink, missing_ok=True)
        new.rename(place)

    def link(self, path: PurePosixPath, target: str) -> None:
        place = self._place(path)
        place.symlink_to(target)
        self._undo.callback(place.unlink)

    def remove(self, path: PurePosixPath) -> None:
        place = self._place(path)
        old = place.with_name(f".rcclab-{os.urandom(4).hex()}.old")
        self._undo.callback(lambda: os.path.lexists(old) and old.replace(place))
        place.rename(old)
        self.replaced.append(old)

    def _place(self, path: PurePosixPath) -> Path:
        folder = Path(self.real(path.parent) if path.is_relative_to(self._root) else path.parent)
        if not folder.is_relative_to(self._root):
            raise CheckError(f"the swap must write {path}, which is outside {self.name}. Give a root that holds it.")
        for missing in reversed([each for each in (folder, *folder.parents) if not each.exists()]):
            missing.mkdir()
            self._undo.callback(missing.rmdir)
        return folder / path.name

    def _inside(self, path: PurePosixPath) -> Path:
        """Follow links as a process would whose root this is."""
        here, rest, hops = self._root, list(path.parts), 0
        while rest:
            part = rest.pop(0)
            if part == "/" or (part == ".." and here == self._root):
                here = self._root
            elif (here / part).is_symlink() and (hops := hops + 1) < 40:
                rest[:0] = (here / part).readlink().parts
            else:
                here = here.parent if part == ".." else here / part
        return here


@contextmanager
def folder_tree(root: Path) -> Iterator[FolderTree]:
    """Give a folder whose changes are all undone if the block fails."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Name the tree that holds the library, such as a venv.")
    with ExitStack() as undo, naming(root):
        tree = FolderTree(root, undo)
        yield tree
        undo.pop_all()
    for old in tree.replaced:
        old.unlink()


def _unreadable(error: OSError) -> None:
    raise CheckError(f"{error.filename} cannot be searched ({error.strerror}), and may hide a copy of the library.")


class ContainerTree:
    """A throwaway container. Only the files asked for leave it, and each change is also added to `layer`."""

    def __init__(self, name: str, engine: Engine, container: str, scratch: Path, layer: tarfile.TarFile | None):
        self.name = name
        self._engine, self._container, self._scratch, self._layer = engine, container, scratch, layer
        self.written: list[PurePosixPath] = []
        self.removed: list[PurePosixPath] = []

    def run(self, *argv: str, stdin: IO[bytes] | None = None) -> str:
        """Run a command inside. Its output holds file names, which need not be UTF-8."""
        with tempfile.TemporaryFile(dir=self._scratch) as printed:
            self._engine.run("exec", *(["-i"] if stdin else []), self._container, *argv, stdin=stdin, stdout=printed)
            printed.seek(0)
            return os.fsdecode(printed.read())

    def find(self, *patterns: str) -> dict[PurePosixPath, bool]:
        skipped = [word for path in _NOT_FILES for word in ("-path", path, "-prune", "-o")]
        names = [word for pattern in patterns for word in ("-o", "-name", pattern)][1:]
        lines = self.run("find", "/", *skipped, "(", *names, ")", "-printf", r"%y%p\0").split("\0")
        return dict(sorted((PurePosixPath(line[1:]), line[0] == "l") for line in lines if line[:1] in ("f", "l")))

    def real(self, path: PurePosixPath) -> PurePosixPath:
        return PurePosixPath(self.run("realpath", "-m", str(path)).removesuffix("\n"))

    def content(self, path: PurePosixPath) -> Path:
        copy = self._scratch / "content"
        with copy.open("wb") as file:
            self._engine.run("exec", self._container, "cat", str(path), stdout=file)
        return copy

    def trace(self, path: PurePosixPath) -> subprocess.CompletedProcess[str]:
        settings = (f"{name}={value}" for name, value in _TRACE.items())
        return self._engine.attempt("exec", self._container, "env", *settings, LOADER, str(path))

    def put(self, path: PurePosixPath, source: Path) -> None:
        script = """mkdir -p "${1%/*}" && folder=$(realpath "${1%/*}") &&
            { stat -L -c '%a %u %g %Y' "$1" 2>/dev/null || echo 644 0 0 0; } &&
            rm -f "$1" && cat >"$1" && echo "$folder"
        """
        with source.open("rb") as file:
            answer = self.run("sh", "-c", script, "sh", str(path), stdin=file)
            mode, uid, gid, modified, folder = answer.removesuffix("\n").split(maxsplit=4)
            member = tarfile.TarInfo(f"{folder}/{path.name}".lstrip("/"))
            self.written.append(PurePosixPath(folder, path.name))
            member.mode, member.uid, member.gid = int(mode, 8), int(uid), int(gid)
            # Some of Docker's storage drivers leave a file out of the layer if its size and time are the old one's.
            member.size, member.mtime = source.stat().st_size, max(int(source.stat().st_mtime), int(modified) + 1)
            file.seek(0)
            if self._layer:
                self._layer.addfile(member, file)

    def link(self, path: PurePosixPath, target: str) -> None:
        self.run("ln", "-s", target, str(path))
        member = tarfile.TarInfo(str(path).lstrip("/"))
        member.type, member.linkname, member.mode = tarfile.SYMTYPE, target, 0o777
        if self._layer:
            self._layer.addfile(member)

    def remove(self, path: PurePosixPath) -> None:
        self.run("rm", "-f", str(path))
        self.removed.append(path)


@contextmanager
def container_tree(
    name: str, engine: Engine, image_id: str, layer: tarfile.TarFile | None = None
) -> Iterator[ContainerTree]:
    """Give a container of an image, which messages call `name`. It ends with its stdin, and so with this process."""
    container = f"rcclab-overlay-{os.urandom(6).hex()}"
    argv = [engine.program, *engine.throwaway("sh"), f"--name={container}", image_id, "-c", "echo ready; exec cat"]
    pipe = subprocess.PIPE
    with build_folder() as scratch, subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe) as process:
        assert process.stdout
        if not process.stdout.readline():
            complaint = process.communicate()[1].decode(errors="replace").strip()
            raise CheckError(f"a shell does not start in {name}, and rcclab needs one to look inside: {complaint}")
        yield ContainerTree(name, engine, container, scratch, layer)
        process.communicate()
