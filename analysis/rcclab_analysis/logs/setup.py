"""What a log says of its run outside the step lines: the planned length, the batch, the precision and the GPU."""

import re
from collections.abc import Callable
from functools import partial

from rcclab_analysis.logs.formats.base import Setup
from rcclab_analysis.logs.lines import Line
from rcclab_analysis.logs.scan import Topic

STATEMENTS = {
    ("Config param ",): (
        r"param (?:steps: (?P<steps>\d{1,12})|dtype: (?P<dtype>.*)|quantization:(?P<quantization>.*)"
        r"|(?:global_batch_size_to_train_on: (?P<batch>\d{1,9})|max_target_length: (?P<sequence>\d{1,9})"
        r"|per_device_batch_size: (?P<device_batch>[\d.]{1,12}))\s*$)"
    ),
    ("Num_devices: ",): r"Num_devices: (?P<ranks>\d{1,7}), shape",
    ("_size ..", "seq_length .."): (
        r"\s(?:global_batch_size \.+ (?P<batch>\d{1,9})|seq_length \.+ (?P<sequence>\d{1,9})"
        r"|world_size \.+ (?P<ranks>\d{1,7}))\s*$"
    ),
    (":::MLLOG ",): (
        r'(?P<block_start>:::MLLOG .*"key": "block_start".*)|(?P<eval_start>:::MLLOG .*"key": "eval_start".*)'
        r'|(?P<eval_stop>:::MLLOG .*"key": "eval_stop".*)|"global_batch_size", "value": (?P<batch>\d{1,9}),'
        r'|"max_sequence_length", "value": (?P<sequence>\d{1,9}),'
    ),
    ("Total optimization steps",): r"(?P<diffusion>optimization) steps = (?P<steps>\d{1,12})",
    ("Samples/s/", "Frames/s/"): r"(?P<diffusion>Samples|Frames)/s/device",
    ("train_iters ..",): r"\strain_iters \.+ (?P<steps>\d{1,12})",
    ("fp8 ..", "fp4 .."): r"\s(?:fp8 \.+ (?P<fp8>\w+)|fp4 \.+ (?P<fp4>\w+))",
    ("recipe ..",): r"\s(?:fp8_recipe \.+ (?P<fp8_recipe>\w+)|fp4_recipe \.+ (?P<fp4_recipe>\w+))",
    ("bf16 ..", "fp16 .."): r"\s(?P<dtype>bf16|fp16) \.+ True",
    ("Step Time",): r"Step Time ?: (?P<bridge_seconds>[\d.]+)s GPU utilization: (?P<bridge_tflops>[\d.]+) ?[MT]",
    ("Trainer is initialized",): (
        r"(?:local batch size (?P<local_batch>\d{1,9})|with (?P<local_tokens>\d{1,12}) tokens per DP rank), "
        r"(?:global batch size (?P<batch>\d{1,9})|(?P<step_tokens>\d{1,12}) tokens per train step|[^,]*), "
        r"gradient accumulation steps (?P<accumulation>\d{1,9}), "
        r"(?:sequence|maximum context) length (?P<sequence>\d{1,9}), total steps (?P<steps>\d{1,12})"
    ),
    ("mesh with ",): (
        r"device mesh with (?:parallelism: (?P<mesh>.*\btp=\d+,)"
        r"|\[(?P<mesh_names>[^]]{0,200})\], \[(?P<mesh_sizes>[^]]{0,200})\])"
    ),
    ("Swapped to ",): r"Swapped to (?P<quantization>Float8)Linear",
    ("Instinct ",): r"Instinct (?P<gpu>MI\d{3}[A-Z]?)",
}
"""Each row's named groups go into the run's `Setup`. A later statement replaces an earlier one."""


def statement_topics(on_stated: Callable[[dict[str, str], Line], None]) -> list[Topic]:
    """Return topics that pass on what each line states."""

    def take(pattern: str, line: Line) -> None:
        if match := re.search(pattern, line.text):  # Compiled at first use, since a log needs few of them.
            on_stated({name: value for name, value in match.groupdict().items() if value is not None}, line)

    return [Topic(literals, partial(take, pattern)) for literals, pattern in STATEMENTS.items()]


def precision(setup: Setup) -> str | None:
    """The precision of the run's matrix products, or None where the log does not settle it."""
    for width in ("fp4", "fp8"):
        if setup.get(width, "None") not in ("None", "False"):
            recipe = setup.get(f"{width}_recipe", "")
            return recipe if recipe in (f"mx{width}", f"nv{width}") else width
    quantization = setup.get("quantization", "").strip().lower().removeprefix("quantizationtype.")
    if quantization not in ("", "none"):
        names = ("mxfp8", "mxfp4", "nvfp4", "fp8", "fp4", "int8")
        return next((name for name in names if name in quantization.replace("float", "fp")), None)
    if "quantization" not in setup and "fp8" not in setup:
        return None  # An FP8 run states a 16-bit dtype too.
    match = re.search(r"bf16|fp16|fp32", setup.get("dtype", "").lower().replace("bfloat", "bf").replace("float", "fp"))
    return match[0] if match else None
