"""Check that a pattern's group caught a whole number in its own unit, and not the `020.0` of `1,020.0`."""

import re

from rcclab_analysis.logs.formats.base import number

_NEARBY = 40
_GROUPED = re.compile(r"(?<![\w.])\d{1,3}(?:[_'\u2019\u2009\u202f]\d{3})+(?:\.\d+)?(?!\d)")
_SPACED = re.compile(r"(?:(?<=took )|(?<=time )|(?<=time: )|(?<=time=))\d{1,3}(?: \d{3})+(?:\.\d+)?(?![\d.])")
_SCALES = {"k": 1e3, "K": 1e3, "M": 1e6}
_SCALE = re.compile(r"(?:\.\d+)?[kKM](?![A-Za-z])")
_MINUTES = re.compile(r"(?::\d\d)+(?:\.\d+)?(?![\d-])|(?:h|m|min) ?\d+(?:\.\d+)?(?:s|m|min)(?![A-Za-z])")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
# A word that a number follows is that number's label, as in `time 1.5 min 1.2`.
_UNIT = re.compile(r" ?(s/it|it/s|[mun\u00b5\u03bc]s|s|secs?|seconds?|mins?|minutes?)(?![\w/(-]|[ :=]+\d)")
_FITTING_UNITS = {"seconds": r"s|s/it|sec\w*", "ms": "ms", "steps_per_second": "it/s"}
# What can stand before and after a group's text and still belong to its number.
_COUNT_HEAD = re.compile(r"(?:(?<![\d.,])\d{1,3}(?:,\d{3})*,\d{0,2}|\d+)$")
_COUNT_TAIL = re.compile(r"\d*(?:,\d{3}(?![\d.]))*")
_HEAD = re.compile(
    r"(?:(?<![\d.,])\d+(?:,\d{3})*,)?\d*(?:(?<=\d)\.\d*|(?<![\w.])\.\d*)?(?:(?<=\d)[eE][-+]?\d*)?$",
)
_TAIL = re.compile(r"\d*(?:(?:,\d+)*(?:\.\d+)?)?(?:[eE][-+]?\d+)?")
_LARGER_UNITS = re.compile(r"(?<![\w.:])(?:(?:\d+:)+|\d+ ?m(?:in)? ?)$")
_SMALLER_UNITS = re.compile(r"(?::\d\d)+(?:\.\d+)?")
_MINUS = re.compile(r"(?<![\w-])-$")
_OTHER_LINE = re.compile(r"[-:.]\d")


def whole_number(match: re.Match[str], group: str) -> str | None:
    """Return the number that the group's text is only a part of, or None if the group has all of it."""
    start, end = match.span(group)
    text = match[group] or ""
    if not re.fullmatch(r"[-+\d.,eE:]*\d[-+\d.,eE:]*", text):
        return None
    # A digit that another group caught is another number, as in the CSV line `3,990.0`.
    spans = [match.span(name) for name in match.re.groupindex if name != group and match[name]]
    left = max([start - _NEARBY, 0, *(stop for _, stop in spans if stop <= start)])
    right = min([end + _NEARBY, *(begin for begin, _ in spans if begin >= end)])
    before, after = match.string[left:start], match.string[end:right]
    for grouped in (*_GROUPED.finditer(match.string, left, right), *_SPACED.finditer(match.string, left, right)):
        if grouped.start() <= start and end <= grouped.end():
            return grouped[0]
    if (group == "step" or group.endswith("_per_second")) and (scale := _SCALE.match(after)):
        return text + scale[0]
    if group in ("seconds", "elapsed") and text.isdecimal() and (rest_of_time := _MINUTES.match(after)):
        return text + rest_of_time[0]
    if group == "step":
        head, tail = _found(_COUNT_HEAD.search(before)), _found(_COUNT_TAIL.match(after))
        if "," in head and not re.fullmatch(r"\d{1,3}(,\d{3})+", head + text + tail):
            head = head.rpartition(",")[2]
    else:
        head, tail = _found(_HEAD.search(before)), _tail(text, after)
        if _OTHER_LINE.match(after, len(tail)) and not _SMALLER_UNITS.match(after, len(tail)):
            return None  # Another line was spliced on, which is no fault of the pattern.
        rest = before[: len(before) - len(head)]
        head = _found((_MINUS if group == "loss" else _LARGER_UNITS).search(rest)) + head
        tail += _found(_SMALLER_UNITS.match(after, len(tail))) if group == "elapsed" else ""
    whole = head + text + tail
    return whole if whole != text and (number(whole) is None or number(whole) != number(text)) else None


def other_unit(match: re.Match[str], group: str) -> str | None:
    """Return the unit that the line prints after a time, if it is not the one that the group's name says."""
    unit = _UNIT.match(match.string, match.end(group)) if group in _FITTING_UNITS else None
    return unit[1] if unit and not re.fullmatch(_FITTING_UNITS[group], unit[1]) else None


def has_decimal_comma(text: str, group: str) -> bool:
    """`1,250` counts only as seconds, where a step of 21 minutes is the less likely reading."""
    if not re.fullmatch(r"[\d.]+,\d+", text):
        return False
    return group == "seconds" or not _THOUSANDS.fullmatch(text)


def without_grouping(text: str) -> str:
    """Turn `1_250.0` into `1250.0`."""
    return re.sub(r"[^\d.]", "", text) if _GROUPED.fullmatch(text.replace(" ", "_")) else text


def scaled_number(text: str | None) -> tuple[float | None, float]:
    """Return the value of a rate such as `1.02k`, and what its last letter multiplies by."""
    scale = _SCALES.get((text or "")[-1:], 1)
    value = number(text[:-1] if text and scale > 1 else text)
    return value and value * scale, scale


def _tail(text: str, after: str) -> str:
    if text.endswith(","):
        return ""
    if "." in text:  # A comma after the decimals starts the next field.
        return _found(re.match(r"\d*(?:[eE][-+]?\d+)?", after))
    return _found(_TAIL.match(after))


def _found(match: re.Match[str] | None) -> str:
    return match[0] if match else ""
