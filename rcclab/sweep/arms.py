"""Read the `arms` key: multiply its lists out, and give each arm its name, its image and its library's recipe."""

import dataclasses
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

from msgspec.structs import replace

from rcclab.launch import RUNTIMES, ArmLaunch, Recipe, RuntimeName, Source
from rcclab.sweep import values
from rcclab.sweep.env import Env
from rcclab.sweep.grids import EnvGrid, arm_slug
from rcclab.sweep.tree import Node, merge
from rcclab.workloads.spec import STEP_KEYS
from rcclab_analysis.errors import InputError

MAX_ARMS = 256

_SHORT_NAMES = {"NCCL_IB_QPS_PER_CONNECTION": "QPS", "NCCL_IB_SPLIT_DATA_ON_QPS": "SPLIT_DATA"}
BUILD_KEYS = ("repo", "commit", "cmake", "gpu_targets")
# These decide what a step is, or how many a run makes. Times are comparable only if every arm has the same ones.
_SHARED_KEYS = ("kind", "framework", "sizes", *STEP_KEYS)


@dataclass(frozen=True)
class ArmEntry:
    """One combination of the lists in one item of `arms`."""

    node: Node
    launch: ArmLaunch
    settings: dict[str, str]
    """The arm's image, library and overlay, as the report shows them."""
    env: Env
    workload: Node
    """The arm's own `workload` keys, without `env`."""
    from_list: bool = False


def read_arms(root: Node, library_name: str) -> list[ArmEntry]:
    node = root["arms"]
    if not isinstance(node.value, dict):
        raise node.wrong("a mapping from each arm's name to its settings", "Write 'NAME: {...}', with no dash.")
    grids = {name: EnvGrid(merge(arm["workload"]["env"], arm["env"]), "arm") for name, arm in node.entries().items()}
    count = sum(grid.size for grid in grids.values())
    if not count:
        raise node.error("a sweep needs at least one arm. Add one, such as 'base: {}'.")
    if count > MAX_ARMS:
        shown = count if count < 10**15 else "over 10^15"
        raise node.error(f"{shown} arms are more than the limit of {MAX_ARMS}. Shorten a list, or split the sweep.")
    arms: dict[str, ArmEntry] = {}
    for typed, grid in grids.items():
        name = values.line(Node(typed, node[typed].place, path="arms"))
        for arm in _multiplied(_arm(name, node[typed], root, library_name), grid):
            if (first := arms.setdefault(arm.launch.name, arm)) is not arm:
                raise _same_name(first, arm)
    bases = {recipe.base_image for arm in arms.values() if (recipe := arm.launch.recipe) and recipe.base_image}
    return [_on_same_base(arm, library_name) if arm.launch.image in bases else arm for arm in arms.values()]


def _multiplied(arm: ArmEntry, grid: EnvGrid) -> Iterator[ArmEntry]:
    """Name each combination from its own values, so that a longer list leaves the other arms' names as they were.

    A null is left out of the name, so the same holds when a variable is added with null in its list.
    """
    for env in grid:
        given = [name for name in grid.listed if env[name].node]
        parts = (f"{_SHORT_NAMES.get(name, name.removeprefix('NCCL_'))}={arm_slug(env[name].shown)}" for name in given)
        launch = replace(arm.launch, name="-".join((arm.launch.name, *parts)))
        yield dataclasses.replace(arm, launch=launch, env=env, from_list=bool(grid.listed))


def _same_name(first: ArmEntry, second: ArmEntry) -> InputError:
    if first.node.path == second.node.path:
        return second.node.error(f"two values of a list give the arm {second.launch.name}. Remove one.")
    return second.node.error(f"the arm at {first.node.place.label} is also named {first.launch.name!r}. Rename one.")


def _on_same_base(arm: ArmEntry, library_name: str) -> ArmEntry:
    """Give a stock arm the exact base image of the built arms. On a node, the same tag may name a different image."""
    recipe = arm.launch.recipe or Recipe(base_image=arm.launch.image, library_name=library_name)
    return dataclasses.replace(arm, launch=replace(arm.launch, recipe=recipe))


def _own_workload(node: Node) -> Node:
    keys = node.without("env").entries()
    for key in _SHARED_KEYS:
        if key in keys:
            raise keys[key].error(
                "every arm must count steps in the same way, and make the same number of steps."
                " Set it at the top level, or in a cell."
            )
    return Node(keys or None, node.place, path=node.path)


def read_runtime(root: Node, profile: Node, arms: list[ArmEntry]) -> RuntimeName:
    with_image = [arm for arm in arms if arm.launch.image]
    chosen = root["runtime"] or (profile["runtime"] if with_image else None)
    runtime: RuntimeName = (
        values.choice(chosen, get_args(RuntimeName)) if chosen else "docker" if with_image else "none"
    )
    if not RUNTIMES[runtime].has_container and with_image:
        image = with_image[0].node["image"] or root["image"]
        raise image.error("runtime none would ignore this image. Remove it, or choose a container runtime.")
    for arm in arms:
        if RUNTIMES[runtime].has_container and not arm.launch.image:
            raise arm.node.error(f"runtime {runtime} needs an image. Set image, for this arm or for all.")
        if RUNTIMES[runtime].is_engine and (arm.launch.image or "").startswith("/"):
            raise arm.node.error(
                f"{runtime} cannot run the file {arm.launch.image}. Set runtime to apptainer or pyxis."
            )
    return runtime


def _arm(name: str, node: Node, root: Node, library_name: str) -> ArmEntry:
    image = values.optional(merge(root["image"], node["image"]), _image)
    overlay = merge(root["overlay"], node["overlay"])
    given = {key: child for key, child in overlay.entries().items() if child}
    library = None
    if node["library"]:
        for key in BUILD_KEYS:
            if node["overlay"][key]:
                raise node["overlay"][key].error("this arm has a library, so none is built. Remove one of the two.")
            given.pop(key, None)
        library = read_library(node["library"])
    elif not overlay["commit"] and given.keys() & BUILD_KEYS:
        raise overlay.error(f"arm {name} has no commit to build. Set overlay.commit, or give the arm 'library: stock'.")
    for key in ("rdma_core", "primus"):
        if key in given and not image:
            raise given[key].error("this is installed into an image, and there is none. Set image, or remove it.")
    recipe = _recipe(Node(given, overlay.place, path=overlay.path), image, library, library_name)
    settings = {"image": image, "library": library}
    settings |= {f"overlay.{key}": " ".join(values.texts(child)).strip() for key, child in given.items()}
    source = _source(name, merge(root["source"], node["source"]))
    settings |= {"source.repo": source.repo, "source.commit": source.commit} if source else {}
    launch = ArmLaunch(name=name, image=image, recipe=recipe, source=source)
    shown = {key: value for key, value in settings.items() if value}
    return ArmEntry(node, launch, shown, env={}, workload=_own_workload(node["workload"]))


def read_library(node: Node) -> str:
    text = values.line(node)
    if text == "stock":
        return text
    if "://" in text and not text.lower().startswith(("http://", "https://")):
        raise node.error("only an http or https address is fetched. Download the file, and give its path.")
    return _operand(node) if "://" in text else values.host_path(node)


def _source(name: str, node: Node) -> Source | None:
    if not node:
        return None
    if not node["commit"]:
        raise node.error(f"arm {name} has no commit to check out. Set source.commit, such as main.")
    repo = _repo(node["repo"]) if node["repo"] else str(node.place.folder)
    return Source(repo=repo, commit=_operand(node["commit"]))


def _recipe(overlay: Node, image: str | None, library: str | None, library_name: str) -> Recipe | None:
    recipe = Recipe(
        base_image=image,
        commit=values.optional(overlay["commit"], _operand),
        cmake=_cmake(overlay["cmake"]),
        gpu_targets=tuple(re.findall(r"[^\s,;]+", " ".join(values.lines(overlay["gpu_targets"])))),
        library=None if library == "stock" else library,
        rdma_core=values.optional(overlay["rdma_core"], _operand),
        primus=values.optional(overlay["primus"], _operand),
        library_name=library_name,
    )
    if not (recipe.commit or recipe.library or recipe.rdma_core or recipe.primus):
        return None
    if image and image.startswith("/"):
        if built := next((key for key in ("commit", "rdma_core", "primus") if overlay[key]), None):
            raise overlay[built].error(
                f"nothing can be built on the file {image}. Name the image that it was made from, or build the library "
                "yourself and give it as the arm's `library`."
            )
        recipe = replace(recipe, base_image=None)  # The library is mounted and preloaded, which needs no Docker.
    return replace(recipe, **{key: _repo(overlay[key]) for key in overlay.entries() if key.endswith("repo")})


def _cmake(node: Node) -> tuple[str, ...]:
    if not (node and isinstance(node.value, str)):
        return values.lines(node)
    try:
        return tuple(shlex.split(node.value))
    except ValueError:
        raise node.wrong("cmake options", "Close the quote, or write the options as a list.") from None


def _operand(node: Node) -> str:
    """Read a word for git or the container runtime, refusing one that they would parse as an option."""
    text = values.line(node)
    if text.startswith("-") or " " in text:
        raise node.wrong("one word that does not start with a dash")
    return text


def _image(node: Node) -> str:
    text = values.line(node)
    is_file = text.startswith(("/", ".", "~", "$")) or (text.endswith((".sif", ".sqsh")) and "://" not in text)
    return values.host_path(node) if is_file else _operand(node)


def _repo(node: Node) -> str:
    return _operand(node) if re.match(r"[^/]+:", node.text()) else values.host_path(node)
