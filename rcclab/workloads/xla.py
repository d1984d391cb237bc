"""What MaxText needs of JAX and XLA, with or without Primus."""

from rcclab.workloads.models import is_fp8_mixture
from rcclab.workloads.spec import Target

AUTOTUNE_FLAG = "--xla_gpu_autotune_level"
TUNED_FLAGS = {
    "--xla_gpu_memory_limit_slop_factor": "95",
    "--xla_gpu_reduce_scatter_combine_threshold_bytes": "8589934592",
    "--xla_gpu_all_gather_combine_threshold_bytes": "8589934592",
    "--xla_gpu_enable_command_buffer": "''",
    "--xla_gpu_enable_latency_hiding_scheduler": "true",
    "--xla_gpu_enable_triton_gemm": "false",
    "--xla_gpu_enable_cublaslt": "true",
    "--xla_gpu_enable_all_gather_combine_by_dim": "false",
}
"""What MaxText is run with on AMD GPUs. Primus writes these, and the autotune level, over the user's XLA_FLAGS."""

# The cache's key holds XLA's flags, but no other variable and no library, so an arm could run what another compiled.
# A cache for each arm is no way out. Only process 0 writes it, and a run in which only some processes hit can hang.
# It would also give all of an arm's runs one autotuning result, whose luck would look like an effect.
NO_CACHE = {"JAX_ENABLE_COMPILATION_CACHE": "false"}


def autotune_level(model: str, precision: str | None) -> str:
    """Any level above 0 compiles for hours on 24 GPUs or more, but level 0 gives NaN in an FP8 mixture of experts."""
    return "4" if is_fp8_mixture(model, precision) else "0"


def default_overrides(model: str, target: Target) -> dict[str, str]:
    # One rank's image or imports can take longer than the 300 s that JAX waits for it.
    overrides = {"jax_distributed_initialization_timeout": "1800"} if target.nodes > 1 else {}
    if "405b" in model.lower() and target.nodes <= 4:
        overrides["per_device_batch_size"] = "1"  # The activations of a larger batch do not fit.
    return overrides
