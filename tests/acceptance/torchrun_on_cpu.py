"""Real torchrun and DDP on two nodes of the test cluster. `make test-torchrun` installs PyTorch and runs this file."""

import json
import os
from pathlib import Path

import pytest

from support.acceptance import rcclab, submit_and_wait
from support.images import CHECKOUT

PYTHON = Path(os.environ.get("RCCLAB_TORCH_PYTHON") or CHECKOUT / ".venv-torch/bin/python")

TRAINER = """
import os, sys, time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook


def delayed_allreduce(state, bucket):
    time.sleep(float(os.environ["DELAY"]))
    return allreduce_hook(state, bucket)


dist.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
model.register_comm_hook(None, delayed_allreduce)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
torch.manual_seed(1 + dist.get_rank())
for step in range(20):
    start = time.perf_counter()
    loss = model(torch.randn(8, 64)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if dist.get_rank() == 0:
        print(f"step {step} took {time.perf_counter() - start:.6f} s, loss {loss.item():.6f}")
Path(sys.argv[1]).write_text(f"{dist.get_rank()} of {dist.get_world_size()}: {model.module.weight.sum().item()!r}")
dist.destroy_process_group()
"""


@pytest.mark.timeout(1800)
def test_a_slow_allreduce_slows_ddp(cluster, tmp_path):
    (tmp_path / "train.py").write_text(TRAINER)
    sweep = {
        "label": "CPU run over Gloo, with a sleep before each all-reduce",
        "cluster": {"interface": "lo"},
        "arms": {"quick": {"env": {"DELAY": 0.05}}, "slow": {"env": {"DELAY": 0.2}}},
        "workload": {
            "kind": "torchrun",
            "python": PYTHON,
            "args": ["--nproc_per_node=1"],
            "command": ["train.py", {"expand": "$RCCLAB_SCRATCH/weights-$NODE_RANK"}],
            "steps": 20,
            "warmup": 3,
            "step_pattern": r"step (?P<step>\d+) took (?P<seconds>[\d.]+) s",
        },
        "env": {"OMP_NUM_THREADS": 1},
        "cells": [{"nodes": 2}],
        "pairs": {"min": 2, "max": 8},
        "explain": True,
    }
    report = submit_and_wait(sweep, tmp_path)

    assert [(row["nodes"], row["verdict"]) for row in report["rows"]] == [(2, "slower")]
    assert {run["status"] for run in report["runs"]} == {"ok", "profiled"}
    # The two nodes trained on different data, so equal weights show that they formed one world.
    written = [file.read_text().split(": ") for file in (tmp_path / "results").rglob("weights-*")]
    assert {rank for rank, _ in written} == {"0 of 2", "1 of 2"}
    assert len({weights for _, weights in written}) == 1

    print(rcclab("explain", tmp_path / "results").stdout)
    (row,) = json.loads(rcclab("explain", tmp_path / "results", "--json").stdout)["rows"]
    assert row["reason"] == "idle"  # Every rank sleeps before its all-reduce, which itself takes no longer.
    assert row["reason_seconds"] == pytest.approx(0.15, rel=0.3)
    for arm in row["arms"]:
        assert (arm["steps"], [rank["rank"] for rank in arm["ranks"]]) == (4, [0, 1])
        assert [(one["bytes"], one["calls"]) for one in arm["collectives"]] == [(65 * 64 * 4, 4)]
