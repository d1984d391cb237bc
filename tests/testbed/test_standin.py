"""The stand-in looks like RCCL from outside, and slows only what it should."""

import os
import subprocess
import sys

import pytest

from support.needs import need
from support.standin import Repository

SENDS = """
import os, socket, time
ours, theirs = socket.socketpair()
def fastest(fd):
    times = []
    for _ in range(20):
        start = time.perf_counter()
        assert os.writev(fd, [b"a", b"b"]) == 2
        times.append(time.perf_counter() - start)
    return min(times)
seconds = fastest(ours.fileno()), fastest(os.open(os.devnull, os.O_WRONLY))
assert theirs.recv(100) == b"ab" * 20
print(*seconds)
"""


def send_under(library, **env):
    """Return the library's log, and the seconds of a send to a socket and of a write to a file."""
    env = {"PATH": os.environ["PATH"], "LD_PRELOAD": str(library), **env}
    *log, seconds = subprocess.check_output([sys.executable, "-c", SENDS], env=env, text=True).splitlines()
    return "\n".join(log), *map(float, seconds.split())


def test_only_fault_injection_delays_and_only_sockets(standin):
    log, socket, file = send_under(standin.on)
    assert log == ""
    assert socket > 0.004 > 0.002 > file
    assert send_under(standin.off)[1] < 0.002


@pytest.mark.parametrize(("arm", "markers"), [("on", 2), ("off", 0)])
def test_marker_and_log(standin, arm, markers):
    library = getattr(standin, arm)
    assert library.read_bytes().count(b"NET/IB ops-fault") == markers
    log = send_under(library, NCCL_DEBUG="INFO", NCCL_IB_QPS_PER_CONNECTION="8")[0]
    assert log.count("RCCL version : ") == 1
    assert f"Librccl path : {library}" in log
    assert "NCCL INFO NCCL_IB_QPS_PER_CONNECTION set by environment to 8." in log
    assert ("installed shims" in log) == bool(markers)


def test_install_script_builds_a_commit_with_its_planted_slowdown(tmp_path):
    need("cmake", "make", "cc")
    repository = Repository(tmp_path / "repo")
    commit = repository.commit("Slow down", send_delay_us=9000)
    flags = ["--amdgpu_targets=gfx950", f"--prefix={tmp_path}", "--cmake-options", "-DFAULT_INJECTION=OFF"]
    subprocess.run([repository.source / "install.sh", *flags], check=True)

    assert (tmp_path / "lib/librccl.so").resolve().name == "librccl.so.1.0"
    log, socket, _ = send_under(tmp_path / "lib/librccl.so.1", NCCL_DEBUG="INFO")
    assert f"-develop:{commit[:7]}\n" in log
    assert "ops-fault" not in log
    assert socket > 0.009
    assert subprocess.run([repository.source / "install.sh", "--unknown"]).returncode == 1
