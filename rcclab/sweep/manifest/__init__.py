"""Turn a madengine manifest into a sweep, and say what did not carry over."""

import json
import re
import shlex
from pathlib import Path
from typing import Any

import yaml

from rcclab.host.secrets import CREDENTIAL_NAME
from rcclab.launch import SBATCH_KEYS
from rcclab.sweep.env import INTERFACES, RANK_VARIABLES
from rcclab.sweep.manifest.fields import Fields, ScriptParser, shorten_placeholders, split_words
from rcclab.sweep.manifest.workload import find_workload
from rcclab.sweep.parsing import read_text
from rcclab.workloads.primus import TAG
from rcclab_analysis.errors import InputError

_BUILD_ARGUMENTS = {
    "RCCL_REPO": "repo",
    "RCCL_BRANCH": "commit",
    "RCCL_COMMIT": "commit",
    "RCCL_CMAKE_OPTIONS": "cmake",
    "BUILD_GPU_TARGETS": "gpu_targets",
}
# madengine copies these from the host's block into the container, unless the container's block has them too.
_FROM_HOST = ("NCCL_IB_DISABLE", "NCCL_DEBUG", "NCCL_NET_GDR_LEVEL", "TORCH_ELASTIC_RDZV_TIMEOUT", *INTERFACES)
_DEFAULT_GPUS = "8"
_CONTAINER_BLOCK, _HOST_BLOCK = "context.docker_env_vars", "deployment_config.env_vars"


def import_manifest(path: Path) -> tuple[str, list[str]]:
    """Return the text of a sweep, and notes on what was dropped or chosen. The text repeats the notes as comments."""
    hints: dict[str, str] = {}
    try:
        data = shorten_placeholders(json.loads(read_text(path), parse_float=str), hints)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not valid JSON: {error.msg}.") from None
    except RecursionError:
        raise InputError(f"{path}: nested too deeply to be a manifest.") from None
    notes: list[str] = []
    try:
        manifest = Fields(data, "")
        sweep = _sweep(manifest, notes)
        notes += manifest.dropped()
    except InputError as error:
        raise InputError(f"{path}: {error} Is it a madengine manifest?") from None
    text = yaml.safe_dump(_pruned(sweep), sort_keys=False, allow_unicode=True, width=120)
    notes += [f"{name}: {hint}" for name, hint in hints.items() if name in text]
    notes = ["".join(char if char.isprintable() else " " for char in note) for note in notes]
    header = "".join(f"# {line}\n" for line in ("Made from a madengine manifest.", *(f"- {note}" for note in notes)))
    return header + text, notes


def _sweep(manifest: Fields, notes: list[str]) -> dict[str, Any]:
    keys = manifest.part("built_models").names()
    if not keys:
        raise InputError("it has no built_models.")
    model, image = manifest.part("built_models").part(keys[0]), manifest.part("built_images").part(keys[0])
    context, deployment = manifest.part("context"), manifest.part("deployment_config")
    slurm, distributed = deployment.part("slurm"), deployment.part("distributed")
    host, interface, name = deployment.part("env_vars").take_all(), slurm.take("network_interface"), model.take("name")
    for variable in INTERFACES if interface else ():
        if (typed := host.pop(variable, interface)) != interface:
            notes.append(f"{_HOST_BLOCK} has {variable}={typed}, which madengine replaces with slurm.network_interface")
    env, secrets = _env(context.part("docker_env_vars").take_all(), host, notes)
    nodes, nnodes = slurm.take("nodes"), distributed.take("nnodes")
    if nodes and nnodes and nodes != nnodes:
        notes.append(f"slurm.nodes is {nodes} and distributed.nnodes is {nnodes}; took {nodes}")
    if nodes not in ("", "1") and "NCCL_IB_DISABLE" not in env:
        notes.append("neither env block has NCCL_IB_DISABLE, so madengine's preset ran it over TCP; the sweep does not")
    gpus, vendor = slurm.take("gpus_per_node") or _DEFAULT_GPUS, (context.take("gpu_vendor") or "amd").lower()
    workload = find_workload(name, model, distributed.part("primus"), env, notes)
    time = slurm.take("time")
    notes.append("a manifest describes one run; the sweep runs each arm 2 to 6 times in one job, so check its time")
    return {
        "name": name.replace("/", "_"),
        "cluster": {
            "gpus": distributed.take("nproc_per_node") or gpus,
            "gpu_vendor": vendor,
            "rdma": "NCCL_IB_HCA" in env,
            "interface": interface,
        },
        "slurm": _slurm(slurm, gpus),
        "time": f"{time}m" if time.isdigit() else time,
        **_arms(image, context.part("docker_build_arg"), workload, notes),
        "container": _container(model.take("additional_docker_run_options"), context.part("docker_mounts"), vendor),
        "secrets": secrets,
        "workload": workload,
        "env": env,
        "cells": [{"nodes": nodes or nnodes or "1"}],
    }


def _slurm(slurm: Fields, gpus: str) -> dict[str, Any]:
    return {key: slurm.take(key) for key in SBATCH_KEYS} | {
        "exclusive": slurm.take("exclusive") != "false",
        "gpus_per_node": "" if slurm.take("skip_gpus_directive") == "true" else gpus,
        "setup": [f"module load {shlex.quote(module)}" for module in slurm.take("modules").split(",") if module],
    }


def _env(container: dict[str, str], host: dict[str, str], notes: list[str]) -> tuple[dict[str, str], list[str]]:
    secrets = [name for name in container | host if CREDENTIAL_NAME.search(name) or name.startswith("MAD_SECRETS")]
    notes += [f"{name} is now passed by name: export it before you submit" for name in secrets]
    skipped = {*secrets, *RANK_VARIABLES, "MASTER_ADDR", "MASTER_PORT"}
    if ours := [name for name in container | host if name in skipped and name not in secrets]:
        notes.append(f"dropped, since rcclab sets them for each rank: {', '.join(ours)}")
    env = {name: value for name, value in container.items() if name not in skipped}
    host = {name: value for name, value in host.items() if name not in skipped}
    for name in (name for name in env if name in host and host[name] != env[name]):
        values = f"{env[name]!r} in {_CONTAINER_BLOCK} and {host[name]!r} in {_HOST_BLOCK}"
        notes.append(f"the env blocks disagree: {name} is {values}; took {env[name]!r}, as madengine does")
    env |= {name: host[name] for name in _FROM_HOST if name in host and name not in env}
    if host_only := [name for name in host if name not in env]:
        notes.append(f"dropped, since only {_HOST_BLOCK} has them and no container saw them: {', '.join(host_only)}")
    if unexpanded := [name for name, value in env.items() if re.search(r"\$\{?[A-Z]", value)]:
        notes.append(f"rcclab expands no $VARIABLE in env, so write these out: {', '.join(unexpanded)}")
    return env, list(dict.fromkeys(name.replace("MAD_SECRETS_HFTOKEN", "HF_TOKEN") for name in secrets))


def _arms(image: Fields, arguments: Fields, workload: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    build = {key: value for name, key in _BUILD_ARGUMENTS.items() if (value := arguments.take(name))}
    if not build:
        notes.append("it builds no RCCL, so fill in what to compare with the image's own")
        candidate = {"overlay": {"commit": "<FILL_COMMIT>"}}
        return {"image": image.take("docker_image") or "<FILL_IMAGE>", "arms": _against_stock(candidate)}
    bases = (arguments.take("BASE_DOCKER"), image.take("base_docker"), "<FILL_IMAGE>")
    base = next(filter(None, bases))
    lacks_primus = workload["kind"] == "primus" and "primus" not in base
    if lacks_primus:
        notes.append(f"the base image has no Primus and the manifest names no release of it; took {TAG}")
    return {
        "image": base,
        "overlay": {"rdma_core": arguments.take("RDMA_CORE_VERSION"), "primus": TAG if lacks_primus else ""},
        "arms": _against_stock({"overlay": {"commit": "develop"} | build}),
    }


def _against_stock(candidate: dict[str, Any]) -> dict[str, Any]:
    return {"stock": {"library": "stock"}, "candidate": candidate}


def _container(options: str, mounts: Fields, vendor: str) -> dict[str, Any]:
    """Translate the manifest's Docker options, and those madengine always adds, into the sweep's `container` keys."""
    amd = vendor == "amd"
    parser = ScriptParser()
    parser.add_argument("--privileged", action="store_true")
    parser.add_argument("--device", action="append", default=["/dev/kfd", "/dev/dri"] if amd else [])
    parser.add_argument("--group-add", action="append", default=["video"] if amd else [])
    parser.add_argument("--cap-add", action="append", default=["SYS_PTRACE", "SYS_ADMIN"])
    parser.add_argument("--ulimit", action="append", default=[])
    parser.add_argument("-v", "--volume", action="append", default=[])
    for set_by_the_runtime in ("--network", "--net", "--ipc", "--shm-size", "--gpus"):
        parser.add_argument(set_by_the_runtime)
    known, rest = parser.parse_known_args(split_words(options))
    limits = (limit.partition("=") for limit in known.ulimit)
    return {
        "privileged": known.privileged,
        "devices": known.device,
        "groups": known.group_add,
        "capabilities": known.cap_add,
        "ulimits": {name: value.partition(":")[0] for name, _, value in limits},
        # The manifest maps the container's path to the host's.
        "mounts": [f"{host}:{inside}" for inside, host in mounts.take_all().items()] + known.volume,
        "args": [_without_token(word) for word in rest],
    }


def _without_token(word: str) -> str:
    """Turn `-e NAME=value` into `-e NAME`, which takes the value from the environment."""
    names = (match for match in re.finditer(r"\w+(?==)", word) if CREDENTIAL_NAME.search(match[0]))
    return next((word[: match.end()] for match in names), word)


def _pruned(mapping: dict[str, Any]) -> dict[str, Any]:
    """Drop empty values, except variables and overrides, where an empty value has a meaning."""
    nested = {
        key: _pruned(value) if isinstance(value, dict) and key not in ("env", "overrides") else value
        for key, value in mapping.items()
    }
    return {key: value for key, value in nested.items() if value not in ("", [], {})}
