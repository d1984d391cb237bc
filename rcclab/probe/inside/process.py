"""One process's report, and the thread that answers the agent's questions.

The files in the shared folder are `NAME.json` (the report), `NAME.ask` (a pipe for questions), `NAME.NUMBER.answer`,
`NAME.stacks`, and `steps`, to which every process appends a line for each step of its optimizer.
"""

from __future__ import annotations

import _thread
import faulthandler
import json
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from . import facts, libraries, lines, pytorch
from .whereabouts import whereabouts

_LOOKED_AT_STEPS = 3
"""A library may be loaded after the first step, and some trainers reset the counter of peak memory."""
_MOST_LOSSES = 10_000
_EXIT_SECONDS = 60


class Process:
    def __init__(self, folder: str, settings: dict[str, Any], forked_from: Process | None = None) -> None:
        self._folder, self._settings = folder, settings
        self._name = f"{os.getpid()}-{time.time_ns()}"
        self._path = os.path.join(folder, self._name)
        self._is_helper: bool = bool(forked_from and (forked_from._is_helper or "role" in forked_from.report))
        self._first_env: dict[str, str | None] = (
            forked_from._first_env if forked_from else {name: os.environ.get(name) for name in settings["watched"]}
        )
        self._children_faults = lines.children_faults()
        self._lock, self._finished = _thread.RLock(), _thread.allocate_lock()
        self._main_thread = _thread.get_ident()
        self._steps = self._lines = 0
        self._losses: list[Any] = []
        self._steps_file = -1
        self.report: dict[str, Any] = {
            "name": self._name,
            "pid": os.getpid(),
            "parent": os.getppid(),
            "born": time.time(),
            "program": facts.program(),
            "forked": forked_from is not None,
        }
        self._stacks = _open(f"{self._path}.stacks", os.O_WRONLY | os.O_APPEND)
        faulthandler.register(settings["signal"], self._stacks)
        os.mkfifo(f"{self._path}.ask")
        self._questions = _open(f"{self._path}.ask", os.O_RDWR)
        self._opened = {descriptor: os.fstat(descriptor) for descriptor in (self._stacks, self._questions)}
        self._save()
        _thread.start_new_thread(self._listen, ())

    def close(self) -> None:
        """Close what a fork has inherited. The agent knows that a process has ended when nobody reads its pipe."""
        faulthandler.unregister(self._settings["signal"])
        for descriptor in filter(self._is_open, self._opened):
            os.close(descriptor)

    def stepped(self, seconds: float | None, loss: Any) -> None:
        """An optimizer has made a step."""
        if self._is_helper:
            return
        self._steps += 1
        if self._steps <= _MOST_LOSSES:
            self._losses.append(loss)
        self._made(self._steps, lambda: "optimizer")
        took = "-" if seconds is None else f"{seconds:.6f}"
        if not self._is_open(self._steps_file):
            self._steps_file = _open(os.path.join(self._folder, "steps"), os.O_WRONLY | os.O_APPEND)
            self._opened[self._steps_file] = os.fstat(self._steps_file)
        os.write(self._steps_file, f"{self._name} {self._steps} {took}\n".encode())

    def printing(self, number: int | None, text: str, in_step: bool) -> None:
        """The line of step `number` is about to be written, or with None a success marker."""
        if self._is_helper or (number is None and "role" in self.report):
            return
        self._lines += number is not None
        if number is not None and self._lines <= 2 and (self._steps or in_step):
            offset = self._steps + in_step - number
            agrees = self._lines == 1 or self.report.get("line_offset") == offset
            self.report["line_offset"] = offset if agrees else None
        if not self._steps:
            self._made(self._lines, lambda: self.report.get("role") or lines.role(text, self._children_faults))

    def exiting(self) -> None:
        """Have the thread finish the report, since reading the losses from a device that hangs never returns."""
        if self.report["pid"] == os.getpid() and (not self.report["forked"] or "role" in self.report):
            self.report["ended"], self.report["raised"] = time.time(), hasattr(sys, "last_value")
            if not self._is_open(self._questions):
                self._answer("finish")
            elif self._finished.acquire(False):
                self._ask_self("finish")
                self._finished.acquire(timeout=_EXIT_SECONDS)

    def _look(self) -> None:
        """Add to the report what is true of this process now. A trainer is described as at its first steps."""
        if self.report["forked"] and "role" not in self.report:
            return  # Such as a data loader's worker.
        with self._lock:
            report = self.report
            if "env" not in report or not (report.get("role") or report.get("world")):
                report.update(facts.first_look(self._first_env))
            if self._count <= _LOOKED_AT_STEPS:
                known = {library["path"]: library for library in report.get("libraries") or ()}
                found = {library["path"]: library for library in libraries.mapped(self._settings["libraries"])}
                report["libraries"] = list({**found, **known}.values())
            report["world"] = report.get("world") or facts.world()
            report["peak_memory"] = max(facts.peak_memory() or 0, report.get("peak_memory") or 0) or None
            report["steps"], report["captured"] = self._count, pytorch.Seen.captured
            self._save()

    def _identify(self) -> None:
        """Hash the libraries. They are large, so the trainer does not wait for this."""
        for library in self.report.get("libraries") or ():
            if "sha256" not in library:
                found = libraries.identify(library["path"], self._folder)
                with self._lock:
                    library.update(found)
                    self._save()

    def _read_losses(self) -> None:
        """It waits for the device, so the timed steps must be over."""
        if self._losses:
            losses = pytorch.read_losses(self._losses[:])
            with self._lock:
                self.report["losses"] = losses
                self._save()

    @property
    def _count(self) -> int:
        return max(self._steps, self._lines)

    def _made(self, count: int, role: Callable[[], str]) -> None:
        if count <= _LOOKED_AT_STEPS:
            with self._lock:
                if "role" not in self.report:  # The agent may have looked while it was still starting.
                    self.report.pop("env", None)
                    self.report["first_step"] = time.time()
                self.report["role"] = role()
                self._look()
            if self._is_open(self._questions):
                self._ask_self("identify")
        elif not count & (count - 1):  # At each power of two, so a process that is killed has told of half its steps.
            with self._lock:
                self.report["steps"] = self._count
                self._save()

    def _is_open(self, descriptor: int) -> bool:
        """A script may close all descriptors, and get the same number for a file of its own."""
        with suppress(OSError):
            return os.path.samestat(os.fstat(descriptor), self._opened[descriptor])
        return False

    def _ask_self(self, question: str) -> None:
        os.write(self._questions, json.dumps([None, question, None]).encode() + b"\n")

    def _listen(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # They are meant for the script's threads.
        with suppress(OSError, ValueError), open(self._questions, "rb", buffering=0, closefd=False) as pipe:
            while self._is_open(self._questions):
                number, question, argument = json.loads(pipe.readline())
                try:
                    answer = {"value": self._answer(question, argument)}
                except Exception as error:
                    answer = {"error": repr(error)}
                if number is not None:
                    with suppress(OSError):
                        _write(f"{self._path}.{number}.answer", answer)
                elif question == "finish":  # This process asked, and waits to exit.
                    self._finished.release()

    def _answer(self, question: str, argument: Any = None) -> Any:
        """Return plain data. It runs in the probe's thread."""
        if question == "whereabouts":
            return whereabouts(self._main_thread, deep=argument)
        actions = {
            "look": (self._look, self._identify),
            "identify": (self._identify,),
            "finish": (self._look, self._identify, self._read_losses),
        }
        for action in actions[question]:
            action()
        return None

    def _save(self) -> None:
        _write(f"{self._path}.json", self.report)


def _open(path: str, flags: int) -> int:
    """The agent may be another user than the workload. The folder's parent keeps everybody else out."""
    descriptor = os.open(path, flags | os.O_CREAT)
    with suppress(PermissionError):
        os.fchmod(descriptor, 0o666)
    return descriptor


def _write(path: str, value: Any) -> None:
    with open(_open(f"{path}.new", os.O_WRONLY | os.O_TRUNC), "w") as file:
        file.write(json.dumps(value))
    os.replace(f"{path}.new", path)
