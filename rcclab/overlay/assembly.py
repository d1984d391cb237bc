"""Assemble an arm's image in layers: the base, then rdma-core and Primus, then the swap."""

import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from rcclab.host.shipped import shipped
from rcclab.launch import Recipe
from rcclab.overlay import markers, sources, swap
from rcclab.overlay.cache import ARCHIVE, RECORD, Cache, Made, filling
from rcclab.overlay.elf import Facts
from rcclab.overlay.engine import Engine, Image, Job
from rcclab.overlay.trees import container_tree
from rcclab.version import __version__
from rcclab_analysis.errors import CheckError
from rcclab_analysis.results.files import write_record
from rcclab_analysis.results.records import Build

PROVENANCE = PurePosixPath("/opt/rcclab/provenance.json")
STACK_FILES = ("stack.Dockerfile", "install-stack.sh")
ARM_FILES = ("arm.Dockerfile",)


def stack_sources(recipe: Recipe, cache: Cache, proxy: str | None) -> dict[str, Path]:
    """Return the checkouts of rdma-core and Primus that the recipe asks for."""
    found = {}
    if recipe.rdma_core:
        found["rdma-core"] = sources.checkout(recipe.rdma_core_repo, recipe.rdma_core, cache.path, proxy=proxy)
    if recipe.primus:
        found["primus"] = sources.primus_checkout(recipe.primus_repo, recipe.primus, cache.path, proxy=proxy)
    return found


@contextmanager
def stack(recipe: Recipe, base: Image, cache: Cache, engine: Engine, job: Job) -> Iterator[str]:
    """Give the id of the base with the recipe's rdma-core and Primus."""
    if not (checkouts := stack_sources(recipe, cache, job.proxy)):
        yield base.id
        return
    with tempfile.TemporaryDirectory(prefix="rcclab-build-") as scratch, engine.tagged(base.id) as parent:
        context = Path(scratch, "context")
        for name, checkout in checkouts.items():
            shutil.copytree(checkout, context / name, symlinks=True)
        dockerfile, script = (shipped("overlays") / name for name in STACK_FILES)
        shutil.copy(script, context)
        arguments = {"PARENT": parent, "PARENT_USER": base.user or "root", "BUILD": os.urandom(8).hex()}
        try:
            image = engine.build(dockerfile, context, arguments, job)
        except CheckError:  # The steps that passed leave an image with no name, which holds all the sources.
            engine.attempt("image", "prune", "--force", f"--filter=label=rcclab.build={arguments['BUILD']}")
            raise
    with engine.tagged(image):
        yield image


def assemble(
    recipe: Recipe, key: str, base: Image, parent: str, library: Build | None, cache: Cache, engine: Engine, job: Job
) -> None:
    """Swap `library` into the image `parent`, or keep its own if there is none, and put the result in the cache."""
    with tempfile.TemporaryDirectory(prefix="rcclab-build-") as folder, engine.tagged(parent) as name:
        scratch, context = Path(folder), Path(folder, "context")
        context.mkdir()
        with (
            tarfile.open(context / "layer.tar", "w") as layer,
            container_tree(recipe.base_image or parent, engine, parent, scratch, layer) as tree,
        ):
            if library and library.library:
                swapped = swap.swap(Path(library.library), tree, recipe.library_name, scratch)
                build = replace(library, key=key, library=None)
            else:
                swapped, build = _stock(swap.copies(tree, recipe.library_name)[0], key)
            for line in (*(f"bridged {bridge}" for bridge in swapped.bridges), *swapped.notes):
                job.say(line)
            provenance = _provenance(recipe, base, swapped) | build.provenance
            build = replace(build, sha256s=tuple(sorted(set(swapped.copies.values()))), provenance=provenance)
            write_record(scratch / RECORD, build)
            tree.put(PROVENANCE, scratch / RECORD)
        image = engine.build(shipped("overlays") / ARM_FILES[0], context, {"PARENT": name}, job)
        with engine.tagged(image):
            _verify(image, swapped.copies, engine)
            _publish(build, image, base, cache, engine, job)


def _stock(copies: dict[PurePosixPath, Facts], key: str) -> tuple[swap.Swapped, Build]:
    ids = {facts.build_id for facts in copies.values()}
    faults = {markers.has_fault_injection(facts.markers) for facts in copies.values()}
    unswapped = swap.Swapped(copies={str(path): facts.sha256 for path, facts in copies.items()}, bridges=(), notes=())
    return unswapped, Build(
        key=key,
        build_id=ids.pop() if len(ids) == 1 else None,
        fault_injection=faults.pop() if len(faults) == 1 else None,
    )


def _provenance(recipe: Recipe, base: Image, swapped: swap.Swapped) -> dict[str, str]:
    facts = {
        "rcclab": __version__,
        "base_image": recipe.base_image,
        "base_image_id": base.id,
        "rdma_core": recipe.rdma_core,
        "primus": recipe.primus,
        "copies": ", ".join(swapped.copies),
        "bridges": ", ".join(swapped.bridges),
        "notes": "; ".join(swapped.notes),
    }
    return {name: value for name, value in facts.items() if value}


def _verify(image: str, copies: dict[str, str], engine: Engine) -> None:
    """Check that the image holds the swapped files, as it is not made from the container that was checked."""
    if copies:
        words = ("run", "--rm", "--network=none", "--user=0", "--entrypoint=sha256sum", image, *copies)
        found = [line.lstrip("\\")[:64] for line in engine.run(*words).splitlines()]
        if found != list(copies.values()):
            raise CheckError(f"the image that {engine.program} built does not hold the swapped libraries.")


def _publish(build: Build, image: str, base: Image, cache: Cache, engine: Engine, job: Job) -> None:
    # Builds are not reproducible. With the id in the tag, an image rebuilt after a prune cannot take the old tag.
    version = f"{build.key[:20]}-{image.removeprefix('sha256:')[:8]}"
    tag = f"localhost/rcclab-overlay:{version}"
    build = replace(build, image=tag, image_id=image, archive=ARCHIVE)
    write_record(cache.made / f"{version}.json", Made(build.key, tag, image, base.id, base.size))
    engine.run("tag", image, tag)
    job.say(f"saving {tag} in the cache")
    with filling(cache.image(build.key)) as folder:
        with (folder / ARCHIVE).open("wb") as archive:  # `save --output` would make it readable to its owner alone.
            engine.run("save", tag, stdout=archive)
            os.fsync(archive.fileno())
        write_record(folder / RECORD, build)
