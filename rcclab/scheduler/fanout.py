"""Start one process on each node of a cell, and talk to them all: through srun, or as local processes."""

import os
import selectors
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress

import msgspec

from rcclab.host import commands, secrets
from rcclab.host.owner import owner_name
from rcclab.host.placement import LOCAL_RANK_VARIABLE
from rcclab.protocol import Command, Event, event_decoder
from rcclab.scheduler import queue
from rcclab.scheduler.hostlist import hostnames
from rcclab_analysis.errors import CheckError

NODES_VARIABLE = "RCCLAB_NODES"
"""The part of the allocation that a cell's driver may use."""

_MOST_MESSAGES = 200
_LONGEST_LINE = 1 << 16


class JobStep:
    """The processes of one fan-out, as seen from the driver."""

    def __init__(self, programs: Sequence[tuple[Sequence[str], Mapping[str, str]]]) -> None:
        self.messages: list[str] = []
        """The latest lines that were not events."""
        self.broken = False
        """Whether any of the processes has closed its output."""
        self._decoder = event_decoder()
        self._selector = selectors.DefaultSelector()
        pipe = subprocess.PIPE
        self.processes = [
            subprocess.Popen(argv, env=env, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, start_new_session=True)
            for argv, env in programs
        ]
        for process in self.processes:
            assert process.stdout
            assert process.stderr
            for stream in (process.stdout, process.stderr):
                self._selector.register(stream, selectors.EVENT_READ, bytearray())

    @property
    def ended(self) -> bool:
        return not self._selector.get_map()

    def send(self, command: Command) -> None:
        for process in self.processes:
            with suppress(OSError):
                if process.stdin:
                    process.stdin.write(msgspec.json.encode(command) + b"\n")

    def close_input(self) -> None:
        for process in self.processes:
            if process.stdin:
                process.stdin.close()

    def read(self, timeout: float) -> list[Event]:
        """Return the events that have come, after waiting up to `timeout` for the first."""
        events: list[Event] = []
        for key, _ in self._selector.select(timeout):
            chunk = os.read(key.fd, 1 << 20)
            *lines, rest = (key.data + (chunk or b"\n")).split(b"\n")
            key.data[:] = rest[-_LONGEST_LINE:]
            for line in filter(None, lines):
                try:
                    # A wrapper of srun may have left its last line open.
                    events.append(self._decoder.decode(line[max(line.find(b'{"'), 0) :]))
                except (msgspec.MsgspecError, UnicodeDecodeError):
                    self.messages.append(secrets.hidden(line.decode(errors="replace")))
            if not chunk:
                self._selector.unregister(key.fileobj)
                self.broken = True
        del self.messages[:-_MOST_MESSAGES]
        return events

    def wait(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while not self.ended and time.monotonic() < deadline:
            self.read(0.1)

    def close(self) -> None:
        """Kill whatever is still there, and close its pipes."""
        for process in self.processes:
            with process:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(1 if self.ended else 0)
                process.kill()
        self._selector.close()


class Fanout(ABC):
    """A cell's allocation."""

    job: str
    allocation: str
    nodes: tuple[str, ...]

    @abstractmethod
    def start(self, argv: Sequence[str], mpi: str | None = None) -> JobStep: ...

    @abstractmethod
    def address(self, node: str) -> str:
        """A name or address at which the other nodes reach `node`."""

    def seconds_left(self) -> float | None:
        return None

    def finish(self, step: JobStep, step_id: str | None) -> None:
        step.close()

    def run(self, argv: Sequence[str], timeout: float) -> list[str]:
        """Run a short command on each node, and return the lines that it printed."""
        step = self.start(argv)
        step.close_input()
        step.wait(timeout)
        self.finish(step, None)
        return step.messages


class LocalFanout(Fanout):
    """Every rank on this machine. The driver's parent process is the job."""

    def __init__(self, nodes: int, job: str) -> None:
        self.job, self.allocation = job, f"local-{owner_name()}"
        self.nodes = (socket.gethostname(),) * nodes

    def start(self, argv: Sequence[str], mpi: str | None = None) -> JobStep:
        return JobStep([(argv, {**os.environ, LOCAL_RANK_VARIABLE: str(rank)}) for rank in range(len(self.nodes))])

    def address(self, node: str) -> str:
        return "127.0.0.1"


class SlurmFanout(Fanout):
    """The Slurm job that this process runs in."""

    def __init__(self, seconds: float, job: str | None = None) -> None:
        """`seconds` is the time that was asked for, which is used until Slurm says what is really left.

        Under `--here`, `job` is the sweep's own name for its work, and the cell has only a part of the allocation.
        """
        env = os.environ
        nodes = env[NODES_VARIABLE].split(",") if job else []
        self._raw_job = env["SLURM_JOB_ID"]
        in_array = "SLURM_ARRAY_JOB_ID" in env
        self.job = job or (f"{env['SLURM_ARRAY_JOB_ID']}_{env['SLURM_ARRAY_TASK_ID']}" if in_array else self._raw_job)
        self.allocation = f"here-{owner_name()}" if job else f"{self.job}.{env.get('SLURM_RESTART_COUNT', '0')}"
        self.nodes = tuple(nodes or hostnames(env["SLURM_JOB_NODELIST"]))
        self._chosen = [f"--nodelist={','.join(nodes)}"] if nodes else []
        self._deadline = time.monotonic() + seconds
        self._addresses: dict[str, str] = {}

    def start(self, argv: Sequence[str], mpi: str | None = None) -> JobStep:
        return JobStep([([*srun_command(len(self.nodes), mpi), *self._chosen, *argv], os.environ)])

    def address(self, node: str) -> str:
        if not self._addresses:
            with suppress(CheckError):
                self._addresses = {one.name: one.address for one in queue.nodes()}
        return self._addresses.get(node, node)

    def seconds_left(self) -> float:
        with suppress(CheckError):
            if job := queue.jobs([self._raw_job]).get(self._raw_job):
                self._deadline = time.monotonic() + (float("inf") if job.seconds_left is None else job.seconds_left)
        return self._deadline - time.monotonic()

    def finish(self, step: JobStep, step_id: str | None) -> None:
        if not step.ended and step_id:  # A stopped agent keeps srun waiting for ever.
            with suppress(CheckError):
                commands.attempt(["scancel", "--signal=KILL", f"{self._raw_job}.{step_id}"], timeout=15)
        elif not step.ended:
            step.processes[0].terminate()  # srun then kills its tasks.
        step.wait(3)
        step.close()


def srun_command(nodes: int, mpi: str | None) -> list[str]:
    """An agent exits 0 whatever its workload does, so `--kill-on-bad-exit` fires only when an agent dies."""
    return [
        "srun",
        f"--nodes={nodes}",
        f"--ntasks={nodes}",
        "--ntasks-per-node=1",
        "--kill-on-bad-exit=1",
        "--wait=0",
        "--overlap",  # Do not queue behind a step that a dead node never finishes.
        "--cpu-bind=none",
        "--input=all",
        "--export=ALL",
        f"--mpi={mpi or 'none'}",
        "--job-name=rcclab-rank",
    ]
