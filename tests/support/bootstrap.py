"""Build a base image that needs no registry: the host's own Debian release, bootstrapped from the host's own mirror.

It needs no installed package, so that CI can run it while the venv is being made.
"""

import fcntl
import hashlib
import os
import platform
import subprocess
import tempfile
from pathlib import Path

from rcclab.demo.standin import compile_standin

_TOOLCHAIN = ("gcc", "libc6-dev", "make", "cmake", "git")
# A venv made from the system's Python finds its interpreter here, and any other build finds the libraries it links.
_PYTHON = ("python3", "libstdc++6")
_STOCK = "opt/rocm/lib"
"""As in a vendor's image, it holds a library for an overlay to replace. Nothing loads it unless a test says so."""
_UNUSED = ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/man", "usr/share/locale")
_RELEASE = platform.freedesktop_os_release().get("VERSION_CODENAME", "stable")
_PACKAGES = ",".join(_TOOLCHAIN + _PYTHON)
TAG = f"rcclab-test-base:{_RELEASE}-{hashlib.sha256((_PACKAGES + _STOCK).encode()).hexdigest()[:8]}"


def is_built():
    return not subprocess.run(["docker", "image", "inspect", TAG], capture_output=True).returncode


def build_once():
    with Path(tempfile.gettempdir(), f"rcclab-test-base-{os.getuid()}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not is_built():
            _build()


def _build():
    # Not /tmp, which is often mounted nodev or noexec.
    with tempfile.TemporaryDirectory(prefix="rcclab-base-", dir="/var/tmp") as folder:
        root, archive = Path(folder, "root"), Path(folder, "root.tar")
        _run("debootstrap", "--variant=minbase", f"--include={_PACKAGES}", _RELEASE, root, *_mirror())
        compile_standin(root / _STOCK, fault_injection=False)
        _run("tar", "-C", root, *(f"--exclude=./{path}/*" for path in _UNUSED), "-cf", archive, ".")
        path = "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        _run("docker", "import", "--change", path, "--change", 'CMD ["/bin/bash"]', archive, TAG)


def _mirror():
    """Return apt's mirror of the release as a list of one, or of none to leave the choice to debootstrap."""
    return _run("apt-get", "indextargets", "--format", "$(REPO_URI)", f"Codename: {_RELEASE}").split()[:1]


def _run(*argv):
    done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise RuntimeError(f"{argv[0]} failed:\n{done.stdout[-2000:]}")
    return done.stdout


if __name__ == "__main__":
    build_once()
