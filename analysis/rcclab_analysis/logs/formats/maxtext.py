"""MaxText and MaxDiffusion: `completed step: 9, seconds: 5.667, TFLOP/s/device: 134.924, loss: 10.374`."""

import re
from collections.abc import Iterator

from rcclab_analysis.logs.formats.base import Format, Setup, StepLine, is_nan, last_place, number
from rcclab_analysis.results.records import Step

_START = re.compile(r"completed (profiler activation/deactivation )?step: ")
_NUMBER = re.compile(r"(\d{1,12})(?=,|\s*$)")
# Only the next field, or all three decimals at the end of the line, prove that the time is whole.
_SECONDS = re.compile(r",\s+seconds: (\d{1,9}(?:\.\d{1,20})?(?=,\s+[A-Za-z])|\d{1,9}\.\d{3,20}(?=,?\s*$))")
_FIELD = re.compile(
    r",\s+([A-Za-z][\w/ ]{0,40}): "
    r"(-?\d{1,3}(?:,\d{3}){1,4}\.\d+|-?[\d.]{1,40}(?:e[-+]\d+)?(?=,)|-?\d{1,40}\.\d{3,20}|-?nan|-?inf)(?![\w.:-])"
)


def _parse(text: str, setup: Setup) -> Iterator[StepLine | None]:
    for start in _START.finditer(text):
        counted = _NUMBER.match(text, start.end())
        timed = _SECONDS.match(text, counted.end()) if counted else None
        if not counted or not (timed or start[1]):
            yield None
            continue
        fields, at = {}, (timed or counted).end()
        while field := _FIELD.match(text, at):
            fields[field[1]], at = field[2], field.end()
        step = Step(
            int(counted[1]),
            float(timed[1]) if timed else None,
            tokens_per_second=number(fields.get("Tokens/s/device", fields.get("Tokens/s"))),
            tflops=number(fields.get("TFLOP/s/device", fields.get("TFLOP/s"))),
            samples_per_second=number(fields.get("Samples/s/device")),
            frames_per_second=number(fields.get("Frames/s/device")),
            loss=number(fields.get("loss")),
        )
        final = setup.get("steps") == str(step.step + 1)
        yield StepLine(step, last_place(timed[1]) if timed else None, is_nan(fields.get("loss")), final)


FORMAT = Format(
    name=lambda setup: "maxdiffusion" if "diffusion" in setup else "maxtext",
    title="MaxText, MaxDiffusion",
    literals=("completed step: ", "completed profiler"),
    parse=_parse,
)
