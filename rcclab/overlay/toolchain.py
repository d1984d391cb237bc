"""The base image with the build tools that it lacks, kept in the cache so that a compile needs no apt."""

from pathlib import Path

from rcclab.overlay import bases, compiling, downloads, images, publishing, stack
from rcclab.overlay.builder import Builder, build_folder
from rcclab.overlay.cache import Cache, digest, entry_lock
from rcclab.overlay.engine import Engine, StoredImage
from rcclab_analysis.results.records import Build

_INSTALL = f"bash {compiling.SCRIPT} --install-tools /tmp/rcclab/nothing"


def image_for(source: Path, base: StoredImage, cache: Cache, engine: Engine) -> str:
    """Return the image to compile in: the one that `fetch` made, or else the base, in which the compile runs apt."""
    found = publishing.find(_key(source, base), cache)
    return images.ensure_loaded(found, engine.program) if found else base.id


def fetch(source: Path, base: StoredImage, builder: Builder) -> Build | None:
    """Put the image in the cache and return it, or return None if the base has every tool."""
    cache, engine, key = builder.cache, builder.engine, _key(source, base)
    with entry_lock(cache.image(key)), build_folder() as context:
        if not cache.image(key).exists():
            # The build script alone knows which tools it needs, so it is run on a source that builds nothing.
            compiling.write_context(context, [], [])
            (context / "source").mkdir()
            (context / "source/install.sh").write_text("# Takes --cmake-options, and does nothing.\n")
            (context / "source/CMakeLists.txt").write_text("CXX" if _is_cxx(source) else "")
            if _passes_offline(context, base, engine):
                return None
            files = {path.name: path for path in context.iterdir()}
            with stack.after_command(_INSTALL, base.id, base.user, files, builder) as image:
                publishing.publish(Build(key=key), image, base, bases.stored(base, cache, engine), None, builder)
    return publishing.find(key, cache)


def _key(source: Path, base: StoredImage) -> str:
    return digest("toolchain", base.id, _is_cxx(source), recipes=(compiling.SCRIPT, stack.STEP_FILE))


def _is_cxx(source: Path) -> bool:
    file = downloads.project_folder(source) / "CMakeLists.txt"
    return file.is_file() and b"CXX" in file.read_bytes()


def _passes_offline(context: Path, base: StoredImage, engine: Engine) -> bool:
    # The script calls apt only when a tool is missing, and here that fails at once.
    script = f"apt-get() {{ false; }}; export -f apt-get; mkdir /tmp/rcclab && cd /tmp/rcclab && tar -x && {_INSTALL}"
    with compiling.packed({".": context}) as sent:
        return engine.attempt(*engine.throwaway("bash"), base.id, "-c", script, stdin=sent).returncode == 0
