"""Read XLA's xplane, which JAX writes once for each process. It names no rank."""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any

from google.protobuf.message import DecodeError

from rcclab_analysis.traces import hlo
from rcclab_analysis.traces.protos import XPlane, XSpace
from rcclab_analysis.traces.timeline import (
    STEP_MARK,
    Call,
    NotATraceError,
    Span,
    Timeline,
    Trace,
    TraceError,
    is_point_to_point,
    kernel_activity,
    kind_in_name,
)

_GPU_PLANE = re.compile(r"/device:GPU:(\d+)")
_CONTROL_FLOW = ("while", "call", "conditional")
"""On CPU these ops span their bodies, and would hide the collectives in them."""

_Window = tuple[float, float]
_ALWAYS = (-math.inf, math.inf)
_Stats = dict[str, Any]


class _Plane:
    """A plane's events, with names and statistics looked up in its two tables."""

    def __init__(self, plane: Any, origin_ns: int) -> None:
        self._lines, self._origin_ns = plane.lines, origin_ns
        self.names = {entry.key: _text(entry.value.name) for entry in plane.event_metadata}
        self._stat_names = {entry.key: _text(entry.value.name) for entry in plane.stat_metadata}

    def events(self, window: _Window = _ALWAYS, lines: bytes = b"") -> Iterator[tuple[Any, float, float, bool]]:
        """Yield each event of the lines with this prefix, cut to the window: start, length, and if it ends there."""
        for line in (line for line in self._lines if line.name.startswith(lines)):
            base = (line.timestamp_ns - self._origin_ns) / 1e9
            for event in line.events:
                start = base + event.offset_ps / 1e12
                end = start + max(0, event.duration_ps) / 1e12
                if end >= window[0] and start <= window[1]:
                    start = max(start, window[0])
                    yield event, start, min(end, window[1]) - start, end <= window[1]

    def stats(self, event: Any) -> _Stats:
        return {self._stat_names.get(stat.metadata_id, ""): self._value(stat) for stat in event.stats}

    def _value(self, stat: Any) -> str | int:
        if stat.ref_value:
            return self._stat_names.get(stat.ref_value, "")
        return _text(stat.str_value) or stat.int64_value or stat.uint64_value


class _Programs:
    """The programs of a trace. Each is decoded when an event first asks for it."""

    def __init__(self, plane: Any) -> None:
        entries = (entry.value for entry in plane.event_metadata)
        self._stored = {_text(one.name): stat for one in entries for stat in one.stats if stat.bytes_value}
        self._read: dict[tuple[object, object], hlo.HloProgram] = {}

    def op(self, stats: _Stats) -> hlo.Op:
        key = (stats.get("hlo_module"), stats.get("program_id"))
        if key not in self._read:
            stored = self._stored.get("{}({})".format(*key))
            self._read[key] = hlo.read_program(stored.bytes_value) if stored else hlo.HloProgram({}, 0)
        name = str(stats.get("hlo_op", ""))
        return self._read[key].ops.get(name) or hlo.op_by_name(name)

    def world_size(self) -> int | None:
        return max((program.devices for program in self._read.values()), default=0) or None


def read_xplane(content: bytes | bytearray, *, drop_first_step: bool = False) -> Trace:
    """Read one process's trace, or raise TraceError.

    JAX's profiler has no warm-up, and starts sooner on some hosts. In the first step these wait for the others, which
    looks like a straggler. `drop_first_step` leaves that step out, unless the probe's marks already do.
    """
    try:
        return _trace({plane.name: plane for plane in XSpace.FromString(memoryview(content)).planes}, drop_first_step)
    except DecodeError:
        raise TraceError("is cut short, or is not an XLA trace") from None


def _trace(planes: dict[str, Any], drop_first_step: bool) -> Trace:
    if not any(name.startswith(("/host:", "/device:")) for name in planes):
        raise NotATraceError("is not an XLA trace")
    origin = min((line.timestamp_ns for plane in planes.values() for line in plane.lines), default=0)
    host = _Plane(planes.get("/host:CPU", XPlane()), origin)
    steps, window = _steps(host)
    programs = _Programs(planes.get("/host:metadata", XPlane()))
    gpus = {int(match[1]): plane for name, plane in planes.items() if (match := _GPU_PLANE.fullmatch(name))}
    timelines = {ordinal: _gpu_timeline(_Plane(plane, origin), programs, window) for ordinal, plane in gpus.items()}
    if not gpus:
        timelines = _cpu_timelines(host, programs, window)
    working = {ordinal: timeline for ordinal, timeline in sorted(timelines.items()) if timeline.kernels}
    if drop_first_step and steps and window == _ALWAYS and all(one.repeats(steps) for one in working.values()):
        for timeline in working.values():
            timeline.drop_first_of(steps)
        steps -= 1
    devices = [timeline.split(ordinal) for ordinal, timeline in working.items()]
    if not devices:
        raise TraceError(
            "has no device events: no kernel was recorded. Trace steps that run on the device, "
            "and look in the run's log for an error of the profiler"
        )
    silent = len(devices) < len(gpus)
    notes = (f"A trace has kernels for only {len(devices)} of its {len(gpus)} GPUs.",) if silent else ()
    world = programs.world_size()
    return Trace("XLA", devices, steps, world_size=world and max(world, len(devices)), notes=notes)


def _steps(host: _Plane) -> tuple[int | None, _Window]:
    """Return the number of steps, and the time that they cover.

    rcclab's probe starts the profiler a step early, since that takes longer on some ranks than on others, and would
    look like a late rank. Only the time between its marks counts. A collective counts where it ends: a rank may enter
    one before a mark, but cannot leave it until the rank that sets the mark goes on.
    """
    marks, numbers = {}, set()
    for event, start, *_ in host.events():
        if event.stats:
            stats = host.stats(event)
            if host.names.get(event.metadata_id) == STEP_MARK:
                marks[int(stats.get("done", 0))] = start
            elif "step_num" in stats:
                numbers.add(stats["step_num"])
    if len(marks) > 1:
        return max(marks) - min(marks), (min(marks.values()), max(marks.values()))
    return len(numbers) or None, _ALWAYS


def _gpu_timeline(plane: _Plane, programs: _Programs, window: _Window) -> Timeline:
    timeline = Timeline()
    activity_of = functools.cache(kernel_activity)
    in_parts: dict[Hashable, tuple[Call, list[Span]]] = {}
    with_kernel: set[Hashable] = set()
    for event, start, seconds, ends in plane.events(window, b"Stream #"):  # The other lines repeat these events.
        name, stats = plane.names.get(event.metadata_id, ""), plane.stats(event)
        op, activity = programs.op(stats), activity_of(name)
        # The events of one execution of an op share a scope. Older versions of XLA do not record it.
        execution = stats.get("hlo_op"), stats.get("scope_range_id") or start
        if activity == "collective":
            with_kernel.add(execution)
            op = op if op.opcode in hlo.COLLECTIVES else hlo.Op(kind_in_name(name) or "unknown")
            if ends:
                timeline.add_call(_call(start, seconds, op, stats))
        elif op.opcode not in hlo.COLLECTIVES or is_point_to_point(op.opcode):  # A send may be a copy to the host.
            timeline.add(activity, start, seconds)
        elif ends:
            in_parts.setdefault(execution, (_call(start, seconds, op, stats), []))[1].append((start, seconds))
    for key, (call, parts) in in_parts.items():
        if key in with_kernel:
            for part in parts:
                timeline.add("collective", *part)
        else:
            timeline.add_parts(call, parts)
    return timeline


def _cpu_timelines(host: _Plane, programs: _Programs, window: _Window) -> dict[int, Timeline]:
    timelines: defaultdict[int, Timeline] = defaultdict(Timeline)
    for event, start, seconds, ends in host.events(window):
        stats = host.stats(event)
        if "hlo_op" not in stats or not isinstance(stats.get("device_ordinal"), int):
            continue
        op, timeline = programs.op(stats), timelines[stats["device_ordinal"]]
        if op.opcode in hlo.COLLECTIVES and ends:
            timeline.add_call(_call(start, seconds, op, stats))
        elif op.opcode not in hlo.COLLECTIVES + _CONTROL_FLOW:
            timeline.add("copy" if op.opcode == "copy" else "compute", start, seconds)
    return timelines


def _call(start: float, seconds: float, op: hlo.Op, stats: _Stats) -> Call:
    series = None if is_point_to_point(op.opcode) else (stats.get("hlo_module"), stats.get("hlo_op"), op)
    return Call(start, seconds, op.opcode, op.bytes, series)


def _text(name: bytes) -> str:
    return name.decode(errors="replace")
