"""`kind: primus`: one of Primus's configs, through `primus-cli direct`."""

import posixpath
import re
from pathlib import PurePosixPath

from rcclab.launch import RUNTIMES
from rcclab.workloads import maxtext, xla
from rcclab.workloads.hardware import architecture_env
from rcclab.workloads.models import precision_in
from rcclab.workloads.spec import Command, Expanded, Target, Workload, WorkloadError, override_words
from rcclab.workloads.torchrun import cache_env

ROOT = "/workspace/Primus"
TAG = "v26.7.0"
"""The release that the examples install. A branch can be deleted, so it is a tag."""
SUITES = ("pretrain", "posttrain")
STEP_SETTINGS = {
    "maxtext": "steps",
    "maxdiffusion": "max_train_steps",
    "megatron": "train_iters",
    "megatron_bridge": "train_iters",
    "torchtitan": "training.steps",
}
"""Each framework whose step lines rcclab reads, and its name for the step count."""

# A profiler slows the steps that it traces. Some shipped configs turn one on, and so does Primus's default for MaxText.
_PROFILERS_OFF = {
    "maxtext": {"profiler": ""},
    "maxdiffusion": {"enable_profiler": "false"},
    "megatron": {"profile": "false"},
    "torchtitan": {"profiling.enable_profiling": "false"},
}
_OUTPUT_SETTINGS = {
    "maxtext": ("base_output_directory",),
    "maxdiffusion": ("base_output_directory", "output_dir"),
    "torchtitan": ("job.dump_folder",),
}
# The agent copies the scratch folder into the results, except for .rcclab. Caches and checkpoints can be very large.
_DISCARDED, _KEPT = "$RCCLAB_SCRATCH/.rcclab", "$RCCLAB_SCRATCH"


def build(workload: Workload, target: Target) -> Command:
    if not workload.config:
        raise WorkloadError("config", "this key is required. 'rcclab configs' lists the configs that Primus ships.")
    framework, suite = _framework(workload), _suite(workload)
    stem, given = PurePosixPath(workload.config).stem, workload.overrides
    model = given.get("model_name") or re.sub(r"[-_](pre|post)train$", "", stem)
    precision = workload.precision or _precision(workload, stem)
    data_words, data_env = _data_on_scratch(workload, target)
    defaults, output_env = _output_on_scratch(workload, framework, target)
    defaults |= _PROFILERS_OFF.get(framework, {})
    defaults |= xla.default_overrides(model, target) if framework == "maxtext" else {}
    # The agent keeps the whole output, so Primus's own copy would only fill the container.
    launcher = ("bash", "./primus-cli", "direct", "--log_file", "/dev/null", "--")
    overrides = override_words(defaults | given, STEP_SETTINGS[framework], workload.steps)
    return Command(
        argv=(*launcher, "train", suite, "--config", workload.config, *data_words, *overrides),
        env=_env(framework, target, xla.autotune_level(model, precision)) | data_env | output_env,
        workdir=ROOT,
        steps=workload.steps or (workload.config_file.steps if workload.config_file else None),
        model=model,
        precision=precision,
        framework=framework,
        primus_hook=f"{suite}/{framework}",
        gpu_ranks=target.gpu_ranks,
    )


def folder(workload: Workload, name: str) -> str:
    return posixpath.normpath(posixpath.join("/", workload.workdir or ROOT, name))


def _data_on_scratch(workload: Workload, target: Target) -> tuple[tuple[str, ...], dict[str, str]]:
    """Move Primus's caches out of its own tree, which is read-only under Apptainer, unless the user mounts that."""
    if target.on_host(folder(workload, "data")):
        return (), {}
    data = Expanded(f"{_DISCARDED}/data")
    # The launcher reads the variable, but its pretrain hooks and the trainer read only the argument.
    return ("--data_path", data), {"DATA_PATH": data}


def _output_on_scratch(workload: Workload, framework: str, target: Target) -> tuple[dict[str, str], dict[str, str]]:
    """Return the overrides and the variables that do the same for its output. A profiler's output is kept."""
    if target.on_host(folder(workload, "output")):
        return {}, {}
    profiles = _PROFILERS_OFF.get(framework, {}).keys() & workload.overrides.keys()
    output = Expanded(f"{_KEPT if profiles else _DISCARDED}/output")
    env: dict[str, str] = {"PRIMUS_WORKSPACE": output}
    if not framework.startswith("megatron"):
        # These frameworks' configs fix `workspace: ./output`. Primus joins the experiment's name onto that path, and
        # an absolute name replaces it. Megatron's configs read the variable, and it puts the name into file names.
        env["PRIMUS_EXP_NAME"] = output
    return dict.fromkeys(_OUTPUT_SETTINGS.get(framework, ()), output), env


def _framework(workload: Workload) -> str:
    framework = _typed_or_read(
        "framework", workload.framework, workload.config_file.framework if workload.config_file else None
    )
    if framework not in STEP_SETTINGS:
        supported = ", ".join(STEP_SETTINGS)
        raise WorkloadError("config", f"its framework is {framework}, not one of {supported}. Use kind command.")
    return framework


def _suite(workload: Workload) -> str:
    if not (workload.config_file or workload.suite or _framework(workload).startswith("megatron")):
        return "pretrain"  # Primus has no post-training for the others.
    return _typed_or_read("suite", workload.suite, workload.config_file.suite if workload.config_file else None)


def _typed_or_read(key: str, typed: str | None, read: str | None) -> str:
    """Take a value from the sweep or the config. It cannot be guessed from the config's folder, since folders mix."""
    if typed and read and typed != read:
        raise WorkloadError(key, f"the config says {read}, not {typed}. Remove this key, or choose another config.")
    if value := read or typed:
        return value
    raise WorkloadError(
        key, f"the config is only in the image, so its {key} cannot be read here. Set it as 'rcclab configs' lists it."
    )


def _precision(workload: Workload, stem: str) -> str | None:
    """An override of the precision must reach the row's label too."""
    given = workload.overrides
    if "quantization" in given:
        return precision_in(given["quantization"] or "bf16")
    if "fp8" in given:
        return "BF16" if given["fp8"].lower() in ("", "null", "none", "false") else "FP8"
    return workload.config_file.precision if workload.config_file else precision_in(stem)


def _env(framework: str, target: Target, autotune_level: str) -> dict[str, str]:
    # The pretrain hooks run pip in spite of PRIMUS_SKIP_PIP. With all installed, only its version check goes online.
    env = {"PRIMUS_SKIP_PIP": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"} | architecture_env(target)
    env |= {"GPUS_PER_NODE": str(target.gpus)} if target.gpus else {}
    if not framework.startswith("max"):
        return env | cache_env(target)
    if framework == "maxtext":
        env |= {"BACKEND": "MaxText", "XLA_GPU_AUTOTUNE_LEVEL": autotune_level}
        # The MaxText that Primus vendors does not match the image's kernels.
        if RUNTIMES[target.runtime].has_container:
            env |= {"MAXTEXT_PATH": maxtext.ROOT, "BACKEND_PATH": maxtext.ROOT}
    return env | xla.NO_CACHE
