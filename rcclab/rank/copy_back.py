"""Copy a rank's scratch folder into the results: each file whole or not at all, while there is room for it."""

import gzip
import os
import shutil
import stat
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple, cast

from rcclab.host import secrets
from rcclab.host.scratch import UNKEPT
from rcclab.rank.packed import may_pack_a_secret
from rcclab_analysis.compression import GZIP
from rcclab_analysis.results.files import is_disk_full, write_whole
from rcclab_analysis.results.layout import TRACE_NAMES, RunFolder
from rcclab_analysis.wording import counted, printable

MOST_FILES = 10_000
_RESERVE_BYTES = 1 << 30
"""What is left free for later logs and records, or a quarter of a disk that is smaller than four times this."""
_CHUNK = 8 << 20

_TOO_LARGE = "over `max_output`"
_TOO_MANY = f"over the limit of {MOST_FILES:,} files"
_NO_ROOM = "the results' disk has no room to spare"
_JOB_ENDED = "the job ended first"
_SECRET = "it holds a secret, or is packed so that it cannot be searched for one"


class _File(NamedTuple):
    name: Path
    """Relative to the scratch folder."""
    size: int
    is_trace: bool


class _LeftOutError(Exception):
    """The message says why."""


class CopyBack:
    def __init__(self, scratch: Path, run: RunFolder, rank: int, job_is_ending: Callable[[], bool]) -> None:
        self._scratch, self._job_is_ending = scratch, job_is_ending
        self._output, self._list, self._partial = run.output(rank), run.left_out(rank), run.partial_output(rank)
        self._left_out: dict[_File, str] = {}

    def copy(self, limit: int, *, profiled: bool) -> str | None:
        """Copy traces, then the smallest files first. Return a note on what was left out, if anything was.

        A profiled run exists for its traces, so there they do not count towards the limit.
        """
        files = sorted(_files(self._scratch, profiled), key=lambda file: (not file.is_trace, file.size, file.name))
        self._left_out = dict.fromkeys(files, _JOB_ENDED)
        self._write_list()  # In case this process is killed.
        copied: list[_File] = []
        for file in files:
            cost = 0 if file.is_trace else file.size
            try:
                if cost > limit or len(copied) >= MOST_FILES:
                    raise _LeftOutError(_TOO_LARGE if cost > limit else _TOO_MANY)
                self._copy_file(file)
            except _LeftOutError as why:
                self._left_out[file] = str(why)
            except OSError as error:
                self._left_out[file] = error.strerror or str(error)
                if is_disk_full(error):
                    self._give_back(copied, files[files.index(file) :])
                    break
            else:
                limit -= cost
                copied.append(file)
                del self._left_out[file]
        self._write_list()
        return self._note()

    def _give_back(self, copied: list[_File], rest: list[_File]) -> None:
        """A quota shows only when it is reached, and then the results need the room that the copies took."""
        self._left_out |= dict.fromkeys(rest, _NO_ROOM)
        for file in copied:
            if not file.is_trace:
                (self._output / file.name).unlink(missing_ok=True)
                self._left_out[file] = _NO_ROOM

    def _copy_file(self, file: _File) -> None:
        source = self._scratch / file.name
        link = str(source.readlink()) if source.is_symlink() else None
        if any(value in f"{file.name} {link}" for value in secrets.values()):
            raise _LeftOutError(_SECRET)
        self._check(file.size)
        try:
            if link is not None:
                self._partial.symlink_to(link)
            else:
                self._write(source)
            self._make_folders(file.name.parent)
            self._partial.replace(self._output / file.name)
        finally:
            self._partial.unlink(missing_ok=True)

    def _write(self, path: Path) -> None:
        status = path.stat()
        if not os.access(path, os.R_OK):
            path.chmod(status.st_mode | stat.S_IRUSR)
        mode = status.st_mode & 0o777 | stat.S_IRUSR | stat.S_IWUSR
        descriptor = os.open(self._partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)
        with os.fdopen(descriptor, "wb") as target, path.open("rb") as source:
            if not (secrets.values() and may_pack_a_secret(source)):
                self._stream(source, target)
            elif source.peek(len(GZIP)).startswith(GZIP):
                self._repack(source, target)
            else:
                raise _LeftOutError(_SECRET)
            target.flush()
            os.fsync(target.fileno())
        os.utime(self._partial, (status.st_atime, status.st_mtime))

    def _repack(self, source: IO[bytes], target: IO[bytes]) -> None:
        """Traces come gzipped, and may quote the command line or the environment."""
        with gzip.GzipFile(fileobj=source) as unpacked, gzip.GzipFile("", "wb", 1, target) as packed:
            if may_pack_a_secret(cast(IO[bytes], unpacked)):
                raise _LeftOutError(_SECRET)
            try:
                self._stream(cast(IO[bytes], unpacked), cast(IO[bytes], packed))
            except (EOFError, gzip.BadGzipFile, zlib.error):
                raise _LeftOutError(_SECRET) from None

    def _stream(self, source: IO[bytes], target: IO[bytes]) -> None:
        redactor = secrets.Redactor(same_length=True)
        while chunk := source.read(_CHUNK):
            self._check(len(chunk))  # Other ranks are copying too.
            target.write(redactor.feed(chunk))
        target.write(redactor.feed(b"", last=True))

    def _check(self, size: int) -> None:
        if self._job_is_ending() and size >= _CHUNK:
            raise _LeftOutError(_JOB_ENDED)
        disk = shutil.disk_usage(self._output.parent)
        if disk.total and disk.free - size < min(_RESERVE_BYTES, disk.total // 4):
            raise _LeftOutError(_NO_ROOM)

    def _make_folders(self, name: Path) -> None:
        """A private folder stays private. None is read-only, so that the results can be removed."""
        for folder in (*reversed(name.parents), name):
            is_private = not (self._scratch / folder).stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)
            (self._output / folder).mkdir(0o700 if is_private else 0o777, exist_ok=True)

    def _write_list(self) -> None:
        lines = [f"{printable(str(file.name))}\t{file.size} bytes\t{why}\n" for file, why in self._left_out.items()]
        with suppress(OSError):
            if lines:
                write_whole(self._list, secrets.hidden("".join(lines)).encode())
            else:
                self._list.unlink(missing_ok=True)

    def _note(self) -> str | None:
        if not self._left_out:
            return None
        largest = sorted(self._left_out, key=lambda file: -file.size)
        names = ", ".join(secrets.hidden(printable(str(file.name)))[-60:] for file in largest[:2])
        reasons = "; ".join(dict.fromkeys(self._left_out[file] for file in largest))
        files = counted(len(largest), "file")
        return (
            f"left-out-N.txt lists {files} of the scratch folder that could not be copied ({reasons}). Largest: {names}"
        )


def _files(scratch: Path, profiled: bool) -> Iterator[_File]:
    """Yield the files and links. Sockets, pipes and caches stay behind."""
    for parent, folders, names in os.walk(scratch):
        folders[:] = [name for name in folders if Path(parent, name) != scratch / UNKEPT]
        for path in (Path(parent, name) for name in (*folders, *names)):
            status = path.lstat()
            if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                yield _File(path.relative_to(scratch), status.st_size, profiled and path.name.endswith(TRACE_NAMES))
