"""Read a process's variables as they are now. `/proc/PID/environ` has those that it started with.

A script that sets `os.environ["XLA_FLAGS"]` changes only the C library's `environ` array, which is read here from the
process's memory. That does not stop the process, and needs the right that a debugger needs.
"""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

_FIRST_MAPPING = re.compile(rb"(?m)^([0-9a-f]+)-\S+ \S+ 0+ \S+ \d+ +(/.*)$")
_C_LIBRARY = re.compile(r"libc[.-].*|ld-musl-.*")
_POINTER = struct.Struct("P")
_MOST_VARIABLES = 10_000
_LONGEST_VARIABLE = 1 << 17


def live_environment(pid: int) -> list[bytes] | None:
    """Return the `NAME=value` entries, or None where they cannot be read."""
    with suppress(OSError, ELFError, OverflowError, struct.error), Path(f"/proc/{pid}/mem").open("rb", 0) as memory:
        if (address := _address_of_environ(pid)) and (array := _pointer(memory.fileno(), address)):
            return list(_entries(memory.fileno(), array))
    return None


def _address_of_environ(pid: int) -> int | None:
    """A program that refers to the variable has its own copy, which the C library then uses too."""
    rows = _FIRST_MAPPING.findall(Path(f"/proc/{pid}/maps").read_bytes())
    starts = {os.fsdecode(path): int(start, 16) for start, path in reversed(rows)}
    program = str(Path(f"/proc/{pid}/exe").readlink())
    for path in (program, *(path for path in starts if _C_LIBRARY.fullmatch(Path(path).name))):
        with Path(f"/proc/{pid}/root{path}").open("rb") as file:
            if path in starts and (offset := _offset_of_environ(ELFFile(file))):
                return starts[path] + offset
    return None


def _offset_of_environ(elf: Any) -> int | None:
    table = elf.get_section_by_name(".gnu.hash") or elf.get_section_by_name(".hash")
    symbol = table.get_symbol("__environ") if table else None
    if symbol is None or symbol["st_shndx"] == "SHN_UNDEF" or elf.elfclass != _POINTER.size * 8:
        return None
    first = next(elf.iter_segments("PT_LOAD"))
    return int(symbol["st_value"] - first["p_vaddr"] + first["p_offset"])


def _pointer(memory: int, address: int) -> int:
    return int(_POINTER.unpack(os.pread(memory, _POINTER.size, address))[0])


def _entries(memory: int, array: int) -> Iterator[bytes]:
    for index in range(_MOST_VARIABLES):
        if not (address := _pointer(memory, array + index * _POINTER.size)):
            return
        text = os.pread(memory, 512, address)  # A read that runs into unmapped memory is cut short.
        yield (text if b"\0" in text else os.pread(memory, _LONGEST_VARIABLE, address)).partition(b"\0")[0]
