"""Put a built image in the cache as the layers that its parent lacks, and find it there again."""

import os
from pathlib import Path

from msgspec.structs import replace

from rcclab.overlay import archives
from rcclab.overlay.builder import Builder
from rcclab.overlay.cache import ARCHIVE, LAYERING, RECORD, Cache, Made, filling, mark_used, write_shared
from rcclab.overlay.engine import StoredImage
from rcclab_analysis.results.files import read_record, write_record
from rcclab_analysis.results.records import Build


def find(key: str, cache: Cache) -> Build | None:
    entry = cache.image(key)
    found = read_record(entry / RECORD, Build)
    if not (found and all(archive.is_file() for archive in archives.lineage(entry / ARCHIVE))):
        return None
    mark_used(entry)
    return replace(found, archive=str(entry / ARCHIVE))


def publish(
    build: Build, image: str, base: StoredImage, parent: Build, mounts: tuple[str, ...] | None, builder: Builder
) -> None:
    cache, engine, below = builder.cache, builder.engine, Path(parent.archive or "")
    # Builds are not reproducible. With the id in the tag, an image rebuilt after a prune cannot take the old tag.
    version = f"{build.key[:20]}-{image.removeprefix('sha256:')[:8]}"
    tag = f"localhost/rcclab-overlay:{version}"
    write_shared(cache.made / f"{version}.json", Made(build.key, tag, image, base.id, base.size))
    engine.run("tag", image, tag)
    builder.say(f"saving {tag} in the cache")
    with filling(cache.image(build.key)) as folder:
        with (folder / ARCHIVE).open("wb") as archive:
            shared = archives.write_difference(lambda: engine.piped("save", tag, into=False), below, archive)
            archive.flush()
            os.fsync(archive.fileno())
        entry = str(below.parent.relative_to(cache.path))
        layering = archives.Layering(parent=entry, parent_id=parent.image_id or "", shared=shared, mounts=mounts)
        write_record(folder / LAYERING, layering)
        write_record(folder / RECORD, replace(build, image=tag, image_id=image, archive=ARCHIVE))
