"""Show the record of past nights: each row's deltas against its baseline, and the change points in them.

example:
  rcclab history history
  rcclab history history -o trend.html
  rcclab history history --cell 8b-fp8 --format csv
  rcclab history history --prune 30
"""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from rcclab.host.console import say
from rcclab_analysis.errors import InputError

if TYPE_CHECKING:
    from rcclab_analysis.notebook.history import History

_FORMATS = ("table", "csv", "json", "html", "svg", "png")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", type=Path, help="the folder that `rcclab nightly --history` writes")
    add("--cell", help="show this cell only, with all its nights in the table")
    add("--format", choices=_FORMATS, help="default: by the suffix of FILE, or else table")
    add("-o", "--output", metavar="FILE", type=Path, help="write here, not to stdout")
    add("--prune", metavar="N", type=int, help="delete the logs of all but the latest N nights; the record stays")


def run(args: argparse.Namespace) -> int:
    from rcclab.cli.report import write_output
    from rcclab_analysis.notebook.history import load_history
    from rcclab_analysis.wording import printable

    history = load_history(args.folder, args.cell)
    for warning in history.warnings:
        say(f"warning: {printable(warning)}")
    if args.prune is not None:
        return _prune(args)
    output = None if args.output in (None, Path("-")) else args.output.expanduser()
    suffix = output.suffix.lower().lstrip(".") if output else ""
    format = args.format or (suffix if suffix in _FORMATS else "table")
    if format == "png" and not output and sys.stdout.isatty():
        raise InputError("a terminal cannot show a PNG. Add -o trend.png.")
    content = _render(history, format, whole=bool(args.cell))
    if output:
        write_output(output, content)
    else:
        sys.stdout.buffer.write(content)
    return 0


def _prune(args: argparse.Namespace) -> int:
    from rcclab.nightly.pruning import prune
    from rcclab_analysis.history.records import HistoryFolder
    from rcclab_analysis.wording import counted

    if args.prune < 0 or args.cell or args.format or args.output:
        raise InputError("--prune takes a number of whole nights to keep, 0 or more, and no other option.")
    say(f"Deleted the logs of {counted(prune(HistoryFolder(args.folder.expanduser()), args.prune), 'night')}.")
    return 0


def _render(history: "History", format: str, *, whole: bool) -> bytes:
    import msgspec

    from rcclab_analysis.render import csv, history_tables

    every = history.series
    if format == "table":
        return history_tables.text(every, whole=whole).encode()
    if format == "csv":
        return csv.write(history_tables.NIGHT_COLUMNS, history_tables.night_rows(every)).encode()
    if format == "json":
        rows = {
            "nights": history_tables.night_rows(every),
            "changes": history_tables.change_rows(every),
            "warnings": history.warnings,
        }
        return msgspec.json.format(msgspec.json.encode(rows), indent=2) + b"\n"
    from rcclab_analysis.render.history_page import page, picture

    return page(every, history.warnings).encode() if format == "html" else picture(every, format)
