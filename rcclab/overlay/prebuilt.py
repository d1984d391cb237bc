"""From a prebuilt library's path or address to its file. An archive is unpacked once, into the cache."""

from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from rcclab.overlay import elf, sources, unpacking, web
from rcclab.overlay.cache import RECORD, Cache, digest, entry_lock, filling, mark_used, scratch_for, write_shared
from rcclab.overlay.libraries import copy_library
from rcclab_analysis.errors import InputError, RcclabError
from rcclab_analysis.results.files import read_record, write_record
from rcclab_analysis.results.records import Build


class _Download(Struct, frozen=True):
    sha256: str
    version: web.Version


def library(given: str, name: str, cache: Cache) -> Path:
    """`name` is how the library's file name starts, such as `librccl.so`."""
    if "://" in given:
        place = cache.library(digest("download", given))
        with entry_lock(place):
            return _from_address(given, name, place, cache)
    file = Path(given)
    if file.is_file() and unpacking.is_archive(file):
        return _unpacked(file, given, elf.sha256(file), name, cache)
    return file


def _from_address(given: str, name: str, place: Path, cache: Cache) -> Path:
    address, _, fragment = given.partition("#")
    shown, record = sources.shown(address), cache.download(sources.without_login(address))
    wanted = fragment.removeprefix("sha256=").lower()
    if fragment and len(wanted) != 64:
        raise InputError(f"{shown} has a # that is not followed by sha256= and 64 digits. Correct it, or remove it.")
    if wanted and (kept := _cached(wanted, name, cache)):
        return kept
    earlier = None if wanted else read_record(record, _Download)
    if earlier and (kept := _cached(earlier.sha256, name, cache)):
        try:
            if web.version(address, cache.proxy).vouches_for(earlier.version):
                return kept
        except web.DownloadError as error:
            cache.warn(f"{shown} could not be asked ({error}), so it is taken as the cache last saw it")
            return kept
    with scratch_for(place) as folder:
        file = folder / name
        try:
            version = web.download(address, file, cache.proxy)
        except web.DownloadError as error:
            raise InputError(
                f"{shown} could not be downloaded: {error}.\nCheck the address, set the build's proxy, or run "
                "`rcclab overlay fetch SWEEP` on a machine that can reach it."
            ) from None
        sha256 = elf.sha256(file)
        if wanted and sha256 != wanted:
            raise InputError(f"{shown} gave a file with sha256 {sha256}, not {wanted}. Check the address and the hash.")
        kept = _unpacked(file, shown, sha256, name, cache)
    write_shared(record, _Download(sha256, version))
    return kept


def _entry(sha256: str, name: str, cache: Cache) -> Path:
    return cache.library(digest("prebuilt", sha256, name))


def _cached(sha256: str, name: str, cache: Cache) -> Path | None:
    entry = _entry(sha256, name, cache)
    build = read_record(entry / RECORD, Build)
    if not (build and build.library):
        return None
    if not (entry / build.library).is_file() or elf.sha256(entry / build.library) not in build.sha256s:
        raise InputError(f"{entry} has changed since it was unpacked. Delete it, and try again.")
    mark_used(entry)
    return entry / build.library


def _unpacked(file: Path, shown: str, sha256: str, name: str, cache: Cache) -> Path:
    if kept := _cached(sha256, name, cache):
        return kept
    entry = _entry(sha256, name, cache)
    with entry_lock(entry), filling(entry) as folder, scratch_for(entry) as unpacked:
        found = unpacking.unpack_library(file, shown, name, unpacked) if unpacking.is_archive(file) else file
        if not unpacking.is_elf(found):
            raise InputError(f"{shown} is neither a library nor an archive. Is it a page that asks you to log in?")
        elf.read(found, shown)
        try:
            copy = copy_library(found, folder)
        except RcclabError as error:
            raise InputError(str(error).replace(str(found), f"{found.name} from {shown}")) from None
        inner = Path(copy.library or "").relative_to(folder)
        write_record(folder / RECORD, replace(copy, library=str(inner)))
    return entry / inner
