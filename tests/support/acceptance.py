"""Drive rcclab as a user does, through its command line."""

import json
import subprocess
import sys


def rcclab(*words, program=(sys.executable, "-m", "rcclab"), **options):
    """Run a command that has to succeed, and return it with its output."""
    done = subprocess.run([*program, *words], capture_output=True, text=True, **options)
    assert done.returncode == 0, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def report_of(results, **options):
    return json.loads(rcclab("report", results, "--format", "json", **options).stdout)


def submit_and_wait(sweep, folder):
    """Run a sweep, given as a mapping, into `folder/results`. Print its table, and return its JSON report."""
    (folder / "sweep.yaml").write_text(json.dumps(sweep, indent=2, default=str))
    print(rcclab("submit", folder / "sweep.yaml", "--out", folder / "results", "--wait").stdout)
    return report_of(folder / "results")
