"""Write down a rank's state before its run is ended, within a couple of seconds."""

import os
import shutil
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from rcclab.host import commands
from rcclab.host.processes import ProcessReader, Stat, file_limit, pid_inside, read_stats, trainers

_TAIL_BYTES = 16_000
_TAIL_LINES = 40
_CPU_WINDOW = 0.3
_STACK_SECONDS = 1.5
_MOST_PROCESSES = 16
_MOST_THREADS = 12


def gather_evidence(title: str, processes: Sequence[Stat], reader: ProcessReader, log: Path) -> str:
    """Return the text of a rank's evidence file."""
    shown = sorted(processes, key=lambda process: -process.resident_pages)[:_MOST_PROCESSES]
    with ThreadPoolExecutor(2 * _MOST_PROCESSES) as pool:
        stacks = {process.id: pool.submit(_stacks, process.id, reader) for process in trainers(shown)}
        descriptions = list(pool.map(lambda process: _describe(process, reader), shown))
    sections = [title, *(descriptions or ["The workload has no process left."])]
    sections += [f"Python stacks of process {pid}:\n{text.result()}" for pid, text in stacks.items()]
    return "\n\n".join([*sections, f"The end of {log.name}:\n{log_tail(log)}"]) + "\n"


def _describe(process: Stat, reader: ProcessReader) -> str:
    tasks = f"/proc/{process.id}/task"
    before = {thread.id: thread.cpu_seconds for thread in read_stats(tasks)}
    time.sleep(_CPU_WINDOW)
    threads = read_stats(tasks)
    share = {thread.id: (thread.cpu_seconds - before.get(thread.id, 0)) / _CPU_WINDOW for thread in threads}
    threads.sort(key=lambda thread: (-share[thread.id], thread.state == "S"))
    lines = [
        f"Process {process.id} ({process.name}): state {process.state}, {len(threads)} threads, "
        f"open files {reader.open_files(process.id) or '?'} of {file_limit(process.id) or '?'}"
    ]
    lines += [
        f"  thread {thread.id} ({thread.name}): state {thread.state}, CPU {min(share[thread.id], 1):.0%}"
        for thread in threads[:_MOST_THREADS]
    ]
    return "\n".join(lines)


def _stacks(pid: int, reader: ProcessReader) -> str:
    dump = ["dump", "--nonblocking", "--pid"]
    said = "py-spy is not installed: `pip install py-spy` beside rcclab, or in the image"
    if tool := shutil.which("py-spy", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"):
        try:
            done = commands.attempt([tool, *dump, str(pid)], timeout=_STACK_SECONDS)
        except commands.CommandTimeoutError:
            return "py-spy did not answer in time"
        if done.returncode == 0:
            return _frames(done.stdout)
        said = commands.complaint(done).partition("\n")[0]
    inside = reader.run_inside(["py-spy", *dump, str(pid_inside(pid))], _STACK_SECONDS)
    return _frames(inside.decode()) if inside else said


def _frames(text: str) -> str:
    """Leave out the command line that py-spy starts with: a launcher may have put a secret there."""
    return text[max(text.find("\nThread "), 0) :].strip()


def log_tail(log: Path) -> str:
    with suppress(OSError), log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
        return "\n".join(file.read(_TAIL_BYTES).decode(errors="replace").splitlines()[-_TAIL_LINES:])
    return "(it cannot be read)"
