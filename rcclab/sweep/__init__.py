"""Read a sweep file and its cluster profile, check them, and expand them into a plan. Needs no Slurm or network."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from msgspec.structs import replace

from rcclab.host import logins, secrets
from rcclab.sweep import values
from rcclab.sweep.cells import chosen_cells, expand, name_cells
from rcclab.sweep.checks import refuse_placeholders, run_checks
from rcclab.sweep.duplicates import without_duplicates
from rcclab.sweep.keys import check_keys, without_anchors
from rcclab.sweep.launch import make_launch
from rcclab.sweep.overrides import apply_overrides
from rcclab.sweep.parsing import parse_file, read_text
from rcclab.sweep.plan import make_plan
from rcclab.sweep.resolve import read_shared, resolve_cell
from rcclab.sweep.resolved import Sweep
from rcclab.sweep.schema import SWEEP
from rcclab.sweep.site import read_profile
from rcclab.sweep.tree import Node, Place, merge

__all__ = ["Sweep", "completed", "load", "resolve"]

MAX_PROGRAMS = 320_000
"""Cells times arms."""

_REQUIRED = {
    "arms": "arms: {A: {library: stock}, B: {library: ./librccl.so}}",
    "workload": "workload: {command: [python, train.py], steps: 50}",
    "cells": "cells: [{nodes: 2}]",
}


def load(
    path: str | PathLike[str], *, overrides: Sequence[str] = (), only: Sequence[str] = (), allow: Sequence[str] = ()
) -> Sweep:
    """Read a sweep file. `overrides` are `KEY=VALUE` settings, and `only` names the cells to keep.

    Raises InputError, with the file, the line and the likely fix.
    """
    file = values.expand_home(path)
    text = logins.conceal(read_text(file))
    root = completed(parse_file(file, text), overrides, allow)
    if root["relative_to"]:
        root = completed(parse_file(file, text, Path(values.host_path(root["relative_to"]))), overrides, allow)
    return resolve(root, file, text, only)


def resolve(root: Node, file: Path, text: str, only: Sequence[str] = ()) -> Sweep:
    """Expand the `completed` keys of `file`, whose text is kept with the results."""
    refuse_placeholders(root)
    profile_files: list[Path] = []
    profile = read_profile(root["cluster"], profile_files)
    refuse_placeholders(profile)
    shared = read_shared(root, profile)
    secrets.declare(shared.secrets)
    entries = expand(root["cells"])
    if (count := len(entries) * len(shared.arms)) > MAX_PROGRAMS:
        problem = f"{len(entries):,} cells of {len(shared.arms)} arms make {count:,} combinations"
        raise root["cells"].error(f"{problem}, more than the limit of {MAX_PROGRAMS:,}. Split the sweep.")
    cells = [resolve_cell(entry, shared) for entry in entries]
    cells, duplicates = (cells, []) if values.flag(root["same_library"]) else without_duplicates(cells)
    names = name_cells(entries, [cell.model for cell in cells])
    plan, launch = make_plan(shared, cells, names, file.stem), make_launch(shared, cells)
    if any(logins.names_in(leaf.text()) for tree in (root, profile) for leaf in tree.leaves()):
        launch = replace(launch, login_files=tuple(map(str, (file.resolve(), *profile_files))))
    chosen = chosen_cells(only, names, entries)
    warnings = (*duplicates, *run_checks(cells, shared))
    # A comment, or a value that --set replaces, may hold a secret that no check has seen.
    whole = Sweep(plan=plan, launch=launch, text=secrets.hidden(text), warnings=warnings)
    kept = [index for index, name in enumerate(names) if name in chosen]
    return whole.select(cells=kept).with_plan(left_out=tuple(sorted(set(names) - chosen)))


def completed(root: Node, overrides: Sequence[str], allow: Sequence[str]) -> Node:
    """Return the keys with `--set` and `--allow` applied, once they are known to be a sweep's."""
    if not root:
        raise root.error("the file is empty. A sweep needs arms, workload and cells; 'rcclab init' writes one.")
    if not isinstance(root.value, dict):
        raise root.error("not a sweep: expected the keys arms, workload and cells. 'rcclab init' writes one.")
    if "built_models" in root.value:
        raise root.error("this is a madengine manifest. Make a sweep of it with 'rcclab init --from-manifest'.")
    root = apply_overrides(without_anchors(root), [logins.conceal(setting) for setting in overrides])
    if allow:
        given = [Node(name, Place("--allow", root.place.folder)) for name in allow]
        root = merge(root, Node({"allow": Node((*root["allow"].items(), *given), root.place)}, root.place))
    check_keys(root, SWEEP)
    for key, example in _REQUIRED.items():
        if not root[key]:
            raise root[key].error(f"this key is required. Add it, such as: {example}")
    return root
