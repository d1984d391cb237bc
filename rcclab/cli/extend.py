"""Give each undecided row of a finished sweep more pairs, or add a file's new arms and cells. Earlier pairs count.

example:
  rcclab extend results/fi --pairs 6 --wait
  rcclab extend results/fi sweep.yaml
"""

import argparse
from pathlib import Path

from rcclab.cli.submit import add_waiting_arguments, finish
from rcclab.host.console import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="the results folder")
    parser.add_argument("sweep", metavar="SWEEP", nargs="?", help="the sweep file, with the arms or cells to add")
    parser.add_argument("--pairs", metavar="N", type=int, help="up to this many more (default: the sweep's own cap)")
    parser.add_argument(
        "--only", metavar="CELL", action="append", default=[], help="extend this cell only, even if decided; repeatable"
    )
    parser.add_argument(
        "--set", metavar="KEY=VALUE", action="append", default=[], help="change a key of the file; repeatable"
    )
    add_waiting_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from rcclab.api import SweepHandle
    from rcclab.control.extension import extend
    from rcclab.control.status import survey
    from rcclab_analysis.wording import counted, some

    done = extend(args.folder, args.sweep, pairs=args.pairs, only=args.only, overrides=args.set, here=args.here)
    for warning in done.warnings:
        say(f"warning: {warning}")
    for noun, names in (("arm", done.new_arms), ("cell", done.new_cells)):
        if names:
            say(f"Added {counted(len(names), noun)}: {some(names)}")
    local = bool(done.cells) and survey(args.folder).is_local
    if done.cells:
        names = [cell.name for cell in done.cells]
        say(f"{'Running' if local else 'Submitted'} {counted(len(names), 'cell')}: {some(names)}")
    else:
        new = ", and the file has no new arm or cell" if args.sweep else ""
        hint = "An invalid row takes no more pairs" if args.only else "--only CELL gives a decided cell more pairs"
        say(f"Nothing to extend: no row is undecided{new}. {hint}.")
    return finish(SweepHandle(args.folder)) if args.wait or local else 0
