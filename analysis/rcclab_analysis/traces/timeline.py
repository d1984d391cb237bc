"""One device's events, and the split of its time. Both trace formats are read into this."""

import re
from array import array
from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from rcclab_analysis.traces.explanation import RankTime

Activity = Literal["compute", "collective", "copy"]

STEP_MARK = "rcclab_step"
"""The name of the event that rcclab's probe puts into an XLA trace at the end of each step."""

_COLLECTIVE_KERNELS = re.compile(
    r"^(nccl|rccl|msccl|nvshmem|rocshmem)"
    r"|\bmeta::comms::|\bdda::"  # RCCL's direct data access
    r"|\b(dpsk::ep|deep_ep|hybrid_ep)::(?!.*layout)"  # DeepEP. It works out a layout locally.
    r"|\b(one_shot|two_shot|multimem)_(all_|reduce_)"  # PyTorch's symmetric memory
    r"|^k?userbuffers_"  # Transformer Engine
)
_COPY_KERNELS = ("__amd_rocclr_copy", "memory_copy_", "memcpy")  # ROCm can report a copy as a kernel.
_KINDS_IN_NAMES = (
    *("allreduce", "allgather", "reducescatter", "alltoall", "broadcast", "sendrecv", "reduce"),
    *("notify", "dispatch", "combine"),  # The parts of DeepEP's all-to-all
)

Span = tuple[float, float]
"""A start and a length, in seconds."""


class Call(NamedTuple):
    """One collective on one device."""

    start: float
    seconds: float
    kind: str
    bytes: int | None = None
    series: Hashable | None = None
    """The nth call of a series is the same collective on all its ranks. None cannot be matched, as a send cannot."""
    group_size: int | None = None
    """How many ranks take part, where the trace says."""


class Device(NamedTuple):
    """What is kept of a device's events: their split, and the collectives in the order they began."""

    time: RankTime
    """Until the run's traces are put together, its rank is the device's number in its process."""
    calls: list[Call]


class Trace(NamedTuple):
    """What is kept of one trace file."""

    format: Literal["Kineto", "XLA"]
    devices: list[Device]
    steps: int | None
    rank: int | None = None
    world_size: int | None = None
    notes: tuple[str, ...] = ()


class TraceError(Exception):
    """What is wrong with a trace. The message reads on from the file's name."""


class NotATraceError(TraceError):
    """The file is some other kind of file, which a folder of traces may well hold."""


class Timeline:
    """Collects one device's events. Times are in seconds from any origin."""

    def __init__(self) -> None:
        self._spans: dict[Activity, array[float]] = {name: array("d") for name in ("compute", "collective", "copy")}
        self._calls: list[Call] = []

    def add(self, activity: Activity, start: float, seconds: float) -> None:
        self._spans[activity].extend((start, start + seconds))

    def add_call(self, call: Call) -> None:
        self._calls.append(call)
        self.add("collective", call.start, call.seconds)

    def add_parts(self, call: Call, parts: Sequence[Span]) -> None:
        """Add one collective that ran as several copies or kernels. It lasts as long as any of them runs."""
        spans = np.array([(start, start + seconds) for start, seconds in parts])
        self._calls.append(call._replace(start=float(spans.min()), seconds=_covered(spans)))
        self._spans["collective"].extend(spans.flat)

    @property
    def kernels(self) -> int:
        return len(self._spans["compute"]) // 2 + len(self._calls)

    def repeats(self, steps: int) -> bool:
        """Whether its collectives can be dealt out evenly to this many steps, and those are several."""
        return steps > 1 and bool(self._calls) and len(self._calls) % steps == 0

    def drop_first_of(self, steps: int) -> None:
        """Keep the time from the end of the first step's last collective to the end of the last step's."""
        calls = sorted(self._calls, key=lambda call: call.start + call.seconds)
        dropped = len(calls) // steps
        start, end = (call.start + call.seconds for call in (calls[dropped - 1], calls[-1]))
        self._calls = calls[dropped:]
        self._spans = {name: array("d", np.clip(spans, start, end).tobytes()) for name, spans in self._spans.items()}

    def split(self, ordinal: int) -> Device:
        """Split the window. Streams overlap, so each time is a union of intervals and never a sum."""
        compute, collective, copy = (np.frombuffer(spans).reshape(-1, 2) for spans in self._spans.values())
        everything = np.concatenate([compute, collective, copy])
        computing = _covered(compute)
        working = max(computing, _covered(np.concatenate([compute, collective])))
        busy = max(working, _covered(everything))
        time = RankTime(
            rank=ordinal,
            compute_seconds=computing,
            exposed_communication_seconds=working - computing,
            exposed_copy_seconds=busy - working,
            idle_seconds=max(0.0, float(everything.max() - everything.min()) - busy),
        )
        return Device(time, sorted(self._calls, key=lambda call: call.start))


def _covered(spans: np.ndarray) -> float:
    """Return the length of the union of intervals."""
    starts, ends = spans[np.argsort(spans[:, 0])].T
    reached = np.concatenate([[-np.inf], np.maximum.accumulate(ends)])[:-1]
    return float(np.clip(ends - np.maximum(starts, reached), 0, None).sum())


def kernel_activity(name: str) -> Activity:
    """Say what a GPU kernel does, by its name. That is the last resort, after what the trace says that it was for."""
    name = _function(name)
    if _COLLECTIVE_KERNELS.search(name):
        return "collective"
    return "copy" if name.startswith(_COPY_KERNELS) else "compute"


def kind_in_name(kernel: str) -> str | None:
    """Return the kind of collective that a kernel's name gives. NCCL's names give one, and RCCL's mostly do not."""
    name = _function(kernel).replace("_", "")
    return next((kind for kind in _KINDS_IN_NAMES if kind in name), None)


def _function(kernel: str) -> str:
    """Return a kernel's name in lower case, without its template arguments and parameters."""
    return re.split(r"[<(]", kernel.removeprefix("void ").replace("(anonymous namespace)::", ""))[0].lower()


def is_point_to_point(kind: str) -> bool:
    return kind.startswith(("send", "recv"))
