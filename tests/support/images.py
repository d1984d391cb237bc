"""A base image that needs no registry: the host's own Debian release, bootstrapped from the host's own mirror."""

import hashlib
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

from filelock import FileLock

from rcclab.demo.standin import compile_standin
from support.needs import need

CHECKOUT = Path(__file__).resolve().parents[2]

_TOOLCHAIN = ("gcc", "libc6-dev", "make", "cmake", "git")
# A venv made from the system's Python finds its interpreter here, and any other build finds the libraries it links.
_PYTHON = ("python3", "libstdc++6")
_STOCK = "opt/rocm/lib"
"""As in a vendor's image, it holds a library for an overlay to replace. Nothing loads it unless a test says so."""
_UNUSED = ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/man", "usr/share/locale")


def base_image() -> str:
    """Return the image's tag, after building it if the engine lacks it. That takes a few minutes, once."""
    need("docker")
    release = platform.freedesktop_os_release().get("VERSION_CODENAME", "stable")
    packages = ",".join(_TOOLCHAIN + _PYTHON)
    tag = f"rcclab-test-base:{release}-{hashlib.sha256((packages + _STOCK).encode()).hexdigest()[:8]}"
    with FileLock(Path(tempfile.gettempdir(), f"rcclab-test-base-{os.getuid()}.lock")):
        if subprocess.run(["docker", "image", "inspect", tag], capture_output=True).returncode:
            need("debootstrap")
            _build(tag, release, packages)
    return tag


def python_mounts() -> list[str]:
    """Return `host:container:ro` mounts under which `sys.executable` runs in the image, with JAX and this checkout."""
    folders = {Path(sys.prefix), Path(sys.base_prefix), Path(sys.executable).resolve().parents[1], CHECKOUT}
    folders.discard(Path("/usr"))
    return sorted(f"{folder}:{folder}:ro" for folder in folders if folders.isdisjoint(folder.parents))


def _build(tag, release, packages):
    # Not /tmp, which is often mounted nodev or noexec.
    with tempfile.TemporaryDirectory(prefix="rcclab-base-", dir="/var/tmp") as folder:
        root, archive = Path(folder, "root"), Path(folder, "root.tar")
        _run("debootstrap", "--variant=minbase", f"--include={packages}", release, root, *_mirror(release))
        compile_standin(root / _STOCK, fault_injection=False)
        _run("tar", "-C", root, *(f"--exclude=./{path}/*" for path in _UNUSED), "-cf", archive, ".")
        path = "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        _run("docker", "import", "--change", path, "--change", 'CMD ["/bin/bash"]', archive, tag)


def _mirror(release):
    """Return apt's mirror of the release as a list of one, or of none to leave the choice to debootstrap."""
    return _run("apt-get", "indextargets", "--format", "$(REPO_URI)", f"Codename: {release}").split()[:1]


def _run(*argv):
    done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise RuntimeError(f"{argv[0]} failed:\n{done.stdout[-2000:]}")
    return done.stdout


if __name__ == "__main__":
    print(base_image())
