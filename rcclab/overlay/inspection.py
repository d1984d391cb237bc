"""What `overlay inspect` shows of a library, a folder or an image."""

import glob
import json
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from msgspec import Struct
from msgspec.structs import asdict, replace

from rcclab.overlay import elf, kernels, markers, swap
from rcclab.overlay.assembly import PROVENANCE
from rcclab.overlay.engine import Engine
from rcclab.overlay.trees import Tree, container_tree, folder_tree
from rcclab_analysis.errors import InputError


class Copy(elf.ElfFacts, frozen=True, kw_only=True):
    path: str
    unresolved: tuple[str, ...]
    fault_injection: bool | None


class Inspection(Struct, frozen=True):
    """The fields are the keys of `--json`."""

    libraries: tuple[Copy, ...]
    provenance: dict[str, str] = {}


def inspect(target: str, name: str, engine: Engine) -> Inspection:
    """Read the file or folder `target`, or the image of that name if there is neither."""
    path = Path(target)
    if path.is_dir():
        with folder_tree(path) as tree:
            return Inspection(_copies(tree, name))
    if path.exists():
        facts = elf.read(path)
        with folder_tree(Path("/")) as tree:
            files = kernels.kpack_files(path, facts.kpack)
            return Inspection((_copy(tree, PurePosixPath(path.absolute()), facts, files),))
    image = engine.image(target) if engine.answers() else None
    if image is None:
        raise InputError(f"{target} is no file or folder, and no image that {engine.program} has on this machine.")
    with container_tree(target, engine, image.id) as inside:
        record = json.loads(inside.run("sh", "-c", f"cat {PROVENANCE} 2>/dev/null || echo {{}}"))
        return Inspection(_copies(inside, name), provenance=record.get("provenance", {}))


def as_lines(inspection: Inspection) -> Iterator[str]:
    for copy in inspection.libraries:
        rows = {
            "soname": copy.soname,
            "build id": copy.build_id,
            "sha256": copy.sha256,
            "search path": f"{copy.search_path.kind} {copy.search_path.value}" if copy.search_path else None,
            "needs": ", ".join(copy.needs),
            "unresolved": ", ".join(copy.unresolved),
            "markers": ", ".join(copy.markers),
            "fault injection": {True: "on", False: "off", None: "unknown"}[copy.fault_injection],
            "GPU targets": ", ".join(copy.gpu_targets) or "none found",
            "kpack files": ", ".join(copy.kpack),
        }
        yield from _block(copy.path, rows)
    if inspection.provenance:
        yield from _block("provenance", dict(inspection.provenance))


def _block(title: str, rows: dict[str, str | None]) -> Iterator[str]:
    yield title
    yield from (f"  {label:<16} {value or 'none'}" for label, value in rows.items())


def _copies(tree: Tree, name: str) -> tuple[Copy, ...]:
    listing = tree.find(f"{glob.escape(name)}*", "*.kpack")
    found, _ = swap.copies(tree, name, listing)
    if not found:
        raise InputError(f"{tree.name} holds no {name}*. For another library, give --name.")
    return tuple(
        _copy(tree, path, facts, map(str, kernels.kpack_among(listing, path.parent, facts.kpack)))
        for path, facts in found.items()
    )


def _copy(tree: Tree, path: PurePosixPath, facts: elf.ElfFacts, kpack_files: Iterable[str]) -> Copy:
    facts = replace(facts, gpu_targets=facts.gpu_targets or kernels.named_targets(kpack_files))
    return Copy(
        **asdict(facts),
        path=str(path),
        unresolved=tuple(sorted(swap.unresolved(tree, path))),
        fault_injection=markers.has_fault_injection(facts.markers),
    )
