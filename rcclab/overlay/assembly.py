"""Assemble an arm's image: the swap, as one small layer on the base or on the stack that all arms share."""

import shlex
import tarfile
from contextlib import ExitStack
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from rcclab.launch import Recipe
from rcclab.overlay import markers, publishing, stack, swap
from rcclab.overlay.builder import Builder, build_folder
from rcclab.overlay.cache import RECORD
from rcclab.overlay.engine import Engine, StoredImage
from rcclab.overlay.trees import ContainerTree, container_tree
from rcclab.version import __version__
from rcclab_analysis.errors import CheckError
from rcclab_analysis.results.files import write_record
from rcclab_analysis.results.records import Build

PROVENANCE = PurePosixPath("/opt/rcclab/provenance.json")
ARM_FILE = "arm.Dockerfile"


def assemble(
    recipe: Recipe, key: str, base: StoredImage, parent: Build, library: Build | None, builder: Builder
) -> None:
    """Make the image and put it in the cache: `parent` with `library` swapped in, or with none, with the stack."""
    engine = builder.engine
    with build_folder() as scratch, ExitStack() as images:
        context = scratch / "context"
        context.mkdir()
        below = (parent.image_id or "") if library else images.enter_context(stack.installed(recipe, base, builder))
        with (
            tarfile.open(context / "layer.tar", "w") as layer,
            container_tree(recipe.base_image or below, engine, below, layer) as tree,
        ):
            if library:
                file, build = Path(library.library or ""), replace(library, library=None)
                swapped = swap.swap(file, tree, recipe.library_name, scratch, whole_install=bool(recipe.commit))
            else:
                swapped, build = _stock(recipe, tree)
            for line in (*(f"bridged {bridge}" for bridge in swapped.bridges), *swapped.notes):
                builder.say(line)
            provenance = _provenance(recipe, base, swapped, tree) | build.provenance
            build = replace(build, key=key, sha256s=tuple(sorted(set(swapped.copies.values()))), provenance=provenance)
            mounts = _mounts(tree, swapped) if below == parent.image_id else None
            write_record(scratch / RECORD, build)
            tree.put(PROVENANCE, scratch / RECORD)
        if tree.removed:  # ADD cannot delete.
            command = shlex.join(["rm", "-f", *map(str, tree.removed)])
            below = images.enter_context(stack.after_command(command, below, base.user, {}, builder))
        image = builder.image(ARM_FILE, below, context, {})
        images.enter_context(engine.tagged(image))
        _verify(image, swapped.copies, engine)
        publishing.publish(build, image, base, parent, mounts, builder)


def _stock(recipe: Recipe, tree: ContainerTree) -> tuple[swap.Swapped, Build]:
    copies = swap.copies(tree, recipe.library_name)[0]
    ids = {facts.build_id for facts in copies.values()}
    faults = {markers.has_fault_injection(facts.markers) for facts in copies.values()}
    unswapped = swap.Swapped(copies={str(path): facts.sha256 for path, facts in copies.items()}, bridges=(), notes=())
    return unswapped, Build(
        key="",
        build_id=ids.pop() if len(ids) == 1 else None,
        fault_injection=faults.pop() if len(faults) == 1 else None,
    )


def _mounts(tree: ContainerTree, swapped: swap.Swapped) -> tuple[str, ...] | None:
    """Return the paths to mount from the layer. A folder of tables is mounted whole, which also hides the old ones."""
    if swapped.bridges:  # A mount cannot make a link.
        return None
    folders = {tree.real(PurePosixPath(folder)) for folder in swapped.table_folders}
    return tuple(sorted(map(str, folders | {path for path in tree.written if path.parent not in folders})))


def _provenance(recipe: Recipe, base: StoredImage, swapped: swap.Swapped, tree: ContainerTree) -> dict[str, str]:
    missing = tree.run("sh", "-c", f"cat {stack.MISSING_PACKAGES} 2>/dev/null || :") if recipe.primus_hooks else ""
    facts = {
        "rcclab": __version__,
        "base_image": recipe.base_image,
        "base_image_id": base.id,
        "rdma_core": recipe.rdma_core,
        "primus": recipe.primus,
        "primus_hooks": ", ".join(recipe.primus_hooks),
        "missing_packages": ", ".join(missing.split()),
        "copies": ", ".join(swapped.copies),
        "bridges": ", ".join(swapped.bridges),
        "tables": ", ".join(swapped.table_folders),
        "notes": "; ".join(swapped.notes),
    }
    return {name: value for name, value in facts.items() if value}


def _verify(image: str, copies: dict[str, str], engine: Engine) -> None:
    """Check that the image holds the swapped files, as it is not made from the container that was checked."""
    if copies:
        listed = engine.run(*engine.throwaway("sha256sum"), image, *copies)
        found = [line.lstrip("\\")[:64] for line in listed.splitlines()]
        if found != list(copies.values()):
            raise CheckError(f"the image that {engine.program} built does not hold the swapped libraries.")
