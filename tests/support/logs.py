"""Made-up logs in the formats that the frameworks print."""

import json


def maxtext(step, seconds=3.083, loss="10.374"):
    return (
        f"completed step: {step}, seconds: {seconds:.3f}, TFLOP/s/device: 962.500, Tokens/s/device: 8672.758, "
        f"total_weights: 196608, loss: {loss}"
    )


def megatron(step, ms=1460.8, total=50, rest="lm loss: 8.100000E+00 | grad norm: 0.5 |", skipped=0):
    return (
        f" [2026-01-05 10:00:00] iteration {step:8d}/{total:8d} | consumed samples: {step * 128:12d} | "
        f"elapsed time per iteration (ms): {ms} | global batch size:   128 | {rest} "
        f"number of skipped iterations: {skipped:3d} | number of nan iterations:   0 |"
    )


def titan(step, tps=11444, at=None):
    stamp = "" if at is None else f"[titan] 2026-01-05 10:{int(at // 60):02d}:{at % 60:06.3f} - root - INFO - "
    return (
        f"{stamp.replace('.', ',')}\x1b[31mstep: {step:2d}  \x1b[32mloss:  7.12345  "
        "\x1b[38;2;180;60;0mgrad_norm:  1.2345  memory: 120.50GiB(47.85%)  "
        f"\x1b[34mtps: {tps:,}  \x1b[36mtflops: 1,300.32  \x1b[35mmfu: 26.01%\x1b[39m"
    )


def nemo(step, seconds=47.12):
    return (
        f"Training epoch 0, iteration {step}/99 | lr: 6.897e-06 | global_batch_size: 512 | global_step: {step} | "
        f"reduced_train_loss: 11.02 | train_step_timing in s: {seconds:.4} | consumed_samples: {512 * step}"
    )


def mllog(key, seconds=0, value=None, **metadata):
    return ":::MLLOG " + json.dumps({"time_ms": int(seconds * 1000), "key": key, "value": value, "metadata": metadata})


def metrics(step, seconds=0.243667):
    return f'{{"learning/loss": 6.05, "perf/step_time_seconds": {seconds}, "step": {step}.0, "run_name": "a"}}'


def table_row(size, microseconds, wrong=0):
    rate = size / microseconds / 1e3
    half = f"{microseconds:7.2f}  {rate:6.2f}  {rate * 1.75:6.2f}  {wrong:>5}"
    return f"{size:12d}  {size // 4:12d}     float     sum      -1  {half}  {half}"


TABLE_HEADER = "# nThread 1 nGpus 8 minBytes 8 maxBytes 8388608 step: 2(factor) warmup iters: 5 iters: 20"
TABLE_FOOTER = ["# Out of bounds values : 0 OK", "# Avg bus bandwidth    : 142.652 "]


def write(path, lines, ending="\n"):
    path.write_bytes("".join(line + ending for line in lines).encode())
    return path
