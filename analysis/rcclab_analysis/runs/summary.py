"""One run's steps with their median and MFU, as text or JSON."""

from collections.abc import Iterable, Sequence
from statistics import median

from msgspec import Struct, json
from msgspec.structs import asdict, replace

from rcclab_analysis.errors import InputError
from rcclab_analysis.gpus import mfu_percent
from rcclab_analysis.results.records import Step, Transfer
from rcclab_analysis.results.steps import default_warmup, steady
from rcclab_analysis.runs.reading import RunReading
from rcclab_analysis.wording import printable

_STEP_COLUMNS = {
    "step": ("step", "d"),
    "seconds": ("seconds", ".4f"),
    "tokens_per_second": ("tokens/s/GPU", ".1f"),
    "tflops": ("TFLOP/s/GPU", ".1f"),
    "samples_per_second": ("samples/s/GPU", ".4f"),
    "frames_per_second": ("frames/s/GPU", ".3f"),
    "mfu_percent": ("MFU %", ".2f"),
    "loss": ("loss", ".4f"),
}


class Summary(Struct, frozen=True, kw_only=True):
    """What `rcclab steps` prints."""

    format: str | None
    steps: tuple[Step, ...]
    warmup: int
    median_seconds: float | None
    resolution: float | None
    """How finely the log gives its times, in seconds."""
    gpu: str | None
    precision: str | None
    mfu_percent: float | None
    transfers: tuple[Transfer, ...]
    bus_bandwidth: float | None
    wrong_values: bool
    warnings: tuple[str, ...]
    time_source: str | None = None
    """The key of a JSON record, or TensorBoard's clock or tag, that gave the times."""
    suggestion: str | None = None
    """A step pattern that has been tried on the logs, where they gave no step time."""


def summarise(
    run: RunReading, *, warmup: int | None = None, gpu: str | None = None, precision: str | None = None
) -> Summary:
    """Summarise a run. A `gpu` or `precision` given here overrides the log's own, and any MFU that it prints."""
    if warmup is not None and warmup < 0:
        raise InputError(f"the warm-up is a count of steps, so it cannot be {warmup}")
    asked, warnings = bool(gpu or precision), list(run.warnings)
    for given, stated in ((gpu, run.gpu), (precision, run.precision)):
        if given and stated and given != stated:
            warnings.append(f"the log says {stated}, but MFU is for {given}, as you asked")
    gpu, precision = gpu or run.gpu, precision or run.precision
    steps = tuple(
        replace(step, mfu_percent=mfu_percent(step.tflops, gpu, precision))
        if asked or step.mfu_percent is None
        else step
        for step in run.steps
    )
    warmup = default_warmup(len(steps)) if warmup is None else warmup
    kept = steady(steps, warmup)
    if not kept and any(step.seconds is not None for step in steps):
        warnings.append(f"no timed step is left after a warm-up of {warmup}, so there is no median")
    if asked and steps and all(step.mfu_percent is None for step in steps):
        warnings.append(f"no MFU: {_why_no_mfu(gpu, precision)}")
    return Summary(
        format=run.format,
        steps=steps,
        warmup=warmup,
        median_seconds=_median(step.seconds for step in kept),
        resolution=run.resolution if run.transfers or any(step.seconds is not None for step in steps) else None,
        gpu=gpu,
        precision=precision,
        mfu_percent=_median(step.mfu_percent for step in kept),
        transfers=run.transfers,
        bus_bandwidth=run.bus_bandwidth,
        wrong_values=run.wrong_values,
        warnings=tuple(warnings),
        time_source=run.time_source,
        suggestion=run.suggestion.pattern if run.suggestion else None,
    )


def _why_no_mfu(gpu: str | None, precision: str | None) -> str:
    if not gpu or not precision:
        return f"the log does not state the {'precision; give --precision' if gpu else 'GPU; give --gpu'}"
    if mfu_percent(1, gpu, precision) is None:
        return f"{gpu} has no known {precision} peak"
    return "the log prints no TFLOP/s"


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(median(known), 12) if known else None


def as_json(summary: Summary) -> str:
    """Every key is there, with null for a missing value."""
    return json.format(json.encode(asdict(summary) | {"steps": [asdict(step) for step in summary.steps]})).decode()


def as_text(summary: Summary) -> str:
    lines = []
    if summary.steps:
        lines += [*_step_table(summary), "", _step_footer(summary)]
    if summary.transfers:
        lines += _transfer_table(summary.transfers)
    if summary.bus_bandwidth is not None:
        lines += ["", f"average bus bandwidth {summary.bus_bandwidth:g} GB/s"]
    return "".join(f"{line}\n" for line in lines)


def _step_table(summary: Summary) -> list[str]:
    columns = []
    for name, (title, style) in _STEP_COLUMNS.items():
        values = [getattr(step, name) for step in summary.steps]
        if name == "seconds" and any(value and value < 0.1 for value in values) and (summary.resolution or 1) < 1e-4:
            style = ".6f"
        if any(value is not None for value in values):
            columns.append([title, *("-" if value is None else format(value, style) for value in values)])
    heading, *rows = _aligned(columns)
    return [heading, *(f"{row}  warm-up" if index < summary.warmup else row for index, row in enumerate(rows))]


def _step_footer(summary: Summary) -> str:
    parts = [f"{summary.format}: {len(summary.steps)} steps"]
    if summary.time_source:
        parts[0] += f" timed by {printable(summary.time_source)}"
    if summary.median_seconds is not None:
        parts.append(f"median {summary.median_seconds:g} s after {summary.warmup} of warm-up")
        parts.append(f"resolution {summary.resolution:.2g} s")
    if summary.mfu_percent is not None:
        parts.append(f"MFU {summary.mfu_percent:.2f} %")
    return ", ".join(filter(None, [*parts, summary.gpu, summary.precision]))


def _transfer_table(transfers: Sequence[Transfer]) -> list[str]:
    return _aligned(
        [
            ["bytes", *(str(each.size) for each in transfers)],
            ["time (us)", *(f"{each.seconds * 1e6:.2f}" for each in transfers)],
            ["algbw (GB/s)", *(f"{each.algorithm_bandwidth:.2f}" for each in transfers)],
            ["busbw (GB/s)", *(f"{each.bus_bandwidth:.2f}" for each in transfers)],
            ["wrong", *("-" if each.wrong is None else str(each.wrong) for each in transfers)],
        ]
    )


def _aligned(columns: list[list[str]]) -> list[str]:
    from rcclab_analysis.grid import Column, grid  # It loads rich, which JSON output does not need.

    return grid([Column(heading, cells, numeric=True) for heading, *cells in columns], rule=False)
