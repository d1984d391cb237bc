"""Print the script that completes rcclab's commands and flags in a shell.

example:
  rcclab completion bash > ~/.local/share/bash-completion/completions/rcclab
"""

import argparse

from rcclab.cli import build_parser


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "tcsh"))


def run(args: argparse.Namespace) -> int:
    import shtab

    parser = build_parser()
    _complete_paths(parser, shtab.FILE)
    print(shtab.complete(parser, shell=args.shell))
    return 0


def _complete_paths(parser: argparse.ArgumentParser, files: object) -> None:
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                _complete_paths(command, files)
        elif action.metavar in ("DIR", "FILE", "LOG", "RUN", "SWEEP"):
            action.complete = files  # type: ignore[attr-defined]
