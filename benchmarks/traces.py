"""How fast `rcclab explain` reads a large Kineto trace, and how much memory 32 ranks take.

The traces are made up. Their mix of events, and the fields of each, follow a real trace of a ResNet on ROCm: for each
kernel, five host operators, a launch and two flow events.
"""

import json
import resource
import sys
import tempfile
from pathlib import Path

from common import RCCLAB, Measured, measure, report

KERNELS_A_STEP = 1000
KERNELS_A_COLLECTIVE = 150
RANKS = 32


def launch_events(number: int) -> list[dict[str, object]]:
    at, ids = 1_106_964_728_033.929 + 40 * number, {"External id": number, "correlation": number}
    host = {"ph": "X", "pid": 4242, "tid": 4242, "ts": at}
    operator = {"External id": number, "Record function id": 0, "Ev Idx": number, "Sequence number": number}
    operator |= {"Input type": ["float", "float", "Scalar"], "Input Dims": [[64, 256, 8, 8], [256], []]}
    name, args = f"void at::native::vectorized_elementwise_kernel<4, Functor{number % 80}<float>>(int, char**)", {}
    if number % KERNELS_A_COLLECTIVE == 0:
        name = "ncclDevKernel_Generic(ncclDevComm*, channelMasks, ncclWork*)"
        args = {"Collective name": "allreduce", "In msg nelems": 6_563_840, "dtype": "Float", "Process Group Name": "0"}
    device = {"ph": "X", "cat": "kernel", "name": name, "pid": 2, "tid": 4, "ts": at + 9, "dur": 15.343}
    events = [
        *[host | {"cat": "cpu_op", "name": "aten::add_", "dur": 12.5, "args": operator}] * 5,
        host | {"cat": "cuda_runtime", "name": "hipLaunchKernel", "dur": 4.1, "args": ids},
        *({"ph": end, "id": number, "pid": 2, "tid": 4, "ts": at, "cat": "ac2g", "name": "ac2g"} for end in "sf"),
        device | {"args": ids | {"device": 2, "stream": 4, "kind": "Dispatch Kernel"} | args},
    ]
    if number % KERNELS_A_STEP == 0:
        step = f"ProfilerStep#{number // KERNELS_A_STEP}"
        events.append(host | {"cat": "user_annotation", "name": step, "dur": 40 * KERNELS_A_STEP})
    return events


def write_events(path: Path, megabytes: int) -> None:
    """Write a trace of rank 0, whose first line can be replaced to make one of another rank."""
    with path.open("w") as file:
        file.write(header(0))
        number = 0
        while file.tell() < megabytes * 1e6:
            file.writelines(json.dumps(event) + ",\n" for event in launch_events(number))
            number += 1
        file.write('{"ph": "i", "name": "Record Window End"}]}')


def header(rank: int) -> str:
    return f'{{"distributedInfo": {{"backend": "nccl", "rank": {rank}, "world_size": {RANKS}}}, "traceEvents": [\n'


def cpu_seconds(argv: list[str]) -> float:
    """The least of three runs, start-up included."""
    times = []
    for _ in range(3):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        measure(argv)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        times.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
    return min(times)


def explain(path: Path, ranks: int) -> Measured:
    measured = measure([*RCCLAB, "explain", "--json", str(path)])
    assert len(json.loads(measured.output)["rows"][0]["arms"][0]["ranks"]) == ranks
    return measured


def speed(folder: Path) -> bool:
    path = folder / "large.json"
    write_events(path, 200)
    ours = cpu_seconds([*RCCLAB, "explain", str(path)])
    plain = cpu_seconds(
        [sys.executable, "-c", "import json, os, sys; json.load(open(sys.argv[1])); os._exit(0)", str(path)]
    )
    path.unlink()
    figure = f"{ours:.2f} CPU s; json.load {plain:.2f}; {plain / ours:.1f}×"
    return report("explain, a trace of 200 MB", figure, "at least 3×", plain >= 3 * ours)


def memory(folder: Path) -> bool:
    first = folder / "rank0.json"
    write_events(first, 25)
    for rank in range(1, RANKS):
        with first.open() as source, (folder / f"rank{rank}.json").open("w") as copy:
            source.readline()
            copy.write(header(rank))
            copy.writelines(source)
    one, every = explain(first, 1).megabytes, explain(folder, RANKS).megabytes
    figure = f"{every:.0f} MB; one rank {one:.0f} MB"
    return report(f"explain, {RANKS} ranks of 25 MB", figure, "at most 1.25× one", every <= 1.25 * one)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(not all([speed(Path(temporary)), memory(Path(temporary))]))
