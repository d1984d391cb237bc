"""The JSON lines of MaxText's and MaxDiffusion's `metrics_file`."""

import json
from collections.abc import Iterator

from rcclab_analysis.logs.formats.base import Format, Setup, StepLine, is_nan, number
from rcclab_analysis.results.records import Step

_SECONDS = "perf/step_time_seconds"
_RESOLUTION = 1e-6  # The time is that of a `datetime.timedelta`.


def _parse(text: str, _setup: Setup) -> Iterator[StepLine | None]:
    if "{" not in text:
        return
    try:
        record, _ = json.JSONDecoder().raw_decode(text, text.index("{"))  # msgspec would refuse a NaN loss.
    except (ValueError, RecursionError):
        record = {}
    values = {key: number(value) for key, value in record.items() if isinstance(value, int | float)}
    counted, seconds = values.get("step"), values.get(_SECONDS)
    if counted is None or seconds is None or not 0 <= counted < 1e12 or not 0 <= seconds < 1e9:
        yield None
        return
    step = Step(
        int(counted),
        seconds,
        tokens_per_second=values.get("perf/per_device_tokens_per_sec", values.get("perf/tokens_per_second_per_device")),
        tflops=values.get("perf/per_device_tflops_per_sec"),
        samples_per_second=values.get("perf/samples_per_second_per_device"),
        frames_per_second=values.get("perf/frames_per_second_per_device"),
        loss=values.get("learning/loss"),
    )
    nan = is_nan(str(record.get("learning/loss")))
    yield StepLine(step, _RESOLUTION, nan, tokens=values.get("learning/total_weights"))


FORMAT = Format(name=lambda _: "metrics-file", title="their metrics_file", literals=(f'{_SECONDS}"',), parse=_parse)
