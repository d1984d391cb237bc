"""Make a sweep of the arguments of `rcclab run`, with the text of the file that would give the same sweep."""

import itertools
import math
import re
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

import yaml

from rcclab.host import logins
from rcclab.sweep import Sweep, completed, resolve
from rcclab.sweep.arms import MAX_ARMS
from rcclab.sweep.env import NAME
from rcclab.sweep.grids import arm_slug, slug
from rcclab.sweep.parsing import check_characters
from rcclab.sweep.tree import Node, Place
from rcclab.sweep.words import RUN_VARIABLES
from rcclab.workloads.torchrun import ALIASES
from rcclab_analysis.errors import InputError

_SLOT = re.compile(r"(?<!\$)\{([A-Za-z_]\w*)\}")
"""`${NAME}` is left to a shell in the command, which has the variable too."""
_TORCHRUN = re.compile(r"(^|[\s/])(torchrun|torch\.distributed\.run)($|\s)")


def from_command(
    command: Sequence[str],
    vary: Sequence[str],
    nodes: str,
    steps: str | None,
    overrides: Sequence[str] = (),
    allow: Sequence[str] = (),
) -> Sweep:
    varied = _varied(vary)
    words = [_word(word, varied) for word in command]
    script = next((word for word in command if re.fullmatch(r"[\w./-]+\.(py|sh)", word)), command[0])
    keys = {
        "name": _node(slug(PurePosixPath(script).stem or "run"), "the command"),
        "relative_to": _node(str(Path.cwd()), "the current folder"),
        "arms": _node(_arms(varied), "--vary"),
        "workload": _node({"command": words} | ({"steps": _node(steps, "--steps")} if steps else {}), "the command"),
        "cells": _node([{"nodes": nodes}], "--nodes"),
    }
    if not varied:
        keys["retries"] = _node("0", "the command")
    if any(map(_TORCHRUN.search, command)):  # Or each node would train alone.
        keys["env"] = _node({alias: {"expand": f"${name}"} for alias, name in ALIASES.items()}, "the command")
    root = completed(_node(keys, "rcclab run"), overrides, allow)
    if root["relative_to"].value != keys["relative_to"].value:
        raise root["relative_to"].error("`rcclab run` starts from the current folder. Change to the one that you mean.")
    text = yaml.safe_dump(_plain(root), sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)
    return resolve(root, Path("sweep.yaml"), text).with_launch(login_files=())


def _varied(settings: Sequence[str]) -> dict[str, list[str]]:
    varied: dict[str, list[str]] = {}
    for setting in map(logins.conceal, settings):
        name, equals, text = setting.partition("=")
        if not (equals and NAME.fullmatch(name)):
            raise InputError("--vary takes a variable's name and its values, such as MB=1,25.")
        if name in varied:
            raise InputError(f"--vary {name} is given twice. List all its values in one.")
        varied[name] = [value.replace("\\,", ",") for value in re.split(r"(?<!\\),", text)]
        if len(set(varied[name])) < len(varied[name]):
            raise InputError(f"--vary {name} has a value twice. Remove one; for more runs, add --set pairs=N.")
    if (count := math.prod(map(len, varied.values()))) > MAX_ARMS:
        raise InputError(f"--vary gives {count:,} arms, more than the limit of {MAX_ARMS}. Shorten a list.")
    return varied


def _arms(varied: dict[str, list[str]]) -> dict[str, object]:
    arms: dict[str, object] = {}
    for values in itertools.product(*varied.values()):
        env = dict(zip(varied, values, strict=True))
        name = "-".join(f"{variable}={arm_slug(value)}" for variable, value in env.items()) or "base"
        while name in arms:  # Two values may be shortened alike.
            name += "+"
        arms[name] = {"env": env} if env else {}
    return arms


def _word(word: str, varied: Collection[str]) -> object:
    known = {*varied, *RUN_VARIABLES}
    for name in set(_SLOT.findall(word)) - known:
        if meant := next((one for one in varied if one.lower() == name.lower()), None):
            raise InputError(f"the command has {{{name}}}, and --vary names {meant}. Write them the same way.")
    if known.isdisjoint(_SLOT.findall(word)):
        return word
    return {"expand": _SLOT.sub(lambda slot: f"${slot[0]}" if slot[1] in known else slot[0], word.replace("$", "$$"))}


def _node(value: object, label: str) -> Node:
    """Make the tree that a file would give. An error in it names the argument."""
    place = Place(label, Path.cwd())
    if isinstance(value, dict):
        return Node({key: _node(child, label) for key, child in value.items()}, place)
    if isinstance(value, list):
        return Node(tuple(_node(child, label) for child in value), place)
    if isinstance(value, Node):
        return value
    check_characters(str(value), lambda _: place)
    return Node(logins.conceal(str(value)), place, quoted=True)


def _plain(node: Node) -> object:
    if isinstance(node.value, dict):
        return {key: _plain(child) for key, child in node.value.items()}
    if isinstance(node.value, tuple):
        return [_plain(child) for child in node.value]
    return node.value if node else None
