"""Where a log's bytes come from: a file, a folder of rank logs, a compressed file, TensorBoard or standard input."""

import codecs
import io
import itertools
import os
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path

from rcclab_analysis import compression
from rcclab_analysis.errors import InputError
from rcclab_analysis.logs.lines import clean, excerpt

LogPaths = Iterable[str | os.PathLike[str]]

STDIN = Path("-")
_CHUNK = 96 << 10  # From 128 KiB on, glibc maps fresh pages for each chunk, which takes nearly twice as long.
_SAMPLED = 512 << 10
_END_BYTES = 16_000
_RANK_NAME = re.compile(r"(?<![a-z])rank[-_]?(\d{1,6})(?!\d)", re.IGNORECASE)
_NODE_NAME = re.compile(r"_node_(\d{1,6})\.")
_PACKINGS = ("gz", "xz", "bz2", "zst")
_PACKED = rf"(\.({'|'.join(_PACKINGS)}))?$"
_LOG_NAME = re.compile(rf"\.(log|out|err|txt)(\.\d+)?{_PACKED}|^std(out|err)$")
_EVENT_FILES = "*tfevents*"
_EVENTS_DEPTH = 5
_EVENTS_MARK = b"brain.Event:"
"""The first record of an event file states its version."""
_EVALUATION_FOLDER = re.compile(r"(?i)(?:^|[-_])(?:eval(?:uation)?|val(?:id(?:ation)?)?|test)(?:_results)?$")


def named_rank(path: Path) -> int | None:
    """The rank in a name such as `rank-3.log`, `rank-3/info.log` or `job_node_3.out`."""
    match = _RANK_NAME.search(path.name) or _NODE_NAME.search(path.name) or _RANK_NAME.fullmatch(path.parent.name)
    return int(match[1]) if match else None


def rank_logs(run: Path) -> list[Path]:
    """A run's logs: the file itself, or a folder's rank logs in rank order."""
    if run == STDIN or not run.is_dir():
        return [run]
    files = [path for path in run.iterdir() if path.is_file() and not path.name.startswith(".")]
    ours = [path for path in files if re.fullmatch(rf"rank-\d+\.log{_PACKED}", path.name)]
    logs = [path for path in files if _LOG_NAME.search(path.name)]
    primus = [path for path in run.glob("rank-*/debug.log") if path.is_file()]
    found = ours or logs or primus or record_files(run) or event_folders(run)
    if not found:
        raise InputError(
            f"{run} holds no logs (*.log, *.out, *.err, *.txt, *.jsonl, *tfevents*). "
            "Name one run's folder or its files, such as cells/000-2n/001-baseline in a results folder."
        )
    return _in_rank_order(found)


def record_files(run: Path) -> list[Path]:
    """A folder's files of JSON lines."""
    return _in_rank_order([path for path in run.glob("[!.]*") if re.search(rf"\.jsonl{_PACKED}", path.name)])


def event_folders(run: Path) -> list[Path]:
    """Each stands for one log, since a trainer that restarts adds a file to its folder."""
    found = {path.parent for depth in range(_EVENTS_DEPTH) for path in run.glob("*/" * depth + _EVENT_FILES)}
    training = {folder for folder in found if folder == run or not _EVALUATION_FOLDER.search(folder.name)}
    folders = _in_rank_order([folder for folder in training if training.isdisjoint(folder.parents)])
    if len(folders) > 1 and len({named_rank(folder) for folder in folders} - {None}) < len(folders):
        raise InputError(
            f"{run} holds the TensorBoard files of several runs, such as {folders[0]} and {folders[-1]}. Name one."
        )
    return folders


def _in_rank_order(found: list[Path]) -> list[Path]:
    unpacked = {path for path in found if path.suffix[1:] in _PACKINGS and path.with_suffix("") in found}
    return sorted(set(found) - unpacked, key=lambda path: (named_rank(path) or 0, _natural(str(path))))


def _natural(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)


def with_ranks(logs: list[Path]) -> list[tuple[int, Path]]:
    """A log's rank is the one in its name, or else the next unused number."""
    named = [named_rank(log) for log in logs]
    unnamed = itertools.count(max((rank + 1 for rank in named if rank is not None), default=0))
    return [(next(unnamed) if rank is None else rank, log) for rank, log in zip(named, logs, strict=True)]


def log_name(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


class LogEnds:
    """The start and the end of a log. A pipe cannot be read again to look for lines that no topic asked for."""

    def __init__(self) -> None:
        self._head: list[bytes] = []
        self._tail: deque[bytes] = deque()
        self._head_size = self._tail_size = 0

    def add(self, chunk: bytes) -> None:
        if self._head_size < _SAMPLED:
            self._head.append(chunk)
            self._head_size += len(chunk)
            return
        self._tail.append(chunk)
        self._tail_size += len(chunk)
        while self._tail_size - len(self._tail[0]) > _SAMPLED:
            self._tail_size -= len(self._tail.popleft())

    def lines(self) -> list[str]:
        """Return the whole lines that are not the library's."""
        head, tail = b"".join(self._head).splitlines(), b"".join(self._tail).splitlines()
        whole = [*head[:-1], *tail[1:]] if tail else head
        return [clean(line) for line in whole if b"CCL INFO" not in line]

    def last_lines(self) -> tuple[str, ...]:
        """Return the end of the log, as evidence for a failure that no known message explains."""
        end = b"".join((*self._head, *self._tail)[-_END_BYTES:])[-_END_BYTES:]
        return tuple(excerpt(text) for line in end.splitlines() if (text := clean(line).strip()))[-3:]


def read_log(path: Path, feed: Callable[[bytes], None]) -> list[str]:
    """Pass a whole log to `feed` in chunks, and return warnings about the file."""
    if path != STDIN and path.is_dir():
        files = sorted(file for file in path.glob(_EVENT_FILES) if file.is_file())  # A name starts with its time.
        return [warning for file in files for warning in read_log(file, feed)]
    try:
        for chunk in _chunks(path):
            feed(chunk)
    except compression.ERRORS as error:
        if not compression.is_damage(error):
            raise InputError(f"cannot read {log_name(path)}: {getattr(error, 'strerror', error)}") from error
        what = "event file" if path.match(_EVENT_FILES) else "compressed data"
        return [f"the {what} is cut or damaged, so only the part before that was read"]
    return []


def _chunks(path: Path) -> Iterator[bytes]:
    with nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb") as file:
        assert isinstance(file, io.BufferedReader)
        head = file.peek(8)
        if head.startswith(b"PK\x03\x04"):
            raise InputError(f"{log_name(path)} is a zip archive. Unpack it, and name the logs that it holds")
        stream = compression.decompressed(file, head)
        first = stream.read1(_CHUNK)
        chunks = itertools.chain([first], iter(lambda: stream.read1(_CHUNK), b""))
        if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # As PowerShell saves redirected output.
            yield from (text.encode() for text in codecs.iterdecode(chunks, "utf-16", "replace"))
        elif b"\0" in first[:8] and _EVENTS_MARK in first[:64]:
            from rcclab_analysis.logs.tensorboard import step_records  # It loads protobuf.

            yield from step_records(chunks)
        else:
            yield from chunks
