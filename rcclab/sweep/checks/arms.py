"""Checks that the arms of a cell can be compared with each other."""

import itertools
import re
from collections.abc import Iterator

from rcclab.sweep import values
from rcclab.sweep.checks.finding import Finding
from rcclab.sweep.resolve import ResolvedArm, ResolvedCell, Shared
from rcclab.sweep.tree import Node

_STEP_COUNT = re.compile(r"(M_|PRIMUS_)?((MAX|NUM|TOTAL)_)?(TRAIN(ING)?_)?(STEPS|ITERS|ITERATIONS)")
_WORK = re.compile(
    r"(M_|TRAINING_)?((PER_DEVICE|GLOBAL|LOCAL)_)?(TRAIN_)?"
    r"(BATCH_SIZE|MAX_TARGET_LENGTH|SEQ_LEN(GTH)?|GRADIENT_ACCUMULATION_STEPS)"
)
_CACHES = ("JAX_COMPILATION_CACHE_DIR", "M_JAX_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")


def step_count(cell: ResolvedCell, shared: Shared) -> Iterator[Finding]:
    problem = "the arms would run different numbers of steps, and step time drifts during a run."
    for node, _ in _differing(cell, _STEP_COUNT):
        yield Finding(node, f"{problem} Set the count once, for all arms.")


def work_differs(cell: ResolvedCell, shared: Shared) -> Iterator[Finding]:
    for node, name in _differing(cell, _WORK):
        problem = f"the arms differ in {name.lower()}, and a row whose arms do different work in a step is invalid."
        yield Finding(node, f"{problem} Set it once, for all arms.", fatal=False)


def _differing(cell: ResolvedCell, names: re.Pattern[str]) -> Iterator[tuple[Node, str]]:
    """Yield where an arm makes one of these settings differ from the baseline's, and the setting's name."""
    baseline = _numbers(cell.baseline, names)
    for arm in cell.arms[1:]:
        own = _numbers(arm, names)
        for name, source in sorted({key for key, _ in own.items() ^ baseline.items()}):
            setters = (arm.entry, cell.baseline.entry)
            typed = (one.env[source].node if source in one.env else None for one in setters)
            yield next((node for node in typed if node is not None), arm.entry.workload or arm.entry.node), name


def _numbers(arm: ResolvedArm, names: re.Pattern[str]) -> dict[tuple[str, str], str]:
    """Find settings by name in an arm's own variables and in its command. Keys are (setting, variable or "")."""
    found = {(name, name): variable.shown for name, variable in arm.env.items() if names.fullmatch(name)}
    texts = {
        name: variable.shown for name, variable in arm.env.items() if " " in variable.shown or "=" in variable.shown
    }
    for source, text in (texts | {"": " ".join(arm.command.argv)}).items():
        for word, value in itertools.pairwise(re.split(r"[=\s]+", text)):
            name = re.sub(r"[-.]", "_", word.lstrip("-")).upper()
            if value[:1].isdigit() and names.fullmatch(name):
                found[name, source] = value
    return found


def no_profile(cell: ResolvedCell, shared: Shared) -> Iterator[Finding]:
    if values.flag(shared.root["explain"]) and not cell.baseline.profile:
        problem = "only a cell whose runs make at least 3 training steps can be profiled, and one of these cannot."
        yield Finding(shared.root["explain"], f"{problem} Its rows will get no reason.", fatal=False)


def compile_cache(cell: ResolvedCell, shared: Shared) -> Iterator[Finding]:
    for name in _CACHES:
        found = cell.values_of(name)
        shareable = [folder for _, folder in found if "RCCLAB_SCRATCH" not in folder]
        if 0 < len(found) < len(cell.arms):
            yield Finding(found[0][0], "only some arms have this compile cache. Give each its own folder, or none.")
        elif len(set(shareable)) < len(shareable):
            problem = "the arms share this compile cache, so one runs what the other compiled."
            yield Finding(found[0][0], f"{problem} Give each its own folder, or none.", fatal=False)
