"""Notice that the job is being ended, and find out why."""

import signal
import time
from pathlib import Path

from rcclab_analysis.results.jobs import cause_in_messages, last_allocation


class Interruption:
    def __init__(self, job_log: Path) -> None:
        self._log = job_log
        self._received = False
        # These replace submitit's handlers, which ignore TERM and raise on USR2.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR2):
            signal.signal(number, self._on_signal)
        signal.signal(signal.SIGCONT, signal.SIG_DFL)

    def received(self) -> bool:
        return self._received

    def wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self._received and time.monotonic() < deadline:
            time.sleep(0.05)
        return self._received

    def cause(self, srun_output: str = "") -> str:
        """Read the reason that Slurm wrote to the job's log. By now the queue would only say COMPLETING."""
        return cause_in_messages(f"{last_allocation(self._log)}\n{srun_output}") or "cancelled"

    def _on_signal(self, *_: object) -> None:
        self._received = True
