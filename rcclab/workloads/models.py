"""Infer facts about a model from its name or its config's name."""

import re

_PRECISION = re.compile(r"(?<![a-z0-9])(mxfp[48]|fp[48]|bf16|fp16)(?![0-9])", re.IGNORECASE)
_EXPERTS = re.compile(r"mixtral|deepseek|grok|moe|gpt.?oss|llama.?4|kimi|gemma4.26b|\db.a\d+b", re.IGNORECASE)


def precision_in(text: str) -> str | None:
    """Return the precision that a file name or a setting such as `nanoo_fp8` names, in upper case."""
    match = _PRECISION.search(text.lower().replace("bfloat", "bf").replace("float", "fp"))
    return match[1].upper() if match else None


def is_fp8_mixture(model: str, precision: str | None) -> bool:
    """Whether it is a mixture of experts in FP8, whose untuned matrix kernel overflows."""
    return "FP8" in (precision or "").upper() and bool(_EXPERTS.search(model))
