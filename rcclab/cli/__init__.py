"""The command line: picks the verb, and turns errors into messages and exit codes.

A verb is a module here with `add_arguments(parser)` and `run(args) -> int`. Its docstring is its help, and ends with an
example. Only the verb that is called gets imported, and it imports heavy libraries inside `run`.
"""

import argparse
import importlib
import os
import sys
from collections.abc import Container, Sequence
from pathlib import Path

from rcclab.host.console import say
from rcclab.version import __version__
from rcclab_analysis.errors import RcclabError, described, naming

VERBS = {
    "demo": "run a whole A/B test on this machine, with JAX on CPU",
    "run": "time one command, or compare its settings, with no sweep file",
    "init": "write a commented sweep file to start from",
    "configs": "list the training configs that Primus ships",
    "doctor": "check the login node, and with a sweep the compute nodes",
    "selftest": "try rcclab itself on your nodes, with planted effects",
    "submit": "check a sweep and submit it to Slurm",
    "status": "show how far a sweep has come",
    "logs": "print or follow a rank's log",
    "stacks": "show where each rank of a live run is now",
    "cancel": "stop a sweep, keeping its finished runs",
    "resume": "run what a sweep is still missing",
    "extend": "give a finished sweep more pairs, arms or cells",
    "report": "print a sweep's delta table",
    "explain": "say why a step got slower, from profiler traces",
    "steps": "read the step times from any run's logs",
    "diagnose": "name why a run died or hung, from its logs or dumps",
    "compare": "print the delta table of loose logs",
    "overlay": "fetch, build, swap, inspect and prune the arms' libraries",
    "nightly": "run a sweep as a regression gate, from cron",
    "history": "show the record of past nights",
    "bisect": "find the commit that changed step time",
    "completion": "print a shell's completion script",
}

_EXAMPLE = """example:
  rcclab init sweep.yaml
  rcclab submit sweep.yaml --out results/fi
  rcclab report results/fi"""


def build_parser(verbs: Container[str] = VERBS) -> argparse.ArgumentParser:
    """Build the parser, with the arguments of `verbs` alone."""
    plain = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        prog="rcclab",
        description="Does this build of the collectives library change training step time?",
        epilog=_EXAMPLE,
        formatter_class=plain,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"rcclab {__version__}")
    commands = parser.add_subparsers(title="commands", dest="verb", metavar="COMMAND", required=True)
    for verb, summary in VERBS.items():
        # An abbreviated flag in someone's script would break when a later release adds a flag that starts alike.
        command = commands.add_parser(verb, help=summary, formatter_class=plain, allow_abbrev=False)
        if verb in verbs:
            module = importlib.import_module(f"rcclab.cli.{verb}")
            description, heading, example = (module.__doc__ or "").partition("example:")
            command.description, command.epilog = description.strip(), heading + example
            command.register("type", Path, _path)
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def _path(text: str) -> Path:
    """Read an argument of `type=Path`. A shell leaves the ~ in `--out=~/results`."""
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise argparse.ArgumentTypeError(f"{text!r} names a home folder that does not exist") from None


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    words = list(sys.argv[1:] if argv is None else argv)
    args = build_parser(words[:1]).parse_args(words or ["--help"])
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")  # The locale may lack a character of the result.
    try:
        code: int = args.run(args)
        with naming("standard output"):
            sys.stdout.flush()
    except RcclabError as error:
        return _fail(str(error), error.exit_code)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or Python complains as it flushes at exit.
        return 141
    except OSError as error:
        return _fail(described(error), 2)
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    return code


def _fail(message: str, code: int) -> int:
    say(f"rcclab: {message}")
    return code
