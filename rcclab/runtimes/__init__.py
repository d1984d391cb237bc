"""The ways to start a rank's workload. Each is a module here with a `RUNTIME`."""

import importlib

from rcclab.runtimes.base import Runtime


def runtime_named(name: str) -> Runtime:
    runtime: Runtime = importlib.import_module(f"rcclab.runtimes.{name}").RUNTIME
    return runtime
