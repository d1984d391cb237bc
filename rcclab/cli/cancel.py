"""End a sweep's jobs. Finished runs are kept, and `rcclab resume` runs the rest.

example:
  rcclab cancel results/fi
"""

import argparse
from pathlib import Path

from rcclab.host.console import say

_PATIENCE_SECONDS = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="the results folder")


def run(args: argparse.Namespace) -> int:
    from rcclab.control import submission
    from rcclab.control.status import follow
    from rcclab_analysis.wording import counted

    jobs = submission.cancel(args.folder)
    if not jobs:
        say("Nothing to cancel: the sweep has no job left.")
        return 0
    try:
        follow(args.folder, timeout=_PATIENCE_SECONDS)
    except TimeoutError:
        say("Slurm is still ending the jobs. `rcclab status` shows when they are gone.")
    say(f"Cancelled {counted(len(jobs), 'job')}. Finished runs are kept.")
    return 0
