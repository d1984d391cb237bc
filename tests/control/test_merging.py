"""What `extend` takes from a sweep file, and what it refuses."""

from contextlib import nullcontext

import pytest
import yaml
from msgspec.structs import replace

from rcclab.control.extension import _require_same_bases
from rcclab.control.merging import merged
from rcclab.overlay.cache import Cache
from rcclab.overlay.engine import StoredImage
from rcclab.sweep import load
from rcclab_analysis.errors import InputError
from rcclab_analysis.results.files import write_record
from support.sweeps import make_cell, make_run, make_sweep

BASE = {
    "arms": {"a": {}, "t": {"env": {"N": [2, 4]}}},
    "workload": {"command": ["train"], "steps": 20},
    "env": {"SHARED": "1"},
    "cells": [{"nodes": [1, 2]}],
}


@pytest.fixture
def merge(tmp_path):
    def sweep(keys):
        (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(BASE | keys, sort_keys=False))
        return load(tmp_path / "sweep.yaml")

    first = sweep({})
    return lambda **keys: merged(first, sweep(keys))


def test_new_arms_and_cells_go_at_the_end_wherever_the_file_has_them(merge):
    arms = {"a": {}, "own": {"env": {"SHARED": "2"}}, "t": {"env": {"N": [1, 2, 4]}}}
    whole, new_arms, new_cells = merge(arms=arms, cells=[{"nodes": [4, 2, 1]}])
    plan, launch = whole.plan, whole.launch
    assert [arm.name for arm in plan.arms] == ["a", "t-N=2", "t-N=4", "own", "t-N=1"]
    assert [arm.name for arm in launch.arms] == [arm.name for arm in plan.arms]
    assert [(cell.index, cell.nodes) for cell in plan.cells] == [(0, 1), (1, 2), (2, 4)]
    assert (new_arms, new_cells) == ((3, 4), (2,))
    for spec in launch.cells:
        assert [program.env.get("N") for program in spec.programs] == [None, "2", "4", None, "1"]
        assert "SHARED" in spec.programs[0].varied


def test_a_file_may_hold_only_what_the_additions_need(merge):
    assert merge(cells=[{"nodes": 4}]).new_cells == (2,)
    assert merge(arms={"a": {}, "z": {"env": {"Z": "1"}}}).new_arms == (3,)


def test_how_jobs_are_asked_for_may_change(merge):
    whole = merge(time="3h", slurm={"partition": "other"})
    assert (whole.new_arms, whole.new_cells) == ((), ())
    assert {(spec.slurm.seconds, spec.slurm.partition) for spec in whole.sweep.launch.cells} == {(10800, "other")}


def test_a_new_arm_on_an_earlier_arms_branch_gets_the_commit_that_it_was_pinned_to(tmp_path):
    def sweep(**more):
        arms = {"a": {}, "b": {"overlay": overlay}, **more}
        (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(BASE | {"arms": arms}, sort_keys=False))
        return load(tmp_path / "sweep.yaml")

    overlay = {"repo": str(tmp_path), "commit": "develop"}
    first = sweep()
    a, b = first.launch.arms
    launch = replace(first.launch, arms=(a, replace(b, recipe=replace(b.recipe, commit="f" * 40))))
    later = sweep(c={"overlay": overlay, "env": {"C": "1"}}, d={"overlay": overlay | {"commit": "other"}})
    commits = [arm.recipe.commit for arm in merged(replace(first, launch=launch), later).sweep.launch.arms[1:]]
    assert commits == ["f" * 40, "f" * 40, "other"]


def test_the_first_built_arm_may_join_if_it_is_built_on_the_image_that_the_others_ran(tmp_path):
    def sweep(**more):
        keys = BASE | {"image": "base", "cache": "cache", "arms": BASE["arms"] | more}
        (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(keys, sort_keys=False))
        return load(tmp_path / "sweep.yaml")

    whole = merged(sweep(), sweep(built={"overlay": {"repo": str(tmp_path), "commit": "develop"}}))
    assert [arm.recipe and arm.recipe.commit for arm in whole.sweep.launch.arms] == [None, None, None, "develop"]

    recorded = make_sweep(make_cell([make_run(1, "a", 1, inputs={"image base": "sha256:1"})]))
    for cached in (None, "sha256:2", "sha256:1"):
        if cached:
            write_record(Cache(tmp_path / "cache").base_tag("base"), StoredImage(cached, "", 0, ""))
        with nullcontext() if cached == "sha256:1" else pytest.raises(InputError, match="the base that a ran"):
            _require_same_bases(whole.sweep.launch, whole.new_arms, recorded)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"env": {"SHARED": "2"}}, "env.SHARED of arm a in cell 1n was '1', and the file makes it '2'"),
        ({"workload": {"command": ["train", "--big"], "steps": 20}}, "argv of arm a in cell 1n"),
        ({"workload": {"command": ["train"], "steps": 30}}, "steps of cell 1n was 20"),
        ({"arms": {"t": {"env": {"N": [2, 4]}}, "a": {}}}, "the baseline was 'a'"),
        ({"arms": BASE["arms"] | {"a": {"env": {"X": "1"}}}, "cells": [{"nodes": 4}]}, "env.X of arm a was unset"),
        ({"arms": BASE["arms"] | {"z": {"env": {"Z": "1"}}}, "cells": [{"nodes": 1}]}, "the file lacks 2n"),
        ({"arms": {"a": {}, "t": {"env": {"N": [2, 8]}}}, "cells": [{"nodes": [1, 2, 4]}]}, "the file lacks t-N=4"),
        ({"margin": "5%"}, "margin_percent of the sweep"),
        ({"goal": "best"}, "goal of the sweep"),
    ],
)
def test_a_change_to_what_was_measured_is_refused(merge, keys, message):
    with pytest.raises(InputError, match=message):
        merge(**keys)
