"""The dry run says each fact once and loses none, and then gives the cost."""

import re
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rcclab.control.dry_run import dry_run
from rcclab.control.dry_run.factoring import factor, template
from rcclab.control.dry_run.parts import task_of
from rcclab.host.shipped import shipped
from rcclab.sweep import load


@pytest.fixture(scope="module")
def flagship():
    filled = ["slurm.partition=gpu", "overlay.commit=804895e493"]
    return load(shipped("sbatch/examples/fault-injection.yaml"), overrides=filled)


def text_of(loaded, **options):
    return "\n".join(dry_run(loaded, **options))


def test_the_flagship_is_short_and_loses_nothing(flagship):
    short, full = text_of(flagship), text_of(flagship, full=True)
    assert len(short.splitlines()) <= 200 < 1500 < len(full.splitlines())
    words = set(shlex.split(short.replace("Primus's", "")))
    assert set(re.findall(r"#SBATCH (\S+)", full)) <= words
    for cell in flagship.plan.cells:
        for arm in range(2):
            task = task_of(flagship.launch, cell, arm, 0, "arm")
            assert {*task.argv, *(f"{name}={value}" for name, value in task.env.items())} <= words
    for once in ("maxtext-v26.6", "NCCL_IB_HCA=", "primus-cli", "--partition=gpu", "--privileged", "INJECTION=ON"):
        assert short.count(once) == 1


def test_the_flagship_shows_what_a_real_site_needs(flagship):
    text = text_of(flagship)
    assert re.search(r"Build job.*\n( +#SBATCH .*\n)* +#SBATCH --exclusive\n( +#SBATCH .*\n)* +#SBATCH --mem=0", text)
    assert re.search(r"Every job array\n( +#SBATCH .*\n)* +#SBATCH --mem=0", text)
    assert "hooks pretrain/maxtext" in text
    for word in ("--data_path ", "DATA_PATH=", "PRIMUS_WORKSPACE=", "base_output_directory="):
        assert f"{word}/rcclab-scratch/" in text
    assert " profiler= " in text
    assert "length is auto" in text


def test_a_hundred_arms_take_a_line_each(sweep):
    grid = f"arms: {{default: , t: {{env: {{A: {[*range(11)]}, B: {[*range(9)]}}}}}}}"
    few, many = (text_of(sweep(*arms, "cells: [{nodes: [1, 2, 4]}]")).splitlines() for arms in ([], [grid]))
    assert len(many) - len(few) == 98
    assert "  t-A=10-B=8  A=10  B=8" in many


def test_what_depends_on_both_the_arm_and_the_cell(sweep):
    text = text_of(
        sweep(
            "cluster: {multi_node_env: {NET: IB}}",
            "arms: {a: , b: {env: {X: 1}}, c: {env: {NET: null, X: 2}}}",
            "cells: [{nodes: [1, 2]}]",
        )
    )
    assert "2n: 2 nodes, 2 to 6 pairs\n    NNODES=2 NET=IB\n    but for c: no NET\n" in text
    assert "  c  X=2  (see the cells)" in text


def test_the_cost_counts_every_kind_of_run(sweep):
    text = text_of(
        sweep(
            *("goal: best", "explain: true", "smoke: 3", "image: i", "cluster: {gpus: 8}", "time: 2h"),
            *("workload: {kind: maxtext}", "arms: {t: {env: {A: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]}}}"),
            "cells: [{nodes: 3}]",
        )
    )
    assert "17 to 27 runs if none fails: 1 smoke, 12 in the race, 4 to 12 timed in pairs, up to 2 profiled." in text
    assert "the sweep costs 0.85 to 1.35 node-hours (6.8 to 10.8 GPU-hours)" in text
    assert "Node-hours at worst: 6 (48 GPU-hours)" in text
    assert "GPU-hours)" not in text_of(sweep())


_FACTS = st.dictionaries(st.sampled_from("abc"), st.sampled_from("12"))


@settings(max_examples=60, deadline=None, database=None, derandomize=True)
@given(st.lists(st.lists(_FACTS, min_size=3, max_size=3), min_size=1, max_size=3))
def test_each_runs_facts_can_be_read_back(table):
    said = factor(table)
    for cell, row in enumerate(table):
        for arm, facts in enumerate(row):
            read = said.shared | said.arms[arm] | said.cells[cell] | said.exceptions[cell][arm]
            assert {key: value for key, value in read.items() if value is not None} == facts


@settings(max_examples=60, deadline=None, database=None, derandomize=True)
@given(st.lists(st.lists(st.sampled_from(["a", "b", "c d", ""]), max_size=5).map(tuple), min_size=1, max_size=4))
def test_each_command_can_be_read_back(commands):
    words, filled = template(commands)
    for command in commands:
        line = " ".join(filled[command].get(word, "") if word.startswith("<") else word for word in words)
        assert tuple(shlex.split(line)) == command
