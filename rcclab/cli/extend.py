"""Give each undecided row of a finished sweep more pairs, or add a file's new arms and cells. Earlier pairs count.

example:
  rcclab extend results/fi --pairs 6 --wait
  rcclab extend results/fi sweep.yaml --dry-run
"""

import argparse
from pathlib import Path

from rcclab.cli.submit import add_key_arguments, add_waiting_arguments, finish
from rcclab.host.console import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="the results folder")
    parser.add_argument("sweep", metavar="SWEEP", nargs="?", help="the sweep file, with the arms or cells to add")
    parser.add_argument("--pairs", metavar="N", type=int, help="up to this many more (default: the sweep's own cap)")
    parser.add_argument(
        "--only", metavar="CELL", action="append", default=[], help="extend this cell only, even if decided; repeatable"
    )
    add_key_arguments(parser)
    parser.add_argument("--dry-run", action="store_true", help="say what would be added and run, and change nothing")
    add_waiting_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from rcclab.control.dry_run.extension import extension_lines
    from rcclab.control.extension import extend
    from rcclab.control.status import survey
    from rcclab_analysis.wording import counted, some

    options = {name: getattr(args, name) for name in ("pairs", "only", "allow", "here", "dry_run")}
    done = extend(args.folder, args.sweep, overrides=args.set, **options)
    for warning in done.warnings:
        say(f"warning: {warning}")
    tell, plan = print if args.dry_run else say, done.sweep.plan
    arms, cells = [plan.arms[one].name for one in done.new_arms], [plan.cells[one].name for one in done.new_cells]
    for noun, names in (("arm", arms), ("cell", cells)):
        if names:
            tell(f"{'Would add' if args.dry_run else 'Added'} {counted(len(names), noun)}: {some(names)}")
    if not done.due:
        if done.changed:
            tell(f"The file's changes {'would be' if args.dry_run else 'are'} kept, and they need no run.")
        else:
            new = ", and the file has no new arm or cell" if args.sweep else ""
            hint = "An invalid row takes no more pairs" if args.only else "--only CELL gives a decided cell more pairs"
            tell(f"Nothing to extend: no row is undecided{new}. {hint}.")
    if args.dry_run:
        for line in extension_lines(done.sweep, done.due, survey(args.folder).recorded):
            print(line)
        return 0
    local = bool(done.due) and survey(args.folder).is_local
    if names := [cell.name for cell in done.due]:
        say(f"{'Running' if local else 'Submitted'} {counted(len(names), 'cell')}: {some(names)}")
    return finish(args.folder.absolute()) if args.wait or local else 0
