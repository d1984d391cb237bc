"""Print a sweep's delta table, with what differs between the arms and what was proved. It need not have finished.

example:
  rcclab report results/fi
  rcclab report results/fi -o fi.html
  rcclab report results/fi --format json --warmup 20 --statistic p95
"""

import argparse
import os
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from rcclab.host.console import say
from rcclab.units import parse_size
from rcclab_analysis.render import FORMATS, render
from rcclab_analysis.wording import printable

if TYPE_CHECKING:
    from rcclab_analysis.report.build import Report
    from rcclab_analysis.report.options import Options

_SUFFIXES = {".md": "markdown", ".csv": "csv", ".json": "json", ".html": "html", ".htm": "html", ".xml": "junit"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="the results folder")
    add_report_arguments(parser)
    parser.add_argument("--baseline", metavar="ARM", help="compare with this arm (default: the first)")


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    """The arguments that `report` and `compare` share."""
    parser.add_argument("--format", choices=FORMATS, help="default: by the suffix of FILE, or else table")
    parser.add_argument("-o", "--output", metavar="FILE", type=Path, help="write here, not to stdout")
    parser.add_argument("--warmup", metavar="N", type=int, help="drop the first N steps of each run")
    parser.add_argument(
        "--statistic",
        choices=("median", "mean", "p95", "p99"),
        default="mean",
        help="of a run's steps (default: mean, and median where the means are too noisy)",
    )
    parser.add_argument("--margin", metavar="PERCENT", type=_percent, help="`same` is within this much (default: 1)")
    parser.add_argument(
        "--sizes", metavar="SIZES", type=_sizes, help="rccl-tests sizes to decide by, as 1M,8G (default: the largest)"
    )


def run(args: argparse.Namespace) -> int:
    from rcclab.control.status import survey
    from rcclab_analysis.report.build import build_report

    options = read_options(args, baseline=args.baseline)
    show(build_report(survey(args.folder).recorded, options), args.format, args.output)
    return 0


def read_options(args: argparse.Namespace, baseline: str | None = None) -> "Options":
    from rcclab_analysis.report.options import Options

    return Options(
        warmup=args.warmup, statistic=args.statistic, margin_percent=args.margin, baseline=baseline, sizes=args.sizes
    )


def show(report: "Report", format: str | None = None, output: Path | None = None) -> None:
    """Write a report to `output`, or else to stdout, where a table is fitted to a terminal."""
    from rcclab_analysis.render import table

    if output and output != Path("-"):
        write_output(output, render(report, format or _SUFFIXES.get(output.suffix.lower(), "table")).encode())
    elif format not in (None, "table"):
        sys.stdout.flush()
        sys.stdout.buffer.write(render(report, format).encode())  # These formats are UTF-8 in any locale.
    elif sys.stdout.isatty():
        colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        print(table.render(report, shutil.get_terminal_size().columns, colour), end="")
    else:
        print(table.render(report), end="")
    if format == "mad-csv":  # That format has no column for notes.
        of_rows = (f"{row.cell}: {note.text}" for row in report.rows for note in row.notes)
        for note in dict.fromkeys([*report.warnings, *of_rows]):
            say(f"note: {printable(note)}")


def write_output(path: Path, content: bytes) -> None:
    from rcclab_analysis.errors import naming
    from rcclab_analysis.results.files import write_whole

    if path.is_symlink() or (path.exists() and not path.is_file()):
        with naming(path):
            path.write_bytes(content)  # A rename would replace the link, or /dev/stdout, with a file.
    else:
        write_whole(path, content)


def _percent(text: str) -> float:
    try:
        return float(text.rstrip("% "))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage such as 1 or 0.5%") from None


def _sizes(text: str) -> tuple[int, ...]:
    sizes = [parse_size(size) for size in text.split(",")]
    if None in sizes:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of sizes such as 1048576 or 1M,8G")
    return tuple(dict.fromkeys(size for size in sizes if size is not None))
