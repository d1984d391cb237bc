"""Check Slurm and the results folder. With a sweep, also check that its requests can be met, and run a short job that
checks the compute nodes. Exit 1 if a check fails.

example:
  rcclab doctor
  rcclab doctor sweep.yaml --out /shared/results --timeout 3600
"""

import argparse
import signal
from collections import Counter
from contextlib import closing
from pathlib import Path

from rcclab.host.console import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sweep", metavar="SWEEP", nargs="?", help="the sweep file")
    parser.add_argument(
        "--out", metavar="DIR", type=Path, default=Path("results"), help="where results will go (default: results)"
    )
    parser.add_argument("--only", metavar="CELL", action="append", default=[], help="check this cell only; repeatable")
    parser.add_argument(
        "--set", metavar="KEY=VALUE", action="append", default=[], help="change a key of the file; repeatable"
    )
    parser.add_argument(
        "--timeout", metavar="SECONDS", type=int, default=600, help="how long the job may stay pending (default: 600)"
    )


def run(args: argparse.Namespace) -> int:
    from rcclab.doctor.checks import examine
    from rcclab.sweep import load
    from rcclab_analysis.errors import InputError
    from rcclab_analysis.wording import counted, printable

    if not args.sweep and (args.only or args.set):
        raise InputError("--only and --set apply to a sweep. Name its file.")
    if not 0 < args.timeout <= 7 * 86400:
        raise InputError("--timeout takes seconds, from 1 to a week's.")
    sweep = load(args.sweep, only=args.only, overrides=args.set) if args.sweep else None
    for number in (signal.SIGTERM, signal.SIGHUP):  # These cancel the job as Ctrl-C does.
        signal.signal(number, signal.default_int_handler)
    levels: Counter[str] = Counter()
    with closing(examine(sweep, args.out.resolve(), args.timeout, say)) as findings:
        for finding in findings:
            levels[finding.level] += 1
            level = "FAILED" if finding.level == "failed" else finding.level
            print(f"{level:8} {finding.check:15} {printable(finding.text)}", flush=True)
            if finding.fix:
                print(f"{'':24} {printable(finding.fix)}", flush=True)
    say(f"{levels['ok']} ok, {counted(levels['warning'], 'warning')}, {levels['failed']} failed")
    return 1 if levels["failed"] else 0
