"""The `workload` key: read it, and have its kind build the command."""

import os
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from rcclab.sweep import values
from rcclab.sweep.primus_configs import read_config
from rcclab.sweep.tree import Node, merge
from rcclab.sweep.words import is_expand, read_argv, read_word
from rcclab.workloads import KINDS, primus
from rcclab.workloads.spec import COMMON_KEYS, Command, ConfigFile, Target, Workload, WorkloadError
from rcclab_analysis.errors import InputError


def merged_workload(shared: Node, own: Node) -> Node:
    """Merge a cell's or an arm's workload into the one it inherits. Another kind inherits nothing: its keys differ."""
    if not own:
        return shared
    if own["kind"] and _kind(own) != _kind(shared):
        return own
    if own["config"]:  # The sweep's labels describe the sweep's config, and would mislabel this row.
        shared = shared.without("model", "precision")
    return merge(shared, own)


def settings_of(node: Node, prefix: str = "") -> dict[str, Node]:
    """Flatten a workload to its values by dotted key, such as `overrides.attention`, without its env."""
    found: dict[str, Node] = {}
    for key, child in node.entries().items():
        if prefix or key != "env":
            nested = isinstance(child.value, dict) and not is_expand(child)
            found |= settings_of(child, f"{prefix}{key}.") if nested else {prefix + key: child}
    return found


def _kind(node: Node) -> str:
    return values.choice(node["kind"], list(KINDS)) if node["kind"] else "command"


def read_workload(node: Node, on_host: bool) -> Workload:
    """With `on_host` there is no image, so a folder is the host's and relative to the sweep file."""
    kind = _kind(node)
    for key, child in node.entries().items():
        if child and key not in (*COMMON_KEYS, *KINDS[kind].keys):
            takers = " or ".join(name for name, other in KINDS.items() if key in other.keys)
            raise child.error(f"kind {kind} does not take this key. Remove it, or set kind to {takers}.")
    folder = values.host_path if on_host else values.line
    return Workload(
        kind=kind,
        model=values.prose(node["model"]),
        precision=values.optional(node["precision"], values.line),
        steps=values.optional(node["steps"], values.count),
        warmup=values.count(node["warmup"], 0) if node["warmup"] else None,
        step_pattern=values.optional(node["step_pattern"], _step_pattern),
        success=values.lines(node["success"]),
        workdir=values.optional(node["workdir"], folder) or (str(node.place.folder) if on_host else None),
        command=read_argv(node["command"]),
        args=read_argv(node["args"]),
        python=values.optional(node["python"], values.line),
        config=values.optional(node["config"], values.line),
        overrides=_overrides(node["overrides"]),
        framework=values.choice(node["framework"], list(primus.STEP_SETTINGS)) if node["framework"] else None,
        suite=values.choice(node["suite"], primus.SUITES) if node["suite"] else None,
        sizes=tuple(values.size(item) for item in node["sizes"].items()),
    )


def in_checkout(node: Node, workload: Workload) -> Workload:
    """Make the workload's folder one inside its arm's source."""
    folder = os.path.normpath(values.optional(node["workdir"], values.line) or ".")
    if folder.startswith(("/", "~", "$")) or folder.split("/")[0] == "..":
        raise node["workdir"].error(
            "an arm with a source starts in its checkout. Give a folder inside the repository, such as examples/gpt."
        )
    return replace(workload, workdir=folder)


def with_config_file(node: Node, workload: Workload, folders: Mapping[str, str]) -> Workload:
    """Read the workload's Primus config, if this host has it. `folders` maps a rank's paths to this host's folders."""
    if not workload.config:
        return workload
    inside = Path(os.path.normpath(Path(workload.workdir or primus.ROOT, workload.config)))
    for folder in sorted(folders, key=len, reverse=True):
        if inside.is_relative_to(folder):
            path = folders[folder] / inside.relative_to(folder)
            return replace(workload, config_file=_config_file(node["config"], path))
    return workload


def _config_file(node: Node, path: Path) -> ConfigFile:
    try:
        if config := read_config(path):
            return config
        problem = f"{path} names no framework under modules.pre_trainer or modules.post_trainer."
    except InputError as error:
        problem = str(error)
    raise node.error(f"{problem} 'rcclab configs' lists the configs that Primus ships.")


def build_command(node: Node, workload: Workload, target: Target) -> Command:
    try:
        return KINDS[workload.kind].build(workload, target)
    except WorkloadError as error:
        raise node[error.key].error(str(error)) from None


def smoke_argv(smoke: Node, node: Node, workload: Workload, target: Target) -> tuple[str, ...] | None:
    if not smoke:
        return None
    steps = values.count(smoke)
    if not KINDS[workload.kind].sets_steps:
        raise smoke.error(f"rcclab cannot set the step count of kind {workload.kind}. Remove smoke.")
    return build_command(node, replace(workload, steps=steps), target).argv


def _step_pattern(node: Node) -> str:
    from rcclab_analysis.logs.patterns import check_step_pattern

    text = node.text().rstrip("\n")
    try:
        check_step_pattern(text)
    except InputError as error:
        raise node.error(str(error)) from None
    return text


def _overrides(node: Node) -> dict[str, str]:
    """Flatten nested mappings to dotted keys. `null` is passed on as text, since the frameworks parse it."""
    found: dict[str, str] = {}
    for key, child in node.entries().items():
        if not key or key.startswith("-") or "=" in key or " " in key:
            raise child.error("expected 'key: value', with no dashes or equals sign in the key.")
        if isinstance(child.value, dict) and not is_expand(child):
            found |= {f"{key}.{name}": value for name, value in _overrides(child).items()}
        elif isinstance(child.value, tuple):
            found[key] = f"[{','.join(values.texts(child))}]"
        else:
            found[key] = read_word(child)
    return found
