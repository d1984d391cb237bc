"""Read a step from a JSON record by its keys, and choose the key that gives the step times."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import lru_cache

from msgspec.structs import replace

from rcclab_analysis.logs.beside import beside
from rcclab_analysis.logs.formats.base import WALL_TIME, Beside, StepLine, is_nan, last_place, number
from rcclab_analysis.logs.labels import EVALUATION, is_other_work, is_training_loss, meaning, words
from rcclab_analysis.logs.plausibility import has_own_pace, is_credible, readings
from rcclab_analysis.logs.prefixes import Clock
from rcclab_analysis.logs.quantities import CLOCK, quantity
from rcclab_analysis.logs.times import ADD_TIMES, AMOUNTS, from_clock, with_time
from rcclab_analysis.results.records import Step

_COUNTERS = ("global step", "step", "iteration", "iter", "num updates", "update", "current steps", "steps")
"""The likeliest first."""
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)  # The digits show the precision.
_STAMP_KEY = re.compile(r"\b(?:time|timestamp|ts|date|datetime|asctime|created|walltime)\b")
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:(\d\d(?:[.,]\d+)?)")
_PHASE_KEYS = ("mode", "phase", "split", "stage", "prefix", "type", "event")
_STAMPS = "time stamps"


def parse_record(text: str) -> Iterator[StepLine]:
    """Yield the step of a line with a record that has a step number, and a time or a time stamp."""
    if (start := text.find("{")) < 0:
        return
    try:
        record = dict(_flat(_DECODER.raw_decode(text, start)[0]))
    except (ValueError, RecursionError):
        return
    counter = min((key for key in record if _counter_order(key) < len(_COUNTERS)), key=_counter_order, default="")
    counted = number(record.get(counter))
    if counted is None or not 0 <= counted < 1e12 or counted % 1 or _is_evaluation(record):
        return
    stamps = {key: stamp for key, value in record.items() if (stamp := _stamp(key, value))}
    values = tuple((sys.intern(key), value) for key, value in record.items() if key not in stamps and gives_time(key))
    stamp = next(iter(stamps.values()), None) or beside(text[:start], start, -1).stamp
    loss = next((value for key, value in record.items() if is_training_loss(key)), None)
    # A record that only counts and has a time, as a download's may, is no training step.
    if WALL_TIME in record or (loss and (values or stamp)) or any(_is_of_steps(key) for key, _ in values):
        step, source = Step(int(counted), None, loss=number(loss)), WALL_TIME if WALL_TIME in record else _STAMPS
        rate = next((number(value) for key, value in values if meaning(key, "").kind == "steps_per_second"), None)
        yield StepLine(step, nan=is_nan(loss), beside=Beside(stamp, rate=rate), values=values, source=source)


@lru_cache(maxsize=1024)
def gives_time(key: str) -> bool:
    return any(group not in AMOUNTS for _, group in readings(meaning(key, "")))


def _is_of_steps(key: str) -> bool:
    said = meaning(key, "")
    return said.per_step or said.kind == "steps_per_second"


def _flat(record: dict[str, object], above: str = "") -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        if isinstance(value, dict):
            # DLLogger and structured loggers keep the values under a key that says nothing of them.
            yield from _flat(value, above if key in ("data", "extra", "metrics", "values") else f"{above}{key}/")
        elif isinstance(value, str):
            yield above + key, value


@lru_cache(maxsize=1024)
def _counter_order(key: str) -> int:
    name = re.sub(r"^(?:(?:train|trainer|training)(?: per)? )", "", words(key))
    return _COUNTERS.index(name) if name in _COUNTERS else len(_COUNTERS)


def _is_evaluation(record: dict[str, str]) -> bool:
    if any(re.match(rf"(?i)(?:{EVALUATION})(?![a-z])", record.get(key, "")) for key in _PHASE_KEYS):
        return True
    losses = [key for key in record if "loss" in key.lower()]
    return bool(losses) and all(map(is_other_work, losses))


def _stamp(key: str, value: str) -> Clock | None:
    """Return a moment: a date, or the seconds or milliseconds since 1970."""
    if not _is_stamp_key(key):
        return None
    if date := _ISO_TIME.match(value):
        try:
            moment = datetime.fromisoformat(date[0]).replace(tzinfo=UTC)
        except ValueError:
            return None
        return Clock(moment.timestamp(), max(last_place(date[1].replace(",", ".")), 1e-6))
    count = number(value) or 0
    unit = next((unit for unit in (1, 1e-3, 1e-6, 1e-9) if 1e9 < count * unit < 1e10), 1 if key == WALL_TIME else None)
    return Clock(count * unit, max(last_place(value) * unit, 1e-6)) if unit and count else None


@lru_cache(maxsize=1024)
def _is_stamp_key(key: str) -> bool:
    return bool(_STAMP_KEY.search(words(key))) and not re.search("(?i)start|eta|finish", key)


def add_times(lines: Sequence[StepLine]) -> Sequence[StepLine]:
    """Time the steps by the best key that passes the checks, or else by their time stamps.

    TensorBoard's own clock comes first, since every trainer has it and it means the same in all.
    """
    stamped = from_clock([replace(line, clock=line.beside.stamp, beside=Beside()) for line in lines])
    stamps_are_credible = is_credible(stamped, "elapsed", meaning("elapsed", CLOCK))
    if stamps_are_credible and lines[0].source == WALL_TIME and has_own_pace(stamped):
        return stamped
    keys = dict.fromkeys(key for line in lines for key, _ in line.values)
    trials = [(order, key, group) for key in keys for order, group in readings(meaning(key, ""))]
    for _, key, group in sorted(trials, key=lambda trial: trial[0]):
        found, unit = _timed_by(lines, key, group)
        if is_credible(found, group, meaning(key, unit)):
            return found
    return stamped if stamps_are_credible else [replace(line, source="") for line in lines]


def _timed_by(lines: Sequence[StepLine], key: str, group: str) -> tuple[Sequence[StepLine], str]:
    found, unit = [], ""
    for line in lines:
        value = dict(line.values).get(key, "")
        line = replace(line, source=key, averaged=meaning(key, "").averaged)
        if (printed := quantity(value)) and printed.end == len(value):
            unit = printed.unit
            line = with_time(line, group, printed, meaning(key, unit))
        found.append(line)
    return ADD_TIMES[group](found, {}) if group in ADD_TIMES else found, unit
