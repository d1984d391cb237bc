"""Join the profile, the workload, a cell and the arms into what each rank runs."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from rcclab.launch import RUNTIMES, Container, Profile, Recipe, RuntimeName, Site
from rcclab.overlay.cache import Cache
from rcclab.overlay.sources import cached_checkout
from rcclab.profiling.switches import profile_of
from rcclab.sweep import values
from rcclab.sweep.arms import ArmEntry, read_arms, read_runtime
from rcclab.sweep.cells import CellEntry
from rcclab.sweep.env import INTERFACES, Env, defaults, layered, read_env, read_secrets
from rcclab.sweep.own_variables import OwnVariables, uses_own_variables
from rcclab.sweep.site import read_container, read_site
from rcclab.sweep.tree import Node, merge
from rcclab.sweep.workload import (
    build_command,
    in_checkout,
    merged_workload,
    read_workload,
    settings_of,
    smoke_argv,
    with_config_file,
)
from rcclab.workloads import primus
from rcclab.workloads.spec import Command, Target, Workload


@dataclass(frozen=True)
class Shared:
    """What every cell of a sweep has in common."""

    root: Node
    profile: Node
    site: Site
    container: Container
    runtime: RuntimeName
    library_name: str
    secrets: tuple[str, ...]
    arms: list[ArmEntry]
    profile_env: Env
    multi_node_env: Env
    sweep_env: Env

    def layers(self, cell: CellEntry, workload: Node, of_kind: Env) -> list[Env]:
        """Return the layers of variables below an arm's own, lowest first. `of_kind` is the workload's defaults."""
        of_nodes = self.multi_node_env if cell.nodes > 1 else {}
        return [self.profile_env, of_nodes, of_kind, read_env(workload["env"]), self.sweep_env, cell.env]

    def readable(self, arm: ArmEntry) -> dict[str, str]:
        """Map each path that a rank of this arm sees to its folder on this host, where that can be read."""
        if not RUNTIMES[self.runtime].has_container:
            return {"/": "/"}
        mounted = {mount.target: mount.source for mount in self.container.mounts if os.access(mount.source, os.R_OK)}
        tree = self._primus_trees.get(arm.launch.recipe)
        return ({primus.ROOT: str(tree)} if tree else {}) | mounted

    @cached_property
    def _primus_trees(self) -> dict[Recipe | None, Path | None]:
        return {
            recipe: cached_checkout(recipe.primus_repo, recipe.primus, Cache(Path(self.site.cache)))
            for recipe in {arm.launch.recipe for arm in self.arms}
            if recipe and recipe.primus
        }


@dataclass(frozen=True)
class ResolvedArm:
    """What one arm runs in one cell."""

    entry: ArmEntry
    node: Node
    """The `workload` keys of the sweep, the cell and the arm, merged."""
    workload: Workload
    command: Command
    smoke_argv: tuple[str, ...] | None
    profile: Profile | None
    env: Env
    """Every layer together."""

    @property
    def under_primus(self) -> bool:
        return any("primus-cli" in word for word in self.command.argv)


@dataclass(frozen=True)
class ResolvedCell:
    entry: CellEntry
    target: Target
    own_env: Env
    """What the cell itself sets, in its env or its workload's."""
    arms: list[ResolvedArm]

    @property
    def baseline(self) -> ResolvedArm:
        return self.arms[0]

    @property
    def model(self) -> str:
        return self.baseline.workload.model or self.baseline.command.model

    @property
    def workloads(self) -> list[ResolvedArm]:
        """One arm for each workload, for what does not depend on env."""
        return list({id(arm.workload): arm for arm in self.arms}.values())

    def values_of(self, name: str) -> list[tuple[Node, str]]:
        """Return a variable's value in each arm that has it, and where it was set."""
        return [(arm.env[name].node, arm.env[name].shown) for arm in self.arms if name in arm.env]


def read_shared(root: Node, profile: Node) -> Shared:
    library_name = values.optional(merge(profile["library_name"], root["library_name"]), _library_name) or "librccl.so"
    arms = read_arms(root, library_name)
    runtime = read_runtime(root, profile, arms)
    interface = profile["interface"]
    interface_env = defaults(dict.fromkeys(INTERFACES, values.line(interface)), interface) if interface else {}
    return Shared(
        root=root,
        profile=profile,
        site=read_site(root, profile),
        container=read_container(root, profile, runtime),
        runtime=runtime,
        library_name=library_name,
        secrets=read_secrets(root["secrets"]),
        arms=arms,
        profile_env=interface_env | read_env(profile["env"]),
        multi_node_env=read_env(profile["multi_node_env"]),
        sweep_env=read_env(root["env"]),
    )


def _library_name(node: Node) -> str:
    name = values.line(node)
    if "/" in name or not name.endswith(".so"):
        raise node.wrong("a file name that ends in .so, such as libnccl.so")
    return name


def resolve_cell(entry: CellEntry, shared: Shared) -> ResolvedCell:
    target = Target(
        nodes=entry.nodes,
        gpus=shared.site.gpus,
        gpu=values.optional(shared.profile["gpu"], values.line),
        gpu_vendor=shared.site.gpu_vendor,
        runtime=shared.runtime,
        mpi=values.optional(shared.profile["mpi"], values.line),
        mounts=tuple(os.path.normpath(mount.target) for mount in shared.container.mounts),
    )
    node = merged_workload(shared.root["workload"], entry.node["workload"])
    own_env = read_env(entry.node["workload"]["env"]) | entry.env
    declared = {*own_env, *(name for arm in shared.arms for name in arm.env)}
    common: dict[object, ResolvedArm] = {}
    uses_variables = uses_own_variables(node)
    arms = []
    for arm in shared.arms:
        _refuse_overlap(entry, own_env, arm)
        workload = merged_workload(node, arm.workload)
        key: object = (arm.workload.path if arm.workload else "", arm.launch.recipe, bool(arm.launch.source))
        if uses_variables or uses_own_variables(arm.workload):
            env = layered([*shared.layers(entry, workload, {}), arm.env])
            key, workload = arm.launch.name, OwnVariables(env, declared).in_workload(workload)
        if key not in common:
            common[key] = _without_own_env(arm, workload, entry, target, shared)
        env = OwnVariables(layered([common[key].env, arm.env]), declared).in_env()
        arms.append(replace(common[key], entry=arm, env=env))
        _refuse_reserved(arms[-1], shared)
        _refuse_other_steps(arms[-1], arms[0])
    return ResolvedCell(entry, target, own_env, arms)


def _without_own_env(arm: ArmEntry, node: Node, entry: CellEntry, target: Target, shared: Shared) -> ResolvedArm:
    """Resolve the part that arms with one workload have in common."""
    workload = read_workload(node, on_host=not RUNTIMES[shared.runtime].has_container)
    if arm.launch.source:
        workload = in_checkout(node, workload)
    elif workload.kind == "primus":
        workload = with_config_file(node, workload, shared.readable(arm))
    command = build_command(node, workload, target)
    if command.steps and (workload.warmup or 0) >= command.steps:
        raise node["warmup"].error(f"it drops all {command.steps} steps. Lower warmup or raise steps.")
    layers = [defaults({"PYTHONUNBUFFERED": "1"}, node), *shared.layers(entry, node, defaults(command.env, node))]
    smoke = smoke_argv(shared.root["smoke"], node, workload, target)
    profile = _profile(workload, command, target) if values.flag(shared.root["explain"]) else None
    return ResolvedArm(arm, node, workload, command, smoke, profile, layered(layers))


def _profile(workload: Workload, command: Command, target: Target) -> Profile | None:
    if command.measure != "steps":
        return None
    argv = [str(word) for word in command.argv]
    return profile_of(
        argv, command.framework, steps=command.steps, warmup=workload.warmup, nodes=target.nodes, gpus=target.gpus
    )


def _refuse_overlap(cell: CellEntry, cell_env: Env, arm: ArmEntry) -> None:
    both = {name: (cell_env[name].node, arm.env[name].node) for name in cell_env.keys() & arm.env.keys()}
    if arm.workload and cell.node["workload"]:
        of_cell, of_arm = settings_of(cell.node["workload"]), settings_of(arm.workload)
        both |= {key: (of_cell[key], of_arm[key]) for key in of_cell.keys() & of_arm.keys()}
    if both:
        name = min(both)
        in_cell, in_arm = both[name]
        raise in_cell.error(
            f"arm {arm.launch.name} sets {name} too, at {in_arm.place.label}, so the row's label would be wrong."
            " Set it in the cells or in the arms, not in both."
        )


def _refuse_reserved(arm: ResolvedArm, shared: Shared) -> None:
    secrets = dict.fromkeys(shared.secrets, "this is a secret, and env is saved with the results. Remove it from env.")
    for name, problem in (secrets | arm.command.reserved).items():
        if name in arm.env:
            raise arm.env[name].node.error(problem)


def _refuse_other_steps(arm: ResolvedArm, baseline: ResolvedArm) -> None:
    """An arm cannot set these keys, but its own Primus config can."""
    for key in ("steps", "framework"):
        own, other = getattr(arm.command, key), getattr(baseline.command, key)
        if own != other:
            fix = "Set workload.steps." if key == "steps" else "Put each framework in a cell of its own."
            raise arm.entry.node.error(
                f"its config gives {key} {own or 'unknown'} and the baseline's {other or 'unknown'}, so their times"
                f" cannot be compared. {fix}"
            )
