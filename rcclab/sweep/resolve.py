"""Join the profile, the workload, a cell and the arms into what each rank runs."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rcclab.launch import Container, Runtime, Site
from rcclab.overlay.sources import cached_checkout
from rcclab.sweep import values
from rcclab.sweep.arms import ArmEntry, read_arms, read_runtime
from rcclab.sweep.cells import CellEntry
from rcclab.sweep.env import Env, defaults, layered, read_env, read_secrets
from rcclab.sweep.site import read_container, read_site
from rcclab.sweep.tree import Node, merge
from rcclab.sweep.workload import build_command, cell_workload, read_workload, smoke_argv, with_config_file
from rcclab.workloads import primus
from rcclab.workloads.spec import Command, Target, Workload


@dataclass(frozen=True)
class Shared:
    """What every cell of a sweep has in common."""

    root: Node
    profile: Node
    site: Site
    container: Container
    runtime: Runtime
    library_name: str
    secrets: tuple[str, ...]
    arms: list[ArmEntry]
    profile_env: Env
    multi_node_env: Env
    sweep_env: Env
    arm_envs: list[Env]

    @cached_property
    def readable(self) -> dict[str, str]:
        """Map each path that a rank sees to its folder on this host, for the folders that can be read here."""
        if self.runtime == "none":
            return {"/": "/"}
        mounted = {mount.target: mount.source for mount in self.container.mounts if os.access(mount.source, os.R_OK)}
        recipe = self.arms[0].launch.recipe
        if (
            recipe
            and recipe.primus
            and (tree := cached_checkout(recipe.primus_repo, recipe.primus, Path(self.site.cache)))
        ):
            return {primus.ROOT: str(tree)} | mounted
        return mounted


@dataclass(frozen=True)
class ResolvedCell:
    entry: CellEntry
    node: Node
    """The merged `workload` key."""
    workload: Workload
    target: Target
    command: Command
    smoke_argv: tuple[str, ...] | None
    own_env: Env
    """What the cell itself sets, in its env or its workload's."""
    envs: list[Env]
    """Every layer together, for each arm."""

    @property
    def model(self) -> str:
        return self.workload.model or self.command.model


def read_shared(root: Node, profile: Node) -> Shared:
    library_name = values.optional(merge(profile["library_name"], root["library_name"]), _library_name) or "librccl.so"
    arms = read_arms(root, library_name)
    runtime = read_runtime(root, profile, arms)
    return Shared(
        root=root,
        profile=profile,
        site=read_site(root, profile),
        container=read_container(root, profile, runtime),
        runtime=runtime,
        library_name=library_name,
        secrets=read_secrets(root["secrets"]),
        arms=arms,
        profile_env=_interface_env(profile["interface"]) | read_env(profile["env"]),
        multi_node_env=read_env(profile["multi_node_env"]),
        sweep_env=read_env(root["env"]),
        arm_envs=[read_env(arm.node["env"]) for arm in arms],
    )


def _interface_env(node: Node) -> Env:
    """Point RCCL and Gloo at the interface that the coordinator uses."""
    return (
        defaults(dict.fromkeys(("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"), values.line(node)), node) if node else {}
    )


def _library_name(node: Node) -> str:
    name = values.line(node)
    if "/" in name or not name.endswith(".so"):
        raise node.wrong("a file name that ends in .so, such as libnccl.so")
    return name


def resolve_cell(entry: CellEntry, shared: Shared) -> ResolvedCell:
    node = cell_workload(shared.root["workload"], entry.node["workload"])
    workload = read_workload(node, on_host=shared.runtime == "none")
    if workload.kind == "primus":
        workload = with_config_file(node, workload, shared.readable)
    target = Target(
        nodes=entry.nodes,
        gpus=shared.site.gpus,
        gpu=values.optional(shared.profile["gpu"], values.line),
        gpu_vendor=shared.site.gpu_vendor,
        runtime=shared.runtime,
        mpi=values.optional(shared.profile["mpi"], values.line),
    )
    command = build_command(node, workload, target)
    if command.steps and (workload.warmup or 0) >= command.steps:
        raise node["warmup"].error(f"it drops all {command.steps} steps. Lower warmup or raise steps.")
    own_env = read_env(entry.node["workload"]["env"]) | entry.env
    _refuse_overlap(own_env, shared)
    layers = [
        defaults({"PYTHONUNBUFFERED": "1"}, node),
        shared.profile_env,
        shared.multi_node_env if entry.nodes > 1 else {},
        defaults(command.env, node),
        read_env(node["env"]),
        shared.sweep_env,
        entry.env,
    ]
    envs = [layered([*layers, arm_env]) for arm_env in shared.arm_envs]
    smoke = smoke_argv(shared.root["smoke"], node, workload, target)
    cell = ResolvedCell(entry, node, workload, target, command, smoke, own_env, envs)
    _refuse_reserved(cell, shared)
    _refuse_identical_arms(cell, shared)
    return cell


def _refuse_overlap(own_env: Env, shared: Shared) -> None:
    for arm, arm_env in zip(shared.arms, shared.arm_envs, strict=True):
        for name in sorted(own_env.keys() & arm_env.keys()):
            raise own_env[name].node.error(
                f"arm {arm.launch.name} sets {name} too, at {arm_env[name].node.place.label}, so the row's label would"
                " be wrong. Set it in the cells or in the arms, not in both."
            )


def _refuse_reserved(cell: ResolvedCell, shared: Shared) -> None:
    for env in cell.envs:
        for name, variable in env.items():
            if name in shared.secrets:
                raise variable.node.error("this is a secret, and env is saved with the results. Remove it from env.")
            if name in cell.command.reserved:
                raise variable.node.error(cell.command.reserved[name])


def _refuse_identical_arms(cell: ResolvedCell, shared: Shared) -> None:
    if values.flag(shared.root["same_library"]):
        return
    seen: dict[object, str] = {}
    for arm, env in zip(shared.arms, cell.envs, strict=True):
        identity = (arm.launch.image, arm.launch.recipe, frozenset((name, env[name].shown) for name in env))
        if identity in seen:
            raise arm.node.error(
                f"it does not differ from arm {seen[identity]}, so the sweep would compare an arm with itself."
                " Give it its own overlay, library, image or env, or declare an A/A test with 'same_library: true'."
            )
        seen[identity] = arm.launch.name
