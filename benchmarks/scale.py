"""Large sweeps: `report` and `status` on 1,000 cells beside 100, and the driver under 1,024 simulated ranks.

The folders hold made-up runs: 3 pairs of 50 steps on 2 nodes in half the cells, with the other half held in the test
cluster's queue. Slurm's commands are counted by wrappers on PATH.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import rcclab
from common import RCCLAB, measure, report, test_cluster
from rcclab.cell.supervisor import Supervisor
from rcclab.cell.watchdog import Watchdog
from rcclab.launch import Budgets, Program, Site
from rcclab.protocol import Assignment
from rcclab.scheduler import fanout
from rcclab_analysis.results.files import write_record
from rcclab_analysis.results.jobs import latest_jobs
from rcclab_analysis.results.layout import Folder, RunFolder
from rcclab_analysis.results.reading import read_plan
from rcclab_analysis.results.records import Allocation, CellRecord, Rank, Run, Step

RANKS, SECONDS = 1024, 10
AGENTS = r"""
import json, os, random, sys, time
ranks, seconds = map(int, sys.argv[1:])
def tell(kind, pause=0, **fields):
    for rank in range(ranks):
        os.write(1, json.dumps({"type": kind, "rank": rank, **fields}).encode() + b"\n")
        if pause:
            time.sleep(pause / ranks)
tell("Hello", node="n", host="h")
tell("Ready", port=1)
sys.stdin.readline()
for step in range(seconds):
    tell("Beat", 0.45)
    tell("Progress", 0.45, count={"made": step + 1})
tell("Exit", code=0)
sys.stdin.read()
tell("Done")
"""


def make_folder(place: Path, cells: int) -> Path:
    sweep = {
        "arms": {"A": {}, "B": {"env": {"B": "1"}}},
        "workload": {"command": ["true"], "steps": 50},
        "cells": [{"nodes": 2, "env": {"N": list(range(cells))}}],
        "slurm": {"directives": {"begin": "now+1days"}},
    }
    (place / "sweep.yaml").write_text(json.dumps(sweep))
    folder, noise = Folder(rcclab.submit(place / "sweep.yaml", out=place / str(cells)).path), random.Random(0)
    jobs = latest_jobs(folder).cells
    for cell in read_plan(folder).cells[::2]:
        files = folder.cell(cell.index, cell.name)
        allocation = Allocation(id="1", job=jobs[cell.index], nodes=("n1", "n2"), started=0)
        write_record(files.record, CellRecord(state="done", allocations=(allocation,)))
        for index, arm in enumerate("ABBAAB"):
            steps = tuple(Step(step, round(noise.gauss(3, 0.01), 3), loss=1.0) for step in range(50))
            ranks = (Rank(rank=0, steps=steps), Rank(rank=1, steps=steps))
            run = Run(number=index + 1, arm=arm, pair=index // 2 + 1, allocation="1", status="ok", ranks=ranks)
            write_record(files.run(run.number, arm).record, run)
    return folder.path


def growth(verb: str, small: Path, large: Path) -> bool:
    few, many = (min(measure([*RCCLAB, verb, str(folder)]) for _ in range(3)) for folder in (small, large))
    slower, larger = many.seconds / few.seconds, many.megabytes / few.megabytes
    figure = f"{many.seconds:.2f} s = {slower:.1f}x, {many.megabytes:.0f} MB = {larger:.1f}x"
    return report(f"{verb}, 1,000 cells against 100", figure, "at most 12x", max(slower, larger) <= 12)


def queries(place: Path, folder: Path) -> bool:
    for tool in ("squeue", "sacct", "scontrol", "sinfo"):
        (place / tool).write_text(f'#!/bin/sh\necho {tool} >>"$0.calls"\nexec {shutil.which(tool)} "$@"\n')
        (place / tool).chmod(0o755)
    env = os.environ | {"PATH": f"{place}:{os.environ['PATH']}"}
    subprocess.run([*RCCLAB, "status", folder], env=env, check=True, capture_output=True)
    calls = sum(len(file.read_text().split()) for file in place.glob("*.calls"))
    return report("Slurm queries for one status", str(calls), "1", calls == 1)


class Simulated(fanout.LocalFanout):
    """One process speaks for every agent: a beat and a step a second from each, one line at a time."""

    def start(self, argv: Sequence[str], mpi: str | None = None) -> fanout.JobStep:
        return fanout.JobStep([([sys.executable, "-c", AGENTS, str(RANKS), str(SECONDS)], os.environ)])


def driver(place: Path) -> bool:
    assignment = Assignment(nodes=RANKS, program=Program(argv=()), runtime="none", site=Site(cache=""))
    supervisor = Supervisor(Simulated(RANKS, ""), RunFolder(place), assignment, Watchdog(RANKS, Budgets(), SECONDS))
    began, used = time.monotonic(), time.process_time()
    observed = supervisor.run(lambda: False, lambda watchdog: None)
    share = 100 * (time.process_time() - used) / (time.monotonic() - began)
    assert (observed.ending.kind, len(observed.ending.exit_codes)) == ("exited", RANKS)
    return report(f"driver, {RANKS:,} simulated ranks", f"{share:.0f} % of a core", "under 25 %", share < 25)


with tempfile.TemporaryDirectory() as name, test_cluster():
    root = Path(name)
    hundred, thousand = make_folder(root, 100), make_folder(root, 1000)
    results = [growth("report", hundred, thousand), growth("status", hundred, thousand), queries(root, thousand)]
    results.append(driver(root))
sys.exit(not all(results))
