"""For a log in which no line is a step: find the lines that look most like steps, and a pattern that reads them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct

from rcclab_analysis.logs.lines import excerpt
from rcclab_analysis.logs.patterns import step_formats

_LONGEST_LINE = 1000
_SHOWN = 3
_TRIED = 200
_STAMP = re.compile(r"\d{4}[-/]?\d\d[-/]?\d\d[ T_]\d\d:\d\d:\d\d(?:[.,]\d+)?|\b[IWE]\d{4} [\d:.]+")
_NUMBER = re.compile(r"(?<![\d.])\d+(?::\d\d)+(?:\.\d+)?|(?<![\d.])\d+(?:,\d{3}(?!\d))*(?:\.\d+)?(?:[eE][-+]?\d+)?")
_FILLER = re.compile(r"[\s\u2500-\u259f#=>-]+")  # Progress bars and padding.
_LABEL = re.compile(
    r"""(?:(?i:data|fwd|bwd|forward|backward|optimizer) )?[A-Za-z][\w/]*(?: ?\(\w+\))?['"]?[ :=\[#]*$|[|\[] *$"""
)
_UNIT = re.compile(r" ?[A-Za-z][A-Za-z/]*|[/<]")
_STEP_LABEL = re.compile(r"(?i)step|iter|\bit\b|batch(?!.?size)|update")
_SOURCES = (
    ("ms", r"\bms\b|_ms\b|msec|millisec"),
    (
        "seconds",
        r"\| ?(s|secs?|seconds?)(/(it|iter|step|batch))?$|(\bs|secs?)/(it|step|batch)|^seconds|time|took|dt\b|duration",
    ),
    ("steps_per_second", r"(it|iters?|steps?|batch(es)?)(/|_per_)s"),
    ("tokens_per_second", r"(tok(en)?s?|words?)(/|_per_)s|\b[tw]ps\b"),
    ("samples_per_second", r"(samples?|img|images?|examples?|seqs?)(/|_?per_?)s|throughput"),
    ("elapsed", r"elapsed|\|<$"),
)
"""What a number is, from its `label|unit`. A step's own time comes first, since it is the most exact."""
_RUNNING_MEAN = re.compile(r"(?i)avg|mean")
_NOT_THE_STEP = re.compile(r"(?i)\beta\b|remain|left|data|load|fwd|bwd|forward|backward|optim|comm|wait|save|ckpt")


class Suggestion(Struct, frozen=True):
    lines: tuple[str, ...]
    pattern: str | None = None
    """None where the lines hold no time or rate."""

    @property
    def advice(self) -> str:
        if known := next((form for form in step_formats(None) if any(form.parse(self.lines[-1], {}))), None):
            return f"rcclab reads this format ({known.title}) by itself, so give no step pattern."
        if self.pattern:
            return f"This step pattern reads them: {self.pattern}"
        return "They hold no step number with a time or a rate. Make the program print both."


class _Column(NamedTuple):
    """One of the numbers in lines of one shape."""

    position: int
    label: str
    unit: str
    texts: list[str]

    @property
    def values(self) -> list[float]:
        clocks = ([float(part) for part in text.replace(",", "").split(":")] for text in self.texts)
        return [sum(part * 60**power for power, part in enumerate(reversed(parts))) for parts in clocks]


def suggest(lines: Iterable[str]) -> Suggestion | None:
    """Return None if no kind of line repeats with a rising count or a loss."""
    shapes: defaultdict[str, list[str]] = defaultdict(list)
    for line in lines:
        if len(line) <= _LONGEST_LINE and "CCL INFO" not in line and _NUMBER.search(line):
            shapes[_FILLER.sub("", _NUMBER.sub("0", _STAMP.sub("", line)))].append(line)
    rated = [found for same in shapes.values() if len(same) > 1 and (found := _rated(same))]
    return max(rated, key=lambda found: found[0], default=(None, None))[1]


def _rated(lines: list[str]) -> tuple[tuple[bool, bool, bool, int], Suggestion] | None:
    tried = lines[:_TRIED]
    columns = _columns(tried)
    counters = [column for column in columns if _counts(column)]
    step = max(counters, key=lambda column: (_is_named_step(column), column.unit == "/"), default=None)
    pattern = next(_patterns(step, columns, tried), None) if step else None
    named, has_loss = bool(step and _is_named_step(step)), "loss" in lines[0].lower()
    if not (pattern or named or has_loss):
        return None
    return (bool(pattern), has_loss, named, len(lines)), Suggestion(tuple(map(excerpt, lines[-_SHOWN:])), pattern)


def _columns(lines: Sequence[str]) -> list[_Column]:
    rows = [list(_NUMBER.finditer(_STAMP.sub("", line))) for line in lines]
    columns = []
    for position, matches in enumerate(zip(*rows, strict=False)):
        last = matches[-1]
        label = _LABEL.search(last.string, max(last.start() - 60, 0), last.start())
        unit = _UNIT.match(last.string, last.end())
        texts = [match[0] for match in matches]
        # A word that a number follows is that number's label, as in `loss 2.5 time 3.0`.
        is_unit = unit and not re.match(r"[:=(_]| \d", last.string[unit.end() :])
        is_unit = is_unit or bool(unit and re.fullmatch(r" ?(m?s|/|<)", unit[0]))
        columns.append(_Column(position, label[0] if label else "", unit[0] if unit and is_unit else "", texts))
    return columns


def _is_named_step(column: _Column) -> bool:
    return bool(_STEP_LABEL.search(column.label))


def _counts(column: _Column) -> bool:
    if not all(text.replace(",", "").isdecimal() for text in column.texts):
        return False
    changes = [after - before for before, after in pairwise(column.values) if after != before]
    return sum(change > 0 for change in changes) > 2 * sum(change < 0 for change in changes)


def _patterns(step: _Column, columns: list[_Column], lines: list[str]) -> Iterator[str]:
    """Patterns that have been tried on the lines, the best first."""
    loss = [(column, "loss") for column in columns if re.match(r"(?i)(train.)?loss\W", column.label)][:1]
    others = sorted(
        (column for column in columns if column != step and not _NOT_THE_STEP.search(column.label)),
        key=lambda each: bool(_RUNNING_MEAN.search(each.label)),
    )
    for name, words in _SOURCES:
        for column in others:
            if not re.search(words, f"{column.label}|{column.unit}", re.IGNORECASE) or (column, "loss") in loss:
                continue
            group = "elapsed" if name == "seconds" and _accumulates(column) else name
            for extra in (loss, []):
                pattern = _pattern([(step, "step"), (column, group), *extra])
                if _reads(pattern, lines, step):
                    yield pattern


def _accumulates(column: _Column) -> bool:
    values = column.values
    rises = all(after > before for before, after in pairwise(values))
    if ":" in column.texts[0]:  # A clock of whole seconds may stand still between two steps.
        return values == sorted(values) and values[-1] > values[0]
    return rises and (len(values) > 5 or values[-1] > 1.9 * values[0])


def _pattern(groups: list[tuple[_Column, str]]) -> str:
    parts: list[str] = []
    for column, name in sorted(groups):
        digits = {"step": r"\d+", "elapsed": r"[\d.:]+", "loss": r"[-+\w.]+"}.get(name, r"[\d.,]+")
        if name == "step" and any("," in text for text in column.texts):
            digits = r"[\d,]+"
        elif name == "seconds" and ":" in column.texts[0]:
            digits = r"[\d.:]+"
        elif name != "loss" and any("e" in text.lower() for text in column.texts):
            digits = r"[-+\d.e]+"
        label = _escaped(column.label.rstrip()) + (" *" if column.label.endswith(" ") else "")
        unit = "" if name == "loss" or (name == "step" and column.unit != "/") else _escaped(column.unit)
        parts.append(f"{label or ' ' * bool(parts)}(?P<{name}>{digits}){unit}")
    return ".*?".join(parts)


def _escaped(text: str) -> str:
    """Quotes become dots, so that the pattern can be pasted between quotes."""
    return re.sub("['\"]", ".", re.sub(r"([][().*+?^$|{}\\])", r"\\\1", text))


def _reads(pattern: str, lines: list[str], step: _Column) -> bool:
    (form,) = step_formats(pattern)
    parsed = [next(iter(form.parse(line, {})), None) for line in lines]
    return [each.step.step for each in parsed if each and not each.misread] == step.values
