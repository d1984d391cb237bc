"""The layers that arms share on top of the base: Primus, rdma-core, and what Primus's hooks would download."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from msgspec.structs import replace

from rcclab.host.shipped import shipped
from rcclab.launch import Recipe
from rcclab.overlay import sources
from rcclab.overlay.builder import Builder, build_folder
from rcclab.overlay.cache import Cache
from rcclab.overlay.engine import StoredImage
from rcclab_analysis.errors import CheckError

STACK_FILES = ("stack.Dockerfile", "install-stack.sh")
STEP_FILE = "step.Dockerfile"
HOOKS_FILE = "install-hooks.sh"
MISSING_PACKAGES = "/opt/rcclab/missing-packages"
"""Where HOOKS_FILE lists the packages that apt could not install."""


def is_needed(recipe: Recipe) -> bool:
    return bool(recipe.rdma_core or recipe.primus or recipe.primus_hooks)


def pin(recipe: Recipe, cache: Cache) -> Recipe:
    """Return the recipe with the full hashes of its rdma-core and Primus."""
    rdma_tag = recipe.rdma_core and re.sub(r"^(?=\d+\.\d+$)", "v", recipe.rdma_core)
    return replace(
        recipe,
        rdma_core=rdma_tag and sources.resolve(recipe.rdma_core_repo, rdma_tag, cache),
        primus=recipe.primus and sources.resolve(recipe.primus_repo, recipe.primus, cache),
    )


def checkouts(recipe: Recipe, cache: Cache) -> dict[str, Path]:
    """Return the checkouts of rdma-core and Primus that the recipe asks for."""
    found = {}
    if recipe.rdma_core:
        found["rdma-core"] = sources.checkout(recipe.rdma_core_repo, recipe.rdma_core, cache)
    if recipe.primus:
        found["primus"] = sources.primus_checkout(recipe.primus_repo, recipe.primus, cache)
    return found


@contextmanager
def installed(recipe: Recipe, base: StoredImage, builder: Builder) -> Iterator[str]:
    """Give the id of the base with the recipe's stack."""
    with ExitStack() as images:
        image = base.id
        if trees := checkouts(recipe, builder.cache):
            dockerfile, script = STACK_FILES
            context = trees | {script: shipped("overlays") / script}
            image = images.enter_context(_built(dockerfile, image, base.user, context, builder))
        if recipe.primus_hooks:
            argv = ["bash", HOOKS_FILE, *(["--own-rdma-core"] if recipe.rdma_core else []), *recipe.primus_hooks]
            context = {HOOKS_FILE: shipped("overlays") / HOOKS_FILE}
            image = images.enter_context(after_command(shlex.join(argv), image, base.user, context, builder))
        yield image


def after_command(
    command: str, parent: str, user: str, context: Mapping[str, Path], builder: Builder
) -> AbstractContextManager[str]:
    """Give the id of the image that a shell command, run as root beside the files of `context`, makes of `parent`."""
    return _built(STEP_FILE, parent, user, context, builder, COMMAND=command)


@contextmanager
def _built(
    dockerfile: str, parent: str, user: str, context: Mapping[str, Path], builder: Builder, **arguments: str
) -> Iterator[str]:
    with build_folder() as scratch:
        folder, label = scratch / "context", os.urandom(8).hex()
        folder.mkdir()
        for name, path in context.items():
            if path.is_dir():
                shutil.copytree(path, folder / name, symlinks=True)
            else:
                shutil.copy(path, folder / name)
        arguments |= {"PARENT_USER": user or "root", "BUILD": label}
        try:
            image = builder.image(dockerfile, parent, folder, arguments)
        except CheckError:  # The steps that passed leave an image with no name, which holds all the sources.
            builder.engine.attempt("image", "prune", "--force", f"--filter=label=rcclab.build={label}")
            raise
    with builder.engine.tagged(image):
        yield image
