"""Run a whole A/B test on this machine, with no Slurm, container or GPU.

A small JAX training runs on CPU at 1 and 2 ranks. The arms are a stand-in for RCCL, compiled with fault injection OFF
and ON, that sits in the path of JAX's collectives. One more run of each arm is profiled, to say why they differ.
It needs a C compiler and JAX (the `demo` extra).

example:
  rcclab demo --out results/demo
  rcclab explain results/demo
  rcclab report results/demo --format html -o demo.html
"""

import argparse
import tempfile
from pathlib import Path

from rcclab.host.console import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="DIR", help="the results folder (default: a new temporary one)")


def run(args: argparse.Namespace) -> int:
    from rcclab.api import submit
    from rcclab.cli.submit import finish
    from rcclab.demo.sweep import write_sweep

    with tempfile.TemporaryDirectory(prefix="rcclab-demo-") as folder:
        sweep = write_sweep(Path(folder))
        handle = submit(sweep, args.out or tempfile.mkdtemp(prefix="rcclab-demo-"), local=True)
        say("Training with JAX on CPU, under a stand-in for RCCL built with fault injection OFF and ON.")
        say(f"This takes about a minute. Results and logs go to {handle.path}")
        return finish(handle.path)
