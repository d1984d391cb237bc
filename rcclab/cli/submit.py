"""Check a sweep, submit its cells as Slurm job arrays, and print the results folder.

example:
  rcclab submit sweep.yaml --dry-run
  rcclab submit sweep.yaml --out results/fi --set slurm.partition=gpu
  rcclab submit sweep.yaml --here
  rcclab submit sweep.yaml --gate --out results/pr
"""

import argparse
import shlex
import signal
import sys
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from rcclab.host.console import say
from rcclab_analysis.errors import CheckError, InputError

if TYPE_CHECKING:
    from rcclab.sweep import Sweep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sweep", metavar="SWEEP", help="the sweep file")
    parser.add_argument("--out", metavar="DIR", type=Path, help="a new results folder (default: results/NAME-TIME)")
    parser.add_argument("--local", action="store_true", help="run every rank on this machine, and wait")
    add_waiting_arguments(parser)
    parser.add_argument("--gate", action="store_true", help="for CI: wait, exit 1 on a regression, and cancel if ended")
    parser.add_argument("--dry-run", action="store_true", help="print what would be run, and run nothing")
    parser.add_argument("--full", action="store_true", help="with --dry-run, print each rank's whole command and env")
    parser.add_argument("--only", metavar="CELL", action="append", default=[], help="run this cell only; repeatable")
    add_key_arguments(parser)


def add_key_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--set", metavar="KEY=VALUE", action="append", default=[], help="change a key of the sweep; repeatable")
    add("--allow", metavar="CHECK", action="append", default=[], help="add to the sweep's `allow`; repeatable")


def add_waiting_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--here", action="store_true", help="run in the allocation that this shell holds, and wait")
    parser.add_argument("--wait", action="store_true", help="wait for the jobs, then print the delta table")


def run(args: argparse.Namespace) -> int:
    from rcclab.control.submission import default_out, load_for_submit

    if args.full and not args.dry_run:
        raise InputError("--full belongs to --dry-run. Add that, or leave --full out to submit the sweep.")
    sweep = load_for_submit(
        args.sweep, only=args.only, overrides=args.set, local=args.local, here=args.here, allow=args.allow
    )
    if args.gate:
        from rcclab.nightly.due import as_gate

        sweep = as_gate(sweep.with_plan(rerun=(*sweep.plan.rerun, "--gate")))
    if not announce(sweep, dry_run=args.dry_run, full=args.full):
        return 0
    out = args.out or default_out(sweep.plan)
    if args.gate:
        return _gate(sweep, out, args)
    path = start(sweep, out, args)
    if args.local or args.here or args.wait:
        return finish(path)
    folder = shlex.quote(str(out))
    say(f"Follow it with `rcclab status {folder}`, and read it with `rcclab report {folder}`.")
    print(out)
    return 0


def announce(sweep: "Sweep", *, dry_run: bool, full: bool = False) -> bool:
    """Give the warnings, and the dry run if one is asked for. Return whether to go on and submit."""
    for warning in sweep.warnings:
        say(f"warning: {warning}")
    if dry_run:
        from rcclab.control.dry_run import dry_run as lines

        for line in lines(sweep, full=full):
            print(line)
    return not dry_run


def start(sweep: "Sweep", out: Path, args: argparse.Namespace) -> Path:
    from rcclab.control import submission
    from rcclab_analysis.wording import counted

    folder = submission.start(sweep, out, on_this_machine=args.local, here=args.here)
    began = "Running" if args.local or args.here else "Submitted"
    say(f"{began} {counted(len(sweep.plan.cells), 'cell')}, with results in {out}")
    return folder.path


def _gate(sweep: "Sweep", out: Path, args: argparse.Namespace) -> int:
    from rcclab.cli.progress import ENDING_SIGNALS, wait_showing_progress
    from rcclab.cli.report import show
    from rcclab.nightly import due, recording, summary

    for number in ENDING_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    started = datetime.now().astimezone()
    try:
        due.refuse_stale(sweep.plan, due.stale_branches(sweep.launch))
        path = start(sweep, out, args)
        state = wait_showing_progress(path, cancels=True)
    except CheckError as error:
        error.exit_code = 3  # Here 1 blames the candidate, and a Slurm that is down is not its fault.
        raise
    night, report = recording.gated(path, state, started)
    summary.write_ci_files([path], night, report)
    show(report)
    print(f"\n{summary.summary(night, path)}", end="")
    return night.exit_code


def finish(path: Path) -> int:
    """Show progress until the sweep ends, print its delta table, and return the exit code."""
    from rcclab.cli.progress import wait_showing_progress
    from rcclab.cli.report import show
    from rcclab.control.status_text import failures
    from rcclab_analysis.report.build import build_report

    state = wait_showing_progress(path)
    report = build_report(state.recorded)
    show(report)
    sys.stdout.flush()
    if lines := failures(state):
        say("\n".join(["", *lines]))
    # In a race, an arm that dropped out is no failure.
    verdicts = [best.verdict for best in report.best] or [row.verdict for row in report.rows]
    valid = all(cell.pairs for cell in state.cells) and "invalid" not in verdicts
    crashed_alone = len(report.recorded.plan.arms) == 1 and any(run.late_cause for run in report.runs)
    return 0 if valid and not crashed_alone else 3
