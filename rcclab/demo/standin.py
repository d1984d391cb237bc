"""Compile the stand-in for librccl, with nothing but a C compiler."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from rcclab.host.shipped import shipped
from rcclab_analysis.errors import CheckError, InputError


def compiler() -> list[str]:
    """Return the command of the C compiler: `CC` if it is set, else the first of cc, gcc and clang on PATH."""
    if chosen := shlex.split(os.environ.get("CC", "")):
        if not shutil.which(chosen[0]):
            raise InputError(f"CC names {chosen[0]}, which is not a program. Unset CC, or set it to a C compiler.")
        return chosen
    for name in ("cc", "gcc", "clang"):
        if shutil.which(name):
            return [name]
    raise InputError("the demo compiles a small library, and found no C compiler. Install gcc or clang, or set CC.")


def compile_standin(folder: Path, *, fault_injection: bool) -> Path:
    """Compile the stand-in library into `folder`, and return its path."""
    folder.mkdir(parents=True, exist_ok=True)
    library = folder / "librccl.so.1"
    defines = ["-DENABLE_FAULT_INJECTION"] if fault_injection else []
    flags = ["-O2", "-shared", "-fPIC", "-pthread", "-Wl,-soname,librccl.so.1,--build-id", *defines]
    argv = [*compiler(), *flags, "-o", str(library), str(shipped("overlays/standin/standin.c")), "-ldl"]
    done = subprocess.run(argv, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise CheckError(
            f"{argv[0]} could not compile the stand-in library, which needs Linux and the C library's headers "
            f"(libc6-dev or glibc-devel):\n{done.stderr.strip()}"
        )
    return library
