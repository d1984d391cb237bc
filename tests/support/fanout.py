"""Run a sweep in this process. The driver is real, and a function stands for the workload."""

import itertools
import os
import signal
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from msgspec.structs import replace

from rcclab import protocol
from rcclab.cell.driver import Driver
from rcclab.control import submission
from rcclab.probe.report import ProcessReport, RankReport
from rcclab.rank.reporter import Reporter
from rcclab.scheduler.backends import LOCAL
from rcclab.scheduler.fanout import LocalFanout
from rcclab_analysis.results.endings import read_stop
from rcclab_analysis.results.files import read_record, write_record
from rcclab_analysis.results.jobs import JobEnding, Submission, job_log, record_ending, record_submission
from rcclab_analysis.results.layout import RunFolder
from support.clock import step_line

_OUT_OF_MEMORY = "XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes."


class Printed(NamedTuple):
    """What one rank does: the chunks in which its output arrives, and its exit code. With None, it never exits."""

    chunks: list[bytes]
    code: int | None = 0
    arrivals: tuple[float, ...] = ()
    """When each chunk arrives, in seconds from the start. By default all come at once."""
    processes: tuple[ProcessReport, ...] = ()
    """What its probes report once it has exited, or has been asked to finish."""


def prints(*lines, code=0):
    return Printed([f"{line}\n".encode() for line in lines], code)


def like_the_scripted_trainer(env, rank):
    """Print what scripted.py would. Its faults are those that need no real process: crash, quit, oom and nan."""
    fault = env.get("FAULT") if env.get("FAULT_RANK", "0") in (str(rank), "all") else None
    lines, seconds, loss = [env.get("SAY", "")], float(env.get("SECONDS_SAID", 1)), env.get("LOSS", "2.5")
    for step in range(int(env.get("STEPS", 5))):
        if fault and step == int(env.get("FAULT_STEP", 0)):
            if fault != "nan":
                last_words, code = {"crash": ([], 7), "quit": ([], 0), "oom": ([_OUT_OF_MEMORY], 1)}[fault]
                return prints(*lines, *last_words, code=code)
            loss = "nan"
        lines.append(step_line(step, seconds, loss))
    return prints(*lines)


class _Agents:
    """Stands for the processes of one run."""

    def __init__(self, files, workload):
        self._files, self._workload = files, workload
        self._assignment = read_record(files.assignment, protocol.Assignment)
        self._ranks = range(self._assignment.nodes)
        self._events = [protocol.Hello(rank, f"n{rank + 1}", "host") for rank in self._ranks]
        self._events += [protocol.Ready(rank, port=1) for rank in self._ranks]
        self._printed = {}
        self.messages, self.broken, self.ended = [], False, False

    def send(self, command):
        if isinstance(command, protocol.Start):
            exits = [self._run(rank) for rank in self._ranks]
            self._events += [event for event in exits if event.code is not None]
        elif isinstance(command, protocol.Finish):
            for rank in self._ranks:
                self._deliver(rank)
                self._events.append(protocol.Finished(rank))

    def _deliver(self, rank):
        if processes := self._printed[rank].processes:
            write_record(self._files.probe(rank), RankReport(processes=processes))

    def _run(self, rank):
        job = self._assignment
        printed = self._printed[rank] = self._workload(job.program.env, rank)
        if printed.code is not None:
            self._deliver(rank)
        self._files.log(rank).write_bytes(b"".join(printed.chunks))
        reporter = Reporter(rank, job)
        for chunk, seconds in itertools.zip_longest(printed.chunks, printed.arrivals, fillvalue=0.0):
            reporter.feed(chunk, seconds)
            self._events += reporter.events(0)
        reporter.log.close()
        self._events += reporter.events(0)
        return protocol.Exit(rank, printed.code)

    def read(self, _timeout):
        events, self._events = self._events, []
        return events

    def close_input(self):
        self._events, self.ended = [protocol.Done(rank) for rank in self._ranks], True

    def close(self):
        pass


class ScriptedFanout(LocalFanout):
    def __init__(self, nodes, job, workload):
        super().__init__(nodes, job)
        self.allocation, self._workload = job, workload

    def start(self, argv, mpi=None):
        return _Agents(RunFolder(Path(argv[-1])), self._workload)

    def run(self, argv, timeout):
        return []


@contextmanager
def scripted_jobs(workload):
    """Make `--local` run its cells here and now. `workload(env, rank)` returns a `Printed` for each rank of a run."""

    def start(work):
        assert not work.run_build, "an arm that must be built needs real processes"
        folder, job = work.folder, f"{LOCAL.prefix}scripted-{os.urandom(4).hex()}"
        plan = replace(work.plan, created=0)  # It seeds the order of a race.
        write_record(folder.plan, plan)
        record_submission(folder, Submission(cells={cell.index: job for cell in work.cells}))
        folder.slurm.mkdir(exist_ok=True)
        with job_log(folder.slurm, job).open("w") as log, redirect_stdout(log), _handlers_put_back():
            for cell in work.cells:
                if not read_stop(folder, cell):
                    Driver(folder, plan, work.launch, cell, ScriptedFanout(cell.nodes, job, workload)).drive()
        record_ending(folder, job, JobEnding(None))

    with mock.patch.object(LOCAL, "start", start), mock.patch.dict(os.environ), _handlers_put_back():
        yield


@contextmanager
def _handlers_put_back():
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            if signal.getsignal(number) != handler:
                signal.signal(number, handler)


def run_in_process(sweep_file, out, workload):
    """Run every cell of a sweep, and print nothing."""
    with scripted_jobs(workload):
        sweep = submission.load_for_submit(sweep_file, only=(), overrides=(), local=True)
        submission.start(sweep, out, on_this_machine=True)
