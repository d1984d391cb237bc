"""Model FLOPs utilisation: the share of a GPU's peak that a run reached."""

import re

_CDNA3 = {"bf16": 1, "fp16": 1, "fp8": 2}
_CDNA4 = _CDNA3 | {"mxfp8": 2, "fp4": 4, "mxfp4": 4}

PEAK_TFLOPS: dict[str, dict[str, float]] = {
    gpu: {precision: bf16 * factor for precision, factor in factors.items()}
    for gpu, bf16, factors in (
        ("MI300X", 1307.4, _CDNA3),
        ("MI325X", 1307.4, _CDNA3),
        ("MI350X", 2300.0, _CDNA4),
        ("MI355X", 2500.0, _CDNA4),
    )
}
"""Dense peaks, by GPU and precision. A precision that the GPU has no hardware for has none."""

PRECISIONS = tuple(_CDNA4)


def mfu_percent(tflops: float | None, gpu: str | None, precision: str | None) -> float | None:
    """MFU for TFLOP/s on one GPU, or None where the peak is not known. `gpu` may be a whole product name."""
    model = re.search(r"MI\d{3}[A-Z]?", (gpu or "").upper())
    peak = PEAK_TFLOPS.get(model[0] if model else "", {}).get((precision or "").lower())
    return None if tflops is None or peak is None else round(100 * tflops / peak, 2)
