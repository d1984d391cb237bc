"""The wheel, installed in a new venv outside the checkout, runs the demo."""

import os
import subprocess
import sys

import pytest

from support.acceptance import rcclab, report_of
from support.images import CHECKOUT
from support.needs import need


@pytest.mark.timeout(900)
def test_installed_wheel_runs_the_demo(tmp_path):
    need("cc")
    # With no bytecode at install, only the modules that the demo imports are ever compiled.
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")}
    outside = {"cwd": tmp_path, "env": env}
    programs = tmp_path / "venv/bin"
    subprocess.run([sys.executable, "-m", "venv", "venv"], check=True, **outside)
    subprocess.run([programs / "pip", "wheel", "--quiet", "--no-deps", CHECKOUT], check=True, **outside)
    (wheel,) = tmp_path.glob("rcclab-*.whl")
    subprocess.run([programs / "pip", "install", "--quiet", "--no-compile", f"{wheel}[demo]"], check=True, **outside)

    installed = {"program": [programs / "rcclab"], **outside}
    demo = rcclab("demo", "--out", "results", **installed)
    print(demo.stderr, demo.stdout)

    assert "stand-in for RCCL" in demo.stdout
    assert "slower" in demo.stdout
    control, reduced = report_of("results", **installed)["rows"]
    assert (control["nodes"], reduced["nodes"], reduced["verdict"]) == (1, 2, "slower")
