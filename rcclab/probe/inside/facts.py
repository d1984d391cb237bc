"""What a process can say of itself, without waiting for a device and without starting a framework."""

from __future__ import annotations

import os
import re
import sys
import zlib
from contextlib import suppress
from typing import Any

_INCIDENTAL = re.compile(rb"[^\0 =]*/|\d+")
"""Folders and numbers, in which one worker's command line differs from the next."""
_READ_AT_THE_START = ("LD_", "PYTHONPATH", "GLIBC_", "MALLOC_")
# fmt: off
_PACKAGES = (
    "torch", "jax", "jaxlib", "flax", "optax", "transformers", "accelerate", "lightning", "pytorch_lightning",
    "deepspeed", "megatron.core", "torchtitan", "transformer_engine", "triton", "flash_attn", "numpy",
)
# fmt: on
_OTHER_WAYS_TO_JOIN = ("horovod", "mpi4py", "torch_xla", "torchcomms")
_STANDARD = os.path.dirname(os.__file__) + os.sep
_PROBE = os.path.dirname(__file__)
_MOST_FILES = 300
_MOST_MODULES = 2000


def program(pid: int | str = "self") -> str:
    """Return a digest of a command line that is the same for all its workers. The line itself may hold a secret."""
    with open(f"/proc/{pid}/cmdline", "rb") as file:
        return f"{zlib.crc32(_INCIDENTAL.sub(b'', file.read())):08x}"


def first_look(first_env: dict[str, str | None]) -> dict[str, Any]:
    """Return the facts that are taken once, at the first step."""
    modules = _module_files()
    return {
        "env": _variables(first_env),
        "started_with": first_env,
        "versions": _versions(),
        "files": _own_files(modules),
        "code": _code(modules),
        "may_join_otherwise": any(name in sys.modules for name in _OTHER_WAYS_TO_JOIN),
    }


def world() -> dict[str, Any] | None:
    """Return this process's place among its peers, or None if it has none that the probe knows of."""
    distributed: Any = sys.modules.get("torch.distributed")
    if hasattr(distributed, "is_initialized") and distributed.is_initialized():
        return {"framework": "torch", "rank": distributed.get_rank(), "size": distributed.get_world_size()}
    if jax := _running_jax():
        return {"framework": "jax", "rank": jax.process_index(), "size": jax.process_count()}
    return None


def peak_memory() -> int | None:
    """Return the most bytes that the framework has had in use on one device."""
    peaks, cuda = [], sys.modules.get("torch.cuda")
    with suppress(Exception):
        if cuda and cuda.is_initialized():
            peaks += [cuda.max_memory_allocated(device) for device in range(cuda.device_count())]
    with suppress(Exception):
        if jax := _running_jax():
            peaks += [(device.memory_stats() or {}).get("peak_bytes_in_use", 0) for device in jax.local_devices()]
    return max(peaks, default=0) or None


def _running_jax() -> Any:
    """Asking JAX anything would start its back ends, after which the script could no longer join its peers."""
    bridge = sys.modules.get("jax._src.xla_bridge")
    return sys.modules.get("jax") if getattr(bridge, "_default_backend", None) else None


def _variables(first_env: dict[str, str | None]) -> dict[str, str | None]:
    """Return the value of each that is known. One that the process has removed, it may have read before."""
    found = {}
    for name, first in first_env.items():
        now = first if name.startswith(_READ_AT_THE_START) else _getenv(name)
        if now is not None or first is None:
            found[name] = now
    return found


def _getenv(name: str) -> str | None:
    """Ask the C library, as the collectives library does. `os.environ` misses what native code has set."""
    try:
        import ctypes
    except ImportError:
        return os.environ.get(name)
    getenv = ctypes.PyDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    value = getenv(os.fsencode(name))
    return None if value is None else os.fsdecode(value)


def _versions() -> dict[str, str]:
    found = {name: getattr(sys.modules.get(name), "__version__", None) for name in _PACKAGES}
    versions = {name: str(version) for name, version in found.items() if isinstance(version, str)}
    return {"python": ".".join(map(str, sys.version_info[:3])), **versions}


def _module_files() -> dict[str, str]:
    found = {}
    for name, module in list(sys.modules.items()):
        with suppress(Exception):  # A lazy module would be imported by any ordinary look at it.
            if isinstance(path := object.__getattribute__(module, "__dict__")["__file__"], str):
                found[name] = path
    return found


def _own_files(modules: dict[str, str]) -> list[str]:
    """Return the modules that it imported, other than installed ones and the probe."""
    paths = set()
    for path in modules.values():
        if path.endswith(".py") and not path.startswith((_STANDARD, _PROBE)) and "-packages/" not in path:
            with suppress(OSError):  # The working folder may be gone.
                paths.add(os.path.abspath(path))
    return sorted(path for path in paths if os.path.basename(path) != "sitecustomize.py")[:_MOST_FILES]


def _code(files: dict[str, str]) -> dict[str, Any]:
    """Return which Python runs, and where it found its script and each package."""
    # A package may lie under a namespace, which has no file of its own.
    tops = {name: path for name, path in files.items() if name.rpartition(".")[0] not in files and name.count(".") < 3}
    own = {name: path for name, path in tops.items() if "-packages/" in path or not path.startswith(_STANDARD)}
    folder = ""
    with suppress(OSError):
        folder = os.getcwd()
    return {
        "prefix": os.path.realpath(sys.prefix),
        "folder": folder,
        "modules": {name: os.path.realpath(path) for name, path in list(own.items())[:_MOST_MODULES]},
        "path": {one: _environment(one) for one in os.environ.get("PATH", "").split(":") if _is_searched(one)},
    }


def _is_searched(folder: str) -> bool:
    """The top of a venv is no folder of programs, though it is easily taken for one."""
    return os.path.isdir(folder) and not os.path.exists(os.path.join(folder, "pyvenv.cfg"))


def _environment(folder: str) -> str | None:
    """Return the prefix of the venv or conda environment whose programs these are."""
    prefix = os.path.dirname(os.path.realpath(folder))
    marked = any(os.path.exists(os.path.join(prefix, mark)) for mark in ("pyvenv.cfg", "conda-meta"))
    return prefix if marked and os.path.exists(os.path.join(folder, "python")) else None
