"""A module for each kind of workload, which turns its keys into argv and env."""

from rcclab.workloads import command, maxtext, primus, rccl_tests, torchrun
from rcclab.workloads.spec import STEP_KEYS, Kind

KINDS = {
    "command": Kind(command.build, ("command", *STEP_KEYS)),
    "maxtext": Kind(maxtext.build, ("python", "config", "overrides", *STEP_KEYS), sets_steps=True),
    "primus": Kind(primus.build, ("config", "framework", "suite", "overrides", *STEP_KEYS), sets_steps=True),
    "torchrun": Kind(torchrun.build, ("command", "args", "python", *STEP_KEYS)),
    "rccl-tests": Kind(rccl_tests.build, ("command", "args", "sizes")),
}
