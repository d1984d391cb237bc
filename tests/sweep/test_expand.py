"""`{expand: ...}`, and the warning about a run's variable that stays plain text."""

import json

import pytest

from rcclab.control.dry_run.parts import task_of


def test_a_rank_gets_its_own_values_and_all_other_text_as_typed(sweep):
    loaded = sweep(
        "image: i",
        "workload: {command: [t, {expand: $RCCLAB_SCRATCH/ckpt}, {expand: '${NODE_RANK}of$NNODES $$5'}, $HOME, $$]}",
        "cluster: {env: {OUT: {expand: $RCCLAB_SCRATCH}}}",
        "env: {OUT: {append: /$x}}",
    )
    task = task_of(loaded.launch, loaded.plan.cells[0], 0, 1, "A")
    assert task.argv == ("t", "/rcclab-scratch/ckpt", "1of2 $5", "$HOME", "$$")
    assert task.env["OUT"] == "/rcclab-scratch:/$x"
    assert loaded.warnings == ()


def test_an_override_and_an_option_of_torchrun_are_expanded(sweep):
    loaded = sweep(
        "image: i",
        "workload: {kind: maxtext, overrides: {metrics_file: {expand: $RCCLAB_SCRATCH/m}}}",
        "cells: [{}, {workload: {kind: torchrun, command: t.py, args: [{expand: --log-dir=$RCCLAB_SCRATCH}]}}]",
    )
    maxtext, torchrun = (task_of(loaded.launch, cell, 0, 0, "A").argv for cell in loaded.plan.cells)
    assert "metrics_file=/rcclab-scratch/m" in maxtext
    assert "--log-dir=/rcclab-scratch" in torchrun


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("{expand: $HOME/x}", "not $HOME"),
        ("{expand: $RCCLAB_SCRATH}", "Did you mean 'RCCLAB_SCRATCH'?"),
        ("{expand: $NODE_RANK_log}", "Write ${NODE_RANK}"),
        ("{expand: 5$}", "Write $$"),
        ("{expnad: $NNODES}", "text or {expand: TEXT}"),
        ("{expand: [a]}", "a single value"),
        ("{expand: $NNODES}, $NNODES", "both with {expand: ...} and without"),
    ],
)
def test_what_is_refused(refusal, words, expected):
    assert expected in refusal(f"workload: {{command: [t, {words}]}}")


@pytest.mark.parametrize(
    ("command", "warns"),
    [
        (["python", "train.py", "--out", "$RCCLAB_SCRATCH/ckpt"], True),
        (["python", "train.py", "--rank=${NODE_RANK}"], True),
        (["bash", "run.sh", "$RCCLAB_SCRATCH"], True),
        (["bash", "run.sh", "-c", "$RCCLAB_SCRATCH"], True),
        (["sh", "-c", 'train "$1"', "sh", "$MASTER_ADDR"], True),
        (["bash", "-c", "train --out $RCCLAB_SCRATCH"], False),
        (["env", "A=1", "/bin/bash", "-euo", "pipefail", "-lc", "train $NNODES"], False),
        (["python", "train.py", "$HOME", "RCCLAB_SCRATCH"], False),
    ],
)
def test_a_warning_unless_a_shell_will_expand_it(sweep, command, warns):
    loaded = sweep(f"workload: {{command: {json.dumps(command)}}}")
    assert [f"workload.command.{len(command) - 1}: no shell" in warning for warning in loaded.warnings] == [
        True
    ] * warns
    assert loaded.launch.cells[0].programs[0].argv == tuple(command)
