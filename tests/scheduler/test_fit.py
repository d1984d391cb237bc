import pytest

from rcclab.launch import SlurmOptions
from rcclab.scheduler.arrays import directives
from rcclab.scheduler.fit import Cluster, is_permanent, never_starts, sized
from rcclab.scheduler.queue_records import Partition, SlurmNode
from rcclab.scheduler.sbatch import submission_environment

PARTITIONS = [
    Partition(name="short", max_seconds=600, max_nodes=3, min_nodes=2, max_memory=3000, max_cpus=6),
    Partition(name="long"),
    Partition(name="lean", max_memory_per_cpu=100),
]
NODES = [
    SlurmNode(name=f"n{index}", address="", state="IDLE", partitions=("short", "long", "lean"), **sizes)
    for index, sizes in enumerate([{"gpus": 8, "cpus": 8, "memory": 8000}] * 3 + [{"cpus": 4, "memory": 4000}])
]
CLUSTER = Cluster(NODES, PARTITIONS, default="short")


@pytest.mark.parametrize(
    ("nodes", "keys", "why"),
    [
        (2, {"seconds": 601}, "partition short allows 10 min"),
        (4, {}, "at most 3 nodes"),
        (1, {}, "no fewer than 2 nodes"),
        (2, {"directives": (("mem", "3G"),)}, "allows 3000 MiB"),
        (2, {"directives": (("cpus-per-task", "7"),)}, "allows 6 CPUs"),
        (4, {"partition": "long", "gpus_per_node": 8}, "4 nodes with 8 GPUs, and partition long has 3"),
        (1, {"partition": "long", "directives": (("mem", "9000"),)}, "has none (the largest has 8000)"),
        (3, {"gpus_per_node": 8, "directives": (("mem", "3000M"),)}, None),
        (2, {"seconds": 601, "partition": "short,long"}, None),
        (2, {"seconds": 601, "qos": "long"}, None),
    ],
)
def test_what_can_never_start(nodes, keys, why):
    found = never_starts(nodes, SlurmOptions(**{"seconds": 600} | keys), CLUSTER)
    assert why in found if why else found is None


def test_sbatch_asks_the_cluster_that_squeue_asks():
    assert submission_environment({"SLURM_CLUSTERS": "gpu", "SLURM_NTASKS": "4"}, {}) == {"SLURM_CLUSTERS": "gpu"}


def test_only_a_limit_on_the_job_itself_lasts_for_ever():
    assert all(map(is_permanent, ["PartitionTimeLimit", "QOSMaxWallDurationPerJobLimit", "AssocMaxNodePerJobLimit"]))
    assert all(map(is_permanent, ["QOSMinGRES", "Job's QOS not permitted to use this partition (a allows b not c)"]))
    assert all(map(is_permanent, ["QOSMaxCpuPerNode", "AssocMaxGRESPerNode"]))
    assert not any(map(is_permanent, ["Resources", "QOSMaxJobsPerUserLimit", "AssocGrpGRES", "PartitionNodeLimit"]))


@pytest.mark.parametrize(
    ("keys", "memory"),
    [
        ({"partition": "long"}, {"mem": "0"}),
        ({"partition": "long", "exclusive": False}, {}),
        ({"directives": (("mem-per-gpu", "1G"),)}, {"mem-per-gpu": "1G"}),
        ({}, {"mem": "3000M"}),
        ({"partition": "lean", "gpus_per_node": 8}, {"mem": "800M"}),
    ],
)
def test_an_exclusive_job_asks_for_all_the_memory_that_it_may_have(keys, memory):
    asked = directives("name", 2, sized(SlurmOptions(**keys), CLUSTER), "/")
    assert {key: value for key, value in asked.items() if key.startswith("mem")} == memory
    assert bool(submission_environment({"SBATCH_MEM_PER_CPU": "1"}, asked)) == (not memory)


@pytest.mark.parametrize(
    ("keys", "cpus"),
    [
        ({"partition": "long", "gpus_per_node": 4}, "4"),
        ({"partition": "short", "gpus_per_node": 8}, "6"),
        ({"partition": "long", "gpus_per_node": 4, "directives": (("cpus-per-task", "2"),)}, "2"),
        ({"partition": "long", "gpus_per_node": 4, "directives": (("cpus-per-gpu", "1"),)}, None),
        ({"partition": "own", "gpus_per_node": 4}, None),
        ({"partition": "long"}, None),
    ],
)
def test_a_job_on_a_shared_node_gets_its_gpus_share_of_the_cpus(keys, cpus):
    cluster = CLUSTER._replace(partitions=[*PARTITIONS, Partition(name="own", sets_cpus_per_gpu=True)])
    assert dict(sized(SlurmOptions(exclusive=False, **keys), cluster).directives).get("cpus-per-task") == cpus
