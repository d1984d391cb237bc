"""A small data-parallel JAX training on CPU that prints MaxText's step lines.

It is a plain script that imports nothing of rcclab, and finds its peers through the variables that every rank gets.
"""

import argparse
import ctypes
import os
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

WIDTH = 128
LAYERS = 4
BATCH = 4096
"""Examples per rank. A smaller batch would make a step too short to time."""
LEARNING_RATE = 0.05


def start_jax() -> None:
    """Start JAX on one CPU device, as one process of `NNODES`."""
    os.environ["NPROC"] = "1"  # One XLA thread per rank, because ranks that compete for cores give noisy steps.
    jax.config.update("jax_platforms", "cpu")
    ranks = int(os.environ.get("NNODES", "1"))
    if ranks > 1:
        address = os.environ["JAX_COORDINATOR_ADDRESS"]
        # Login nodes often name a web proxy, through which gRPC would try to reach the coordinator, and hang.
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            del os.environ[name]
        jax.distributed.initialize(
            address,
            ranks,
            int(os.environ["NODE_RANK"]),
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,  # Without this, JAX listens on every interface.
        )
    # On a GPU, XLA creates a communicator even on one node. Doing so here makes the stand-in print its version line.
    if initialize := getattr(ctypes.CDLL(None), "ncclCommInitRank", None):
        initialize()


def loss_of(weights: jax.Array, inputs: jax.Array, targets: jax.Array) -> jax.Array:
    """Return the squared error of a residual perceptron."""
    # With a scan, each layer gets its own all-reduce. With a plain loop, the number of all-reduces would depend on
    # JAX's version, and so would the size of the effect.
    outputs, _ = jax.lax.scan(lambda values, layer: (values + jnp.tanh(values @ layer), None), inputs, weights)
    return jnp.mean((outputs - targets) ** 2)


@jax.jit
def update(weights: jax.Array, inputs: jax.Array, targets: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Take one gradient step. The batch is split over the ranks, so XLA adds the all-reduce."""
    loss, gradients = jax.value_and_grad(loss_of)(weights, inputs, targets)
    return weights - LEARNING_RATE * gradients, loss


def train(steps: int) -> None:
    """Train, and print a line for each step."""
    print(f"JAX global devices: {jax.devices()}")
    mesh = Mesh(np.array(jax.devices()), ("data",))

    def place(values: np.ndarray, *axes: str) -> jax.Array:
        sharding = NamedSharding(mesh, PartitionSpec(*axes))
        placed: jax.Array = jax.make_array_from_process_local_data(sharding, values.astype(np.float32))
        return placed

    weights = place(np.random.default_rng(0).normal(0, WIDTH**-0.5, (LAYERS, WIDTH, WIDTH)))
    examples = np.random.default_rng(1 + jax.process_index()).normal(size=(BATCH, WIDTH))
    inputs, targets = place(examples, "data"), place(np.sin(examples), "data")
    teraflops = 6 * weights.size * BATCH / 1e12
    for step in range(steps):
        start = time.perf_counter()
        weights, loss = jax.block_until_ready(update(weights, inputs, targets))
        seconds = time.perf_counter() - start
        print(
            f"completed step: {step}, seconds: {seconds:.5f}, TFLOP/s/device: {teraflops / seconds:.3f}, "
            f"Tokens/s/device: {BATCH / seconds:.3f}, total_weights: {BATCH * mesh.size}, loss: {float(loss):.3f}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20, help="how many steps to train (default: %(default)s)")
    steps = parser.parse_args().steps
    start_jax()
    train(steps)
