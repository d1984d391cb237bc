"""Count how often the loss check calls arms `diverged`, on real JAX training on CPU.

A small language model trains with Adam on 8 shards, whose gradients are summed one after the other in float32 or
bfloat16, as a ring does. Losses are printed to three decimals, as MaxText does. Each case has its own seed and
learning rate, and is judged after 2, 3 and 4 pairs, as a cell would.

    python benchmarks/loss.py [--cases 25]
"""

import argparse
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from common import report
from rcclab_analysis.stats.losses import compare_losses

SHARDS, BATCH, CONTEXT, WORDS, WIDTH, PAIRS = 8, 16, 3, 32, 32, 4


def shard_loss(weights: list[jax.Array], words: jax.Array, dtype: str) -> jax.Array:
    embed, hidden, out = (matrix.astype(dtype) for matrix in weights)
    logits = (jax.nn.gelu(embed[words].reshape(BATCH, -1) @ hidden) @ out).astype("float32")
    following = (words[:, 0] + words[:, 1] * (words[:, 2] % 2)) % WORDS
    return -jax.nn.log_softmax(logits)[jnp.arange(BATCH), following].mean()


@partial(jax.jit, static_argnames=("dtype", "steps"))
def train(seed: int, rate: float, order: jax.Array, signs: jax.Array, dtype: str, steps: int) -> jax.Array:
    """Return each step's loss. Shard `order[i]` is added i-th, times `signs[i]`."""
    keys = jax.random.split(jax.random.key(seed), 3 + steps)
    shapes = (WORDS, WIDTH), (CONTEXT * WIDTH, 2 * WIDTH), (2 * WIDTH, WORDS)
    weights = [jax.random.normal(key, shape) / shape[0] ** 0.5 for key, shape in zip(keys, shapes, strict=False)]

    def step(state: tuple, key: jax.Array) -> tuple[tuple, jax.Array]:
        words = jax.random.randint(key, (SHARDS, BATCH, CONTEXT), 0, WORDS)
        losses, shards = jax.vmap(jax.value_and_grad(partial(shard_loss, dtype=dtype)), (None, 0))(state[0], words)
        updated = []
        for matrix, mean, square, parts in zip(*state, shards, strict=True):
            total = sum((parts[order[at]] * signs[at]).astype(dtype) for at in range(SHARDS)).astype("float32")
            mean, square = 0.9 * mean + 0.1 * total, 0.95 * square + 0.05 * total**2
            updated.append((matrix - rate * mean / (jnp.sqrt(square) + 1e-8), mean, square))
        return tuple(map(list, zip(*updated, strict=True))), losses.mean()

    zeros = [jnp.zeros_like(matrix) for matrix in weights]
    return jax.lax.scan(step, (weights, zeros, zeros), keys[3:])[1]


def diverged(baseline: list[np.ndarray], candidate: list[np.ndarray]) -> bool:
    sides = np.array([baseline, candidate], float).round(3)
    return any(compare_losses(*sides[:, :pairs]).loss == "diverged" for pairs in range(2, PAIRS + 1))


def one_case(rng: np.random.Generator, dtype: str, steps: int) -> dict[str, bool]:
    seed, rate = int(rng.integers(1 << 30)), float(10 ** rng.uniform(-3, -1.7))

    def run(order: np.ndarray | None = None, offset: int = 0, wrong: int = 0) -> np.ndarray:
        signs = np.where(np.arange(SHARDS) < wrong, -1.0, 1.0)
        return np.asarray(
            train(seed + offset, rate, np.arange(SHARDS) if order is None else order, signs, dtype, steps)
        )

    baseline, unseeded = [run()] * PAIRS, [run(offset=number) for number in range(2 * PAIRS)]
    return {
        "equal": diverged(baseline, [run()] * PAIRS),
        "reordered": diverged(baseline, [run(rng.permutation(SHARDS))] * PAIRS),
        "a new seed each run": diverged(unseeded[:PAIRS], unseeded[PAIRS:]),
        "one shard's sign flipped": diverged(baseline, [run(wrong=1)] * PAIRS),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=25)
    count, rng, met = parser.parse_args().cases, np.random.default_rng(2026), []
    for steps in (50, 400):
        for dtype in ("float32", "bfloat16"):
            cases = [one_case(rng, dtype, steps) for _ in range(count)]
            for name in cases[0]:
                found, healthy = sum(case[name] for case in cases), "flipped" not in name
                what, target = f"{steps} {dtype}, {name}", "at most 5 %" if healthy else "none set"
                met.append(report(what, f"{found} of {count} diverged", target, found <= 0.05 * count or not healthy))
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
