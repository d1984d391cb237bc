"""Read the trace files of one run, a file at a time, and give each device its rank."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from rcclab_analysis.errors import InputError
from rcclab_analysis.traces.arm import arm_time
from rcclab_analysis.traces.explanation import ArmTime
from rcclab_analysis.traces.files import is_other_file, natural_order, read_trace, traces_under
from rcclab_analysis.traces.timeline import Device, Trace, TraceError
from rcclab_analysis.wording import some

Found = tuple[Path, Trace]


def read_arm(name: str, paths: Sequence[Path]) -> ArmTime:
    """Explain the trace files and folders that a user names. They must be of one run."""
    files: dict[str, tuple[Path, bool]] = {}
    for path in sorted(paths, key=natural_order):
        if not path.exists():
            raise InputError(f"{path} does not exist. Name a results folder, a trace, or a folder of traces.")
        for file in traces_under(path) if path.is_dir() else [path]:
            files.setdefault(os.path.realpath(file), (file, path.is_dir()))
    found: list[Found] = []
    for file, in_folder in files.values():
        try:
            found.append((file, read_trace(file)))
        except TraceError as error:
            if not (in_folder and is_other_file(file, error)):
                raise InputError(f"{file} {error}.") from None
    if not found:
        raise InputError(
            f"found no trace in {some([str(path) for path in paths])}. "
            "A trace is PyTorch's Kineto JSON (.json) or XLA's .xplane.pb, plain or gzipped."
        )
    arm = combine(name, [[one] for one in found])
    if len(found) > 1 and any(trace.rank is None for _, trace in found):
        arm = replace(
            arm, notes=(*arm.notes, "The traces name no ranks, so they are numbered in the order of their paths.")
        )
    return arm


def combine(name: str, nodes: Sequence[Sequence[Found]]) -> ArmTime:
    """Explain the traces of each node of one run. A node with none counts as missing ranks."""
    found = [one for node in nodes for one in node]
    _check_one_run(found)
    width = max(sum(len(trace.devices) for _, trace in node) for node in nodes)
    devices: dict[int, Device] = {}
    sources: dict[int, Path] = {}
    for index, node in enumerate(nodes):
        own = [(path, trace, device) for path, trace in node for device in trace.devices]
        for position, (path, trace, device) in enumerate(own):
            if trace.rank is not None:
                rank = trace.rank
            elif len(nodes) == len(found) == 1 and len(own) > 1:  # One process drove all the devices.
                rank = device.time.rank
            else:
                rank = index * width + position
            if rank in devices:
                raise InputError(
                    f"{sources[rank]} and {path} are both traces of rank {rank}. Give one trace for each rank, "
                    "or compare two runs with --baseline and --candidate."
                )
            devices[rank], sources[rank] = device, path
    least_ranks = len(devices) + width * sum(not node for node in nodes)
    return arm_time(name, devices, [trace for _, trace in found], least_ranks)


def _check_one_run(found: Sequence[Found]) -> None:
    first_path, first = found[0]
    for path, trace in found:
        if trace.format != first.format or (trace.format == "Kineto" and trace.world_size != first.world_size):
            raise InputError(
                f"{first_path} and {path} are not from one run: they differ in format or in their number of ranks. "
                "Compare two runs with --baseline and --candidate."
            )
    ranks = sum(len(trace.devices) for _, trace in found)
    world = max(trace.world_size or ranks for _, trace in found)
    if first.format == "XLA" and ranks > world:
        raise InputError(
            f"{first_path} and {found[-1][0]} are not from one run: the traces hold {ranks} devices, and their "
            f"program ran on {world}. Give one trace for each process, or compare with --baseline and --candidate."
        )
