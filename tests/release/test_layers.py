"""A unit imports only from the groups below its own, as docs/architecture.md lists them."""

import ast
import graphlib
import subprocess
import sys

import pytest

from support.images import CHECKOUT

LAYERS = {
    "rcclab": [
        "__init__ __main__",
        "cli",
        "api nightly bisection",
        "control",
        "jobs",
        "cell doctor",
        "preflight",
        "rank",
        "sweep scheduler runtimes proof",
        "demo workloads overlay protocol",
        "profiling",
        "host launch units version",
    ],
    "rcclab_analysis": [
        "__init__",
        "notebook",
        "render",
        "plots",
        "report",
        "diagnosis history",
        "logs traces verdict",
        "results stats grid",
        "wording gpus errors",
    ],
}
ORDER = [[f"{package}.{unit}" for unit in group.split()] for package, groups in LAYERS.items() for group in groups]
DEPTH = {unit: depth for depth, group in enumerate(ORDER) for unit in group}
SOURCES = {
    ".".join(path.relative_to(root.parent).with_suffix("").parts): path
    for root in (CHECKOUT / "rcclab", CHECKOUT / "analysis/rcclab_analysis")
    for path in root.rglob("*.py")
}


def unit(module):
    return ".".join(module.split(".")[:2])


def imports(module):
    """The project's modules that one imports, in functions and for type checking too."""
    for node in ast.walk(ast.parse(SOURCES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            choices = [(f"{node.module}.{alias.name}", node.module) for alias in node.names]
        else:
            choices = [(alias.name,) for alias in node.names] if isinstance(node, ast.Import) else []
        for names in choices:
            yield from [one for name in names for one in (name, f"{name}.__init__") if one in SOURCES][:1]


def test_every_import_goes_down():
    crossings = [(module, other) for module in SOURCES for other in imports(module) if unit(module) != unit(other)]
    assert len(crossings) > 100
    assert [(module, other) for module, other in crossings if DEPTH[unit(other)] <= DEPTH[unit(module)]] == []


def test_no_modules_import_each_other():
    order = graphlib.TopologicalSorter({module: set(imports(module)) for module in SOURCES}).static_order()
    assert set(order) == set(SOURCES)


def test_few_modules_lie_outside_the_folders():
    assert len([module for module in SOURCES if module.count(".") == 1 and "__" not in module]) <= 12


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import rcclab.cli; rcclab.cli.build_parser([])", "msgspec numpy yaml rich google.protobuf"),
        ("import rcclab.rank.agent, rcclab.rank.leftovers", "numpy pandas scipy google.protobuf"),
        ("from rcclab_analysis import *; import rcclab_analysis.plots", "rcclab"),
    ],
    ids=["help", "agent", "analysis"],
)
def test_what_is_not_loaded(code, unwanted):
    loaded = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert not set(unwanted.split()) & set(loaded.split())
