"""NeMo. Version 2 prints `iteration 7/999 | global_step: 45 | train_step_timing in s: 47.12 | ...`.

Version 1 has the same fields in a progress bar: `[00:47<49:46, global_step=1.0, train_step_timing in s=23.70]`.
"""

import math
import re
from collections.abc import Iterator

from rcclab_analysis.logs.formats.base import Format, Setup, StepLine, is_nan, last_place, number
from rcclab_analysis.results.records import Step

_START = re.compile(r"Training epoch \d+, iteration \d+/(?P<last>\d{1,12})|Epoch \d+: ")
_FIELD = re.compile(
    r"(?:\| |, )([A-Za-z][\w ]{0,40})(: |=)(-?\d{1,15}(?:\.\d{1,20})?(?:e[-+]\d\d?)?|-?nan|-?inf)(?= \||[,\]]|\s*$)"
)
_TIME = "train_step_timing in s"


def _parse(text: str, _setup: Setup) -> Iterator[StepLine | None]:
    starts = list(_START.finditer(text))
    for start, end in zip(starts, [*(each.start() for each in starts[1:]), len(text)], strict=False):
        if _TIME in text[start.end() : end]:
            yield _step(start, {field[1]: field for field in _FIELD.finditer(text, start.end(), end)}, end)


def _step(start: re.Match[str], matches: dict[str, re.Match[str]], end: int) -> StepLine | None:
    fields = {name: field[3] for name, field in matches.items()}
    counted, seconds = number(fields.get("global_step")), number(fields.get(_TIME))
    if counted is None or not 0 <= counted < 1e12 or seconds is None or seconds <= 0:
        return None
    in_bar, open_ended = matches[_TIME][2] == "=", matches[_TIME].end() == end
    if in_bar and open_ended:
        return None
    loss = fields.get("reduced_train_loss")
    return StepLine(
        Step(
            int(counted),
            seconds,
            tokens_per_second=number(fields.get("tokens_per_sec_per_gpu")),
            tflops=number(fields.get("tflops_per_sec_per_gpu", fields.get("TFLOPS_per_GPU"))),
            loss=number(loss),
        ),
        # The bar has three significant digits, and pads them with zeros.
        10.0 ** (math.floor(math.log10(seconds)) - 2) if in_bar else last_place(fields[_TIME]),
        is_nan(loss),
        int(start["last"]) - int(counted) if start["last"] else None,
        open_ended=open_ended,
        batch=number(fields.get("global_batch_size")),
    )


FORMAT = Format(name=lambda _: "nemo", title="NeMo", literals=(_TIME,), parse=_parse, pytorch=True)
