"""The probe in plain Python, new and old. Each script waits for the test, or has ended before the test looks."""

import hashlib
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from rcclab.host.processes import family
from rcclab.overlay import elf
from rcclab.probe.install import install_probe
from rcclab.probe.report import RankReport
from rcclab.proof.trainers import find_trainers
from rcclab.rank.probes import Probes
from support import trainers
from support.libraries import compile_library

TRAIN = """
import os
exec(os.environ.get("FIRST", ""))
for step in range(int(os.environ.get("STEPS", 5))):
    print(f"completed step: {step}, seconds: 1.000", flush=True)
    exec(os.environ.get("EACH", ""))
exec(os.environ.get("LAST", ""))
"""
LAUNCH = """
import os, pty, subprocess, sys
how, *argv = sys.argv[1:]
if how == "wait": subprocess.run(argv)
if how == "unreaped": os.waitid(os.P_PID, subprocess.Popen(argv).pid, os.WEXITED | os.WNOWAIT)
if how == "replay": print(subprocess.check_output(argv, text=True))
if how == "reword": subprocess.check_output(argv); import reworded
lines = subprocess.Popen(argv, stdout=subprocess.PIPE, text=True).stdout if how == "pipe" else []
for line in {"filter": sys.stdin, "follow": open("log")}.get(how, lines):
    if "completed step" in line: print("[0]", line, end="")
"""
OWN = "env QPS=own python train.py"


class Workload:
    """Every process has QPS=other, unless its command says otherwise."""

    def __init__(self, folder, python):
        self.folder, self.python = folder, python
        line = "completed step: 0, seconds: 1"
        for name, text in {
            "train.py": TRAIN,
            "launch.py": LAUNCH,
            "reworded.py": f"print({line!r})",
            "log": f"{line}\n",
        }.items():
            (folder / name).write_text(text)
        self.reports = install_probe(folder, watched=["QPS"], markers=["ALL DONE"])
        self.probes = Probes(self.reports)
        self._env = {"PYTHONPATH": str(self.reports.parent), "PATH": os.defpath, "QPS": "other"}

    @contextmanager
    def started(self, script, **env):
        argv = ["bash", "-c", script.replace("python", self.python)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(argv, env=self._env | env, cwd=self.folder, text=True, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, script, **env):
        with self.started(f"exec </dev/null; {script}", **env) as process:
            output = process.communicate()[0]
        assert process.returncode == 0, output
        return output

    def trainer(self, steps=5):
        looked_at = tuple(report for report in self.probes.reports() if report.env is not None)
        return find_trainers([RankReport(processes=looked_at)], steps)[0]


@pytest.fixture
def workload(tmp_path):
    return Workload(tmp_path, os.path.realpath(sys.executable))  # Outside the venv, so without rcclab.


@pytest.fixture(params=["new", "3.8"])
def any_python(request, workload):
    if request.param == "3.8":
        workload.python = trainers.OLD_PYTHON.python
    return workload


@pytest.mark.parametrize("last", ["", "os._exit(0)"])
def test_a_trainer_that_has_ended_has_named_its_library_and_variables(any_python, tmp_path, last):
    library = compile_library(tmp_path / "librccl.so.1.0", strings=("ncclCommInitRank",))
    (tmp_path / "link.so").symlink_to(library)
    first = "import ctypes, launch_helper; ctypes.CDLL('./link.so'); os.putenv('QPS', 'new')"
    (tmp_path / "launch_helper.py").touch()
    output = any_python.run(OWN, FIRST=first, LAST=last, HF_TOKEN="hf_not_for_the_report")
    assert output.splitlines() == [f"completed step: {step}, seconds: 1.000" for step in range(5)]

    trainer = any_python.trainer()
    [seen] = trainer.libraries
    with library.open("rb") as file:
        assert (seen.build_id, seen.sha256) == (elf.build_id(file), hashlib.sha256(library.read_bytes()).hexdigest())
    assert trainer.logged == {"./link.so": seen}
    assert (trainer.env, trainer.started_with) == ({"QPS": ("new",)}, {"QPS": "own"})
    assert trainer.processes[0].files == (str(tmp_path / "launch_helper.py"), str(tmp_path / "train.py"))
    assert not any("hf_not" in file.read_text() for file in any_python.reports.glob("*.json"))


@pytest.mark.parametrize(
    "script",
    [
        f"{OWN} | tee copy | cat",
        f"{OWN} > log; python launch.py follow",
        f"{OWN} | python launch.py filter",
        *(f"python launch.py {how} {OWN}" for how in ("wait", "unreaped", "replay", "reword", "pipe")),
        f"STEPS=2 python train.py; {OWN}",
        f"{OWN}; STEPS=2 python train.py",
        f"""{OWN}; python -c 'print("ALL DONE")'""",
        f"EACH='os.fork() or os._exit(0)' {OWN}",
    ],
)
def test_only_the_process_that_made_the_steps_is_believed(workload, script):
    workload.run(script)
    assert workload.trainer().env == {"QPS": ("own",)}


@pytest.mark.parametrize("how", ["wait", "unreaped", "replay", "reword", "pipe", "follow"])
def test_a_launcher_does_not_speak_for_a_trainer_that_hides_the_probe(workload, how):
    workload.run(f"python launch.py {how} env PYTHONPATH= {OWN}")
    assert workload.trainer(steps=1).processes == ()


@pytest.mark.parametrize("last", ["", "os._exit(1)"])
def test_a_trial_does_not_speak_for_a_trainer_that_hides_the_probe(workload, last):
    workload.run(f"STEPS=2 LAST='{last}' python train.py; PYTHONPATH= {OWN}")
    assert workload.trainer().processes == ()


def test_a_trainer_that_is_killed_after_its_steps_is_still_known(workload):
    workload.run(f"STEPS=31 LAST='os.kill(os.getpid(), 9)' {OWN}; true")
    assert workload.trainer(steps=31).env == {"QPS": ("own",)}


def test_a_look_before_the_first_step_does_not_speak_for_the_trainer(workload):
    with workload.started(f"exec {OWN}", FIRST="print(flush=True); input(); os.environ['QPS'] = 'new'") as process:
        process.stdout.readline()
        assert workload.probes.ask("look", seconds=1000)
        process.communicate("\n")
    assert [report.env for report in workload.probes.reports()] == [{"QPS": "new"}]


def test_a_script_that_closes_every_descriptor_keeps_its_own_files(workload, tmp_path):
    workload.run(OWN, FIRST="os.closerange(3, 99); files = [open(f'own-{n}', 'w+') for n in range(9)]")
    assert ({file.read_text() for file in tmp_path.glob("own-*")}, workload.trainer().env) == ({""}, {"QPS": ("own",)})


def test_a_variable_that_the_trainer_removed_is_not_known(workload):
    workload.run(OWN, FIRST="del os.environ['QPS']")
    assert (workload.trainer().libraries_known, workload.trainer().env) == (True, {})


def test_a_library_that_is_loaded_after_the_first_step_is_seen(workload, tmp_path):
    compile_library(tmp_path / "librccl.so.1", strings=("ncclCommInitRank",))
    workload.run(OWN, EACH="import ctypes; ctypes.CDLL('./librccl.so.1')")
    assert len(workload.trainer().libraries) == 1


def test_stacks_need_no_gil_and_only_a_probed_process_is_signalled(any_python, tmp_path):
    (tmp_path / "stuck.py").write_text(
        "import ctypes\n"
        "def load_batch():\n"
        "    libc = ctypes.PyDLL(None); libc.write(1, b'waiting\\n', 8); libc.read(0, ctypes.c_buffer(1), 1)\n"
        "load_batch()\n"
    )
    with any_python.started("python stuck.py; echo alive") as shell:
        assert shell.stdout.readline() == "waiting\n"
        processes = family(shell.pid)
        stacks = any_python.probes.stacks(processes, lambda *_: None, seconds=120)
        assert list(stacks) == [processes[1].id]
        assert shell.communicate("\n")[0] == "alive\n"
    assert any('stuck.py", line 3 in load_batch' in file.read_text() for file in any_python.reports.glob("*.stacks"))


def test_a_silent_process_answers_when_asked_and_one_that_has_ended_is_not_waited_for(any_python):
    with any_python.started("""python -c pass; exec python -uc 'input("waiting\\n")'""") as process:
        assert process.stdout.readline() == "waiting\n"
        assert any_python.probes.ask("no such question", seconds=1000) == {}
        [name] = any_python.probes.ask("look", seconds=1000)
        [report] = any_python.probes.living()
    assert (report.name, report.pid, report.env, report.role) == (name, process.pid, {"QPS": "other"}, None)


def test_the_images_own_sitecustomize_runs_and_no_framework_is_imported(any_python, tmp_path):
    (tmp_path / "site").mkdir()
    for name in ("sitecustomize", "torch", "jax"):
        (tmp_path / f"site/{name}.py").write_text(f"print('{name}'); OWN = 1")
    script = "import sitecustomize, sys; assert sitecustomize.OWN and not any('probe' in p[-5:] for p in sys.path)"
    assert any_python.run(f'PYTHONPATH=$PYTHONPATH:site python -c "{script}"') == "sitecustomize\n"


@pytest.mark.parametrize("when", ["rm -r .rcclab/probe/processes;", "FIRST='os.system(\"rm -r .rcclab\")'"])
def test_a_probe_that_fails_leaves_the_trainer_running(workload, when):
    assert workload.run(f"{when} {OWN}").count("completed step") == 5
