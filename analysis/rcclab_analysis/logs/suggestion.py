"""For a log in which no line is a step: find the lines that look most like steps, and a pattern that reads them.

Each number that may give the time is tried, the likeliest first, by the reader that would read the whole log.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from rcclab_analysis.logs.beside import BAR, STAMP
from rcclab_analysis.logs.formats import FORMATS, step_formats
from rcclab_analysis.logs.formats.base import Trust
from rcclab_analysis.logs.labels import Meaning, is_other_work, is_training_loss, meaning, words
from rcclab_analysis.logs.lines import excerpt
from rcclab_analysis.logs.plausibility import has_own_pace, is_credible, readings
from rcclab_analysis.logs.quantities import CLOCK, STEPS_WORD, Field, fields
from rcclab_analysis.logs.scan import Scan
from rcclab_analysis.logs.steps import StepLog
from rcclab_analysis.logs.times import AMOUNTS

_LONGEST_LINE = 2000
_SHOWN = 3
_MOST_LINES = 500
_MOST_TRIALS = 24
_MOST_COUNTERS = 6
_CLOCK_ORDER = 6
"""A bar's clock and the time stamps come after every labelled time, and before the rates of tokens."""
_MAYBE_STEP = re.compile(r"(?i)step|iter|\bit\b|batch|update|loss|\d */ *\d")
_COUNTER = re.compile(rf"\b(?:{STEPS_WORD}|globalstep|itr)(?: (?:num|idx|id|no))?$")
_TOTAL = re.compile(r"\]? ?/ *\[?\d+")
_BAR_TITLE = re.compile(r"([A-Za-z][A-Za-z ]*)[^A-Za-z]*?\d%\|")


class Suggestion(NamedTuple):
    """What rcclab tells a user whose log gave no step times."""

    lines: tuple[str, ...]
    """Those that look most like steps."""
    pattern: str | None
    """It has been tried on the log, and gave times that passed every check."""
    advice: str


_Numbers = dict[tuple[str, int], Field]
"""The fields of a line, each by a name that it has in every line of that kind."""


class _Example(NamedTuple):
    text: str
    step: Field
    time: Field
    loss: Field | None


class _Trial(NamedTuple):
    order: tuple[int, ...]
    group: str
    said: Meaning
    examples: list[_Example]


def suggest(lines: Iterable[str]) -> Suggestion | None:
    """Return None if no kind of line repeats with a rising count or a loss."""
    likely = [line for line in lines if len(line) <= _LONGEST_LINE and _MAYBE_STEP.search(line)]
    likely[_MOST_LINES * 2 : -_MOST_LINES * 2] = []
    numbered = [(line, _numbers(line)) for line in likely]
    for trial in sorted(_trials(numbered), key=lambda trial: trial.order)[:_MOST_TRIALS]:
        pattern = next((each for each in _patterns(trial) if _finds(each, trial)), None)
        if pattern and _gives_step_times(pattern, trial, likely):
            return _shown([example.text for example in trial.examples], pattern, only_rate=trial.group in AMOUNTS)
    kinds: defaultdict[tuple[object, ...], list[str]] = defaultdict(list)
    for line, numbers in numbered:
        if "loss" in line.lower() or any(_COUNTER.search(words(each.label)) for each in numbers.values()):
            kinds[tuple(numbers)].append(line)
    varied = [same for names, same in kinds.items() if names and len(set(same)) > 1]
    best = max(varied, key=lambda same: ("loss" in same[0].lower(), len(same)), default=None)
    return _shown(best) if best else None


def _shown(lines: Sequence[str], pattern: str | None = None, *, only_rate: bool = False) -> Suggestion:
    if known := next((form for form in FORMATS if form.trust > Trust.KEYS and any(form.parse(lines[-1], {}))), None):
        advice = f"rcclab reads this format ({known.title}) by itself, so give no step pattern."
    elif pattern:
        what = "their rate, which gives deltas but no step time" if only_rate else "them"
        advice = f"This step pattern reads {what}: {pattern}"
    else:
        advice = (
            "No number in them is sure to give the time of a step. Make the program print each step's number and time, "
            "or give a step pattern whose group says what the time is: seconds, ms, elapsed or interval."
        )
    return Suggestion(tuple(map(excerpt, lines[-_SHOWN:])), pattern, advice)


def _numbers(line: str) -> _Numbers:
    seen: Counter[str] = Counter()
    found = {}
    for field in fields(line):
        # A number with no label is known by the kind of its unit, since the unit itself may change.
        kind = meaning("", field.quantity.unit).kind.replace("steps_per_second", "time")
        name = words(field.label).rpartition(" ")[2] if _COUNTER.search(words(field.label)) else words(field.label)
        name = name or kind or field.before.strip()[-1:]
        seen[name] += 1
        found[name, seen[name]] = field
    return found


def _trials(numbered: Sequence[tuple[str, _Numbers]]) -> Iterator[_Trial]:
    kinds: defaultdict[tuple[object, ...], list[_Example]] = defaultdict(list)
    for line, numbers in numbered:
        loss = next((each for each in numbers.values() if is_training_loss(each.label)), None)
        counters = [(name, each) for name, each in numbers.items() if _may_count_steps(line, each)]
        for step_name, step in counters if len(counters) <= _MOST_COUNTERS else ():
            # Training and evaluation may have bars that differ in nothing but their lengths.
            bar = _total(line, step) if BAR.search(line) else ""
            for time_name, time in numbers.items():
                if time is not step and meaning(time.label, time.quantity.unit).kind:
                    kinds[step_name, bar, time_name].append(_Example(line, step, time, loss))
    for examples in kinds.values():
        counts = [example.step.quantity.value for example in examples]
        changes = [after - before for before, after in pairwise(counts) if after != before]
        if sum(change > 0 for change in changes) > 2 * sum(change < 0 for change in changes):
            yield from _readings(examples[:_MOST_LINES], len(set(counts)))


def _total(line: str, step: Field) -> str:
    total = _TOTAL.match(line, step.quantity.end)
    return total[0] if total else ""


def _counter_label(field: Field) -> str:
    """Of `global_step/max_steps`, only the first half names the count."""
    return re.sub(r"/(?:max|total)\w*$", "", field.label)


def _may_count_steps(line: str, field: Field) -> bool:
    label = _counter_label(field)
    if not field.digits.replace(",", "").isdecimal() or field.quantity.unit or is_other_work(label):
        return False
    if _COUNTER.search(name := words(label)):
        return not re.search(r"\b(?:per|total|warmup|skipped)\b", name.replace("per step", "step"))
    if not _total(line, field) or not re.fullmatch(r"(?:.*\btrain(?:ing)?)?", name) or field.before.endswith("/"):
        return False
    if title := _BAR_TITLE.search(line):
        return bool(re.search(r"(?i)train|epoch|step|iter|^loss", title[1])) and not is_other_work(title[1])
    return bool(BAR.search(line) or re.search(r"(?i)loss|step|iter|batch|epoch", line))


def _may_count_samples(examples: Sequence[_Example]) -> bool:
    """A count with no name, as in `Epoch: 1 [640/60000]`, may be of samples. A clock would then time one of those."""
    line, step = examples[-1][:2]
    if _COUNTER.search(words(_counter_label(step))) or BAR.search(line) or re.search(r"(?i)\d (?:batches|steps)", line):
        return False
    strides = [two.step.quantity.value - one.step.quantity.value for one, two in pairwise(examples)]
    return (stride := max(set(strides), key=strides.count)) > 0 and (stride % 32 == 0 or "%)]" in line)


def _readings(examples: list[_Example], steps: int) -> Iterator[_Trial]:
    line, step, time, loss = examples[-1]
    said = meaning(time.label, time.quantity.unit)
    ways = list(readings(said))
    if _is_stamp(examples[-1]):
        said, ways = meaning("elapsed", CLOCK), [(_CLOCK_ORDER, "elapsed")] if "loss" in line.lower() else []
    elif not time.label and time.quantity.unit == CLOCK:
        is_bars_clock = line.startswith("<", time.quantity.end)
        said, ways = meaning("elapsed", CLOCK), [(_CLOCK_ORDER, "elapsed")] if is_bars_clock else []
        steps = round(max(example.time.quantity.value for example in examples))  # The longest bar is the training.
    elif not time.label and (BAR.search(line) or time.before.endswith("(")):
        ways = []  # A running average.
    elif re.match(r" *\( *[\d.]+\)", line[time.quantity.end :]) or re.search(r"(?i)\bdata(?:.time)?\W+\d", line):
        said = said._replace(by_batch=not said.since_start)
    if _may_count_samples(examples):
        ways = [(order, group) for order, group in ways if group not in ("elapsed", "interval")]
    counter = words(step.label).rpartition(" ")[2]
    named_alike = bool(counter) and counter[:4] in words(f"{time.label} {time.quantity.unit}")
    for order, group in ways:
        preference = (order, not loss and not said.per_step and order < _CLOCK_ORDER, not named_alike, -steps)
        yield _Trial((*preference, counter != "step", time.start), group, said, examples)


def _is_stamp(example: _Example) -> bool:
    text, step, time, _ = example
    is_labelled = meaning(time.label, "").kind
    return time.start < step.start and not is_labelled and bool(STAMP.match(text, time.start))


def _patterns(trial: _Trial) -> Iterator[str]:
    """Yield patterns that name more and more of the text before each number."""
    last = trial.examples[-1]
    groups = [(last.step, "step", _step_part(trial)), (last.time, trial.group, _time_part(trial))]
    if last.loss and all(example.loss for example in trial.examples):
        groups.append((last.loss, "loss", r"(?P<loss>[-+\w.]+)"))
    title = _BAR_TITLE.search(last.text)
    first = min(field.start for field, _, _ in groups)
    start = _escaped(title[1].split()[-1]) + ".*?" if title and title.end() <= first else ""
    for whole in (False, True):
        parts = [
            part if name == "elapsed" and _is_stamp(last) else _lead(field, name == "step", whole) + part
            for field, name, part in sorted(groups, key=lambda group: group[0].start)
        ]
        yield start + ".*?".join(parts)


def _lead(field: Field, is_step: bool, whole: bool) -> str:
    label = field.label.rpartition(" ")[2] if is_step else field.label
    if whole:
        return _escaped(field.before)
    if label:
        return r"\b" + _escaped(field.before[field.before.rindex(label) :])
    sign = field.before.rstrip()[-1:]
    return _escaped(f"{sign} ") if sign in tuple("|[(,:-") else r"(?<![\w.,])"


def _step_part(trial: _Trial) -> str:
    digits = r"[\d,]+" if any("," in example.step.digits for example in trial.examples) else r"\d+"
    line, step = trial.examples[-1][:2]
    total = _total(line, step)
    after = _escaped(total) + r"\b" if total and BAR.search(line) else " ?/" if "]" not in total and total else ""
    return f"(?P<step>{digits}){'' if step.label and not BAR.search(line) else after}"


def _time_part(trial: _Trial) -> str:
    times = [(example.text, example.time) for example in trial.examples]
    if _is_stamp(trial.examples[-1]):
        return r"(?P<elapsed>\d\d:\d\d:\d\d(?:[.,]\d+)?)"
    printed = "".join(time.digits for _, time in times).lower()
    digits = r"[\d.:]+" if ":" in printed else r"[-+\d.e]+" if "e" in printed else r"[\d.,]+"
    suffixes = {text[time.start + len(time.digits) : time.quantity.end] for text, time in times}
    units = {suffix.lstrip("kKM") for suffix in suffixes}
    multiplier = "[kKM]?" if units != suffixes else ""
    text, last = times[-1]
    after = "<" if text.startswith("<", last.quantity.end) else ""
    if not any(re.search(r"\d", unit) for unit in units) and units != {""}:
        choices = "|".join(_escaped(unit) for unit in sorted(units, key=lambda unit: (-len(unit), unit)))
        after = choices if len(units) == 1 else f"(?:{choices})"
    return f"(?P<{trial.group}>{digits}){multiplier}{after}"


def _escaped(text: str) -> str:
    """Quotes become dots, so that the pattern can be pasted between quotes. Padding may have any width."""
    escaped = re.sub("['\"]", ".", re.sub(r"([][().*+?^$|{}\\])", r"\\\1", text))
    return re.sub(r"\s+", r"\\s*", escaped)


def _finds(pattern: str, trial: _Trial) -> bool:
    """Return whether the groups catch the very numbers that they were written for."""
    (form,) = step_formats(pattern)
    assert form.pattern
    return all(
        [(match.start("step"), match.start(trial.group)) for match in form.pattern.matches(example.text)[:1]]
        == [(example.step.start, example.time.start)]
        for example in trial.examples
    )


def _gives_step_times(pattern: str, trial: _Trial, lines: Sequence[str]) -> bool:
    formats = step_formats(pattern)
    log = StepLog(formats)
    scan = Scan(log.topics())
    end = len(lines) if len(trial.examples) < _MOST_LINES else lines.index(trial.examples[-1].text) + 1
    scan.feed("".join(f"{line}\n" for line in lines[:end]).encode())
    if log.misread or log.maybe_evaluation or any(each.ambiguous for each in log.by_rank()):
        return False
    (form,) = formats
    runs = ([same[0] for same in each.series.steps] for each in log.last_run())
    firsts = max(runs, key=len, default=[])
    timed = form.add_times(firsts, {}) if form.add_times else firsts
    if _is_stamp(trial.examples[-1]) and not has_own_pace(timed):
        return False
    return len(timed) > 1 and is_credible(timed, trial.group, trial.said)
