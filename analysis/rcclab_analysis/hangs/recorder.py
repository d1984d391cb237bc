"""Read a dump of PyTorch's flight recorder, as JSON or as a pickle of plain data."""

import io
import math
import pickle
import zlib
from collections import defaultdict
from collections.abc import Sequence
from typing import NoReturn

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from rcclab_analysis.hangs.evidence import Frame, ProcessGroup, RecordedCall, Recorder
from rcclab_analysis.hangs.names import collective_named

DEFAULT_GROUP = "default_pg"
_SAME_SHAPE = ("all_reduce", "broadcast", "reduce", "_all_gather_base", "_reduce_scatter_base")
"""In the others, members may pass different sizes."""
_KEPT = 4
"""How many calls of a group are kept on either side of its first pending one."""


class _Frame(Struct):
    name: str
    filename: str
    line: int


class _Entry(Struct):
    process_group: tuple[str, str]
    collective_seq_id: int
    profiling_name: str
    state: str
    p2p_seq_id: int = 0
    retired: bool = False
    is_p2p: bool = False
    input_sizes: list[list[int]] = []
    input_dtypes: list[str] = []
    frames: list[_Frame] = []

    @property
    def pending(self) -> bool:
        """Gloo never marks a call as completed. NCCL also retires one that has timed out."""
        return not self.retired if self.profiling_name.startswith("gloo:") else self.state != "completed"


class _Config(Struct):
    desc: str = ""
    ranks: str = "[]"


class _Dump(Struct):
    version: str
    entries: list[_Entry] = []
    pg_config: dict[str, _Config] = {}


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it holds a Python object ({module}.{name}), and only plain data is read")


def is_dump(start: bytes) -> bool:
    is_pickle = start[:1] == pickle.PROTO and start[1:2] in (b"\x02", b"\x03", b"\x04", b"\x05")
    return is_pickle or (
        start.lstrip().startswith(b"{") and (b'"pg_config"' in start or b'"collective_seq_id"' in start)
    )


def read_dumps(*contents: bytes) -> Recorder:
    """Read the dumps of one process, which has a recorder for NCCL and one for Gloo. Raise ValueError on bad input."""
    dumps = [replace(dump, entries=_launches(dump.entries)) for dump in map(_decoded, contents)]
    groups: dict[str, ProcessGroup] = {}
    calls: list[RecordedCall] = []
    for dump in dumps:
        calls += _calls(dump, groups)
    pending = (entry for dump in dumps for entry in dump.entries if entry.pending)
    frames = next((entry.frames for entry in pending), [])
    stack = tuple(Frame(frame.filename, frame.line, frame.name) for frame in frames)
    return Recorder(groups, tuple(calls), stack)


def _decoded(content: bytes) -> _Dump:
    try:
        if content.startswith(pickle.PROTO):
            return msgspec.convert(_PlainUnpickler(io.BytesIO(content)).load(), _Dump)
        return msgspec.json.decode(content, type=_Dump)
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise ValueError(str(error)) from None


def _launches(entries: Sequence[_Entry]) -> list[_Entry]:
    """Make one entry of each coalesced batch. Its parts stay `scheduled` for ever, and only its last has its state."""
    found: dict[object, _Entry] = {}
    for entry in entries:
        key = entry.process_group, entry.collective_seq_id, entry.p2p_seq_id
        found[key] = replace(found[key], state=entry.state, retired=entry.retired) if key in found else entry
    return list(found.values())


def _calls(dump: _Dump, groups: dict[str, ProcessGroup]) -> list[RecordedCall]:
    """Return the calls that can matter, and add the dump's groups to `groups`."""
    keys = {}
    for name, config in dump.pg_config.items():
        if name:  # Gloo leaves it empty. The parts of a split group can share a name, so their members tell them apart.
            keys[name] = f"{name}:{zlib.crc32(config.ranks.encode()):x}"
            groups[keys[name]] = ProcessGroup(
                config.desc, config.ranks.count(",") + 1 if config.ranks != "[]" else None
            )
    places = defaultdict(list)
    for place, entry in enumerate(dump.entries):
        name, title = entry.process_group
        groups.setdefault(keys.setdefault(name, name), ProcessGroup(title, None))
        places[name, entry.is_p2p].append(place)
    kept = sorted(place for own in places.values() for place in _around_first_pending(own, dump.entries))
    return [_call(dump.entries[place], keys) for place in kept]


def _around_first_pending(places: Sequence[int], entries: Sequence[_Entry]) -> set[int]:
    first = next((index for index, place in enumerate(places) if entries[place].pending), len(places))
    return {*places[max(first - _KEPT, 0) : first + _KEPT], places[-1]}


def _call(entry: _Entry, keys: dict[str, str]) -> RecordedCall:
    operation = entry.profiling_name.rpartition(":")[2]
    tensors = zip(entry.input_dtypes, entry.input_sizes, strict=False) if operation in _SAME_SHAPE else ()
    return RecordedCall(
        keys[entry.process_group[0]],
        None if entry.is_p2p else entry.collective_seq_id,
        collective_named(operation, in_library=True) or operation,
        ", ".join(f"{math.prod(sizes)} × {dtype}" for dtype, sizes in tensors),
        entry.pending,
    )
