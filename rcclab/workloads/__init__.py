"""A module for each kind of workload, which turns its keys into argv and env."""

from rcclab.workloads import command, maxtext, primus, rccl_tests, torchrun

KINDS = {
    "command": command.KIND,
    "maxtext": maxtext.KIND,
    "primus": primus.KIND,
    "torchrun": torchrun.KIND,
    "rccl-tests": rccl_tests.KIND,
}
