"""`kind: maxtext`: MaxText's own trainer, one process on each node."""

from pathlib import PurePosixPath

from rcclab.launch import RUNTIMES
from rcclab.workloads import xla
from rcclab.workloads.hardware import architecture_env
from rcclab.workloads.models import precision_in
from rcclab.workloads.spec import Command, Target, Workload, WorkloadError, override_words

ROOT = "/workspace/maxtext"

_STEPS = 50
_ROCM = {
    "XLA_PYTHON_CLIENT_MEM_FRACTION": ".93",  # RCCL's own buffers must fit beside JAX's share.
    "GPU_MAX_HW_QUEUES": "2",
    "HIP_FORCE_DEV_KERNARG": "1",
    "HSA_FORCE_FINE_GRAIN_PCIE": "1",
    "NVTE_ALLOW_NONDETERMINISTIC_ALGO": "1",
    "NVTE_USE_HIPBLASLT": "1",
    "NVTE_FUSED_ATTN": "1",
    "NVTE_FUSED_ATTN_CK": "1",
    "NVTE_FUSED_ATTN_AOTRITON": "0",
    "NVTE_CK_USES_BWD_V3": "1",
    "NVTE_CK_USES_FWD_V3": "1",
    "NVTE_CK_IS_V3_ATOMIC_FP32": "0",
    "NVTE_CK_HOW_V3_BF16_CVT": "2",
}
_NO_CLOUD = {"DECOUPLE_GCLOUD": "TRUE", "TPU_SKIP_MDS_QUERY": "1"}
_REPORTING = (
    "enable_goodput_recording",
    "monitor_goodput",
    "enable_gcp_goodput_metrics",
    "enable_gcp_step_deviation_metrics",
    "enable_rolling_window_goodput",
    "enable_tensorboard",
)


def build(workload: Workload, target: Target) -> Command:
    if not workload.config and not RUNTIMES[target.runtime].has_container:
        raise WorkloadError("config", "with no image, this key is required. Give the path of MaxText's base.yml.")
    config = PurePosixPath(workload.config or "src/maxtext/configs/base.yml")
    given, is_base = workload.overrides, config.name == "base.yml"
    model = given.get("model_name") or ("maxtext" if is_base else config.stem)
    precision = workload.precision or _precision(given, is_base)
    steps = workload.steps or _STEPS
    defaults = {"hardware": "gpu", "run_name": "rcclab", "enable_checkpointing": "false"}
    defaults |= {"dataset_type": "synthetic"} if is_base else {}
    defaults |= xla.default_overrides(model, target)
    trainer = (workload.python or "python3", "-m", "maxtext.trainers.pre_train.train", str(config))
    # The variable M_KEY sets a key too, and a version without the key ignores it. Setting a key both ways is an error.
    quiet = {f"M_{key.upper()}": "false" for key in _REPORTING if key not in given}
    if not (is_base or "profiler" in given):
        quiet["M_PROFILER"] = ""  # A profiler slows the steps that it traces.
    return Command(
        argv=(*trainer, *override_words(defaults | given, "steps", steps)),
        env=_gpu_env(target, xla.autotune_level(model, precision)) | xla.NO_CACHE | _NO_CLOUD | quiet,
        aliases={} if "base_output_directory" in given else {"M_BASE_OUTPUT_DIRECTORY": "RCCLAB_SCRATCH"},
        reserved={
            f"M_{key.upper()}": f"MaxText refuses it beside the argument {key}=. Set that in the workload instead."
            for key in (*defaults, *given, "steps")
        },
        workdir=ROOT,
        steps=steps,
        model=model,
        precision=precision,
        framework="maxtext",
        gpu_ranks=target.gpu_ranks,
    )


def _precision(overrides: dict[str, str], is_base: bool) -> str | None:
    if quantization := overrides.get("quantization"):
        return precision_in(quantization)
    return precision_in(overrides.get("dtype", "bfloat16")) if is_base else None


def _gpu_env(target: Target, autotune_level: str) -> dict[str, str]:
    if target.gpu_vendor == "nvidia":
        return {}
    flags, env = (xla.TUNED_FLAGS, _ROCM) if target.gpu_vendor == "amd" else ({}, {})
    words = (f"{flag}={value}" for flag, value in (flags | {xla.AUTOTUNE_FLAG: autotune_level}).items())
    return {"XLA_FLAGS": " ".join(words)} | env | architecture_env(target)
