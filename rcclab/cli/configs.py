"""List the training configs that Primus ships, with the framework, suite and precision that each one states.

Primus is fetched into the cache once, unless --checkout names a copy. A sweep's workload takes the path as `config`.

example:
  rcclab configs --gpu MI355X --framework maxtext --precision fp8
  rcclab configs 405B --checkout ~/Primus --json
"""

import argparse
import json
from pathlib import Path

from rcclab.host.console import say
from rcclab.launch import Recipe
from rcclab.workloads.primus import STEP_SETTINGS, TAG
from rcclab_analysis.errors import InputError

Row = dict[str, str | None]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("text", nargs="?", default="", metavar="TEXT", help="only configs whose path holds this")
    parser.add_argument("--gpu", type=str.upper, metavar="PRODUCT", help="such as MI300X, MI325X or MI355X")
    parser.add_argument("--framework", type=str.lower, choices=STEP_SETTINGS)
    parser.add_argument("--precision", type=str.upper, help="such as bf16, fp8 or mxfp4")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--ref", default=TAG, help=f"a tag, branch or commit of Primus (default: {TAG})")
    source.add_argument("--checkout", type=Path, metavar="DIR", help="read a local checkout, and fetch nothing")
    parser.add_argument("--repo", default=Recipe().primus_repo, metavar="URL", help="fetch from here, such as a mirror")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    from rcclab.overlay.cache import Cache
    from rcclab.overlay.sources import primus_checkout
    from rcclab.sweep.primus_configs import list_configs, product_of
    from rcclab.sweep.site import default_cache

    repo = str(Path(args.repo).resolve()) if Path(args.repo).exists() else args.repo
    folder = args.checkout or primus_checkout(repo, args.ref, Cache(default_cache()))
    if not (folder / "primus-cli").is_file():
        raise InputError(f"{folder} has no primus-cli. Give the top folder of a Primus checkout.")
    configs, problems = list_configs(folder)
    for problem in problems:
        say(f"warning: {problem}")
    rows: list[Row] = [
        {"gpu": product_of(path), "framework": c.framework, "suite": c.suite, "precision": c.precision, "config": path}
        for path, c in configs.items()
    ]
    rows = _filtered(rows, args)
    if args.json:
        print(json.dumps(rows, indent=2))
    elif rows:
        _print_table(rows)
    else:
        say("No config matches.")
    return 0


def _filtered(rows: list[Row], args: argparse.Namespace) -> list[Row]:
    products = sorted({product for row in rows if (product := row["gpu"])})
    if args.gpu and args.gpu not in products:
        why = " Products that share an architecture differ in memory." if args.gpu.startswith("GFX") else ""
        raise InputError(f"--gpu {args.gpu}: no config is for it.{why} Choose from: {', '.join(products)}.")
    wanted = {key: value for key in ("gpu", "framework", "precision") if (value := getattr(args, key))}
    return [row for row in rows if wanted.items() <= row.items() and args.text.lower() in str(row["config"]).lower()]


def _print_table(rows: list[Row]) -> None:
    from rcclab_analysis.grid import columns_of, grid

    cells = [[value or "-" for value in row.values()] for row in rows]
    print("\n".join(grid(columns_of([name.upper() for name in rows[0]], cells), rule=False)))
