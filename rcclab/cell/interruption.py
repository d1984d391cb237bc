"""Notice that the job is being ended, and find out why."""

import signal
import time
from pathlib import Path

from rcclab.scheduler import ending


class Interruption:
    def __init__(self, job_log: Path) -> None:
        self._log = job_log
        self._came = False
        # These take the place of submitit's handlers, which ignore TERM and raise on USR2.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR2):
            signal.signal(number, self._on_signal)
        signal.signal(signal.SIGCONT, signal.SIG_DFL)

    def came(self) -> bool:
        return self._came

    def wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self._came and time.monotonic() < deadline:
            time.sleep(0.05)
        return self._came

    def cause(self, srun_said: str = "") -> str:
        """Slurm says why in the job's log before it signals. The queue would only say COMPLETING by now."""
        return ending.cause_in_messages(f"{ending.last_allocation(self._log)}\n{srun_said}") or "cancelled"

    def _on_signal(self, *_: object) -> None:
        self._came = True
