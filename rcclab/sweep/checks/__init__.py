"""Check for settings that would spoil a sweep without causing an error. `allow` turns a check off by name."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import get_args

from rcclab.sweep import values
from rcclab.sweep.checks import arms, network, primus, secrets, unexpanded, xla
from rcclab.sweep.checks.problem import Problem
from rcclab.sweep.resolve import ResolvedCell, Shared
from rcclab.sweep.tree import Node
from rcclab_analysis.errors import InputError
from rcclab_analysis.results.plan import Allowance

CHECKS: dict[str, Callable[[ResolvedCell, Shared], Iterable[Problem]]] = {
    "secret-in-env": lambda cell, shared: (),  # `run_checks` makes it once, for the whole file.
    "unexpanded": unexpanded.unexpanded,
    "rdma-disabled": network.rdma_disabled,
    "ainic-transport": network.ainic_transport,
    "setting-unread": network.hidden_log,
    "low-nofile": network.low_nofile,
    "autotune-name": xla.autotune_name,
    "autotune-stall": xla.autotune_stall,
    "fp8-moe-autotune": xla.fp8_mixture,
    "xla-flag-case": xla.flag_case,
    "xla-flags-dropped": xla.flags_dropped,
    "empty-quantization": xla.empty_quantization,
    "primus-overwrites": primus.overwrites,
    "primus-data": primus.unshared_data,
    "config-gpu": primus.config_gpu,
    "step-count": arms.step_count,
    "work-differs": arms.work_differs,
    "compile-cache": arms.compile_cache,
    "no-profile": arms.no_profile,
}
ALLOWANCES: tuple[Allowance, ...] = get_args(Allowance)

_PLACEHOLDER = re.compile(r"<FILL[A-Za-z0-9_]*")
_MOST_SHOWN = 20


def refuse_placeholders(tree: Node) -> None:
    """Call this before reading any value, or a placeholder would be reported as a value of the wrong type."""
    found = ((leaf, match[0]) for leaf in tree.leaves() if (match := _PLACEHOLDER.search(leaf.text())))
    _refuse(
        [leaf.says(f"{name}> is a placeholder. Fill it in, or pass --set {leaf.path}=VALUE.") for leaf, name in found]
    )


def read_allowed(root: Node) -> set[str]:
    return {values.choice(item, list(dict.fromkeys((*CHECKS, *ALLOWANCES)))) for item in root["allow"].items()}


def run_checks(cells: Sequence[ResolvedCell], shared: Shared) -> tuple[str, ...]:
    """Raise one error that holds every fatal finding, or else return the warnings."""
    allowed = read_allowed(shared.root)
    problems = [("secret-in-env", problem) for problem in secrets.secrets_in(shared)]
    for name, check in CHECKS.items():
        problems += [(name, problem) for cell in cells if name not in allowed for problem in check(cell, shared)]
    found = {
        problem.node.says(with_way_out(problem.message, name)): problem.fatal
        for name, problem in problems
        if name not in allowed
    }
    _refuse([message for message, fatal in found.items() if fatal])
    return tuple(found)


def with_way_out(message: str, check: str) -> str:
    return f"{message} If you mean it, add 'allow: [{check}]' or --allow {check}."


def _refuse(messages: list[str]) -> None:
    if len(messages) > _MOST_SHOWN:
        messages = [*messages[:_MOST_SHOWN], f"... and {len(messages) - _MOST_SHOWN} more"]
    if messages:
        raise InputError("\n".join(messages))
