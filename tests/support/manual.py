"""Read the manual's code blocks, and run its commands."""

import os
import re
import subprocess
import sys
from pathlib import Path


def blocks(page, language=r"\w*"):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S)
    return [text for kind, text in found if re.fullmatch(language, kind)]


def run_as_typed(line, folder):
    """Run a shell line with the tests' venv active, and return all that it printed."""
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(line, shell=True, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
    return done.stdout + done.stderr
