"""Every file name of the shared cache, and how an entry gets there.

An entry is a folder that is filled under another name and renamed into place, and the first rename wins. So the
cache is right even where locks do not reach between nodes, and a lock only saves doing the work twice. No record holds
the cache's own path, so a cache can be filled on one machine and copied to another.
"""

import errno
import hashlib
import json
import logging
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rcclab.host import logins
from rcclab.host.lock import locked
from rcclab.host.sharing import as_shared
from rcclab.host.shipped import shipped
from rcclab.launch import Launch
from rcclab_analysis.errors import naming
from rcclab_analysis.results.files import write_record, write_whole

RECORD = "build.json"
ARCHIVE = "image.tar"
LAYERING = "layering.json"
MIRRORS = "mirrors"
PARTIAL = ".partial"
PROXIES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")


@dataclass(frozen=True)
class Made:
    """An image that was built for this cache, recorded so that `prune` can find it in a node's store."""

    key: str
    tag: str
    image_id: str
    base_id: str
    base_size: int


@dataclass(frozen=True)
class Cache:
    path: Path
    proxy: str | None = None
    """Through which what the cache lacks is fetched. None takes this process's own."""
    warn: Callable[[str], None] = logging.getLogger(__name__).warning
    """It is told when a server cannot be asked, so that a branch or an address stands for what it last did."""

    @classmethod
    def of(cls, launch: Launch) -> "Cache":
        return cls(Path(launch.site.cache), launch.build.proxy)

    @property
    def proxy_env(self) -> dict[str, str]:
        return dict.fromkeys(PROXIES, logins.reveal(self.proxy)) if self.proxy else {}

    def image(self, key: str) -> Path:
        """An image built on another: RECORD, ARCHIVE and LAYERING."""
        return self.path / "images" / key

    def library(self, key: str) -> Path:
        """A compiled or unpacked library: RECORD and its files."""
        return self.path / "libraries" / key

    def base(self, image_id: str) -> Path:
        """A base image: ARCHIVE."""
        return self.path / "bases" / image_id.removeprefix("sha256:")

    def checkout(self, commit: str, *, submodules: bool) -> Path:
        return self.path / "checkouts" / (f"{commit}+submodules" if submodules else commit)

    def entries(self) -> list[Path]:
        """All of the four kinds above, whole or partial."""
        kinds = ("images", "libraries", "bases", "checkouts")
        found = (entry for kind in kinds for entry in self.path.glob(f"{kind}/*"))
        return sorted(entry for entry in found if re.match(r"\.?[0-9a-f]{40}", entry.name) and entry.is_dir())

    def base_tag(self, name: str) -> Path:
        """The id that a base image's name stands for."""
        return self.path / "tags" / f"{_named(name)}.json"

    def download(self, address: str) -> Path:
        """What an address gave when it was last downloaded."""
        return self.path / "addresses" / f"{_named(address)}.json"

    def mirror(self, repo: str) -> Path:
        return self.path / MIRRORS / _named(repo)

    def new_log(self, arm: str) -> Path:
        return self.path / "logs" / f"{time.strftime('%Y%m%d-%H%M%S')}-{_named(arm)}.log"

    @property
    def made(self) -> Path:
        """A `Made` for each image that was ever built here. It outlives the entry, as the nodes' copies do."""
        return self.path / "made"

    @property
    def claims(self) -> Path:
        return self.path / "claims"

    def claim(self, results: Path) -> None:
        """Stop `prune` from removing what a results folder's sweep needs, until that sweep has ended."""
        folder = results.resolve()
        with as_shared(self.claims / folder.name):
            write_whole(self.claims / _named(str(folder)), os.fsencode(folder))


def digest(*inputs: object, recipes: tuple[str, ...] = ()) -> str:
    """Return the key of some inputs, and of the files of overlays/ that act on them."""
    files = [hashlib.sha256((shipped("overlays") / name).read_bytes()).hexdigest() for name in recipes]
    return hashlib.sha256(json.dumps([inputs, files], sort_keys=True).encode()).hexdigest()


def entry_lock(entry: Path, *, wait: bool = True) -> AbstractContextManager[bool]:
    """Hold the lock of an entry, which is also that of its partial folders."""
    return locked(entry.parent / ".locks" / entry.name.lstrip(".").partition(PARTIAL)[0], wait=wait)


@contextmanager
def scratch_for(entry: Path) -> Iterator[Path]:
    """Give an empty folder beside an entry, which the entry's lock keeps `prune` off. It goes with the block."""
    folder = partial_name(entry)
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def filling(entry: Path) -> Iterator[Path]:
    """Give an empty folder that becomes `entry`, unless the block fails or another process gets there first."""
    with as_shared(entry), naming(entry), scratch_for(entry) as folder:
        yield folder
        try:
            folder.rename(entry)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise


def made_once(file: Path, make: Callable[[Path], None]) -> Path:
    """Return the only file of an entry. If it is missing, `make` writes it to the path that it is given."""
    if not file.exists():
        with entry_lock(file.parent):
            if not file.exists():
                with filling(file.parent) as folder:
                    make(folder / file.name)
    mark_used(file.parent)
    return file


def write_shared(path: Path, record: object) -> None:
    """Write a record of the cache that lies in no entry."""
    with as_shared(path):
        write_record(path, record)


def partial_name(entry: Path) -> Path:
    return entry.with_name(f".{entry.name.lstrip('.').partition(PARTIAL)[0]}{PARTIAL}-{os.urandom(4).hex()}")


def mark_used(entry: Path) -> None:
    """Mark an entry as recently used, so that `prune` removes it last. A read-only cache is left alone."""
    with suppress(OSError):
        os.utime(entry)


def _named(text: str) -> str:
    tail = re.sub(r"[^A-Za-z0-9_=-]+", "-", text.rstrip("/").rpartition("/")[2])[:40]
    return f"{tail}-{hashlib.sha256(os.fsencode(text)).hexdigest()[:16]}"
