"""Write a commented sweep file to start from, or a notebook for your results. A file that exists is never overwritten.

example:
  rcclab init --example fault-injection sweep.yaml
  rcclab init --from-manifest manifest.json sweep.yaml
  rcclab init --notebook results/fi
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
    parser.add_argument("file", nargs="?", metavar="FILE", help="default: sweep.yaml, or results.ipynb; - is stdout")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--example", choices=examples, metavar="NAME", help=f"one of: {', '.join(examples)}")
    source.add_argument("--from-manifest", type=Path, metavar="MANIFEST", help="import a madengine manifest")
    source.add_argument(
        "--notebook",
        nargs="?",
        const="",
        metavar="RESULTS",
        help="write a notebook that opens a results folder (default: the newest under results/)",
    )


def run(args: argparse.Namespace) -> int:
    if args.notebook is not None:
        return _write_notebook(args.notebook, args.file)
    file = args.file or "sweep.yaml"
    notes: list[str] = []
    if args.from_manifest:
        from rcclab.sweep.manifest import import_manifest

        text, notes = import_manifest(args.from_manifest)
    else:
        text = shipped(f"sbatch/examples/{args.example or 'starter'}.yaml").read_text(encoding="utf-8")
    if file == "-":
        sys.stdout.write(text)
    else:
        _write_new(Path(file), text)
        step = "Fill in each <FILL...>" if "<FILL" in text else "Edit it"
        notes.append(f"Wrote {file}. {step}, then: rcclab submit {shlex.quote(file)} --dry-run")
    for note in notes:
        say(note)
    return 0


def _write_notebook(results: str, file: str | None) -> int:
    from rcclab.control.notebook import newest_results, notebook_for

    if results.endswith(".ipynb"):  # The two paths may come in either order.
        results, file = file or "", results
    folder, path = Path(results) if results else newest_results(), Path(file or "results.ipynb")
    if file == "-":
        sys.stdout.write(notebook_for(folder))
    else:
        _write_new(path, notebook_for(folder))
        say(f"Wrote {path}, which opens {folder}. Start it with: jupyter lab {shlex.quote(str(path))}")
    return 0


def _write_new(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{path} exists, and init never overwrites. Give another file name, or remove it.") from None
