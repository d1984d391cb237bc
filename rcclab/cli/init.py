"""Write a commented sweep file to start from. A file that exists is never overwritten.

example:
  rcclab init --example fault-injection sweep.yaml
  rcclab init --from-manifest manifest.json sweep.yaml
"""

import argparse
import shlex
import sys
from pathlib import Path

from rcclab.host.console import say
from rcclab.host.shipped import shipped
from rcclab_analysis.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    examples = sorted(path.stem for path in shipped("sbatch/examples").glob("*.yaml"))
    parser.add_argument(
        "file", nargs="?", default="sweep.yaml", metavar="FILE", help="default: sweep.yaml; - is stdout"
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--example", choices=examples, metavar="NAME", help=f"one of: {', '.join(examples)}")
    source.add_argument("--from-manifest", type=Path, metavar="MANIFEST", help="import a madengine manifest")


def run(args: argparse.Namespace) -> int:
    notes: list[str] = []
    if args.from_manifest:
        from rcclab.sweep.manifest import import_manifest

        text, notes = import_manifest(args.from_manifest)
    else:
        text = shipped(f"sbatch/examples/{args.example or 'starter'}.yaml").read_text(encoding="utf-8")
    if args.file == "-":
        sys.stdout.write(text)
    else:
        _write_new(Path(args.file), text)
        step = "Fill in each <FILL...>" if "<FILL" in text else "Edit it"
        notes.append(f"Wrote {args.file}. {step}, then: rcclab submit {shlex.quote(args.file)} --dry-run")
    for note in notes:
        say(note)
    return 0


def _write_new(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{path} exists, and init never overwrites. Give another file name, or remove it.") from None
