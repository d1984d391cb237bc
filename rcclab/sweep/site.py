"""Read the cluster profile, and the sweep's keys that override it."""

import os
import re
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from rcclab.host import logins
from rcclab.host.shipped import shipped
from rcclab.launch import RUNTIMES, Container, Mount, RuntimeName, Site
from rcclab.sweep import values
from rcclab.sweep.keys import check_keys, without_anchors
from rcclab.sweep.parsing import parse_file, read_text
from rcclab.sweep.schema import PROFILE
from rcclab.sweep.tree import Node, merge, suggest

_VENDORS: tuple[Literal["amd", "nvidia"], ...] = ("amd", "nvidia")
_LIMITS = ("core", "cpu", "data", "fsize", "memlock", "msgqueue", "nice", "nofile", "nproc", "rss", "rtprio", "stack")


def default_cache() -> Path:
    """Return the folder of sources and images for a sweep that names none."""
    if chosen := os.environ.get("RCCLAB_CACHE"):
        return values.expand_home(chosen).absolute()
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (base if base.is_absolute() else Path.home() / ".cache") / "rcclab"


def read_profile(node: Node, files: list[Path]) -> Node:
    """Resolve a name, a path or a mapping, and each `base` below it, to one mapping. Add each file read to `files`."""
    if not node:
        return Node({}, node.place, path=node.path)
    if isinstance(node.value, str):
        path = _profile_file(node)
        if path.resolve() in files:
            raise node.error(f"{path} is its own base. Remove this line, or give the path of another profile.")
        files.append(path.resolve())
        node = without_anchors(parse_file(path, logins.conceal(read_text(path))))
        if not node.entries():
            raise node.error("this profile is empty. Restore it, or leave `cluster` out for nodes with no GPUs.")
        check_keys(node, PROFILE)
    return merge(read_profile(node["base"], files), node)


def _profile_file(node: Node) -> Path:
    profiles = {path.stem: path for path in sorted(shipped("sbatch/clusters").glob("*.yaml"))}
    if node.text().lower() in profiles:
        return profiles[node.text().lower()]
    path = Path(values.host_path(node))
    if not path.is_file():
        raise node.error(f"no profile ships under this name, and {path} is no file. {suggest(node.text(), profiles)}")
    return path


def read_site(root: Node, profile: Node) -> Site:
    site = Site(
        gpus=values.count(profile["gpus"], 0, 1024) if profile["gpus"] else 0,
        gpu_vendor=values.choice(profile["gpu_vendor"], _VENDORS) if profile["gpu_vendor"] else None,
        rdma=values.flag(profile["rdma"]),
        interface=values.optional(profile["interface"], values.line),
        scratch=values.optional(merge(profile["scratch"], root["scratch"]), values.host_path),
        cache=values.optional(merge(profile["cache"], root["cache"]), values.host_path) or str(default_cache()),
    )
    output, log = (merge(profile[key], root[key]) for key in ("max_output", "max_log"))
    return replace(
        site,
        max_output=0 if output.value == "0" else values.optional(output, values.size) or site.max_output,
        max_log=values.optional(log, values.size) or site.max_log,
    )


def read_container(root: Node, profile: Node, runtime: RuntimeName) -> Container:
    """The sweep's lists add to the profile's: mounting a data set must not drop the mounts that RDMA needs."""
    of_profile = profile["container"]
    # With no container, drop the profile's privileges: only the sweep's own get a warning.
    if not RUNTIMES[runtime].has_container:
        of_profile = of_profile.without("privileged", "groups", "capabilities")
    layers = (of_profile, root["container"])
    merged = merge(*layers)

    def both(key: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(value for layer in layers for value in values.lines(layer[key])))

    mounts = (_mount(item) for layer in layers for item in layer["mounts"].items())
    return Container(
        mounts=tuple({mount.target: mount for mount in mounts}.values()),
        devices=both("devices"),
        groups=both("groups"),
        capabilities=both("capabilities"),
        privileged=values.flag(merged["privileged"]),
        ulimits={name: _limit(name, node) for name, node in merged["ulimits"].entries().items() if node},
        args=tuple(word for layer in layers for word in values.words(layer["args"])),
    )


def _mount(node: Node) -> Mount:
    match = isinstance(node.value, str) and re.fullmatch(r"([^:]+)(?::(/[^:]*))?(?::(ro|rw))?", values.line(node))
    if not match:
        raise node.wrong("HOST:CONTAINER or HOST:CONTAINER:ro, with an absolute path in the container")
    source = values.host_path(node, match[1])
    return Mount(source=source, target=match[2] or source, read_only=match[3] == "ro")


def _limit(name: str, node: Node) -> int:
    if name not in _LIMITS:
        raise node.error(f"not a limit. {suggest(name, _LIMITS)}")
    return -1 if node.value in ("unlimited", "-1") else values.count(node, 0, 10**12)
