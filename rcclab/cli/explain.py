"""Say where a step's time went, and why two arms differ, from PyTorch's or JAX's profiler traces.

It reads a results folder whose sweep had `explain: true`, or traces of your own: Kineto JSON or .xplane.pb, plain or
gzipped, as files or folders. Give the traces of all ranks. One trace may be up to 2 GiB, unpacked.

example:
  rcclab explain results/fi
  rcclab explain traces/
  rcclab explain --baseline traces/off --candidate traces/on --json
"""

import argparse
import shutil
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", metavar="DIR|TRACE", nargs="*", type=Path, help="a results folder, or one run's traces"
    )
    for arm in ("baseline", "candidate"):
        parser.add_argument(
            f"--{arm}", metavar="TRACE", nargs="+", action="extend", type=Path, default=[], help=f"the {arm}'s traces"
        )
    parser.add_argument("--json", action="store_true", help="print JSON, with every rank and collective")


def run(args: argparse.Namespace) -> int:
    from rcclab_analysis.render.explanation import as_json, as_text
    from rcclab_analysis.report.explained import explain_paths

    explained = explain_paths(args.paths, args.baseline, args.candidate)
    if args.json:
        sys.stdout.buffer.write(as_json(explained).encode())  # JSON is UTF-8 in any locale.
    else:
        print(as_text(explained, shutil.get_terminal_size().columns if sys.stdout.isatty() else None), end="")
    return 0
