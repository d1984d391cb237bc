"""A user's own step pattern, as a format. This is imported only when there is one."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Iterator

import regex

from rcclab_analysis.errors import InputError
from rcclab_analysis.logs.beside import BAR, beside
from rcclab_analysis.logs.bounded import BoundedPattern
from rcclab_analysis.logs.formats.base import Format, Setup, StepLine, is_nan, number
from rcclab_analysis.logs.labels import EVALUATION, meaning
from rcclab_analysis.logs.lines import excerpt
from rcclab_analysis.logs.numbers import has_decimal_comma, whole_number, without_grouping
from rcclab_analysis.logs.quantities import CLOCK, SECONDS_IN, STEPS_WORD, TIME_UNIT, Quantity, label_before, quantity
from rcclab_analysis.logs.times import ADD_TIMES, AMOUNTS, TIMES, with_time
from rcclab_analysis.results.records import Step

_EXAMPLE = r"step (?P<step>\d+) took (?P<seconds>[\d.]+) s"
_GOES_ON = re.compile(r"[-:.]?\d|[eE][-+]\d")
_SEARCHED = 4096
_WORD = re.compile(r"(?<!\w)[A-Za-z_]{2,}(?!\w)")
_LONGEST_WORDING = 200
_MOST_WORDINGS = 100
_MOST_REPEATS = 100_000
_ANY_UNIT = rf"(?:{STEPS_WORD}/s(?:ec)?|{TIME_UNIT}(?:/{STEPS_WORD})?)"

_PHASE_WORD = re.compile(
    rf"(?i)(?<![\w./-])(?:{EVALUATION})(?:[_/-]?(?:step|iter|batch|time)|(?![\w./-])(?! (?:loss|acc)))"
)
_PHASE_TAG = re.compile(rf"(?i)(?:[\[(]|(?:phase|mode|split|stage)\W{{1,4}})(?:{EVALUATION})\b(?![ /](?:loss|acc))")
_PHASE_LOSS = re.compile(rf"(?i)\b(?:{EVALUATION})[_/ ]loss")


def check_step_pattern(text: str) -> None:
    """Raise InputError unless `text` is a regular expression with a group `step`, and one that gives the time."""
    # The engine writes out each repeat that must match, and those of groups may be nested.
    nested = math.prod(int(least) or 1 for least in re.findall(r"\)\{(\d{1,12})[,}]", text))
    repeats = nested * max(map(int, re.findall(r"[^)]\{(\d{1,12})[,}]", text)), default=1)
    try:
        groups = set(re.compile(text).groupindex)
        if repeats > _MOST_REPEATS:
            raise OverflowError("its counted repeats are too large")
        regex.compile(text)
    except (re.error, regex.error, OverflowError, RecursionError) as error:
        raise InputError(f"the step pattern is not a regular expression: {error}. An example: {_EXAMPLE}") from None
    times = groups.intersection(TIMES)
    if "step" not in groups or len(times) > 1 or not (times or groups & AMOUNTS.keys()):
        raise InputError(
            f"the step pattern needs a group named step, and one named seconds or ms, as in: {_EXAMPLE}. "
            "In place of the time, name a rate steps_per_second, tokens_per_second or samples_per_second, "
            "or name the time since the start elapsed"
        )


def pattern_format(text: str) -> Format:
    """Return a format for one log."""
    check_step_pattern(text)
    reader = _Reader(text)
    return Format(
        name=lambda _: "pattern",
        title=f"the pattern {text}",
        literals=(),
        parse=reader.parse,
        add_times=ADD_TIMES.get(reader.group),
        pattern=reader.pattern,
        group=reader.group,
        amount=AMOUNTS[reader.group][1] if reader.group in AMOUNTS else "",
    )


class _Reader:
    """Reads the lines that match, and those that differ from them only in the unit of their time.

    A pattern that ends in `s/it` would otherwise drop every step that tqdm prints as `it/s`, which are the fast ones.
    """

    def __init__(self, text: str) -> None:
        self.pattern = BoundedPattern(text)
        self.group = next(name for name in (*TIMES, *AMOUNTS) if name in self.pattern.compiled.groupindex)
        unit = rf"(?:(?: |\\s)[*+?]?)?{_ANY_UNIT}(?![\w/*+?{{])"
        widened = re.sub(
            rf"(?<!\\)(\(\?P<{self.group}>[^()]*\))(?![*+?{{])(?:[kKM](?![\w*+?{{]))?({unit})?",
            lambda found: f"{found[1]}[kKM]?" + (f" ?{_ANY_UNIT}" if found[2] else ""),
            text,
        )
        self._widened = BoundedPattern(widened)
        self._wordings: set[str] = set()

    def parse(self, text: str, _setup: Setup) -> Iterator[StepLine | None]:
        text, skipped = text[-_SEARCHED:], self.pattern.skipped
        if matches := self.pattern.matches(text):
            wording = _wording(text)
            if len(self._wordings) < _MOST_WORDINGS:
                self._wordings.add(wording)
        elif self._wordings and skipped == self.pattern.skipped and (matches := self._widened.matches(text)):
            wording = _wording(text)
            matches = matches if wording in self._wordings else []
        return (_step(match, self.group, wording) for match in matches)


def _wording(text: str) -> str:
    words = (word for word in _WORD.findall(text) if word not in SECONDS_IN and word != "it")
    return sys.intern(" ".join(words)[-_LONGEST_WORDING:])


def _step(match: regex.Match[str], group: str, wording: str) -> StepLine | None:
    text = match.string
    caught = {name: found.strip().rstrip(".,") for name, found in match.groupdict().items() if found}
    counted = without_grouping(caught.get("step", "")).replace(",", "")
    if not re.fullmatch(r"\d{1,12}", counted):
        return None
    evaluation = _evaluation_words(match)
    if misread := _misread(match, group, caught.get(group, "")):
        return StepLine(Step(int(counted), None), misread=misread, evaluation=evaluation)
    if not (printed := _quantity(match, group)):
        return None
    start = match.start(group)
    said = meaning(_own_label(text, start), printed.unit)
    rates = {name: rate.value for name in AMOUNTS if name in caught and (rate := _quantity(match, name))}
    line = StepLine(
        Step(int(counted), None, loss=number(caught.get("loss")), **rates),
        nan=is_nan(caught.get("loss")),
        open_ended=printed.end == len(text) and printed.unit in ("", CLOCK) and not group.endswith("_second"),
        evaluation=evaluation,
        wording=wording,
        beside=beside(text, match.start("step"), start),
        averaged=said.averaged or (group != "elapsed" and "/" in printed.unit and bool(BAR.search(text))),
    )
    return with_time(line, group, printed, said)


def _own_label(text: str, start: int) -> str:
    """Leave out the unit of the number before, as in `loaded in 12 ms time 0.5`."""
    label = label_before(text, start)
    first, _, rest = label.partition(" ")
    follows_number = text[: text.rfind(label, 0, start)].rstrip()[-1:].isdigit()
    return rest if follows_number and (first in SECONDS_IN or (rest and "/" in first)) else label


def _quantity(match: regex.Match[str], group: str) -> Quantity | None:
    """Return the number that a group holds, with its multiplier and its unit, or None if its line is damaged."""
    text, (start, stop) = match.string, match.span(group)
    if start == stop:
        return None
    start += len(match[group]) - len(match[group].lstrip())
    later = (match.start(name) for name in match.re.groupindex if name in ("step", "loss", *AMOUNTS))
    printed = quantity(text, start, stop, min((at for at in later if at >= stop), default=None))
    if not printed or printed.value > 1e15 or text[printed.end : stop].strip(" .,"):
        return None
    return None if _GOES_ON.match(text, printed.end) else printed


def _misread(match: regex.Match[str], source: str, printed: str) -> str | None:
    for group in dict.fromkeys(("step", source, *AMOUNTS, "loss")):
        if group in match.re.groupindex and (whole := whole_number(match, group)):
            return (
                f"the step pattern's group {group} caught only {match[group]} of {whole} in this line: "
                f"{excerpt(match.string, match.start(group))} -- Make the group match the whole number, as "
                r"[\d.,]+ does, and put a space or a word before it, not .*"
            )
    if not printed:
        return None
    line, start = match.string, match.start(source)
    if has_decimal_comma(printed, source):
        return (
            f"the comma of {printed} may be a decimal comma in this line: {excerpt(line, start)} "
            "-- Make the program print a decimal point and no thousands comma, for example with LC_ALL=C"
        )
    if meaning(_own_label(line, start).rpartition(" ")[2], "").kind == "remaining":
        return (
            f"the step pattern's group {source} caught {printed}, the time that remains, in this line: "
            f"{excerpt(line, start)} -- Put the label of the step's own time before the group"
        )
    return None


def _evaluation_words(match: regex.Match[str]) -> int:
    text = match.string
    only_its_loss = 0 < len(_PHASE_LOSS.findall(text)) == text.lower().count("loss")
    return len(_PHASE_WORD.findall(text, 0, match.end())) + len(_PHASE_TAG.findall(text, match.end())) + only_its_loss
