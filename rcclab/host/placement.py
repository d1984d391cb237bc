"""Tell a process that a fan-out started which rank and node it is, under srun and under `--local` alike."""

import socket
from collections.abc import Mapping

LOCAL_RANK_VARIABLE = "RCCLAB_LOCAL_RANK"


def is_local(env: Mapping[str, str]) -> bool:
    """Slurm's variables cannot tell, since `--local` may itself run inside a job."""
    return LOCAL_RANK_VARIABLE in env


def own_rank(env: Mapping[str, str]) -> int:
    return int(env.get(LOCAL_RANK_VARIABLE) or env["SLURM_PROCID"])


def own_node(env: Mapping[str, str]) -> str:
    host = socket.gethostname()
    return host if is_local(env) else env.get("SLURMD_NODENAME", host)
