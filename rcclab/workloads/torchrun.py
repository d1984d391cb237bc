"""`kind: torchrun`: a PyTorch script, one process for each GPU."""

import re
from pathlib import PurePosixPath

from msgspec.structs import replace

from rcclab.launch import RUNTIMES
from rcclab.workloads import command
from rcclab.workloads.hardware import architecture_env
from rcclab.workloads.spec import Command, Target, Workload, WorkloadError

# torchrun takes the default of each of its options from PET_<OPTION>.
ALIASES = {f"PET_{name}": name for name in ("NNODES", "NODE_RANK", "MASTER_ADDR", "MASTER_PORT")}


def build(workload: Workload, target: Target) -> Command:
    if not workload.command or re.fullmatch(r"python[0-9.]*|torchrun", PurePosixPath(workload.command[0]).name):
        raise WorkloadError("command", "give the script and its arguments alone, such as [train.py, --lr, 3e-4].")
    script = command.build(workload, target)
    launcher = (workload.python, "-m", "torch.distributed.run") if workload.python else ("torchrun",)
    # A first run compiles kernels for longer than the 600 s that torchrun waits.
    options = (f"--nproc_per_node={target.gpus or 'gpu'}", "--rdzv_conf=timeout=7200")
    return replace(
        script,
        argv=(*launcher, *options, *workload.args, *script.argv),
        env=architecture_env(target) | cache_env(target),
        aliases=ALIASES,
        reserved=dict.fromkeys(("PET_NNODES", "PET_NODE_RANK"), "rcclab sets this for each rank. Remove it."),
        gpu_ranks=target.gpu_ranks,
    )


def cache_env(target: Target) -> dict[str, str]:
    """Keep one arm from running what the other compiled. A Docker or podman container starts with no cache."""
    return {} if RUNTIMES[target.runtime].is_engine else {"TORCHINDUCTOR_FORCE_DISABLE_CACHES": "1"}
