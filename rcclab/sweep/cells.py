"""Multiply the `cells` list out, name each cell, and pick those that `--only` asks for."""

import fnmatch
import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from rcclab.sweep import values
from rcclab.sweep.env import Env
from rcclab.sweep.grids import EnvGrid, axis, short_hash, slug
from rcclab.sweep.tree import Node, suggest
from rcclab_analysis.errors import InputError

MAX_CELLS = 10_000
MAX_NODES = 100_000


@dataclass(frozen=True)
class CellEntry:
    """One combination of the lists in one item of `cells`."""

    node: Node
    nodes: int
    env: Env


def expand(cells: Node) -> list[CellEntry]:
    if not (isinstance(cells.value, tuple) and cells.value):
        fix = "Start each cell with a dash: '- {nodes: 2}'."
        raise cells.error(f"the list is empty. {fix}") if cells.value == () else cells.wrong("a list of cells", fix)
    entries: list[CellEntry] = []
    for node in cells.items():
        if not isinstance(node.value, dict):
            raise node.wrong("a mapping such as {nodes: 2}")
        counts = [values.count(item, 1, MAX_NODES) for item in axis(node["nodes"], "cell")] if node["nodes"] else [1]
        grid = EnvGrid(node["env"], "cell")
        if len(entries) + len(counts) * grid.size > MAX_CELLS:
            raise node.error(f"this multiplies out to more than the limit of {MAX_CELLS:,} cells. Split the sweep.")
        entries += [CellEntry(node, nodes, env) for nodes, env in itertools.product(counts, grid)]
    return entries


def name_cells(entries: Sequence[CellEntry], models: Sequence[str]) -> list[str]:
    """Name each cell from its own settings. History is keyed by name, so adding a cell must not rename the others."""
    wanted = [_own_name(entry, model) for entry, model in zip(entries, models, strict=True)]
    times = Counter(wanted)
    taken: dict[str, Node] = {}
    for entry, name in zip(entries, wanted, strict=True):
        if given := entry.node["name"]:
            if name in taken:
                raise given.error(f"the cell at {taken[name].place.label} is also named {name!r}. Rename one.")
            taken[name] = given
    names, repeats = [], Counter[str]()
    for entry, name in zip(entries, wanted, strict=True):
        if not entry.node["name"]:
            if times[name] > 1 and entry.node["workload"]:
                name += "-" + _digest(entry.node["workload"])
            stem = name
            while name in taken:
                repeats[stem] += 1
                name = f"{stem}-{repeats[stem] + 1}"
            taken[name] = entry.node
        names.append(name)
    return names


def _own_name(entry: CellEntry, model: str) -> str:
    node = entry.node
    if node["name"]:
        parts = [values.line(node["name"]), f"{entry.nodes}n" if isinstance(node["nodes"].value, tuple) else ""]
        shown = [name for name in entry.env if isinstance(node["env"][name].value, tuple)]
    else:
        parts, shown = [slug(model) if node["workload"] else "", f"{entry.nodes}n"], list(entry.env)
    return "-".join(filter(None, [*parts, *(f"{name}={slug(entry.env[name].shown)}" for name in sorted(shown))]))


def _digest(workload: Node) -> str:
    return short_hash(repr(sorted((leaf.path.removeprefix(workload.path), leaf.text()) for leaf in workload.leaves())))


def chosen_cells(only: Sequence[str], names: Sequence[str], entries: Sequence[CellEntry] = ()) -> set[str]:
    """Return the cells that `--only` names: exactly, by their item's name in the file, or by a glob.

    With no `only`, that is all of them. A stored sweep has no `entries`, so there an item is known by the names that it
    multiplied out to, such as NAME-2n.
    """
    items = {name: entry.node["name"].value for name, entry in zip(names, entries, strict=False)}
    chosen: set[str] = set()
    for wanted in only:
        found = [name for name in names if wanted in (name, items.get(name))]
        found = found or fnmatch.filter(names, wanted) or ([] if entries else fnmatch.filter(names, f"{wanted}-*"))
        if not found:
            raise InputError(f"--only {wanted}: no cell has this name. {suggest(wanted, names)}")
        chosen.update(found)
    return chosen or set(names)
