"""The variables that each GPU architecture needs in order to train correctly."""

from rcclab.workloads.spec import Target
from rcclab_analysis.gpus import architecture_of

_VARIABLES = {
    "gfx942": {"HSA_NO_SCRATCH_RECLAIM": "1"},
    "gfx950": {"RCCL_WARP_SPEED_AUTO": "0"},  # WarpSpeed is on by default there, and can give NaN losses.
}


def architecture_env(target: Target) -> dict[str, str]:
    return dict(_VARIABLES.get(architecture_of(target.gpu) or "", {}))
