"""How each framework is told to trace a few steps on every rank, into the run's scratch folder. This is pure."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rcclab.launch import Profile, Program
from rcclab_analysis.results.steps import FULL_WARMUP, default_warmup

TRACED_STEPS = 4
"""Traces are large: a step of even a small model takes megabytes on each rank."""
_LEAST_SKIPPED = 3
"""The first steps compile, and a profiler needs one more step to warm up in."""
_SCRATCH = "$RCCLAB_SCRATCH"
_USUAL_GPUS = 8


class _Window(NamedTuple):
    skip: int
    steps: int
    ranks: int


def profile_of(
    argv: Sequence[str], framework: str | None, *, steps: int | None, warmup: int | None, nodes: int, gpus: int
) -> Profile | None:
    """Return how to profile a command, or None if its runs are too short.

    `framework` is MaxText or one of Primus's, whose commands end in `key=value` words. The probe traces any other.
    The step count stays as it is, since a learning rate depends on it. The driver ends the run after the trace.
    """
    if warmup is None:
        warmup = default_warmup(steps) if steps else FULL_WARMUP
    skip, traced = max(_LEAST_SKIPPED, warmup), TRACED_STEPS
    if steps:
        skip = max(_LEAST_SKIPPED - 1, min(skip, steps - traced))
        traced = min(traced, steps - skip)
    if traced < 1:
        return None
    if framework not in _SWITCHES:
        return Profile(argv=tuple(argv), skip=skip, steps=traced, hook=True)
    switches = _SWITCHES[framework](_Window(skip, traced, nodes * (gpus or _USUAL_GPUS)))
    words = [f"{key}={value}" for key, value in switches.items()]
    # Primus writes Megatron's traces under its workspace, which no argument can move.
    env = {"PRIMUS_WORKSPACE": _SCRATCH} if framework == "megatron" else {}
    return Profile(
        argv=(*(word for word in argv if word.partition("=")[0] not in switches), *words),
        env=env,
        expanded=tuple(text for text in (*words, *env.values()) if _SCRATCH in text),
        skip=skip,
        steps=traced,
    )


def profiled(program: Program) -> Program:
    """Return what a profiled run starts in the place of `program`."""
    if not (profile := program.profile):
        return program
    # MaxText refuses a key that is set both by an argument and by its variable.
    refused = {f"M_{word.partition('=')[0].upper()}" for word in profile.argv if word not in program.argv}
    return replace(
        program,
        argv=profile.argv,
        env={name: value for name, value in program.env.items() if name not in refused} | profile.env,
        aliases={name: known for name, known in program.aliases.items() if name not in refused},
        expanded=(*program.expanded, *profile.expanded),
    )


def _maxtext(window: _Window) -> dict[str, object]:
    """It starts a step early. The hosts' profilers start at different times, so that step is left out when read."""
    return {
        "profiler": "xplane",
        "skip_first_n_steps_for_profiler": window.skip - 1,
        "profiler_steps": window.steps + 1,
        "upload_all_profiler_results": "true",  # Without it, only the first host is traced.
        "base_output_directory": _SCRATCH,
    }


def _megatron(window: _Window) -> dict[str, object]:
    return {
        "profile": "true",
        "use_pytorch_profiler": "true",
        "profile_step_start": window.skip,
        "profile_step_end": window.skip + window.steps,
        "profile_ranks": f"[{','.join(map(str, range(window.ranks)))}]",
        "torch_profiler_with_stack": "false",
    }


def _torchtitan(window: _Window) -> dict[str, object]:
    """TorchTitan traces the last steps of each period."""
    return {
        "profiling.enable_profiling": "true",
        "profiling.profile_freq": window.skip + window.steps,
        "profiling.profiler_warmup": 1,
        "profiling.profiler_active": window.steps,
        "profiling.save_traces_folder": f"{_SCRATCH}/traces",
    }


_SWITCHES: dict[str | None, Callable[[_Window], dict[str, object]]] = {
    "maxtext": _maxtext,
    "megatron": _megatron,
    "torchtitan": _torchtitan,
}
