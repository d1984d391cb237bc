"""Read a process's variables as they are now. `/proc/PID/environ` has those that it started with.

A script that sets `os.environ["XLA_FLAGS"]` changes only the C library's `environ` array, so that is what is read.
"""

import re
import struct
from pathlib import Path
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from rcclab.host.processes import RunInside, pid_inside
from rcclab.rank import process_memory

_C_LIBRARY = re.compile(r"libc[.-].*|ld-musl-.*")
_WITH_ITS_PYTHON = 'p=$(readlink "/proc/$2/exe"); case ${p##*/} in python*) exec "$p" -IS -c "$1" "$2";; esac'
_INSIDE_SECONDS = 5


def live_environment(pid: int, run_inside: RunInside) -> list[bytes] | None:
    """Return the `NAME=value` entries, or None where they cannot be read."""
    try:
        address = _address_of_environ(pid)
        return process_memory.entries_at(pid, address) if address else None
    except PermissionError:
        source = Path(process_memory.__file__).read_text()
        printed = run_inside(["sh", "-c", _WITH_ITS_PYTHON, "sh", source, str(pid_inside(pid))], _INSIDE_SECONDS)
        return [bytes.fromhex(line.decode()) for line in re.findall(rb"(?m)^(?:[0-9a-f]{2})+$", printed or b"")] or None
    except (OSError, ELFError, OverflowError, struct.error):
        return None


def _address_of_environ(pid: int) -> int | None:
    """A program that refers to the variable has its own copy, which the C library then uses too."""
    starts = process_memory.file_starts(pid)
    program = str(Path(f"/proc/{pid}/exe").readlink())
    for path in (program, *(path for path in starts if _C_LIBRARY.fullmatch(Path(path).name))):
        with Path(f"/proc/{pid}/root{path}").open("rb") as file:
            if path in starts and (offset := _offset_of_environ(ELFFile(file))):
                return starts[path] + offset
    return None


def _offset_of_environ(elf: Any) -> int | None:
    table = elf.get_section_by_name(".gnu.hash") or elf.get_section_by_name(".hash")
    symbol = table.get_symbol("__environ") if table else None
    if symbol is None or symbol["st_shndx"] == "SHN_UNDEF" or elf.elfclass != process_memory.POINTER.size * 8:
        return None
    first = next(elf.iter_segments("PT_LOAD"))
    return int(symbol["st_value"] - first["p_vaddr"] + first["p_offset"])
