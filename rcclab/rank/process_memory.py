"""Read the C library's `environ` array from a process's memory. That does not stop it, and needs a debugger's rights.

Where the host has none, this file's text is run inside the container by the trainer's own Python. So it imports only
the standard library.
"""

import os
import re
import struct
import sys
from pathlib import Path

POINTER = struct.Struct("P")
_FIRST_MAPPING = re.compile(rb"(?m)^([0-9a-f]+)-\S+ \S+ 0+ \S+ \d+ +(/.*)$")
_MOST_VARIABLES = 10_000
_LONGEST_VARIABLE = 1 << 17


def file_starts(pid: int) -> "dict[str, int]":
    """Return the address at which each mapped file begins."""
    rows = _FIRST_MAPPING.findall(Path(f"/proc/{pid}/maps").read_bytes())
    return {os.fsdecode(path): int(start, 16) for start, path in reversed(rows)}


def entries_at(pid: int, environ: int) -> "list[bytes]":
    """Return the `NAME=value` entries, given the address of the variable `environ`."""
    entries = []
    with Path(f"/proc/{pid}/mem").open("rb", 0) as file:
        memory = file.fileno()
        array = _pointer(memory, environ)  # `clearenv` makes it null.
        for index in range(_MOST_VARIABLES if array else 0):
            address = _pointer(memory, array + index * POINTER.size)
            if not address:
                break
            text = os.pread(memory, 512, address)  # A read that runs into unmapped memory is cut short.
            text = text if b"\0" in text else os.pread(memory, _LONGEST_VARIABLE, address)
            entries.append(text.partition(b"\0")[0])
    return entries


def _pointer(memory: int, address: int) -> int:
    return int(POINTER.unpack(os.pread(memory, POINTER.size, address))[0])


def _environ_of_a_twin(pid: int) -> int:
    """A process that runs the same program as this one has `environ` at the same place in the same file."""
    import ctypes

    own = ctypes.addressof(ctypes.c_void_p.in_dll(ctypes.CDLL(None), "environ"))
    start, path = max((start, path) for path, start in file_starts(os.getpid()).items() if start <= own)
    return file_starts(pid)[path] + own - start


if __name__ == "__main__":
    for entry in entries_at(int(sys.argv[1]), _environ_of_a_twin(int(sys.argv[1]))):
        print(entry.hex())
