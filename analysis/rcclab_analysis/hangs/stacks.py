"""What a stack shows: the user's own line, and whether the thread waits for other ranks there."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import PurePath
from typing import Literal, NamedTuple

from rcclab_analysis.hangs.evidence import Frame, Thread
from rcclab_analysis.hangs.names import collective_named

Doing = Literal[
    "communicating",
    "on-device",  # It waits for its GPU, which is how a wait for an asynchronous collective looks.
    "on-thread",
    "loading",
    "sleeping",
    "polling",  # It sleeps until something happens, which another rank may have to do.
    "compiling",
    "exiting",
    "other",
]
WAITS: tuple[Doing, ...] = ("communicating", "on-device")

_INSTALLED = re.compile(r".*/(?:site|dist)-packages/")
_STANDARD = re.compile(r".*/lib(?:64)?/python3[.\dt]*/(?!site-packages|dist-packages)|(?=<frozen )")
_FRAMEWORK = re.compile(r"/(?:torch/(?:distributed|autograd|nn|utils|cuda|optim|_)|jax/(?:_src|experimental)/|triton/)")
_COMMUNICATION = re.compile(
    r"/torch/(?:distributed/(?!checkpoint/|elastic/(?!rendezvous|utils/store))|nn/parallel/distributed)"
    r"|/jax/(?:_src/distributed|experimental/multihost_utils)"
)
_DEVICE = re.compile(r"/jax/_src/|/torch/(?:autograd|cuda)/")
_COMPILER = re.compile(
    r"/jax/_src/(?:compiler|interpreters/(?:mlir|partial_eval))\.py|/torch/_dynamo/convert_frame\.py"
    r"|/torch/_inductor/(?:async_compile|codecache|graph)\.py|/torch/utils/cpp_extension\.py|/triton/compiler/"
)
_LOADER = re.compile(r"/torch/utils/data/|/grain/|/tensorflow/python/data/")
_THREADING = re.compile(r"/(?:threading|queue|selectors|concurrent/futures/\w+)\.py$")
_EXIT = re.compile(r"/jax/_src/distributed\.py:shutdown|/distributed_c10d\.py:destroy_process_group")

_NATIVE_COMMUNICATION = re.compile(r"^(?:lib)?[nr]ccl|c10d::|gloo::|^P?MPI_|^ompi_|^ucp_|^nvshmem|^rocshmem")
_NATIVE_DEVICE = re.compile(
    r"^(?:cu|cuda|hip)[A-Z]|^hsa_|^lib(?:cuda|amdhip|hsa|jax)|xla(?:::|_)|jax::|torch::autograd::Engine"
)
_CALLED = re.compile(r"([A-Za-z_]\w*)\s*\(")
_DEVICE_CALLS = {"block_until_ready", "synchronize", "item", "tolist", "cpu"}
_LOCAL_MODULES = {"_thread", "_io", "io", "posix", "fcntl", "_queue"}
_INLINE = ("<genexpr>", "<listcomp>", "<dictcomp>", "<setcomp>")
_WHILE = re.compile(r"while\b(?! (?:True|1):)")
_MAY_WAIT = re.compile(r"wait|poll|recv|accept|sync", re.IGNORECASE)


class StackActivity(NamedTuple):
    doing: Doing
    collective: str | None = None
    may_wait: bool = False
    """Its own words suggest a wait, by some means that is not known here."""
    hidden: bool = False
    """The user's line calls native code that was not seen. A compiled step that waits for its peers looks like that."""


def is_own(frame: Frame) -> bool:
    return _origin(frame.file) == "own"


@lru_cache(maxsize=4096)
def own_frames(thread: Thread) -> tuple[Frame, ...]:
    """Return the user's frames. For a trainer that is an installed package, return that package's."""
    for origin in ("own", "package"):
        if frames := tuple(frame for frame in thread.frames if _origin(frame.file) == origin):
            return frames
    return thread.frames


def frame_text(frame: Frame) -> str:
    """Write `train.py:31 in load_batch`. A library's file keeps its package."""
    folder = _INSTALLED.match(frame.file) or _STANDARD.match(frame.file)
    place = f"{frame.file[folder.end() :] if folder else PurePath(frame.file).name}:{frame.line}"
    return place if frame.function == "<module>" else f"{place} in {frame.function}"


@lru_cache(maxsize=4096)
def activity_of(thread: Thread) -> StackActivity:
    """Judge by the innermost frames. A user's hook that sleeps inside `backward` does not wait for anyone."""
    frames = thread.frames
    depth = next((index for index, frame in enumerate(frames) if _origin(frame.file) != "runtime"), len(frames))
    inner = frames[:depth]
    if any(_COMPILER.search(frame.file) for frame in frames):
        return StackActivity("compiling")
    if any(_EXIT.search(f"{frame.file}:{frame.function}") for frame in inner):
        return StackActivity("exiting")
    if (found := _in_framework(inner) or _in_native_code(thread.native or ())) is not None:
        return found
    if any(_LOADER.search(frame.file) for frame in frames):
        return StackActivity("loading")
    if inner and _THREADING.search(inner[0].file):
        return StackActivity("on-thread")
    return _by_its_words(thread, direct=not inner) if frames else StackActivity("other", hidden=True)


def _in_framework(inner: Sequence[Frame]) -> StackActivity | None:
    """Look at the frames between the user's line and native code. The innermost of the framework's decides."""
    framework = [frame for frame in inner if _FRAMEWORK.search(frame.file)]
    functions = [frame.function for frame in framework]
    if framework and _COMMUNICATION.search(framework[0].file):
        return StackActivity("communicating", _first_collective(reversed(functions), in_library=True))
    if framework and _DEVICE.search(framework[0].file):
        return StackActivity("on-device", _first_collective(functions))
    return None


def _in_native_code(functions: Sequence[str]) -> StackActivity | None:
    if library := [name for name in functions if _NATIVE_COMMUNICATION.search(name)]:
        return StackActivity("communicating", _first_collective(reversed(library), in_library=True))
    return StackActivity("on-device") if any(map(_NATIVE_DEVICE.search, functions)) else None


def _by_its_words(thread: Thread, *, direct: bool) -> StackActivity:
    """A `direct` call from a line into native code has no frame, so only the line tells what it is."""
    function = next((frame.function for frame in thread.frames if frame.function not in _INLINE), "")
    called = _CALLED.findall(thread.code)
    may_wait = direct and any(map(_MAY_WAIT.search, (function, *called)))
    if "sleep" in called or "time_sleep" in (thread.native or ()):
        polls = may_wait or collective_named(function) or any(map(_WHILE.match, (thread.block, thread.code)))
        return StackActivity("polling" if polls else "sleeping")
    if not direct:
        return StackActivity("other")
    if name := _first_collective((*called, function)):
        return StackActivity("communicating", name)
    if function == "synchronize":
        return StackActivity("on-device")
    if thread.native is not None or (thread.callees and _LOCAL_MODULES.issuperset(thread.callees)):
        return StackActivity("other", may_wait=may_wait)
    if _DEVICE_CALLS.intersection(called) or any(module.startswith("jaxlib") for module in thread.callees):
        return StackActivity("on-device")
    if "wait" in called:  # Python's own waits have frames, and that for PyTorch's `Work` has none.
        return StackActivity("communicating")
    return StackActivity("other", may_wait=may_wait, hidden=True)


def _first_collective(functions: Iterable[str], *, in_library: bool = False) -> str | None:
    return next(filter(None, (collective_named(name, in_library=in_library) for name in functions)), None)


@lru_cache(maxsize=4096)
def _origin(file: str) -> Literal["own", "package", "runtime"]:
    if _STANDARD.match(file) or _FRAMEWORK.search(file):
        return "runtime"
    return "package" if _INSTALLED.match(file) else "own"
