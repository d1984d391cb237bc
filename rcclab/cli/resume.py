"""Submit the cells that still need pairs and have no job. Whole pairs are kept, and an unfinished one is run again.

example:
  rcclab resume results/fi --wait
"""

import argparse
from pathlib import Path

from rcclab.cli.submit import add_waiting_arguments, finish
from rcclab.host.console import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="the results folder")
    add_waiting_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from rcclab.control import submission
    from rcclab.control.status import survey
    from rcclab_analysis.wording import counted

    cells = submission.resume(args.folder, here=args.here)
    state = survey(args.folder)
    if cells:
        say(f"Resumed {counted(len(cells), 'cell')}: {', '.join(cell.name for cell in cells)}")
    else:
        say("Nothing to resume: every cell is decided, at its last pair, invalid, or has a job. See `rcclab extend`.")
    return finish(args.folder.absolute()) if args.wait or (cells and state.is_local) else 0
