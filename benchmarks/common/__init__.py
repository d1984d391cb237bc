"""What the benchmarks share: running a command under measurement, a test cluster, and one line for each target."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from rcclab.host.shipped import shipped

RCCLAB = [str(Path(sys.executable).with_name("rcclab"))]

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.


class Measured(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def measure(argv: list[str], stdin: Iterable[bytes] = ()) -> Measured:
    started = time.perf_counter()
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin
        assert process.stdout
        process.stdin.writelines(stdin)
        process.stdin.close()
        output = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{argv} failed")
    return Measured(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6, output)


def report(what: str, figure: str, target: str, met: bool) -> bool:
    print(f"{what:<40}{figure:<44}target {target:<20}{'met' if met else 'MISSED'}", flush=True)
    return met


@contextlib.contextmanager
def test_cluster() -> Iterator[None]:
    """Point Slurm's commands at a throwaway cluster."""
    script = [sys.executable, str(shipped("sbatch/test-cluster"))]
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        subprocess.run([*script, "up", folder, f"--owner={os.getpid()}"], check=True, capture_output=True)
        os.environ["SLURM_CONF"] = f"{folder}/slurm.conf"
        try:
            yield
        finally:
            subprocess.run([*script, "down", folder], check=True, capture_output=True)
