"""Nothing outlives its run, and nothing of anyone else's is touched."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rcclab.host import scratch
from rcclab.host.owner import owner_name
from rcclab.host.processes import is_alive
from rcclab.rank.script_containers import running, with_wrappers
from rcclab.rank.shared_memory import SharedMemory
from rcclab.rank.survivors import Survivor, record_survivors
from rcclab.rank.workload import WorkloadProcess
from rcclab.runtimes.base import Task
from rcclab_analysis.results.layout import Folder
from support.cluster import wait_for

SERVE = "sh -c 'echo up; sleep 600'"


@pytest.fixture
def start(tmp_path):
    """Start a shell line as a workload, and return it with the first line that it printed."""

    def start(script, *, wait=True):
        owner, (read_end, write_end) = f"test-{os.urandom(4).hex()}", os.pipe()
        task = Task(owner=owner, argv=("bash", "-c", script), scratch=str(scratch.make_scratch(str(tmp_path), owner)))
        workload = WorkloadProcess("none", with_wrappers(task), write_end)
        os.close(write_end)
        with os.fdopen(os.dup(read_end)) as output:
            return workload, output.readline().strip() if wait else ""

    return start


@pytest.fixture
def label():
    """An option that marks a test's containers, which are removed afterwards."""
    mark = f"test{os.urandom(4).hex()}"
    yield f"--label={mark}"
    subprocess.run(["docker", "rm", "--force", *containers(f"--label={mark}")], capture_output=True)


def containers(label):
    return subprocess.check_output(["docker", "ps", "-aq", f"--filter={label[2:]}"], text=True).split()


def test_a_daemon_with_no_parent_session_or_environment_of_the_runs_is_ended(start):
    workload, pid = start("(env -i setsid /bin/sleep 600 & echo $!); exit 3")
    assert workload.wait() == 3
    assert is_alive(int(pid))
    assert (workload.end(), is_alive(int(pid))) == ([], False)


def kill_the_agent(script, has_started):
    code = (
        "import sys; from rcclab.rank.workload import *; "
        "task = Task(owner=os.urandom(4).hex(), argv=('sh', '-c', sys.argv[1]), scratch='/'); "
        "kept = WorkloadProcess('none', task, os.dup(2)); input()"
    )
    with subprocess.Popen([sys.executable, "-c", code, script], stdin=subprocess.PIPE) as agent:
        wait_for(has_started)
        agent.kill()


def test_the_keeper_ends_a_daemon_when_the_agent_is_killed(tmp_path):
    script = f"(env -i setsid /bin/sleep 600 & echo $! > {tmp_path}/new; mv {tmp_path}/new {tmp_path}/pid); sleep 600"
    kill_the_agent(script, (tmp_path / "pid").exists)
    wait_for(lambda: not is_alive(int((tmp_path / "pid").read_text())))


@pytest.mark.slow
def test_and_a_container_that_went_past_the_wrapper_with_a_name(base_image, label, tmp_path):
    script = f"docker run --name {label[8:]} {label} --network=none {base_image} {SERVE} > {tmp_path}/said"
    (tmp_path / "said").touch()
    kill_the_agent(script, (tmp_path / "said").read_text)
    wait_for(lambda: not containers(label))


def test_only_the_runs_own_shared_memory_is_freed(start):
    old, own, read, other = (Path("/dev/shm", f"rcclab-test-{os.urandom(4).hex()}") for _ in range(4))
    old.write_bytes(b"x")
    memory = SharedMemory()
    for path in (own, read, other):
        path.write_bytes(b"x")
    code = (
        "import ctypes, mmap, sys, time; files = [open(name, 'r+b') for name in sys.argv[1:]]; "
        "maps = [mmap.mmap(file.fileno(), 0, prot=prot) for file, prot in zip(files, (3, 3, 1))]; "
        "print(ctypes.CDLL(None).shmget(0, 4096, 0o1600), flush=True); time.sleep(600)"
    )
    workload, segment = start(f'{sys.executable} -c "{code}" {old} {own} {read}')
    queued, theirs = (Path(f"/dev/shm/torch_{pid}_{own.name}") for pid in (workload.processes()[0].id, os.getpid()))
    queued.touch()
    theirs.touch()
    memory.look(workload.all_processes, workload.reader, last=True)
    workload.end()
    memory.free(None)
    left = [path for path in (old, own, read, other, queued, theirs) if path.exists()]
    for path in left:
        path.unlink()
    assert left == [old, read, other, theirs]
    assert segment not in [line.split()[1] for line in Path("/proc/sysvipc/shm").read_text().splitlines()]


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "docker run {options}",
        "docker container run --detach {options}; sleep 600",
        "{docker} run --name {name} {options}",
    ],
    ids=["attached", "detached", "named"],
)
def test_a_container_that_the_script_started_is_removed(start, base_image, label, line):
    options = f"{label} --network=none {base_image} {SERVE}"
    workload, _ = start(line.format(options=options, docker=shutil.which("docker"), name=label[8:]))
    assert containers(label)
    assert (workload.end(), containers(label)) == ([], [])


@pytest.mark.slow
def test_so_is_one_that_is_still_being_created(start, base_image, label):
    workload, _ = start(f"docker run {label} --network=none {base_image} {SERVE}", wait=False)
    wait_for(lambda: any(process.name == "docker" for process in workload.processes()))
    assert (workload.end(), containers(label)) == ([], [])


@pytest.mark.slow
def test_in_anothers_container_only_the_runs_command_is_ended(start, base_image, label):
    argv = ["docker", "run", "--detach", label, "--network=none", base_image, "sleep", "600"]
    theirs = subprocess.check_output(argv, text=True).strip()
    workload, _ = start(f"docker exec {theirs} {SERVE}")
    assert workload.end() == []
    assert [bool(one.sessions) for one in running() if one.id == theirs] == [False]


@pytest.mark.slow
def test_a_container_that_is_not_provably_the_runs_is_reported_and_left(start, base_image, label):
    workload, _ = start(f"{shutil.which('docker')} run {label} --network=none {base_image} {SERVE}")
    survivors, [left] = workload.end(), containers(label)
    [survivor] = [one for one in survivors if one.container.startswith(left)]
    assert survivor.is_running()
    subprocess.run(["docker", "rm", "--force", left], check=True, capture_output=True)
    assert not survivor.is_running()


@pytest.mark.slow
def test_no_run_is_timed_beside_a_survivor_and_a_flood_ends_only_its_own_run(lab):
    arms = {"A": {}, "B": {"env": {"FAULT": "flood"}}, "C": {"env": {"SECONDS_SAID": "3"}}}
    lab.write(arms=arms, nodes=1, pairs=1, max_log="3M", retries=1).submit("--local", expect=3)
    assert [outcome[2:] for outcome in lab.outcomes()] == [("ok", None), ("failed", "log-flood"), ("ok", None)]
    assert lab.files(lab.runs()[1]).log(0).stat().st_size < 1 << 20
    record_survivors(Folder(lab.out), "o", [Survivor(description="process 7 (python)", process=owner_name())])
    lab.rcclab("resume", lab.out, expect=3)
    [refused] = lab.runs()[3:]
    assert (refused.cause, refused.ranks[0].steps) == ("left-running", ())
    assert "process 7 (python)" in lab.status()[0]["detail"]
