"""The reference pages show sweeps that load, and name every key and check."""

import re
from pathlib import Path

import pytest

from rcclab.host.shipped import shipped
from rcclab.sweep import load
from rcclab.sweep.checks import CHECKS
from rcclab.sweep.keys import SWEEP, paths

DOCS = Path(__file__).parents[2] / "docs"
TEXT = "\n".join((DOCS / name).read_text(encoding="utf-8") for name in ("sweep.md", "workloads.md", "clusters.md"))
RUNNING = (DOCS / "running.md").read_text(encoding="utf-8")
SWEEPS = re.findall(r"```yaml\n(.*?)```", TEXT, re.DOTALL)
FIRST_COLUMNS = " ".join(re.findall(r"^\| (`.*?) \|", TEXT + RUNNING, re.MULTILINE))
LISTED = set(re.findall(r"`([^`]+)`", FIRST_COLUMNS))


@pytest.mark.parametrize("text", SWEEPS, ids=range(len(SWEEPS)))
def test_each_sweep_shown_loads_without_a_warning(tmp_path, text):
    (tmp_path / "s.yaml").write_text(text, encoding="utf-8")
    assert load(tmp_path / "s.yaml").warnings == ()


def test_every_key_has_a_row():
    def documented(path):
        same_as = re.sub(r"^(cluster|arms\.\*|cells\.\*)\.(?=\w+\.)", "", path)
        heads_a_table = any(row.startswith(f"{path}.") for row in LISTED)
        return heads_a_table or {path, same_as, same_as.replace("build.", "slurm.")} & LISTED

    assert [path for path in paths(SWEEP) if not documented(path)] == []


def test_every_row_is_a_key():
    assert {row for row in LISTED if row.partition(".")[0] in SWEEP} <= set(paths(SWEEP))


def test_every_check_example_and_profile_has_a_row():
    files = [*shipped("sbatch/examples").glob("*.yaml"), *shipped("sbatch/clusters").glob("*.yaml")]
    assert {*CHECKS, *(file.stem for file in files)} <= LISTED


def test_the_cell_names_shown(sweep):
    rows = re.findall(r"^\| `(\{.*\})` \| (.*) \|$", TEXT, re.MULTILINE)
    assert rows
    for cell, names in rows:
        assert ", ".join(f"`{cell.name}`" for cell in sweep(f"cells: [{cell}]").plan.cells) == names
