"""A user's own step pattern, as a format."""

import re
from collections.abc import Iterator

from rcclab_analysis.errors import InputError
from rcclab_analysis.logs.formats import FORMATS
from rcclab_analysis.logs.formats.base import Format, Setup, StepLine, is_nan, last_place, number
from rcclab_analysis.results.records import Step

_EXAMPLE = r"step (?P<step>\d+) took (?P<seconds>[\d.]+) s"
_RATES = ("tokens_per_second", "tflops", "samples_per_second", "frames_per_second", "loss")
_TIME = re.compile(r"(?:\d{1,3}(?:,\d{3})+(?=\.)|\d{0,12})(?:\.\d{0,20})?(?:[eE][-+]?\d{1,2})?")
_GOES_ON = re.compile(r"[-:.,]?\d|[eE][-+]\d")
_SEARCHED = 4096  # A careless pattern takes quadratic time, or worse, in the length of a line.


def check_step_pattern(text: str) -> None:
    """Raise InputError unless `text` is a regular expression with the groups `step`, and `seconds` or `ms`."""
    try:
        groups = set(re.compile(text).groupindex)
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f"the step pattern is not a regular expression: {error}. An example: {_EXAMPLE}") from None
    if "step" not in groups or len(groups & {"seconds", "ms"}) != 1:
        raise InputError(f"the step pattern needs a group named step, and one named seconds or ms, as in: {_EXAMPLE}")


def step_formats(step_pattern: str | None) -> tuple[Format, ...]:
    """The formats to try: the user's own alone, if there is one."""
    if step_pattern is None:
        return FORMATS
    check_step_pattern(step_pattern)
    pattern = re.compile(step_pattern)

    def parse(text: str, _setup: Setup) -> Iterator[StepLine | None]:
        return map(_step, pattern.finditer(text[-_SEARCHED:]))

    def accepts(text: str) -> object:
        return pattern.search(text[-_SEARCHED:])

    return (Format(lambda _: "pattern", f"the pattern {step_pattern}", (), parse, accepts=accepts),)


def _step(match: re.Match[str]) -> StepLine | None:
    groups = match.groupdict()
    unit, scale = ("ms", 1000) if "ms" in groups else ("seconds", 1)
    counted, printed = (groups["step"] or "").strip().replace(",", ""), (groups[unit] or "").strip().rstrip(".")
    time = number(printed) if _TIME.fullmatch(printed) else None
    if time is None or not re.fullmatch(r"\d{1,12}", counted) or _GOES_ON.match(match.string, match.end(unit)):
        return None
    step = Step(int(counted), round(time / scale, 12), **{name: number(groups.get(name)) for name in _RATES})
    open_ended = match.end(unit) == len(match.string)
    return StepLine(step, last_place(printed) / scale, is_nan(groups.get("loss")), open_ended=open_ended)
