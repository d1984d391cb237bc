"""Try rcclab itself on your nodes, image and GPUs, in one short job on two nodes.

A tiny built-in trainer runs on PyTorch or JAX, whichever the image has. It plants equal arms, a slowdown, a lost
setting, a misspelt setting and a hang, and a line says whether rcclab found each. The sweep file gives the cluster, the
image and the variables. Exits 1 if any line failed.

example:
  rcclab selftest sweep.yaml
  rcclab selftest --local
"""

import argparse
import platform
import time
from pathlib import Path

from rcclab.host.console import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sweep", metavar="SWEEP", type=Path, nargs="?", help="one of your own sweep files")
    where = parser.add_mutually_exclusive_group().add_argument
    where("--local", action="store_true", help="run both ranks on this machine")
    where("--here", action="store_true", help="run in the allocation that this shell holds")
    parser.add_argument("--out", metavar="DIR", type=Path, help="a new folder (default: results/selftest-TIME)")
    parser.add_argument(
        "--set", metavar="KEY=VALUE", action="append", default=[], help="change a key of the sweep; repeatable"
    )


def run(args: argparse.Namespace) -> int:
    from rcclab.cli.progress import wait_showing_progress
    from rcclab.cli.submit import start
    from rcclab.host import secrets
    from rcclab.selftest.archive import write_archive
    from rcclab.selftest.promises import TrainerSetup, promises
    from rcclab.selftest.sweep import selftest_sweep
    from rcclab.version import __version__
    from rcclab_analysis.render import render
    from rcclab_analysis.report.build import build_report
    from rcclab_analysis.results.files import read_record
    from rcclab_analysis.wording import printable

    out = args.out or Path("results", f"selftest-{time.strftime('%Y%m%d-%H%M%S')}")
    path = start(selftest_sweep(args.sweep, args.set, out, one_machine=args.local), out / "results", args)
    report = build_report(wait_showing_progress(path, cancels=True).recorded)
    setup_file = min(path.glob("cells/*/*/output-0/selftest.json"), default=None)
    found = list(promises(report, read_record(setup_file, TrainerSetup) if setup_file else None))
    lines = secrets.hidden("".join(f"{one.outcome:<8} {one.name:<17} {printable(one.detail)}\n" for one in found))
    print(lines, end="", flush=True)
    about = f"rcclab {__version__}, Python {platform.python_version()}, {platform.platform()}"
    (out / "summary.txt").write_text(f"{about}\n\n{lines}\n{render(report, 'table')}", encoding="utf-8")
    say(f"To report a bug, attach {write_archive(out)}. It holds the logs and the sweep, with no secrets.")
    return int(any(one.outcome == "FAILED" for one in found))
