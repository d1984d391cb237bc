"""The files of a submitit job: its batch script, and a pickled call for each element."""

import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

import submitit
from submitit.core.utils import DelayedSubmission, JobPaths

from rcclab.host.commands import for_exec
from rcclab.scheduler.arrays import Directives


class _Executor(submitit.SlurmExecutor):
    def script(self) -> str:
        return self._make_submission_file_text(self._submitit_command_str, "")


class PendingCalls:
    """Inside a `with` block, the files exist under temporary names. They wait for the job's id."""

    def __init__(
        self,
        function: Callable[..., object],
        calls: Sequence[Sequence[object]],
        *,
        logs: Path,
        directives: Directives,
        setup: Sequence[str],
        throttle: int,
    ) -> None:
        options = {key.replace("-", "_"): for_exec(value) or True for key, value in directives.items()}
        if len(calls) > 1:
            options["array"] = f"0-{len(calls) - 1}%{min(len(calls), throttle)}"
        executor = _Executor(folder=logs)
        with warnings.catch_warnings(action="ignore"):
            executor.update_parameters(
                additional_parameters=options,
                setup=list(map(for_exec, setup)),
                stderr_to_stdout=True,
                use_srun=False,
                wckey=None,
            )
            self._text = executor.script()
        self._logs, self.script = logs, logs / f".{os.urandom(8).hex()}.sh"
        self._calls = {
            self.script.with_suffix(f".{index}.pkl"): DelayedSubmission(function, *arguments)
            for index, arguments in enumerate(calls)
        }

    def __enter__(self) -> Self:
        self._logs.mkdir(exist_ok=True)
        self.script.write_bytes(os.fsencode(self._text))
        for path, call in self._calls.items():
            call.dump(path)
        return self

    def __exit__(self, *_: object) -> None:
        for path in (self.script, *self._calls):
            path.unlink(missing_ok=True)

    def store_under(self, ids: Sequence[str]) -> None:
        for path, job in zip(self._calls, ids, strict=True):
            path.replace(JobPaths(self._logs, job).submitted_pickle)
        self.script.replace(JobPaths(self._logs, ids[0]).submission_file)
