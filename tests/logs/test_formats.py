"""Each format's numbers, from lines as the frameworks print them."""

import pytest

from rcclab_analysis.errors import InputError
from rcclab_analysis.gpus import mfu_percent
from rcclab_analysis.logs.patterns import check_step_pattern
from rcclab_analysis.results.records import Step, Transfer
from support.logs import TABLE_FOOTER, TABLE_HEADER, maxtext, megatron, metrics, mllog, nemo, table_row, titan

BATCH = [
    "Building 2-D device mesh with ['dp_shard', 'tp'], [4, 2]",
    "Trainer is initialized with local batch size 4, global batch size 32, gradient accumulation steps 2, "
    "sequence length 8192, total steps 10 (warmup 2)",
]
TOKENS = [
    "Building device mesh with parallelism: pp=1, dp_replicate=1, dp_shard=4, cp=1, tp=2, ep=1",
    "Trainer is initialized with 32768 tokens per DP rank, 262144 tokens per train step, "
    "gradient accumulation steps 2, maximum context length 8192, total steps 10 (warmup 2)",
]


def times(run):
    return [step.seconds for step in run.steps]


@pytest.mark.parametrize(
    ("line", "name", "step", "resolution"),
    [
        (maxtext(9), "maxtext", Step(9, 3.083, 8672.758, 962.5, loss=10.374), 1e-3),
        (
            "completed step: 1, seconds: 8.693, TFLOP/s: 1.731, loss: 9.206",
            "maxtext",
            Step(1, 8.693, None, 1.731, loss=9.206),
            1e-3,
        ),
        (
            "completed step: 1, seconds:  0.323, live slice count: 2, TFLOP/s/device: 1,300.320, "
            "loss: 2.000, lm_loss: 1.000",
            "maxtext",
            Step(1, 0.323, None, 1300.32, loss=2.0),
            1e-3,
        ),
        (
            "[Rampup Batch Size Phase], completed step: 2, seconds: 1.2500, total_weights: 8, loss: 3.000",
            "maxtext",
            Step(2, 1.25, loss=3.0),
            1e-4,
        ),
        (
            "completed profiler activation/deactivation step: 4, total_weights: 8, loss: 3.000",
            "maxtext",
            Step(4, None, loss=3.0),
            1e-3,
        ),
        (
            "completed step: 18, seconds: 11.722, TFLOP/s/device: 348.548, Samples/s/device: 0.0853, "
            "Frames/s/device: 7.251, loss: 1.540",
            "maxdiffusion",
            Step(18, 11.722, None, 348.548, 0.0853, 7.251, 1.54),
            1e-3,
        ),
        (metrics(3), "metrics-file", Step(3, 0.243667, loss=6.05), 1e-6),
        (megatron(10), "megatron", Step(10, 1.4608, loss=8.1, gradient_norm=0.5), 1e-4),
        (
            megatron(
                10,
                "1460.8/1450.4",
                rest="throughput per GPU (TFLOP/s/GPU): 496.3/496.1  | tokens per GPU (tokens/s/GPU): 9640.7/9629.8 |",
            ),
            "megatron",
            Step(10, 1.4608, 9640.7, 496.3),
            1e-4,
        ),
        (
            megatron(
                10,
                rest="compute per GPU (TFLOP/s/GPU): 496.3 (avg 490.0) | "
                "tokens/s/GPU inst/harmonic mean: 9640.7/9629.8 |",
            ),
            "megatron",
            Step(10, 1.4608, 9640.7, 496.3),
            1e-4,
        ),
        (
            "[default7]: iteration 5/ 90 | consumed samples: 8 | elapsed time per iteration (s): 105.22 | "
            "TFLOPs: 149.02 |",
            "megatron",
            Step(5, 105.22, None, 149.02),
            1e-2,
        ),
        (
            " samples/sec: 9.1 | iteration 20/ 90 | elapsed time per iteration (ms): 1460.8 | learning rate: 1.0E-04 |"
            " approx flops per GPU: 1.2PFLOPS | MFU: 12.00% | lm_loss: 8.100000E+00 | number of nan iterations:   0 |",
            "megatron",
            Step(20, 1.4608, None, 1200, loss=8.1),
            1e-4,
        ),
        ("(train, pid=7) " + nemo(45), "nemo", Step(45, 47.12, loss=11.02), 1e-2),
        (
            "Epoch 0: :  2%| | 2/128 [00:47<49:46, reduced_train_loss=10.60, global_step=1.000, "
            "train_step_timing in s=23.70]",
            "nemo",
            Step(1, 23.7, loss=10.6),
            0.1,
        ),
        (
            titan(50),
            "torchtitan",
            Step(50, None, 11444, 1300.32, loss=7.12345, mfu_percent=26.01, gradient_norm=1.2345),
            1e-3,
        ),
    ],
)
def test_step_line(read, line, name, step, resolution):
    run = read([line])
    assert (run.format, run.steps, run.resolution) == (name, (step,), resolution)


def test_evaluation_is_not_training(read):
    run = read(
        [
            "Completed eval step: 1, seconds: 0.100, loss: 1.000",
            "validate step: 10  loss:  7.1000  memory: 1.00GiB(1.00%)  tps: 1,000",
            '{"eval/avg_loss": 6.0, "step": 4.0}',
        ]
    )
    assert (run.format, run.steps) == (None, ())
    assert all(name in run.warnings[0] for name in ("no steps", "MaxText", "Megatron", "TorchTitan", "rccl-tests"))


def test_titan_of_2024_ends_in_its_rate(read):
    lines = [
        f"2024-03-20 14:58:{2 * step:02d},009 - step: {step}  loss: 7.2777  memory: 34.40GiB(36.20%)  wps: {rate}"
        for step, rate in enumerate(["313", "2,829", "2,829", "2", "2,829", "2,829"])
    ]
    assert times(read(lines)) == [None, 2, 2, None, 2, 2]


@pytest.mark.parametrize(
    "counts",
    [
        [{"samples_count": samples} for samples in (0, 320, 320, 640)],
        [{"samples_count": 320, "step": step} for step in (0, 10, 10, 20)],
    ],
)
def test_mllog_block_gives_its_mean_step_without_evaluation(read, counts):
    lines = [mllog("global_batch_size", value=32), mllog("block_start", 5, **counts[0])]
    lines += [mllog("block_stop", 25, **counts[1]), mllog("eval_start", 25), mllog("eval_stop", 40)]
    lines += [mllog("block_start", 40, **counts[2]), mllog("eval_start", 70), mllog("eval_stop", 90)]
    run = read([f" 0: {line}" for line in [*lines, mllog("block_stop", 90, **counts[3])]])
    assert (run.format, run.steps, run.work) == ("mllog", (Step(10, 2.0), Step(20, 3.0)), {"batch size": "32"})


def test_bridge_rate_goes_only_to_its_own_step(read):
    run = read(["Step Time : 9.09s GPU utilization: 663.5MODEL_TFLOP/s/GPU", megatron(1, 9089.0), megatron(2, 12000.0)])
    assert (run.format, [step.tflops for step in run.steps]) == ("megatron-bridge", [663.5, None])


def test_titan_time_is_the_gap_between_stamps_over_the_steps_in_it(read):
    run = read([titan(1, 100, at=1.0), titan(10, 1000, at=19.0), titan(20, 1000, at=39.01)])
    assert times(run) == [None, 2.0, 2.001]
    assert run.resolution == pytest.approx(0.001 / 9)


def test_titan_validation_is_not_counted_into_the_next_step(read):
    stamps = [0, 2, 4, 6, 38, 40]
    assert times(read([titan(step, 1000, at) for step, at in enumerate(stamps, 1)])) == [None, 2, 2, 2, 2, 2]


@pytest.mark.parametrize("start", [BATCH, TOKENS])
def test_titan_without_fine_stamps_uses_the_batch(read, start):
    run = read([*start, titan(1, 1024), titan(2, 16384), titan(3, 16384)])
    assert times(run) == [32, 2, 2]
    assert run.resolution == pytest.approx(2 / 16384)


def test_titan_with_whole_second_stamps_says_how_coarse_it_is(read):
    run = read([f"[20260105 10:00:{int(step * 1.5):02d}][rank-0/8] {titan(step)}" for step in range(1, 22)])
    assert times(run) == [1.5] * 21
    assert run.resolution == pytest.approx(0.05)


def test_titan_with_nothing_to_go_by_gives_no_time(read):
    run = read([titan(1), titan(2)])
    assert times(run) == [None, None]
    assert "no times" in run.warnings[0]


@pytest.mark.parametrize(
    ("line", "nan"),
    [
        (maxtext(1, loss="nan"), True),
        (maxtext(1, loss="inf"), True),
        (metrics(1).replace("6.05", "NaN"), True),
        (titan(1).replace("7.12345", "    nan"), True),
        (megatron(1, rest="grad norm: nan |"), True),
        (megatron(1).replace("nan iterations:   0", "nan iterations:   1"), True),
        (megatron(1, rest="loss scale: 65536.0 | grad norm: nan |", skipped=1), False),
        (megatron(1, rest="lm loss: 8.1E+00 | grad norm: nan |"), True),
        (megatron(1, rest="lm_loss: NAN |"), True),
        (titan(1).replace("1.2345  mem", "nan  mem"), True),
        ("{'loss': 0.0, 'grad_norm': nan, 'epoch': 0.66}", True),
        ("step 3: train/loss=tensor(nan)", True),
        ("{'loss': 1.5, 'grad_norm': nan}\n{'loss': 1.4, 'grad_norm': 3.1}", False),
        ("{'grad_norm': nan}\n{'grad_norm': 3.1}\n{'grad_norm': nan}", False),
        ("{'eval_loss': nan, 'aux_loss': nan}, val loss nan, loss: nanogpt", False),
        (megatron(1), False),
    ],
)
def test_nan_loss(read, line, nan):
    assert read([line]).ranks[0].nan_loss is nan


@pytest.mark.parametrize(
    ("row", "wrong"),
    [
        ("     8388608  2097152  float  sum  -1  91.10  92.08  161.14  2  94.94  88.36  154.63  3", 5),
        ("     8388608  2097152  float  sum  -1  91.10  92.08  161.14  N/A  94.94  88.36  154.63  N/A", None),
        ("     8388608  2097152  float  sum  -1  91.10  92.08  161.14  1.5e+06  94.94  88.36  154.63  0", 1_500_000),
        (" 0:  8388608  4194304  bfloat16  none  0  91.10  92.08  161.14  0", 0),
        ("     8388608  2097152  float  sum  91.10  92.08  161.14  2e-07  94.94  88.36  154.63  0e+00", None),
        ("     8388608  2097152  float  91.10  92.08  161.14  0e+00  94.94  88.36  154.63  0e+00", None),
    ],
)
def test_table_row(read, row, wrong):
    run = read([TABLE_HEADER, row, *TABLE_FOOTER])
    transfer = Transfer(size=8388608, seconds=91.1e-6, algorithm_bandwidth=92.08, bus_bandwidth=161.14, wrong=wrong)
    assert (run.format, run.transfers, run.bus_bandwidth) == ("rccl-tests", (transfer,), 142.652)
    assert run.wrong_values is bool(wrong)


def test_failed_footer_means_wrong_values(read):
    assert read([table_row(1024, 30.0), "# Out of bounds values : 32 FAILED"]).wrong_values


def test_last_table_is_read(read):
    run = read([TABLE_HEADER, table_row(1024, 30.0, wrong=4), *TABLE_FOOTER, TABLE_HEADER, table_row(1024, 50.0)])
    assert ([each.seconds for each in run.transfers], run.wrong_values, run.bus_bandwidth) == ([50e-6], False, None)
    assert "2 tables" in run.warnings[0]
    assert "no footer" in run.warnings[1]


def test_own_pattern_replaces_the_formats(read):
    pattern = r"it (?P<step>\d+): (?P<ms>[\d.]+) ms, loss (?P<loss>\S+)"
    run = read(["it 1: 12.5 ms, loss 0.5", maxtext(7), "\x1b[1mit 2: 13.5 ms, loss nan"], step_pattern=pattern)
    assert (run.steps, run.resolution) == ((Step(1, 0.0125, loss=0.5), Step(2, 0.0135)), 1e-4)
    assert run.ranks[0].nan_loss


@pytest.mark.parametrize("pattern", ["(", r"(?P<step>\d+)", r"(?P<seconds>\d+)", "(?P<step>1)(?P<ms>2)(?P<seconds>3)"])
def test_bad_pattern_is_refused_with_an_example(pattern):
    with pytest.raises(InputError, match=r"\(\?P<step>"):
        check_step_pattern(pattern)


@pytest.mark.parametrize(
    ("lines", "precision"),
    [
        (["Config param dtype: bfloat16", "Config param quantization: "], "bf16"),
        (["Config param dtype: DType.BFLOAT16", "Config param quantization: QuantizationType.NANOO_FP8"], "fp8"),
        (["Config param dtype: bfloat16", "Config param quantization: te_mxfp8"], "mxfp8"),
        (["Config param dtype: bfloat16", "Config param quantization: something_new"], None),
        (["Config param dtype: bfloat16"], None),
        (["  bf16 ...... True", "  fp8 ...... None", "  fp8_recipe ...... mxfp8"], "bf16"),
        (["  bf16 ...... True", "  fp8 ...... e4m3", "  fp8_recipe ...... mxfp8"], "mxfp8"),
        (["  bf16 ...... True", "  fp4 ...... e2m1", "  fp4_recipe ...... mxfp4", "  fp8 ...... None"], "mxfp4"),
    ],
)
def test_precision(read, lines, precision):
    assert read(lines).precision == precision


@pytest.mark.parametrize(
    ("gpu", "precision", "percent"),
    [
        ("AMD Instinct MI355X", "BF16", 40.0),
        ("MI355X", "fp8", 20.0),
        ("MI355X", "mxfp8", 20.0),
        ("MI355X", "mxfp4", 10.0),
        ("mi300x", "fp8", 38.24),
        ("MI300X", "mxfp8", None),
        ("MI300A", "bf16", None),
        ("MI355X", None, None),
        (None, "bf16", None),
    ],
)
def test_mfu(gpu, precision, percent):
    assert mfu_percent(1000, gpu, precision) == percent


def test_later_run_that_prints_no_step_changes_neither_times_nor_work(read):
    lines = [*BATCH, *(titan(step, 16384) for step in range(1, 6))]
    run = read([*lines, BATCH[0], BATCH[1].replace("8192", "2048")])
    assert (times(run), run.work["sequence length"]) == ([2.0] * 5, "8192")
