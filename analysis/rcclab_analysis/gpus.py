"""Facts about each GPU model: its architecture and its peak arithmetic rate."""

import re
from typing import NamedTuple


class _Gpu(NamedTuple):
    architecture: str
    bf16_tflops: float
    """The dense peak."""


_GPUS = {
    "MI300X": _Gpu("gfx942", 1307.4),
    "MI325X": _Gpu("gfx942", 1307.4),
    "MI350X": _Gpu("gfx950", 2300.0),
    "MI355X": _Gpu("gfx950", 2500.0),
}
# Each precision that an architecture has hardware for, and its peak as a multiple of BF16's.
_SPEEDUPS = {
    "gfx942": {"bf16": 1, "fp16": 1, "fp8": 2},
    "gfx950": {"bf16": 1, "fp16": 1, "fp8": 2, "mxfp8": 2, "fp4": 4, "mxfp4": 4},
}

PEAK_TFLOPS: dict[str, dict[str, float]] = {
    name: {precision: gpu.bf16_tflops * speedup for precision, speedup in _SPEEDUPS[gpu.architecture].items()}
    for name, gpu in _GPUS.items()
}
"""Dense peaks, by GPU model and precision."""

PRECISIONS = tuple(dict.fromkeys(precision for speedups in _SPEEDUPS.values() for precision in speedups))


def architecture_of(gpu: str | None) -> str | None:
    """Return the compiler's name for a model, such as gfx950 for MI355X, or None if the model is not known."""
    known = _GPUS.get((gpu or "").upper())
    return known.architecture if known else None


def mfu_percent(tflops: float | None, gpu: str | None, precision: str | None) -> float | None:
    """Return one GPU's TFLOP/s as a percentage of its peak (model FLOPs utilisation), or None if that is not known.

    `gpu` may be a whole product name, such as "AMD Instinct MI300X".
    """
    model = re.search(r"MI\d{3}[A-Z]?", (gpu or "").upper())
    peak = PEAK_TFLOPS.get(model[0] if model else "", {}).get((precision or "").lower())
    return None if tflops is None or peak is None else round(100 * tflops / peak, 2)
