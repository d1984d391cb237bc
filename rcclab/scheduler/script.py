"""The files of a submitit job: its batch script, and a pickled call for each element."""

import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import submitit
from submitit.core.utils import DelayedSubmission, JobPaths

from rcclab.host.commands import for_exec
from rcclab.scheduler.arrays import Directives


class JobFiles:
    """They have temporary names until the job's id is known."""

    def __init__(self, logs: Path, function: Callable[..., object], calls: Sequence[Sequence[object]]) -> None:
        self._logs, self.script = logs, logs / f".{os.urandom(8).hex()}.sh"
        self._calls = {
            self.script.with_suffix(f".{index}.pkl"): DelayedSubmission(function, *arguments)
            for index, arguments in enumerate(calls)
        }

    def write(self, directives: Directives, setup: Sequence[str]) -> None:
        options = {key.replace("-", "_"): for_exec(value) or True for key, value in directives.items()}
        executor = submitit.SlurmExecutor(folder=self._logs)
        with warnings.catch_warnings(action="ignore"):
            executor.update_parameters(
                additional_parameters=options,
                setup=list(map(for_exec, setup)),
                stderr_to_stdout=True,
                use_srun=False,
                wckey=None,
            )
            text = executor._make_submission_file_text(executor._submitit_command_str, "")
        self._logs.mkdir(exist_ok=True)
        self.script.write_bytes(os.fsencode(text))
        for path, call in self._calls.items():
            call.dump(path)

    def store_under(self, ids: Sequence[str]) -> None:
        for path, job in zip(self._calls, ids, strict=True):
            path.replace(JobPaths(self._logs, job).submitted_pickle)
        self.script.replace(JobPaths(self._logs, ids[0]).submission_file)

    def close(self) -> None:
        """Remove the files that were not stored."""
        for path in (self.script, *self._calls):
            path.unlink(missing_ok=True)
