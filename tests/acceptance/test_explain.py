"""Real JAX in Docker containers, profiled with no edit to a script that prints on one rank, as most do.

The demo covers `communication`, and a script that prints on every rank.
"""

import json
import sys

import pytest

from support.acceptance import rcclab
from support.needs import need

SCRIPT = """
import os, time
import jax, jax.numpy as jnp, numpy as np
from rcclab.demo.train import start_jax

start_jax()
mesh = jax.sharding.Mesh(np.array(jax.devices()), ("data",))
split, whole = jax.P("data"), jax.P()

@jax.jit
@jax.shard_map(mesh=mesh, in_specs=split, out_specs=whole)
def update(rows):
    rows = jax.lax.fori_loop(0, int(os.environ["LAYERS"]), lambda _, rows: jnp.tanh(rows @ rows), rows)
    return jax.lax.psum(rows[0], "data")

rows = jax.make_array_from_process_local_data(jax.NamedSharding(mesh, split), np.eye(256, dtype="f"))
for step in range(8):
    start = time.perf_counter()
    if os.environ.get("LATE_RANK") == os.environ["NODE_RANK"]:
        time.sleep(0.25)
    update(rows).block_until_ready()
    if jax.process_index() == 0:
        print(f"step {step} took {time.perf_counter() - start:.5f} s", flush=True)
"""


@pytest.mark.timeout(600)
def test_more_compute_and_a_late_rank_get_their_reasons(base_image, python_mounts, tmp_path):
    need("jax")
    sweep = {
        "runtime": "docker",
        "image": base_image,
        "container": {"mounts": python_mounts},
        "arms": {"base": {}, "deeper": {"env": {"LAYERS": 300}}, "late": {"env": {"LATE_RANK": 1}}},
        "env": {"LAYERS": 10},
        "workload": {
            "command": [sys.executable, "-c", SCRIPT],
            "step_pattern": r"step (?P<step>\d+) took (?P<seconds>[\d.]+) s",
            "steps": 8,
            "warmup": 2,
        },
        "cells": [{"nodes": 2}],
        "pairs": {"min": 2, "max": 8},
        "explain": True,
    }
    (tmp_path / "sweep.yaml").write_text(json.dumps(sweep))
    print(rcclab("submit", "sweep.yaml", "--local", "--out", "results", cwd=tmp_path).stdout)
    print(rcclab("explain", "results", cwd=tmp_path).stdout)

    deeper, late = json.loads(rcclab("explain", "results", "--json", cwd=tmp_path).stdout)["rows"]
    assert (deeper["reason"], late["reason"], late["arms"][1]["straggler"]) == ("compute", "straggler", 1)
    assert late["arms"][1]["ranks"][0]["wait_seconds"] > 4 * 0.2
    (reduction,) = late["arms"][0]["collectives"]  # Its op is named for psum, so only the program gives its kind.
    assert (reduction["kind"], reduction["bytes"], reduction["calls"]) == ("all-reduce", 256 * 4, 4)
