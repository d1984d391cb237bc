"""A real Open MPI program as the rccl-tests workload, through `srun --mpi=pmix`."""

import subprocess
from pathlib import Path

from support.needs import need

# Through UCX, since Open MPI's own TCP transport listens on every interface.
ON_LOOPBACK = {
    "OMPI_MCA_pml": "ucx",
    "OMPI_MCA_btl": "self",
    "OMPI_MCA_mtl": "^ofi",
    "OMPI_MCA_opal_common_ucx_tls": "any",
    "OMPI_MCA_opal_common_ucx_devices": "any",
    "UCX_TLS": "tcp,self",
    "UCX_NET_DEVICES": "lo",
}


def test_open_mpi_ranks_form_one_world_and_are_proved(lab, make_cluster, monkeypatch):
    need("mpicc")
    program = lab.folder / "all_reduce_perf"
    subprocess.run(["mpicc", "-o", program, Path(__file__).with_name("mpi_table.c")], check=True)
    workload = {"kind": "rccl-tests", "command": [str(program)], "sizes": [1024, 8192]}
    lab.write(cluster={"gpus": 1}, workload=workload, env=ON_LOOPBACK, nodes=2, pairs=1)
    # PMIx keeps a step's files in one folder of each node, and these nodes share a disk.
    for node in ("n1", "n2", "n3", "n4"):
        (lab.folder / node).mkdir()
    make_cluster(TmpFS=f"{lab.folder}/%n")
    monkeypatch.setenv("SLURM_PMIX_DIRECT_CONN", "false")
    lab.submit("--wait")
    for run in lab.runs():
        assert "# sum 3" in lab.files(run).log(0).read_text()
        assert [transfer.wrong for transfer in run.ranks[0].transfers] == [0] * 4
        assert {check.name: check.outcome for check in run.checks}["setting SECONDS_SAID"] == "proved"
    assert [row["pairs"] for row in lab.report()["rows"]] == [1]
