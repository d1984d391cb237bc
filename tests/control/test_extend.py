"""`rcclab extend`, from a finished sweep to more results."""

import json
import shutil

import rcclab
from rcclab_analysis.results.layout import Folder
from support.fanout import like_the_scripted_trainer, scripted_jobs
from support.images import CHECKOUT

THIRD_ARM = {"A": {}, "B": {"env": {"SECONDS_SAID": "1.500"}}, "C": {"env": {"SECONDS_SAID": "0.500"}}}


def rows(lab):
    return [(row["cell"], row["candidate"], row["pairs"], row["verdict"]) for row in lab.report()["rows"]]


def test_an_undecided_row_is_extended_to_a_verdict_and_a_file_adds_an_arm(lab):
    lab.in_process().write(nodes=1, pairs=1).submit("--local", "--set=env.FROM_FLAG=1")
    assert rows(lab) == [("1n", "B", 1, "undecided")]
    assert "slower" in lab.rcclab("extend", lab.out, "--pairs=4").stdout
    assert (rows(lab), len(lab.runs())) == ([("1n", "B", 2, "slower")], 4)
    assert "Nothing to extend" in lab.rcclab("extend", lab.out).stderr

    stored = Folder(lab.out).plan.read_bytes()
    lab.write({"SECONDS_SAID": "1.200"}, nodes=1, pairs=1)
    assert "was '1.500', and the file makes it '1.200'" in lab.rcclab("extend", lab.out, lab.sweep, expect=2).stderr
    assert Folder(lab.out).plan.read_bytes() == stored

    lab.write(nodes=1, pairs=1, arms=THIRD_ARM)
    with scripted_jobs(like_the_scripted_trainer):
        assert rcclab.SweepHandle(lab.out).extend(lab.sweep).wait().cost.node_hours > 0
    assert rows(lab) == [("1n", "B", 2, "slower"), ("1n", "C", 1, "undecided")]
    assert sorted(run.arm for run in lab.runs()[4:]) == ["A", "C"]
    assert (lab.out / "sweep-2.yaml").read_text() == lab.sweep.read_text()


def test_the_python_calls_take_one_string_for_a_list_of_one(lab):
    lab.write(cells=[{"name": "small"}, {"name": "other"}], pairs=1)
    with scripted_jobs(like_the_scripted_trainer):
        handle = rcclab.submit(lab.sweep, lab.out, local=True, only="small", overrides="label=first")
        assert [cell.cell for cell in handle.wait().cells] == ["small"]
        handle.extend(lab.sweep, only="other", overrides="label=second")
        assert [cell.cell for cell in handle.wait().cells] == ["small", "other"]
    assert lab.report()["label"] == "second"


def test_on_slurm_a_refused_extension_changes_nothing_and_a_good_one_adds_its_cell(lab, cluster):
    lab.write({"FAULT": "hold"}, nodes=1, pairs=1).submit()
    assert "still running" in lab.rcclab("extend", lab.out, expect=2).stderr
    lab.release()
    before = lab.wait(), Folder(lab.out).plan.read_bytes(), Folder(lab.out).launch.read_bytes()
    lab.write({"FAULT": "hold"}, cells=[{"nodes": [1, 3]}], pairs=1, slurm={"constraint": "rack1"})
    assert "Slurm refused" in lab.rcclab("extend", lab.out, lab.sweep, "--only=3n", expect=2).stderr
    assert (lab.status(), Folder(lab.out).plan.read_bytes(), Folder(lab.out).launch.read_bytes()) == before

    lab.write({"FAULT": "hold"}, cells=[{"nodes": [2, 1]}], pairs=1)
    assert "Added 1 cell: 2n" in lab.rcclab("extend", lab.out, lab.sweep, "--only=2n", "--wait").stderr
    assert rows(lab) == [("1n", "B", 1, "undecided"), ("2n", "B", 1, "undecided")]
    assert json.loads(lab.rcclab("status", lab.out, "--json").stdout)["cost"] == lab.report()["cost"]


def test_a_sweep_of_format_1_is_extended_and_keeps_its_pairs(lab, make_cluster):
    make_cluster(FirstJobId=10)
    shutil.copytree(CHECKOUT / "tests/release/5e5a759", lab.folder, dirs_exist_ok=True)
    lab.out = lab.folder / "finished"
    launch = Folder(lab.out).launch
    launch.write_text(launch.read_text().replace("/srv/recorded", str(lab.folder)))
    lab.rcclab("extend", lab.out, "sweep.yaml", "--only=two", "--pairs=1", "--wait")
    assert rows(lab) == [("two", "ON", 3, "slower")]
    assert json.loads(Folder(lab.out).plan.read_text())["format"] == 2


def test_a_dry_run_changes_nothing_a_change_with_no_run_is_kept_and_a_cell_left_out_stays_out(lab):
    losses = {"fault": {"LOSS": "9.000"}, "env": {"LOSS": "2.500"}}
    cells = [{"name": "small"}, {"name": "huge", "nodes": 2}]
    lab.in_process().write(**losses, cells=cells).submit("--local", "--only=small", expect=3)

    def stored():
        return {file: file.read_bytes() for file in lab.out.rglob("*") if file.is_file()}

    before = stored()
    lab.write(**losses, cells=[*cells, {"name": "new"}])
    said = lab.rcclab("extend", lab.out, lab.sweep, "--dry-run")
    assert "Would add 1 cell: new\nWould run new on 1 node: up to 4 runs" in said.stdout
    assert "--only left them out: huge" in said.stderr
    assert "Would add 1 cell: huge\n" in lab.rcclab("extend", lab.out, lab.sweep, "--dry-run", "--only=huge").stdout
    assert stored() == before

    lab.write(**losses, cells=cells, label="mended")
    assert "are kept" in lab.rcclab("extend", lab.out, lab.sweep, "--allow=loss-differs").stderr
    assert "Nothing to extend" in lab.rcclab("extend", lab.out, lab.sweep).stderr
    assert [(cell, verdict) for cell, _, _, verdict in rows(lab)] == [("small", "slower")]
    assert lab.report()["label"] == "mended"
