"""Show each cell's job, state and pairs, what a running cell is doing, why one has failed, and the cost so far.

example:
  rcclab status results/fi --watch
"""

import argparse
import json
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="the results folder")
    parser.add_argument("--watch", action="store_true", help="keep it up to date until the sweep has finished")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    import msgspec

    from rcclab.control.status import follow, survey
    from rcclab.control.status_text import status_text, used

    if args.watch:
        from rcclab.cli.progress import progress_display

        with progress_display(sys.stderr if args.json else sys.stdout) as show:
            state = follow(args.folder, show)
    else:
        state = survey(args.folder)
    if args.json:
        data = {"finished": state.finished, "cells": state.cells, "warnings": state.recorded.warnings}
        print(json.dumps(msgspec.to_builtins(data | {"cost": used(state)}), indent=2))
    else:
        print(status_text(state))
    return 0
