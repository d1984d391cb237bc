"""Time `rcclab steps` and `rcclab diagnose` on a big log, beside a Python loop that tries one regex on each line.

The log is made up: NCCL INFO lines of the usual kinds, with a MaxText step line every 2,000 lines. Each command runs
as its own process with the file in the page cache, start-up included. The commands take turns, and each one's best
time counts. Peak memory is then measured on a gigabyte with no line ending, and on a flood of error lines.

    python benchmarks/logs.py [--megabytes 500] [--repeats 5]
"""

import argparse
import json
import random
import sys
import tempfile
from pathlib import Path

from common import RCCLAB, Measured, measure, report

BASELINE = r"""
import re, sys
step = re.compile(r"completed step: (\d+), seconds: ([\d.]+)")
found = []
with open(sys.argv[1], errors="replace") as log:
    for line in log:
        if match := step.search(line):
            found.append(float(match[2]))
print(len(found))
"""
TIME_TARGETS = {"steps": 0.5, "diagnose": 1.0}
MEMORY_TARGET = 150
INFO = (
    "Channel {c:02d}/0 : {a}[{p:x}] -> {b}[{p:x}] [send] via NET/IB/{d}/GDRDMA comm 0x7f{p:010x} nRanks 32",
    "Channel {c:02d}/0 : {b}[{p:x}] -> {a}[{p:x}] [receive] via NET/IB/{d}/GDRDMA comm 0x7f{p:010x} nRanks 32",
    "Channel {c:02d}/0 : {a}[{p:x}] -> {b}[{p:x}] via P2P/IPC comm 0x7f{p:010x} nRanks 32",
    "AllReduce: opCount {c:x} sendbuff 0x7f{p:010x} recvbuff 0x7f{p:010x} count {p} datatype 9 op 0 root 0 "
    "comm 0x55{p:010x} [nranks=32] stream 0x55{p:010x} task 0 globalrank {a}",
    "Trees [0] {a}/-1/-1->{b}->{d} [1] {b}/-1/-1->{a}->{d} comm 0x7f{p:010x} nRanks 32 busId {p:x}",
    "NET/IB: Dev {d} Port 1 qpn {p} mtu 5 GID 3 (0/{p:X}) fifoRkey=0x{p:x} fifoLkey=0x{p:x}",
    "{p} Bytes -> Algo 1 proto 2 time {c}.{a}",
    "ncclCommInitRankConfig comm 0x7f{p:010x} rank {a} nranks 32 cudaDev {d} busId {p:x} - Init COMPLETE",
)


def write_log(path: Path, megabytes: int) -> int:
    """Write the log, and return how many steps it has."""
    pick = random.Random(0).randrange
    info = "".join(
        f"node{pick(4)}:{pick(9999)}:{pick(9999)} [{pick(8)}] NCCL INFO "
        + INFO[pick(len(INFO))].format(a=pick(32), b=pick(32), c=pick(64), d=pick(8), p=pick(1 << 24))
        + "\n"
        for _ in range(2000)
    )
    steps = megabytes * 10**6 // len(info) + 1
    with path.open("w") as log:
        for step in range(steps):
            log.write(f"{info}completed step: {step}, seconds: 3.083, TFLOP/s/device: 962.114, loss: 10.374\n")
    return steps


def report_memory(what: str, run: Measured) -> bool:
    figure = f"{run.megabytes:.0f} MB, in {run.seconds:.2f} s"
    return report(what, figure, f"under {MEMORY_TARGET} MB", run.megabytes < MEMORY_TARGET)


def speed(megabytes: int, repeats: int) -> list[bool]:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "big.log")
        steps = write_log(log, megabytes)
        commands = {"loop": [sys.executable, "-c", BASELINE, str(log)]}
        commands |= {verb: [*RCCLAB, verb, str(log), "--json"] for verb in TIME_TARGETS}
        rounds = [{name: measure(argv) for name, argv in commands.items()} for _ in range(repeats)]
    best = {name: min(each[name] for each in rounds) for name in commands}
    answers = (
        int(best["loop"].output),
        len(json.loads(best["steps"].output)["steps"]),
        json.loads(best["diagnose"].output)["transport"],
    )
    if answers != (steps, steps, "rdma-gpudirect"):
        raise SystemExit(f"wrong answers for a log of {steps} steps: {answers}")
    results = []
    for verb, target in TIME_TARGETS.items():
        ratio = best[verb].seconds / best["loop"].seconds
        figure = f"{best[verb].seconds:.2f} s / {best['loop'].seconds:.2f} s = {ratio:.2f}x"
        results.append(report(f"{verb}, {megabytes} MB log", figure, f"at most {target}x", ratio <= target))
    return [*results, report_memory(f"steps, {megabytes} MB log", best["steps"])]


def memory() -> list[bool]:
    error = b"node1:7:9 [0] NCCL WARN NET/IB : Got completion with error 12, opcode 1, len 0, vendor err 129\n"
    megabytes = {"1 GB on one line": b"x" * 10**6, "1 GB of error lines": error * (10**6 // len(error))}
    return [
        report_memory(f"{verb}, {name}", measure([*RCCLAB, verb, "-", "--json"], [megabyte] * 1000))
        for name, megabyte in megabytes.items()
        for verb in TIME_TARGETS
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    return int(not all(speed(args.megabytes, args.repeats) + memory()))


if __name__ == "__main__":
    sys.exit(main())
