"""What each GPU needs to train soundly."""

from rcclab.workloads.spec import Target

_ARCHITECTURES = {"MI300X": "gfx942", "MI325X": "gfx942", "MI350X": "gfx950", "MI355X": "gfx950"}
_VARIABLES = {
    "gfx942": {"HSA_NO_SCRATCH_RECLAIM": "1"},
    "gfx950": {"RCCL_WARP_SPEED_AUTO": "0"},  # WarpSpeed is on by default there, and can give NaN losses.
}


def architecture_env(target: Target) -> dict[str, str]:
    return dict(_VARIABLES.get(_ARCHITECTURES.get((target.gpu or "").upper(), ""), {}))
