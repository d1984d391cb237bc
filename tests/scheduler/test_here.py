"""`--here`: a sweep inside an allocation that the user holds."""

import json
import shlex

from support.cluster import wait_for
from support.lab import RCCLAB


def test_cells_share_the_allocation_and_nothing_is_queued(lab, cluster):
    salloc = ["salloc", "--nodelist=n[2-4]", "--nodes=3", "--gpus=6", "--ntasks=6"]
    lab.write(cells=[{"nodes": [1, 4]}])
    assert "holds none" in lab.submit("--here", expect=2).stderr
    assert "it needs 4 nodes, and job 1 has 3" in lab.submit("--here", prefix=salloc, expect=2).stderr
    assert not lab.out.exists()

    slurm = {"setup": ["export FROM_SETUP=$PWD"]}
    lab.write(cells=[{"nodes": [1, 2]}], pairs=1, max_parallel=2, slurm=slurm, env={"DUMP": "1"})
    assert "+50.00 %" in lab.submit("--here", prefix=salloc).stdout
    assert [[rank.node for rank in lab.runs(cell)[0].ranks] for cell in (0, 1)] == [["n2"], ["n3", "n4"]]
    seen = json.loads((lab.files(lab.runs()[0]).output(0) / "deep/seen.json").read_text())
    assert seen["env"]["FROM_SETUP"] == str(lab.folder)

    lab.rcclab("extend", lab.out, "--only=2n", "--pairs=1", prefix=salloc)
    assert [row["pairs"] for row in lab.report()["rows"]] == [1, 2]
    assert sorted(cluster.run("squeue", "--noheader", "--states=all", "--format=%i").split()) == ["1", "2", "3"]


def test_a_cell_needs_its_gpus_and_keeps_off_excluded_nodes(lab, cluster):
    lab.write(nodes=1, pairs=1, slurm={"gpus_per_node": 2, "exclude": "n1"}, env={"DUMP": "1"})
    for asked, why in (
        (["--nodes=2"], "2 GPUs a node, and job 1 has none"),
        (["--nodes=2", "--gres=gpu:1"], "2 GPUs a node, and job 2 has 1"),
        (["--nodelist=n1", "--exclusive"], "job 3 has 0 that are not in `slurm.exclude`"),
        (["--nodelist=n2", ":", "--nodes=1"], "job 4 has none"),
    ):
        assert why in lab.submit("--here", prefix=["salloc", *asked], expect=2).stderr
    lab.submit("--here", prefix=["salloc", "--nodelist=n[1-2]", "--nodes=2", "--exclusive"])
    assert {rank.node for run in lab.runs() for rank in run.ranks} == {"n2"}
    seen = json.loads((lab.files(lab.runs()[0]).output(0) / "deep/seen.json").read_text())
    assert seen["env"]["CUDA_VISIBLE_DEVICES"] == "0,1"


def test_a_batch_script_that_slurm_ends_leaves_a_sweep_that_resumes(lab, cluster):
    fault = {"FAULT": "forever", "FAULT_STEP": "2", "FAULT_ONCE": str(lab.folder / "once")}
    lab.write(fault, nodes=1, pairs=1)
    job = cluster.sbatch(shlex.join([*RCCLAB, "submit", str(lab.sweep), "--here", f"--out={lab.out}"]), "--nodes=2")
    lab.wait_for_step(run=2)
    cluster.run("scancel", job)
    wait_for(lambda: lab.status()[0]["state"] == "interrupted")
    lab.assert_nothing_left()
    lab.rcclab("resume", lab.out, "--wait")  # This shell holds no allocation, so the cell is queued.
    assert [(cell["job"], cell["state"]) for cell in lab.status()] == [("2", "done")]
