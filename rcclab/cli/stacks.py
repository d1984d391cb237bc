"""Show where each rank of a live run is now, grouped as for a hang. The run goes on.

It tells a run that hangs from one that compiles. It names a rank only once the steps have stopped coming.

example:
  rcclab stacks results/fi
"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="the results folder")
    parser.add_argument("--cell", metavar="NAME", help="a cell, as `rcclab status` names it (default: all that run)")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    from msgspec import json, structs

    from rcclab.control.stacks import live_views
    from rcclab_analysis.hangs.view import group_lines
    from rcclab_analysis.wording import duration, printable

    views = live_views(args.folder, args.cell)
    if args.json:
        runs = [{"cell": cell} | structs.asdict(view) for cell, view in views]
        print(json.format(json.encode({"runs": runs})).decode())
        return 0
    for position, (cell, view) in enumerate(views):
        since = "it started" if view.phase == "startup" else "its last step was"
        heading = printable(f"{cell}, run {view.run}: {since} {duration(view.quiet_seconds)} ago.")
        lines = [heading, view.hang.summary, *(f"  {line}" for line in group_lines(view.hang))]
        lines += filter(None, [view.hang.advice])
        print("\n".join(["", *lines] if position else lines), flush=True)
    return 0
