"""MaxText and MaxDiffusion: `completed step: 9, seconds: 5.667, TFLOP/s/device: 134.924, loss: 10.374`."""

import re
from collections.abc import Iterator

from rcclab_analysis.logs.formats.base import Format, Setup, StepLine, is_nan, last_place, number
from rcclab_analysis.results.records import Step

_START = re.compile(r"completed (profiler activation/deactivation )?step: ")
_NUMBER = re.compile(r"(\d{1,12})(?=,|\s*$)")
# Anything but the next field or the end of the line after the time is another line, spliced on.
_SECONDS = re.compile(r",\s+seconds:\s+(\d{1,9}(?:\.\d{1,20})?(?:e-\d\d)?)(?:(?=,\s+[A-Za-z])|(?=,\s*$)|(\s*$))")
_FIELD = re.compile(
    r",\s+([A-Za-z][\w/ ]{0,40}):\s+"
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
        remaining = int(setup["steps"]) - 1 - step.step if "steps" in setup else None
        resolution, open_ended = (last_place(timed[1]), timed[2] is not None) if timed else (None, False)
        nan, tokens = is_nan(fields.get("loss")), number(fields.get("total_weights"))
        yield StepLine(step, resolution, nan, remaining, open_ended=open_ended, tokens=tokens)


FORMAT = Format(
    name=lambda setup: "maxdiffusion" if "diffusion" in setup else "maxtext",
    title="MaxText, MaxDiffusion",
    literals=("completed step: ", "completed profiler"),
    parse=_parse,
)
