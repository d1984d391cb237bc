"""Every key of a sweep file and of a cluster profile. The tables in docs/sweep.md are written from this."""

from typing import NamedTuple, TypeAlias

from rcclab.launch import SBATCH_KEYS


class Key(NamedTuple):
    meaning: str
    default: str = ""
    """As it would be typed. A test holds that typing it changes nothing."""


Keys: TypeAlias = "dict[str, Keys | Key]"
ANY = "*"
"""Stands for each name of a mapping, or each item of a list, that the user chooses."""

WORKLOAD: Keys = {
    "kind": Key("`command`, `torchrun`, `maxtext`, `primus` or `rccl-tests`.", "command"),
    "model": Key("A label for the report."),
    "precision": Key("The precision to compute MFU for, such as `bf16`."),
    "workdir": Key("The folder in which it starts. With no image, the default is the sweep file's folder."),
    "env": Key("Variables that the sweep's own `env` may override."),
    "command": Key("The program and its arguments, as a list of words."),
    "steps": Key("How many steps a run makes. A run that makes fewer has failed."),
    "warmup": Key("How many first steps to leave out. By default rcclab finds it."),
    "step_pattern": Key("A regular expression for [your own step line](logs.md#your-own-format)."),
    "success": Key("Texts, any of which shows that a run passed."),
    "python": Key("The interpreter."),
    "config": Key("The trainer's config file, relative to `workdir`."),
    "overrides": Key("Settings that replace the config's."),
    "framework": Key("The config's framework, if only the image holds the config."),
    "suite": Key("`pretrain` or `posttrain`, if only the image holds the config."),
    "args": Key("More options for torchrun or for the test program."),
    "sizes": Key("The message sizes that the verdict rests on."),
}
_SLURM: Keys = {
    **dict.fromkeys(SBATCH_KEYS, Key("As for sbatch.")),
    "exclusive": Key("Ask for whole nodes, with all their memory.", "true"),
    "gpus_per_node": Key("The GPUs to ask for. `off` drops the profile's value."),
    "setup": Key("Shell lines that the job runs first, such as `module load rocm`."),
    "directives": Key("Other sbatch options, such as `{mem: 500G}`."),
}
_BUILD: Keys = _SLURM | {
    "time": Key("The time limit of the job that builds the arms.", "4h"),
    "proxy": Key("The proxy for that job's downloads."),
}
_CONTAINER: Keys = {
    "mounts": Key("Each is `HOST:CONTAINER` or one path, with an optional `:ro`."),
    **dict.fromkeys(("devices", "groups", "capabilities"), Key("Such as `/dev/kfd`, `video` and `IPC_LOCK`.")),
    "privileged": Key("Run a privileged container.", "false"),
    "ulimits": Key("Limits such as `{nofile: 1048576, memlock: unlimited}`."),
    "args": Key("More words for the runtime's command."),
}
_OVERLAY: Keys = {
    "repo": Key("The library's repository. The default is ROCm/rocm-systems on GitHub."),
    "commit": Key("A hash, branch, tag or `pull/N/head` to build. `A...B` is their merge base."),
    "cmake": Key("Options for cmake."),
    "gpu_targets": Key("The GPUs to compile for, such as `gfx950`."),
    **dict.fromkeys(("rdma_core", "rdma_core_repo"), Key("A version of rdma-core for the image, and its repository.")),
    **dict.fromkeys(("primus", "primus_repo"), Key("A tag of Primus for the image, and its repository.")),
}
_SOURCE: Keys = {
    "repo": Key("The repository of [your own code](arms.md#your-own-code). The default is the sweep file's folder."),
    "commit": Key("The commit to run, written as for `overlay`."),
}
_SITE: Keys = {
    "env": Key("[Variables](#variables) for every rank."),
    "runtime": Key(
        "`docker`, `podman`, `apptainer`, `pyxis` or `none`. With an image it is the profile's, or `docker`."
    ),
    "library_name": Key("The library under test. For NCCL it is `libnccl.so`.", "librccl.so"),
    "cache": Key("A shared folder for sources and images. The default is `$RCCLAB_CACHE`, or else `~/.cache/rcclab`."),
    "scratch": Key("A folder on each node, in which the ranks get their scratch folders."),
    "max_output": Key("The most that is kept of a rank's scratch folder.", "1G"),
    "max_log": Key("The most that a rank may print in one run.", "2G"),
    "slurm": _SLURM,
    "build": _BUILD,
    "container": _CONTAINER,
}
_PER_CELL: Keys = {
    "time": Key("The time limit of one cell's job, which holds all its runs.", "1h"),
    "env": _SITE["env"],
    "workload": WORKLOAD,
    "pairs": {
        "min": Key("The fewest pairs of a row. The default is 2, or 1 where one pair is enough."),
        "max": Key("The most pairs of a row. `pairs: 4` sets both.", "6"),
    },
    "watchdog": {
        "image": Key("How long a node may take to get its image.", "30m"),
        "gpus": Key("How long a run waits for free GPUs. With `off`, other processes may share them.", "5m"),
        "startup": Key("How long the first step may take to come.", "30m"),
        "clique": Key("How long XLA may wait for a clique of GPUs to form.", "5m"),
        "step": Key("How long a step may take. `auto` is ten times the longest so far, and at least 5m.", "auto"),
        "shutdown": Key("How long the ranks may take to exit after the last step.", "2m"),
        "heartbeat": Key("How long a node may be silent.", "1m"),
    },
    "gate": {
        "threshold": Key("The slowdown that fails a gate.", "2%"),
        "every": Key("A weekday makes `rcclab nightly` run the cell once a week.", "night"),
    },
}
PROFILE: Keys = {
    "base": Key("A shipped profile's name, or the path of another profile."),
    "gpus": Key("The GPUs on each node. This does not ask Slurm for them.", "0"),
    "gpu": Key("The product, such as `MI355X`."),
    "gpu_vendor": Key("`amd` or `nvidia`."),
    "rdma": Key("Whether a run on several nodes must use RDMA.", "false"),
    "interface": Key("The network interface over which the ranks find each other."),
    "mpi": Key("The `srun --mpi` type for rccl-tests.", "pmix"),
    "multi_node_env": Key("Variables only for cells of several nodes."),
    **_SITE,
}
_IMAGE = Key("A container image, or a `.sif` or `.sqsh` file.")
SWEEP: Keys = {
    "name": Key("The name in reports and jobs. The default is the file's name."),
    "label": Key("A caveat that every report shows."),
    "goal": Key("`compare` tests each arm against the first. `best` [races them](best.md).", "compare"),
    "length": Key("`auto` makes [shorter runs](method.md#shorter-runs).", "full"),
    "explain": Key("[Profile both arms](explain.md) of a row that is `slower` or `faster`.", "false"),
    "margin": Key("A row is `same` if its interval lies within this.", "1%"),
    "image": _IMAGE,
    "secrets": Key("Names of variables to pass on from your shell. Their values are never stored."),
    "same_library": Key("Declares an A/A test, in which the arms may be alike.", "false"),
    "allow": Key("[Checks](#checks) to turn off."),
    "probe": Key("Run [the probe](workloads.md#the-probe) inside each Python process.", "true"),
    "smoke": Key("The steps of an untimed first run of each arm, for `maxtext` and `primus`."),
    "retries": Key("How often a failed run is tried again.", "1"),
    "max_parallel": Key("How many cells run at once. They share the network.", "1"),
    "relative_to": Key("The folder from which relative paths start."),
    **_PER_CELL,
    **_SITE,
    "overlay": _OVERLAY,
    "source": _SOURCE,
    "cluster": PROFILE,
    "arms": {
        ANY: {
            "library": Key("A [prebuilt library](arms.md#prebuilt-libraries), or `stock` for the image's own."),
            "image": _IMAGE,
            "env": _SITE["env"],
            "overlay": _OVERLAY,
            "source": _SOURCE,
            "workload": WORKLOAD,
        }
    },
    "cells": {
        ANY: {
            "nodes": Key("How many nodes. A list makes a cell for each count.", "1"),
            "name": Key("By default a cell is named for what sets it apart, as `2n` or `2n-QPS=8`."),
            "note": Key("A remark for the report."),
            **_PER_CELL,
        }
    },
}
