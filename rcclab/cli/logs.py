"""Print a rank's log: by default rank 0 of the run that started last.

example:
  rcclab logs results/fi --follow
  rcclab logs results/fi --cell 4n --run 3 --rank 2
"""

import argparse
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="the results folder")
    parser.add_argument("--cell", metavar="NAME", help="a cell, as `rcclab status` names it")
    parser.add_argument("--run", metavar="N", type=int, dest="number", help="a run of that cell, counted from 1")
    parser.add_argument("--rank", metavar="N", type=int, default=0, help="a rank (default: 0)")
    parser.add_argument("--evidence", action="store_true", help="print what the watchdog saved of that rank instead")
    parser.add_argument(
        "-f", "--follow", action="store_true", help="keep printing, and go on to later runs unless --run names one"
    )


def run(args: argparse.Namespace) -> int:
    from rcclab.control.rank_logs import Choice, copy_logs
    from rcclab.host.console import say

    choice = Choice(cell=args.cell, number=args.number, rank=args.rank, evidence=args.evidence)
    copy_logs(args.folder, choice, sys.stdout.buffer, say, follow=args.follow)
    return 0
