"""Made-up traces whose right answers are known. The layout of their fields follows real ROCm and NVIDIA traces."""

import gzip
import json

from rcclab_analysis.traces.protos import HloProto, XSpace

RCCL_KERNEL = "ncclDevKernel_Generic(ncclDevComm*, channelMasks, ncclWork*)"


def event(category, name, start_ms, length_ms, **args):
    return {"ph": "X", "cat": category, "name": name, "ts": start_ms * 1e3, "dur": length_ms * 1e3, "args": args}


def kernel(start_ms, length_ms, name="gemm", device=0):
    return event("kernel", name, start_ms, length_ms, device=device)


def collective(start_ms, length_ms, kind="allreduce", elements=1000, group="0", size=None):
    args = {"Collective name": kind, "In msg nelems": elements, "Out msg nelems": elements, "dtype": "Float"}
    args |= {"Process Group Name": group} | ({"Group size": size} if size else {})
    return event("kernel", RCCL_KERNEL, start_ms, length_ms, device=0, **args)


def write_kineto(path, events, rank=None, world=None, backend="nccl"):
    content = {"schemaVersion": 1, "traceEvents": events}
    if rank is not None:
        content["distributedInfo"] = {"backend": backend, "rank": rank, "world_size": world}
    text = json.dumps(content).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    return path


def job_events(rank, *, steps=3, idle=2, compute=10, transfer=4, late=None, slow=None):
    """One rank of a data-parallel job, in ms. `late` and `slow` give some ranks more idle time or more compute."""
    late, slow = late or {}, slow or {}
    delay = max([0, *late.values(), *slow.values()])
    length, clock = 1 + idle + compute + delay + transfer, 1.7e12 + 12_345 * rank  # Each node has its own clock.
    events = []
    for step in range(steps):
        start, own_compute = clock + step * length, compute + slow.get(rank, 0)
        arrival = 1 + idle + late.get(rank, 0) + own_compute
        events += [
            event("user_annotation", f"ProfilerStep#{step + 7}", start, length),
            event("gpu_user_annotation", f"ProfilerStep#{step + 7}", start, length),
            event("gpu_memcpy", "Memcpy HtoD", start, 1, device=0),
            kernel(start + arrival - own_compute, own_compute),
            collective(start + arrival, length - arrival),
        ]
    return events


def write_job(folder, world=4, ranks=None, **shape):
    """Write a trace for each rank, under names that run the other way from the ranks."""
    for rank in range(world) if ranks is None else ranks:
        write_kineto(folder / f"host_{99 - rank}.pt.trace.json.gz", job_events(rank, **shape), rank, world)
    return folder


class XplaneWriter:
    """Builds an xplane as XLA's GPU tracer lays it out."""

    def __init__(self):
        self.space = XSpace()

    def add(self, plane_name, line_name, name, start_ms, length_ms, **stats):
        plane = self.plane(plane_name)
        line = plane.lines.add(name=line_name.encode(), timestamp_ns=1_700_000_000 * 10**9 + int(start_ms * 1e6))
        added = line.events.add(metadata_id=_id(plane.event_metadata, name), duration_ps=int(length_ms * 1e9))
        for key, value in stats.items():
            held = {"ref_value": _id(plane.stat_metadata, value)} if isinstance(value, str) else {"int64_value": value}
            added.stats.add(metadata_id=_id(plane.stat_metadata, key), **held)

    def add_program(self, name, computations, devices):
        """`computations` lists each one's instructions, as the fields of the message."""
        program = HloProto()
        program.module.device_assignment.replica_count = 1
        program.module.device_assignment.computation_count = devices
        for number, instructions in enumerate(computations):
            program.module.computations.add(id=number, instructions=instructions)
        entries = self.plane("/host:metadata").event_metadata
        _id(entries, name)
        entries[-1].value.stats.add(bytes_value=program.SerializeToString())

    def plane(self, name):
        return next((plane for plane in self.space.planes if plane.name == name), None) or self.space.planes.add(
            name=name
        )

    def write(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self.space.SerializeToString())
        return path


def _id(entries, name):
    entries.add(key=len(entries) + 1).value.name = name.encode()
    return len(entries)
