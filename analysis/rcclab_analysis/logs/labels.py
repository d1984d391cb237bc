"""What a number is, by its label and its unit. A JSON key and a TensorBoard tag are labels too."""

import re
from functools import lru_cache
from typing import NamedTuple

from rcclab_analysis.logs.quantities import CLOCK, SECONDS_IN, STEP_WORD, STEPS_WORD, TIME_UNIT

EVALUATION = r"eval(?:uat(?:e|ing|ion))?|val|valid(?:at(?:e|ing|ion))?|test(?:ing)?|infer(?:ence)?|predict(?:ing|ion)?"

_A_SECOND = r" per (?:s|sec|second)\b"
_RATES = {
    "steps_per_second": rf"\b{STEPS_WORD}{_A_SECOND}",
    "tokens_per_second": rf"\b(?:tok|token|word)s?(?: per (?:gpu|device))?{_A_SECOND}|\b[tw]ps\b",
    "samples_per_second": rf"\b(?:sample|img|image|example|seq|sequence|instance)s?{_A_SECOND}",
}
_TIME = r"\b(?:(?:step|iter|batch|wall|run)?time|timing|took|dt|duration|elapsed|latency|wall)\b"
_NAMED_UNIT = re.compile(rf"\b(?!(?:m|min|h)\b)({TIME_UNIT})(?: per \w+| avg| mean| elapsed)*$")
"""In a label, `min` is a minimum."""
_SINCE_START = r"\b(?:elapsed|total|wall|walltime|runtime|cumulative|since|so far)\b"
_AVERAGE = r"\b(?:avg|average|mean|running|smoothed|ema)\b"
_REMAINING = r"\b(?:eta|etc|remain(?:ing)?|left|estimated?)\b"
_OTHER_WORK = (
    rf"\b(?:{EVALUATION}|data\w*|\w*load\w*|fwd|bwd|forward|backward|opt|optim\w*|comm\w*|wait\w*|sav\w+|ckpt"
    r"|checkpoint\w*|compil\w+|generat\w+|profil\w+|retry\w*|timeout|max|min|std)\b"
)
_OTHER_AMOUNT = r"\b(?:epoch|sample|token|image|example)s?\b"
_PLAIN = (
    rf"{_TIME}|{_SINCE_START}|{_AVERAGE}|{STEPS_WORD}|per|in|for|this|last|train|training|global|perf|metrics|stats"
    r"|speed|throughput|cost|taken|spent|clock|end|to|e2e|info"
)


class Meaning(NamedTuple):
    """What the words around a number say of it."""

    kind: str
    """`time`, `remaining`, or the name of a rate's group. It is empty if the words do not say."""
    unit_seconds: float | None
    """How long a time's unit is, if one is printed."""
    per_step: bool
    since_start: bool
    averaged: bool
    other_work: bool
    """It is of a part of a step, or of something else than training."""
    plain: bool
    """Every word of it is known, so it is no `reward_time`."""
    by_batch: bool = False
    """Its line has other meters that are for one batch, such as the time to load its data."""


def words(label: str) -> str:
    """Turn `train/StepTime(ms)` into `train per step time ms`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", label).replace("/", " per ")
    spaced = re.sub(r"\(h\b", " hours", re.sub(r"\(m(?:in)?\b", " minutes", spaced))
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


@lru_cache(maxsize=1024)
def meaning(label: str, unit: str) -> Meaning:
    name, after = words(label), words(unit)
    both = f"{name} {after}".strip()
    named = _NAMED_UNIT.search(name)
    unit_word = after.partition(" ")[0] or (named[1] if named else "")
    unit_seconds = 1.0 if unit == CLOCK else SECONDS_IN.get(unit_word)
    rate = next((group for group, pattern in _RATES.items() if re.search(pattern, after or name)), "")
    other_rate = re.search(rf"\w{_A_SECOND}", after or name)
    is_time = not other_rate and bool(unit_seconds or re.search(_TIME, name))
    names_time = re.search(_TIME, name) or named
    return Meaning(
        kind="remaining" if re.search(_REMAINING, name) else rate or ("time" if is_time else ""),
        unit_seconds=unit_seconds if is_time else None,
        per_step=bool(
            re.search(rf"\bper {STEP_WORD}\b|\b{STEP_WORD}time\b|^(?:dt|took)\b", both)
            or (names_time and re.search(rf"\b{STEP_WORD}\b", name))
        ),
        since_start=bool(re.search(_SINCE_START, name)),
        averaged=bool(re.search(_AVERAGE, name)),
        other_work=is_other_work(label) or (is_time and bool(re.search(_OTHER_AMOUNT, both))),
        plain=not is_time or all(word in SECONDS_IN or re.fullmatch(_PLAIN, word) for word in name.split()),
    )


@lru_cache(maxsize=1024)
def is_other_work(label: str) -> bool:
    return bool(re.search(_OTHER_WORK, words(label)))


@lru_cache(maxsize=1024)
def is_training_loss(label: str) -> bool:
    is_loss = re.fullmatch(r"(?:(?:train|training|lm|total|reduced|learning|per) )*loss(?: \w+)*", words(label))
    return bool(is_loss) and not is_other_work(label) and "scale" not in label.lower()
