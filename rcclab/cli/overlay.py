"""Fetch, build, swap, inspect and prune the arms' libraries.

`submit` builds what is missing by itself. These commands are for a cluster without internet, for building on another
machine, and for looking inside. Each has its own --help.

example:
  rcclab overlay fetch sweep.yaml
  rcclab overlay build sweep.yaml
  rcclab overlay swap --library build/librccl.so.1.0 --root .venv
  rcclab overlay inspect /opt/rocm/lib/librccl.so
  rcclab overlay prune sweep.yaml --max-size 500G --nodes 'gpu[01-16]'
"""

import argparse
import json
import shlex
import signal
import tempfile
from collections.abc import Callable
from pathlib import Path

import msgspec

from rcclab.host.console import say
from rcclab.launch import ENGINES, Launch, Recipe, SlurmOptions, installed_engine
from rcclab.overlay.builder import Builder
from rcclab.overlay.cache import Cache
from rcclab.overlay.engine import Engine
from rcclab.units import parse_disk_size
from rcclab_analysis.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    def action(function: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        summary, _, example = (function.__doc__ or "").partition("example:")
        command = actions.add_parser(
            function.__name__.lstrip("_"),
            help=summary.strip(),
            description=summary.strip(),
            epilog=f"example:\n  {example.strip()}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        command.set_defaults(action=function)
        return command

    fetch, build, swap, inspect, prune = map(action, (_fetch, _build, _swap, _inspect, _prune))
    for command in (fetch, build):
        command.add_argument("sweep", metavar="SWEEP", help="the sweep file")
        command.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="change a sweep key")
    swap.add_argument("--library", required=True, type=Path, metavar="FILE", help="the new library")
    swap.add_argument(
        "--root", required=True, type=Path, metavar="DIR", help="a venv, a ROCm tree or a root file system"
    )
    swap.add_argument("--cmake", metavar="OPTIONS", help="check the marker first: --cmake=-DFAULT_INJECTION=OFF")
    inspect.add_argument("target", metavar="TARGET", help="a library, a folder, or an image on this machine")
    inspect.add_argument("--json", action="store_true", help="print JSON")
    for command in (swap, inspect):
        command.add_argument("--name", default="librccl.so", help="how the files' names start (default: librccl.so)")
    prune.add_argument("sweep", nargs="?", metavar="SWEEP", help="a sweep that names the cache, partition and account")
    prune.add_argument("--max-size", required=True, type=_bytes, metavar="SIZE", help="of each place, such as 500G")
    prune.add_argument("--nodes", metavar="LIST", help="prune these nodes' stores too, through srun")
    prune.add_argument("--dry-run", action="store_true", help="say what would go, and remove nothing")
    for command in (fetch, build, prune):
        command.add_argument("--cache", type=Path, metavar="DIR", help="the cache, instead of the sweep's")
    for command in (fetch, build, inspect, prune):
        command.add_argument("--engine", choices=ENGINES, help="default: the sweep's runtime, or the one installed")


def run(args: argparse.Namespace) -> int:
    args.action(args)
    return 0


def _fetch(args: argparse.Namespace) -> None:
    """Put what a sweep's builds would download in the shared cache, and name what is left.

    example: rcclab overlay fetch sweep.yaml
    """
    from rcclab.overlay import checkouts
    from rcclab.overlay.fetching import fetch

    launch, recipes = _recipes(args)
    cache, engine = _cache(args, launch), _engine(args, launch)
    gaps = [
        f"{arm.name} has no overlay, so each node pulls {arm.image} unless it has it. `library: stock` caches it"
        for arm in launch.arms
        if not arm.recipe and arm.image and not arm.image.startswith("/")
    ]
    for one in launch.arms:
        if one.source:
            print(f"{one.name}\t{checkouts.fetch(one.source, cache)}", flush=True)
    for arm, recipe in recipes.items():
        say(f"fetching for {arm}")
        fetched = fetch(recipe, Builder(cache, engine, cache.new_log("fetch")))
        for path in fetched.paths:
            print(f"{arm}\t{path}", flush=True)
        gaps += fetched.gaps
    for gap in dict.fromkeys(gaps):
        say(f"not fetched: {gap}")
    if recipes:
        rest = "Nothing else that rcclab knows of" if gaps else "Nothing that rcclab knows of"
        say(f"{rest} needs the network. Data and tokenizers that the workload downloads are not fetched.")


def _build(args: argparse.Namespace) -> None:
    """Build a sweep's missing images and libraries on this machine.

    example: rcclab overlay build sweep.yaml --cache ./cache
    """
    from rcclab.overlay import arms

    launch, recipes = _recipes(args)
    cache, engine = _cache(args, launch), _engine(args, launch)
    pinned = {arm: arms.pin(recipe, cache, engine) for arm, recipe in recipes.items()}
    builders = {arm: Builder(cache, engine, cache.new_log(arm)) for arm in pinned}
    missing = {arm: recipe for arm, recipe in pinned.items() if not arms.find(recipe, cache)}
    for arm, recipe in missing.items():
        say(f"building {arm}; its log is {builders[arm].log}")
        arms.prepare(recipe, builders[arm])
    for arm, recipe in pinned.items():
        build = arms.find(recipe, cache) or arms.build(recipe, builders[arm])
        if notes := build.provenance.get("notes"):
            say(f"note: {notes}")
        print(f"{arm}\t{build.image or build.library}", flush=True)


def _swap(args: argparse.Namespace) -> None:
    """Replace every copy of a library in a folder tree, or change nothing.

    example: rcclab overlay swap --library build/librccl.so.1.0 --root .venv
    """
    from rcclab.overlay import elf, markers, swap, trees

    if args.cmake:
        try:
            options = shlex.split(args.cmake)
        except ValueError:
            raise InputError("--cmake has a quote that is not closed.") from None
        markers.check_markers(elf.read(args.library).markers, options)
    for ending in (signal.SIGTERM, signal.SIGHUP):  # So that a time limit or a lost terminal undoes the swap too.
        signal.signal(ending, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="rcclab-swap-") as scratch, trees.folder_tree(args.root) as tree:
        swapped = swap.swap(args.library, tree, args.name, Path(scratch))
    for path in swapped.copies:
        print(f"swapped {path}")
    for folder in swapped.table_folders:
        print(f"swapped the tables in {folder}")
    for bridge in swapped.bridges:
        print(f"bridged {bridge}")
    for note in swapped.notes:
        say(f"note: {note}")


def _inspect(args: argparse.Namespace) -> None:
    """Show a library's soname, build id, search path, needs, markers and GPU targets.

    example: rcclab overlay inspect rocm/primus:v26.6 --json
    """
    from rcclab.overlay import inspection

    found = inspection.inspect(args.target, args.name, _engine(args, None))
    print(json.dumps(msgspec.to_builtins(found), indent=1) if args.json else "\n".join(inspection.as_lines(found)))


def _prune(args: argparse.Namespace) -> None:
    """Keep the cache, this machine's store and the nodes' stores under a size.

    example: rcclab overlay prune sweep.yaml --max-size 500G --nodes 'gpu[01-16]'
    """
    from rcclab import sweep
    from rcclab.overlay import prune
    from rcclab.scheduler.hostlist import hostnames

    launch = sweep.load(args.sweep).launch if args.sweep else None
    cache, engine = _cache(args, launch), _engine(args, launch)
    if not cache.path.is_dir():
        raise InputError(f"there is no cache at {cache.path}. Name a sweep that uses it, or give --cache.")
    nodes = hostnames(args.nodes) if args.nodes else []
    for line in prune.prune_cache(cache, args.max_size, dry_run=args.dry_run):
        print(line, flush=True)
    if engine.answers():
        for line in prune.prune_store(cache, engine, args.max_size, dry_run=args.dry_run):
            print(line, flush=True)
    if nodes:
        slurm = launch.cells[0].slurm if launch else SlurmOptions()
        prune.prune_nodes(cache, engine, args.max_size, nodes, slurm, dry_run=args.dry_run)


def _recipes(args: argparse.Namespace) -> tuple[Launch, dict[str, Recipe]]:
    from rcclab import sweep
    from rcclab.overlay.builds import source_warnings

    launch = sweep.load(args.sweep, overrides=args.set).launch
    for warning in source_warnings(launch):
        say(f"warning: {warning}")
    recipes = {arm.name: arm.recipe for arm in launch.arms if arm.recipe}
    if not recipes:
        say("no arm of this sweep has an overlay or a library, so there is nothing to build")
    return launch, recipes


def _cache(args: argparse.Namespace, launch: Launch | None) -> Cache:
    from rcclab.sweep.site import default_cache

    cache = Cache.of(launch) if launch else Cache(default_cache())
    return Cache(args.cache.absolute(), cache.proxy) if args.cache else cache


def _engine(args: argparse.Namespace, launch: Launch | None) -> Engine:
    return Engine(args.engine or (launch.engine if launch else installed_engine()))


def _bytes(text: str) -> int:
    if (size := parse_disk_size(text)) is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size with a unit, such as 500G or 2TiB")
    return size
