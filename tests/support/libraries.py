"""Small real shared libraries, and small real images that hold them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from support.needs import need

OFF = ("ncclCommInitRank",)
ON = (*OFF, "NET/IB ops-fault: installed shims on context %p")


def compile_library(path, *, soname="librccl.so.1", strings=OFF, needs=(), runpath=None, rpath=None, code="", flags=()):
    """Compile a library to `path`. `needs` are library files, each of which it will need by its soname."""
    need("cc")
    path.parent.mkdir(parents=True, exist_ok=True)
    source = "".join(f'const char text{index}[] = "{text}";\n' for index, text in enumerate(strings)) + code
    argv = ["cc", "-shared", "-fPIC", "-o", path, "-x", "c", "-", "-x", "none", "-Wl,--build-id,--no-as-needed"]
    argv += [f"-Wl,-soname,{soname}", *needs, *flags]
    if runpath is not None:
        argv += ["-Wl,--enable-new-dtags", "-Xlinker", "-rpath", "-Xlinker", runpath]
    if rpath is not None:
        argv += ["-Wl,--disable-new-dtags", "-Xlinker", "-rpath", "-Xlinker", rpath]
    subprocess.run(argv, input=source, text=True, check=True)
    return path


def dependency(folder, soname, **options):
    return compile_library(folder / soname, soname=soname, **{"strings": (), **options})


def section(name, content):
    """Return C code that puts `content` in a section of that name."""
    return f'__attribute__((used, section("{name}"))) static const char blob[] = {{{",".join(map(str, content))}}};\n'


def search_paths(path):
    """Return a library's RPATH and RUNPATH tags as binutils reads them."""
    need("readelf")
    listing = subprocess.run(["readelf", "-d", path], capture_output=True, text=True, check=True).stdout
    return re.findall(r"\((RPATH|RUNPATH)\).*?\[(.*)\]", listing)


def snapshot(root):
    """Return all that a failed swap must leave as it was."""

    def state(path):
        facts = path.lstat()
        if path.is_symlink():
            return path.readlink()
        return facts.st_mode if path.is_dir() else (path.read_bytes(), facts.st_mode, facts.st_ino, facts.st_mtime_ns)

    return {path: state(path) for path in root.rglob("*")}


def stock_copies(root):
    """Fill `root` as ROCm's images are: three copies with three kinds of search path. Return their paths inside."""
    site = root / "opt/venv/lib/site-packages"
    core = dependency(site / "_rocm_sdk_core/lib", "libamd_smi.so.26")
    stock = {"strings": (*OFF, "stock")}
    copies = [
        compile_library(root / "opt/rocm/lib/librccl.so.1.0", rpath="/opt/rocm/lib", **stock),
        compile_library(site / "_rocm_sdk_devel/lib/librccl.so.1", **stock),
        compile_library(
            site / "_rocm_sdk_libraries/lib/librccl.so.1",
            needs=[core],
            runpath="$ORIGIN/../../_rocm_sdk_core/lib",
            **stock,
        ),
    ]
    (root / "opt/rocm/lib/librccl.so.1").symlink_to("librccl.so.1.0")
    return [f"/{copy.relative_to(root)}" for copy in copies]


def small_system(root, *programs):
    """Copy a shell, a few tools and their libraries from this machine into `root`."""
    tools = "sh bash cat env find ln mkdir mv realpath rm sha256sum sleep stat dirname"
    paths = [shutil.which(name) for name in (*tools.split(), *programs)]
    linked = set(re.findall(r"(/\S+) \(0x", subprocess.run(["ldd", *paths], capture_output=True, text=True).stdout))
    for source, place in [*((path, f"/bin/{Path(path).name}") for path in paths), *((path, path) for path in linked)]:
        (root / place[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / place[1:])
    (root / "tmp").mkdir(exist_ok=True)
    (root / "tmp").chmod(0o1777)
    (root / "etc").mkdir(exist_ok=True)
    (root / "etc/passwd").write_text("root:x:0:0::/:/bin/sh\n")


def docker(*words, check=True, **options):
    return subprocess.run(["docker", *words], stdout=subprocess.PIPE, text=True, check=check, **options).stdout.strip()


def import_image(root, *changes, tag=None):
    """Make an image of a folder, and return its tag."""
    need("docker")
    tag = tag or f"rcclab-test-overlay:{os.urandom(6).hex()}"
    with subprocess.Popen(["tar", "-C", root, "-c", "."], stdout=subprocess.PIPE) as tar:
        docker("import", *(f"--change={change}" for change in changes), "-", tag, stdin=tar.stdout)
    return tag


def remove_built(*caches):
    """Remove from the engine the images that were built for these caches."""
    tags = [f"localhost/rcclab-overlay:{path.stem}" for cache in caches for path in cache.glob("made/*.json")]
    if tags:
        docker("rmi", *tags, check=False, stderr=subprocess.DEVNULL)


def rcclab(*words, **options):
    argv = [sys.executable, "-m", "rcclab", *map(str, words)]
    return subprocess.run(argv, capture_output=True, text=True, **options)
