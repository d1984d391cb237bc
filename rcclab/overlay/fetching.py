"""`overlay fetch`: put in the cache what a build takes from the network, and name what it could not."""

from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from rcclab.launch import Recipe
from rcclab.overlay import arms, bases, downloads, libraries, sources, stack, toolchain
from rcclab.overlay.builder import Builder
from rcclab.overlay.cache import Cache
from rcclab_analysis.errors import CheckError, RcclabError

_HOOKS_AT_LAUNCH = {
    "pretrain/torchtitan": "Primus's TorchTitan hook runs `pip install -e` at every launch",
    "pretrain/megatron_bridge": "Primus's Megatron-Bridge hook runs `pip install -U` at every launch",
    "posttrain/megatron_bridge": "Primus's Megatron-Bridge hook runs `pip install -U` at every launch",
}


@dataclass(frozen=True)
class Fetched:
    paths: list[Path] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    """What a build or a launch may still take from the network."""


def fetch(recipe: Recipe, builder: Builder) -> Fetched:
    """Fetch for one arm. A source or base that cannot be had is an error, and anything else is a gap."""
    cache, fetched, source = builder.cache, Fetched(), None
    recipe = arms.pin_refs(recipe, cache)
    fetched.paths.extend(stack.checkouts(recipe, cache).values())
    if recipe.library:
        fetched.paths.append(Path(recipe.library))
    if recipe.commit:
        source = libraries.checkout(recipe, cache)
        fetched.paths.append(source)
        _fetch_downloads(source, cache, fetched)
    if recipe.base_image:
        fetched.paths.append(Path(bases.fetch(recipe.base_image, cache, builder.engine).archive or ""))
        _fetch_packages(recipe, source, builder, fetched)
    fetched.gaps.extend(_HOOKS_AT_LAUNCH[hook] for hook in recipe.primus_hooks if hook in _HOOKS_AT_LAUNCH)
    return fetched


def _fetch_downloads(source: Path, cache: Cache, fetched: Fetched) -> None:
    for one in downloads.declared(source):
        gap = f"the commit's cmake files download {sources.shown(one.address)} if the build needs it and lacks it"
        try:
            if one.ref:
                fetched.paths.append(sources.checkout(one.address, one.ref, cache, submodules=True))
            else:
                fetched.gaps.append(gap)
        except RcclabError as error:
            fetched.gaps.append(f"{gap}. Fetching it failed: {error}")


def _fetch_packages(recipe: Recipe, source: Path | None, builder: Builder, fetched: Fetched) -> None:
    """apt and pip give files only by installing them, so build the images that hold them."""
    if stack.is_needed(recipe):
        try:
            build = arms.build(replace(recipe, commit=None, library=None), builder)
        except CheckError as error:
            fetched.gaps.append(f"the packages of Primus and rdma-core, whose install failed here: {error}")
        else:
            fetched.paths.append(Path(build.archive or ""))
            if missing := build.provenance.get("missing_packages"):
                fetched.gaps.append(f"on several nodes Primus tries apt at every launch, for {missing}")
    if source:
        try:
            base = bases.present(recipe.base_image or "", builder.cache, builder.engine)
            if tools := toolchain.fetch(source, base, builder):
                fetched.paths.append(Path(tools.archive or ""))
        except CheckError as error:
            fetched.gaps.append(f"the build tools that the base lacks, whose install failed here: {error}")
