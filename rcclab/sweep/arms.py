"""Read the `arms` key: each arm's image, and how its library is built."""

import re
import shlex
from dataclasses import dataclass
from typing import get_args

from msgspec.structs import replace

from rcclab.launch import ArmLaunch, Recipe, Runtime
from rcclab.sweep import values
from rcclab.sweep.tree import Node, merge

MAX_ARMS = 32

_BUILD_KEYS = ("repo", "commit", "cmake", "gpu_targets")


@dataclass(frozen=True)
class ArmEntry:
    node: Node
    launch: ArmLaunch
    settings: dict[str, str]
    """The arm's settings as the report shows them, without its env."""


def read_arms(root: Node, library_name: str) -> list[ArmEntry]:
    if not isinstance(root["arms"].value, dict):
        raise root["arms"].wrong("a mapping from each arm's name to its settings", "Write 'NAME: {...}', with no dash.")
    arms = root["arms"].entries()
    if len(arms) < 2:
        raise root["arms"].error(f"a sweep compares at least two arms, and this has {len(arms)}. Add another.")
    if len(arms) > MAX_ARMS:
        raise root["arms"].error(f"{len(arms)} arms are more than the limit of {MAX_ARMS}. Split the sweep.")
    names = [values.line(Node(name, node.place, path="arms")) for name, node in arms.items()]
    entries = [_arm(name, node, root, library_name) for name, node in zip(names, arms.values(), strict=True)]
    bases = {entry.launch.image for entry in entries if entry.launch.image and entry.launch.recipe}
    return [_on_same_base(entry, library_name) if entry.launch.image in bases else entry for entry in entries]


def _on_same_base(arm: ArmEntry, library_name: str) -> ArmEntry:
    """Give a stock arm the exact base image of the built arms. On a node, the same tag may name a different image."""
    recipe = arm.launch.recipe or Recipe(base_image=arm.launch.image, library_name=library_name)
    return ArmEntry(arm.node, replace(arm.launch, recipe=recipe), arm.settings)


def read_runtime(root: Node, profile: Node, arms: list[ArmEntry]) -> Runtime:
    with_image = [arm for arm in arms if arm.launch.image]
    chosen = root["runtime"] or (profile["runtime"] if with_image else None)
    choices: tuple[Runtime, ...] = get_args(Runtime)
    runtime = values.choice(chosen, choices) if chosen else "docker" if with_image else "none"
    if runtime == "none" and with_image:
        image = with_image[0].node["image"] or root["image"]
        raise image.error("runtime none would ignore this image. Remove it, or choose a container runtime.")
    for arm in arms:
        if runtime != "none" and not arm.launch.image:
            raise arm.node.error(f"runtime {runtime} needs an image. Set image, for this arm or for all.")
    return runtime


def _arm(name: str, node: Node, root: Node, library_name: str) -> ArmEntry:
    image = values.optional(merge(root["image"], node["image"]), _image)
    overlay = merge(root["overlay"], node["overlay"])
    given = {key: child for key, child in overlay.entries().items() if child}
    library = None
    if node["library"]:
        for key in _BUILD_KEYS:
            if node["overlay"][key]:
                raise node["overlay"][key].error("this arm has a library, so none is built. Remove one of the two.")
            given.pop(key, None)
        library = "stock" if node["library"].value == "stock" else values.host_path(node["library"])
    elif not overlay["commit"] and given.keys() & _BUILD_KEYS:
        raise overlay.error(f"arm {name} has no commit to build. Set overlay.commit, or give the arm 'library: stock'.")
    for key in ("rdma_core", "primus"):
        if key in given and not image:
            raise given[key].error("this is installed into an image, and there is none. Set image, or remove it.")
    recipe = _recipe(Node(given, overlay.place, path=overlay.path), image, library, library_name)
    settings = {"image": image, "library": library}
    settings |= {f"overlay.{key}": " ".join(values.texts(child)).strip() for key, child in given.items()}
    launch = ArmLaunch(name=name, image=image, recipe=recipe)
    return ArmEntry(node, launch, {key: value for key, value in settings.items() if value})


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
