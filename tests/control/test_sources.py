"""A commit of the user's own code as an arm, and the ways in which a trainer may run other code."""

import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

import pytest
import yaml

from rcclab.control.pinning import pinned
from rcclab.sweep import load
from rcclab_analysis.errors import InputError
from rcclab_analysis.results.layout import Folder
from support.cluster import wait_for
from support.images import CHECKOUT
from support.lab import RCCLAB
from support.manual import run_as_typed
from support.nights import NightLab

TRAINER = """\
import os, time
from pace import SECONDS
assert not os.path.exists("earlier-sweep")
while os.environ.get("WAIT"): time.sleep(1)
for step in range(6): print(f"completed step: {step}, seconds: {SECONDS}.000, loss: 2.500")
"""
PYTHON = sys.executable


class Project(NightLab):
    """A repository whose package `pace` says how long a step takes. The sweep file lies in it."""

    def __init__(self, folder, package="src/pace"):
        super().__init__(folder)
        self.package = package
        folder.mkdir()
        self.git("init", "-q", "-b", "main")
        self.first = self.commit(1, {"train.py": TRAINER, "pyproject.toml": ""})

    def git(self, *words):
        argv = ["git", "-c", "user.name=x", "-c", "user.email=x@localhost", *words]
        return subprocess.check_output(argv, cwd=self.folder, text=True).strip()

    def commit(self, seconds, files=()):
        files = {f"{self.package}/__init__.py": f"SECONDS = {seconds}", **dict(files)}
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        self.git("add", *files)
        self.git("commit", "-q", "--allow-empty", "-m", f"Take {seconds} s")
        return self.git("rev-parse", "HEAD")

    def compare(self, old, new, *command, **keys):
        arms = {"base": {"source": {"commit": old}}, "change": {"source": {"commit": new}}}
        workload = {"command": list(command or [PYTHON, "train.py"]), "steps": 6}
        return self.write(**{"nodes": 1, "arms": arms, "workload": workload, **keys})

    def pin(self):
        return pinned(Folder(self.out), load(self.sweep), range(2))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


def test_names_mean_what_they_do_in_the_clone_also_on_no_branch(project):
    project.git("update-ref", "refs/remotes/origin/main", project.first)
    project.git("checkout", "-q", "--detach")
    second = project.commit(2)
    sweep = project.compare("origin/main...HEAD", "HEAD").pin()
    assert [arm.source_commit for arm in sweep.plan.arms] == [project.first, second]
    assert sweep.launch.source_files == {"src/pace/__init__.py": True, "train.py": False}


@pytest.mark.parametrize(
    ("old", "command", "keys", "words"),
    [
        ("main...HEAD", [], {}, "are both commit"),
        ("HEAD~1", ["bash", "-c", "cd {top} && python train.py"], {}, "in your work tree"),
        ("HEAD~1", [], {"env": {"PYTHONPATH": {"prepend": "src"}}}, "write src instead"),
        ("HEAD~1", [PYTHON, "new.py"], {}, "has no new.py. Commit it"),
        ("HEAD~1", [], {"workload": {"command": ["x"], "workdir": "/"}}, "starts in its checkout"),
        ("HEAD~1", [], {"source": {"repo": "src"}}, "workload.workdir to src"),
    ],
)
def test_what_would_not_compare_the_commits_is_refused_before_the_queue(project, old, command, keys, words):
    project.commit(2)
    (project.folder / "new.py").touch()
    with pytest.raises(InputError, match=words):
        project.compare(old, "HEAD", *(word.format(top=project.folder) for word in command), **keys).pin()


@pytest.mark.slow
def test_the_checkout_beats_an_installed_copy_and_no_sweep_sees_what_another_wrote(project, monkeypatch):
    second = project.commit(3)
    monkeypatch.setenv("PYTHONPATH", str(project.folder / "src"))  # As an editable install would.
    project.compare(project.first, "main").pin()
    (Folder(project.out).checkout(second) / "earlier-sweep").touch()
    project.out = project.folder / "again"
    assert f"{second[:12]} (change)" in project.submit("--local").stdout
    [row] = project.report()["rows"]
    assert row["verdict"] == "slower"
    assert [check["outcome"] for check in row["checks"] if check["name"] == "source"] == ["proved"] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("package", "line", "words"),
    [
        ("python/pace", "PYTHONPATH=$PYTHONPATH:$OTHER/python exec $PY train.py", "imported pace from"),
        ("pace", "cd $OTHER && exec $PY train.py", "imported pace from"),
        ("pace", "exec $PY $OTHER/alone.py", "used nothing of its checkout"),
    ],
)
def test_a_trainer_that_runs_another_copy_is_invalid(tmp_path, package, line, words):
    project, other = Project(tmp_path / "project", package), Project(tmp_path / "other", package)
    (other.folder / "alone.py").write_text(TRAINER.replace("from pace import SECONDS", "SECONDS = 1"))
    project.commit(3)
    project.compare(project.first, "main", "bash", "-c", line, env={"OTHER": str(other.folder), "PY": PYTHON})
    assert words in project.submit("--local", expect=3).stdout
    assert project.outcomes() == [("base", 1, "invalid", "wrong-code")]


@pytest.mark.slow
@pytest.mark.parametrize(("changed", "code"), [("README.md", 0), ("kernels/add.cu", 3)])
def test_a_gate_does_not_pass_a_change_that_was_never_compiled(project, changed, code):
    project.commit(1, {changed: "new"})
    said = project.compare(project.first, "main").submit("--local", "--gate", expect=code).stdout
    assert ("rcclab compiles no source" if code else "1 pass") in said


def venv_lab(tmp_path, folder, python, **keys):
    for name in ("one", "two"):
        venv.create(tmp_path / name, symlinks=True)
    (tmp_path / "link").symlink_to("one")
    arms = {name: {"env": {"PATH": {"prepend": path}}} for name, path in (("one", "one/bin"), ("two", folder))}
    command = [python, "-c", TRAINER.replace("from pace import SECONDS", "SECONDS = 1")]
    return NightLab(tmp_path).write(nodes=1, pairs=1, arms=arms, workload={"command": command}, **keys)


@pytest.mark.parametrize(
    ("folder", "python", "words"),
    [
        ("two/bin", "python", None),
        ("two/bin", PYTHON, "ran the Python of"),
        ("link/bin", "python", "just as in one"),
        ("two", "python", "prepend its bin"),
    ],
)
def test_venv_arms_must_each_run_their_own_python(tmp_path, folder, python, words):
    lab = venv_lab(tmp_path, folder, python)
    said = lab.submit("--local", expect=3 if words else 0).stdout
    assert (words or "the venv") in said
    assert lab.runs()[-1].cause == ("wrong-code" if words else None)


def test_another_python_that_is_allowed_does_not_count_as_the_arms_own(tmp_path):
    lab = venv_lab(tmp_path, "two/bin", PYTHON, allow=["other-code"])
    lab.submit("--local")
    assert {check.outcome for run in lab.runs() for check in run.checks if check.name == "python"} == {"unchecked"}


@pytest.mark.slow
def test_a_night_follows_the_branch_and_its_lead_finds_the_commit(project):
    project.compare(project.first, "main", pairs={"max": 4})
    project.nightly("--local")
    commits = [project.commit(seconds) for seconds in (1, 3, 3)]
    said = project.nightly("--local", expect=1).stdout
    assert len({night.points[0].setup for night in project.nights()}) == 1
    assert f"First bad commit: {commits[1]} Take 3 s" in run_as_typed(
        said.split("commit: ")[-1].split("\n")[0], project.folder
    )


@pytest.mark.slow
def test_the_workflows_steps_fail_a_slow_pull_request_and_a_cancel_leaves_no_job(project, cluster):
    steps = yaml.safe_load((CHECKOUT / "sbatch/github/step-time.yaml").read_text())["jobs"]["gate"]["steps"]
    gate, summarise = (step["run"] for step in steps if "run" in step)
    project.git("checkout", "-q", "--detach")
    project.sweep = project.folder / ".github/step-time.yaml"
    project.sweep.parent.mkdir()
    project.compare("main", "main", source={"repo": ".."})
    env = {"BASE": project.first, "CHANGE": project.commit(3), "OUT": "out", "GITHUB_STEP_SUMMARY": "summary"}
    env = os.environ | env | {"PATH": f"{Path(PYTHON).parent}:{os.environ['PATH']}"}
    codes = [subprocess.call(["bash", "-e", "-c", step], cwd=project.folder, env=env) for step in (gate, summarise)]
    assert codes == [1, 0]
    assert "1 regression" in (project.folder / "summary").read_text()
    assert all((project.out / name).is_file() for name in ("report.html", "junit.xml"))

    project.out = project.folder / "ended"
    project.compare("main", env["CHANGE"], source={"repo": ".."}, env={"WAIT": 1})
    with subprocess.Popen([*RCCLAB, "submit", project.sweep, "--gate", "--out", project.out]) as waiting:
        wait_for(lambda: any(project.out.glob("cells/*/*/rank-0.log")))
        waiting.send_signal(signal.SIGTERM)
    assert waiting.returncode == 130
    assert [(cell["state"], cell["cause"]) for cell in project.status()] == [("interrupted", "cancelled")]
