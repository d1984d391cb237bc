"""Keep the cache and a node's store under a size, dropping what was used longest ago.

`python -m rcclab.overlay.prune CACHE BYTES ENGINE [--dry-run]` is what `prune_nodes` runs on each node.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from rcclab.launch import SlurmOptions
from rcclab.overlay.archives import lineage
from rcclab.overlay.cache import ARCHIVE, PARTIAL, Cache, Made, entry_lock, partial_name
from rcclab.overlay.engine import Engine
from rcclab.overlay.space import readable
from rcclab_analysis.errors import CheckError, InputError, RcclabError
from rcclab_analysis.results.files import read_record
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.reading import read_plan
from rcclab_analysis.results.records import Build, CellRecord


@dataclass(frozen=True)
class Item:
    name: str
    size: int
    used: float
    needed: bool
    base: str = ""
    base_size: int = 0
    """Counted once for all the items that share `base`."""


@dataclass(frozen=True)
class Needs:
    """What unfinished sweeps need."""

    builds: tuple[Build, ...]
    unbuilt: bool
    """Whether one still waits for a build, which may take any source, base or image."""
    sweeps: tuple[Path, ...]


def total(items: Sequence[Item]) -> int:
    return sum(item.size for item in items) + sum({item.base: item.base_size for item in items}.values())


def surplus(items: Sequence[Item], limit: int) -> list[Item]:
    """Return the items to drop, oldest first, to come under the limit or as near as the needed ones allow."""
    kept, dropped = list(items), []
    for item in sorted((item for item in items if not item.needed), key=lambda item: item.used):
        if total(kept) > limit:
            kept.remove(item)
            dropped.append(item)
    return dropped


def _with_parents_kept(items: Sequence[Item]) -> list[Item]:
    """Keep an image for as long as any that shares its layers: it is as needed, and was used just after them."""
    kept = {item.name: item for item in items}
    for child in items:
        for height, archive in enumerate(lineage(Path(child.name, ARCHIVE))[1:], 1):
            if parent := kept.get(str(archive.parent)):
                used = max(parent.used, child.used + height / 1000)
                kept[parent.name] = replace(parent, used=used, needed=parent.needed or child.needed)
    return list(kept.values())


def prune_cache(cache: Cache, limit: int, *, dry_run: bool) -> Iterator[str]:
    """Prune the shared cache, and give a line for each removal and one for what is left."""
    needs = _needs(cache)
    files = [Path(file).resolve() for build in needs.builds for file in (build.archive, build.library) if file]
    items = []
    for entry in cache.entries():
        with entry_lock(entry, wait=False) as free, suppress(FileNotFoundError):
            held = any(file.is_relative_to(entry.resolve()) for file in files)
            used = 0.0 if PARTIAL in entry.name else entry.stat().st_mtime
            items.append(Item(str(entry), _size(entry), used, needed=held or needs.unbuilt or not free))
    items = _with_parents_kept(items)
    dropped = surplus(items, limit)
    for item in dropped:
        if not dry_run:
            # Renamed first, so that no reader finds half an entry.
            shutil.rmtree(Path(item.name).rename(partial_name(Path(item.name))))
    yield from _summary("the cache", items, dropped, limit, dry_run)
    yield from (f"kept for the unfinished sweep {sweep}" for sweep in needs.sweeps)


def prune_store(cache: Cache, engine: Engine, limit: int, *, dry_run: bool) -> Iterator[str]:
    """Prune this machine's store of the images that were built for this cache, and of no others."""
    needs = _needs(cache)
    if not dry_run:
        engine.release_stale()
    needed = engine.images_in_use() | {build.image_id for build in needs.builds}
    items = []
    for path in sorted(cache.made.glob("*.json")):
        made = read_record(path, Made)
        if made and (image := engine.image(made.tag)) and image.id == made.image_id:
            entry = cache.image(made.key)
            used = entry.stat().st_mtime if entry.exists() else 0.0
            own = max(image.size - made.base_size, 0)
            items.append(Item(made.tag, own, used, needs.unbuilt or image.id in needed, made.base_id, made.base_size))
    # Never forced, so the engine refuses an image that a container has taken since the listing.
    dropped = [item for item in surplus(items, limit) if dry_run or not engine.attempt("rmi", item.name).returncode]
    yield from _summary(f"the {engine.program} store", items, dropped, limit, dry_run)


def prune_nodes(
    cache: Cache, engine: Engine, limit: int, nodes: Sequence[str], slurm: SlurmOptions, *, dry_run: bool
) -> None:
    """Prune each node's store in a short job of its own, so that a busy node holds up no other."""
    if not shutil.which("srun"):
        raise InputError("--nodes reaches the nodes through srun, which is not installed here. Use a login node.")
    site = {"partition": slurm.partition, "account": slurm.account, "qos": slurm.qos, "reservation": slurm.reservation}
    options = [f"--{name}={value}" for name, value in site.items() if value]
    options += ["--job-name=rcclab-prune", "--nodes=1", "--ntasks=1", "--time=15", "--immediate=60", "--quiet"]
    task = [sys.executable, "-m", __name__, str(cache.path), str(limit), engine.program]
    task += ["--dry-run"] if dry_run else []
    jobs = {
        node: subprocess.Popen(["srun", *options, f"--nodelist={node}", *task], stdin=subprocess.DEVNULL)
        for node in nodes
    }
    if missed := [node for node, job in jobs.items() if job.wait()]:
        raise CheckError(f"{', '.join(missed)} could not be pruned. If they are busy, try them again later.")


def _needs(cache: Cache) -> Needs:
    builds: list[Build] = []
    unbuilt, sweeps = False, []
    for claim in cache.claims.glob("[!.]*"):
        folder = Folder(Path(os.fsdecode(claim.read_bytes())))
        try:
            if not folder.plan.exists():
                continue
            plan = read_plan(folder)
            records = [read_record(folder.cell(cell.index, cell.name).record, CellRecord) for cell in plan.cells]
            found = [read_record(folder.build(arm), Build) for arm in range(len(plan.arms))]
        except (InputError, OSError) as error:
            raise CheckError(
                f"cannot tell whether {folder.path} still needs its images: {error}\nIf not, delete {claim}."
            ) from None
        if _unfinished(folder, records, len(plan.arms)):
            builds += filter(None, found)
            unbuilt |= not (any(records) or all(found) or _cancelled(folder))
            sweeps.append(folder.path)
    return Needs(tuple(builds), unbuilt, tuple(sorted(sweeps)))


def _unfinished(folder: Folder, records: Iterable[CellRecord | None], arms: int) -> bool:
    if any(folder.build_failure(arm).exists() for arm in range(arms)):
        return False
    return not all(record and record.state in ("done", "failed") for record in records)


def _cancelled(folder: Folder) -> bool:
    """Whether nothing was submitted since the last `cancel`."""
    last = max((file.stat().st_mtime for file in folder.submissions.glob("*")), default=0.0)
    return folder.cancellation.exists() and folder.cancellation.stat().st_mtime >= last


def _size(entry: Path) -> int:
    return sum(Path(folder, name).lstat().st_size for folder, _, names in os.walk(entry) for name in names)


def _summary(place: str, items: Sequence[Item], dropped: Sequence[Item], limit: int, dry_run: bool) -> Iterator[str]:
    for item in dropped:
        yield f"{'would remove' if dry_run else 'removed'} {item.name} ({readable(item.size)})"
    left = total([item for item in items if item not in dropped])
    why = ", which is over the limit: containers, builds or unfinished sweeps need it" if left > limit else ""
    yield f"{place} {'would hold' if dry_run else 'holds'} {readable(left)}{why}"


def _main(cache: str, limit: str, engine: str, *flags: str) -> int:
    node = os.environ.get("SLURMD_NODENAME") or os.uname().nodename
    try:
        for line in prune_store(Cache(Path(cache)), Engine(engine), int(limit), dry_run=bool(flags)):
            print(f"{node}: {line}")
    except RcclabError as error:
        print(f"{node}: {error}", file=sys.stderr)
        return error.exit_code
    return 0


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
