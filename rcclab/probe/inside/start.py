"""Start the probe in this process, and again in each of its forks."""

from __future__ import annotations

import atexit
import functools
import json
import os
import sys
from typing import Any

from .guard import harmless
from .lines import StepLines
from .process import Process
from .pytorch import TorchHooks


class Probe:
    """Passes what the hooks see to the current `Process`, and in a profiled run to the tracer."""

    def __init__(self, here: str, settings: dict[str, Any]) -> None:
        self._folder, self._settings = os.path.join(here, "processes"), settings
        self._process = Process(self._folder, settings) if settings["reports"] else None
        self.hooks = TorchHooks(self._stepped)
        self._tracing = None
        if trace := settings["trace"]:
            from .tracing import Tracing

            self._tracing = Tracing(os.path.join(here, "..", "..", "traces"), trace["skip"], trace["steps"])

    def _stepped(self, seconds: float | None, loss: Any) -> None:
        if self._process:
            self._process.stepped(seconds, loss)
        if self._tracing:
            self._tracing.stepped()

    def printing(self, number: int | None, text: str) -> None:
        if self._process:
            self._process.printing(number, text, self.hooks.in_step)

    @harmless
    def printed(self, steps: int) -> None:
        if self._tracing:
            self._tracing.printed(steps)

    @harmless
    def forked(self) -> None:
        parent, self._process = self._process, None
        if parent:
            parent.close()
            self._process = Process(self._folder, self._settings, parent)

    @harmless
    def exiting(self) -> None:
        if self._process:
            self._process.exiting()


def start(here: str) -> None:
    with open(os.path.join(here, "settings.json"), "rb") as file:
        settings = json.load(file)
    probe = Probe(here, settings)
    os.register_at_fork(after_in_child=probe.forked)
    atexit.register(probe.exiting)
    _call_before_os_exit(probe)
    sys.meta_path.insert(0, probe.hooks)
    lines = StepLines(settings["step_pattern"], settings["markers"], probe.printing, probe.printed)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        lines.watch(stream)


def _call_before_os_exit(probe: Probe) -> None:
    """`os._exit` skips `atexit`. Forked trainers end so, and so do scripts whose clean-up would hang."""
    leave = os._exit

    @functools.wraps(leave)
    def _exit(status: int) -> Any:
        if status == 0:
            probe.exiting()
        leave(status)

    _exit.__module__ = "os"  # So that it can be pickled.
    os._exit = _exit
