"""The patterns that rcclab suggests, and the checks that a user's pattern gets too."""

import json
import random
from itertools import accumulate
from statistics import median

import pytest

from rcclab.cli import main
from support.logs import write

MS = r"step (?P<step>\d+) .*?(?P<ms>[\d.]+) ms"
TIME = r"step (?P<step>\d+).* time (?P<seconds>[\d.]+)"


def times(run):
    return [step.seconds for step in run.steps]


def log(line, pace=0.5, every=1, lines=40):
    """Return the lines of a run whose steps take `pace`, give or take 2 %, after a first one of 30 s."""
    rng, count = random.Random(1), every * lines
    own = [30, *(pace * rng.uniform(0.98, 1.02) for _ in range(count))]
    totals = list(accumulate(own))

    def values(n):
        total, mean = totals[n], totals[n] / (n + 1)
        return {
            "n": n + 1,
            "own": own[n],
            "own_ms": 1000 * own[n],
            "kilo_ms": own[n],
            "rate": 1 / own[n],
            "total": total,
            "total_ms": 1000 * total,
            "minutes": total / 60,
            "mean": mean,
            "mean_rate": 1 / mean,
            "since": total - (totals[n - every] if n >= every else 0),
            "eta": (count - n) * pace,
            "clock": f"{int(total // 60):02d}:{int(total % 60):02d}",
            "stamp": f"2026-01-05 10:{int(total // 60):02d}:{total % 60:06.3f}",
            "tqdm": f"{own[n]:.2f}s/it" if own[n] > 1 else f"{1 / own[n]:.2f}it/s",
        }

    return [line.format(**values(n)) for n in range(every - 1, count, every)]


@pytest.mark.parametrize(
    ("line", "pace", "every"),
    [
        ("step {n} | loss 2.5 | step_time (ms): {kilo_ms:.1f}K |", 11.5, 1),
        ("step {n} | loss 2.5 | took {kilo_ms:.1f}K ms", 11.5, 1),
        ("step {n} loss 2.5 {tqdm}", 1.0, 1),
        ("step:{n}/99 train_time:{total_ms:.0f}ms step_avg:{mean:.2f}s", 0.5, 1),
        ("step {n} loss 2.5 time {total:.2f}", 0.5, 10),
        ("step {n} loss 2.5 total time: {minutes:.2f}m", 2, 10),
        ("step {n} loss 2.5 avg step time {mean:.3f}s elapsed {total:.1f}s", 0.5, 1),
        ("step {n} loss 2.5 | {mean_rate:.3f} it/s | elapsed {clock}", 2.5, 1),
        ("step {n} ETA {eta:.0f}s | step time {own:.3f}s", 0.5, 5),
        ("{stamp} step {n} loss 2.5 time {since:.2f}s", 0.5, 10),
        ("step {n} loss 2.5 time {since:.2f}s | {rate:.2f} steps/s", 0.5, 10),
        ("{stamp} step {n} loss 2.5 step_time {own_ms:.1f}", 0.5, 1),
        ("{stamp} step {n} loss 2.5 tokens/s 9000", 0.5, 1),
        ("{stamp} step {n} loss 2.5 dispatch_time 0.004 s", 0.5, 1),
        ("Epoch 0: 10%|##  | {n}/999 [{clock}<00:00, {mean_rate:.2f}it/s, loss=0.5]", 0.3, 10),
        ("{stamp} iter: {n} total_loss: 2.5 time: {mean:.4f} data_time: 0.01", 0.5, 20),
        ("1|{n}|Loss: 1.26: 26%|##  | {n}/101 [{clock}<17:27, {mean:.2f}s/it]", 14, 1),
        ("{{'loss': 0.4, 'global_step/max_steps': '{n}/94', 'elapsed_time': '{minutes:.2f}m'}}", 20, 1),
        ("| epoch 1 | {n}/ 2983 batches | lr 20.00 | ms/batch {own_ms:.2f} | loss 7.6", 0.05, 200),
    ],
)
def test_suggestion_gives_the_true_step_time(read, line, pace, every):
    lines = log(line, pace, every)
    run = read(lines, step_pattern=read(lines).suggestion.pattern)
    assert (len(run.steps), run.warnings) == (40, ())
    assert median(times(run)[10:]) == pytest.approx(pace, rel=0.02)


@pytest.mark.parametrize(
    ("line", "every"),
    [
        ("step {n} loss 2.5 time {mean:.3f}s", 1),
        ("step {n} loss 2.5 {mean_rate:.3f} it/s", 1),
        ("step {n} loss 2.5 time {since:.2f}s", 10),
        ("step {n} loss 2.5 eta {eta:.1f}s", 1),
        ("step {n} loss 2.5 reward_time {own:.3f}s", 1),
        ("step {n} loss 2.5 step_time {own_ms:.1f}", 1),
        ("{stamp} Train Epoch: 1 [{n}/60000 (1%)] Loss: 2.5", 64),
        ("step {n} loss 2.5 elapsed {minutes:.2f}", 100),
        ("Loading checkpoint shards: 10%|##  | {n}/999 [{clock}<00:00, {tqdm}]", 1),
        ("{n}/999 [=====>........] - ETA: 3s - {mean:.2f}s/step - loss: 2.5", 1),
        ("2026-01-05 10:00:00.{n:06d} step {n} loss 2.5 saving took {own:.2f} s", 1),
    ],
)
def test_no_suggestion_is_better_than_a_doubtful_one(read, line, every):
    suggestion = read(log(line, every=every)).suggestion
    assert not (suggestion and suggestion.pattern)


@pytest.mark.parametrize(
    ("line", "every", "pattern", "reason"),
    [
        ("step {n} time {total:.2f} |", 1, TIME, "name its group elapsed"),
        ("step {n} time {mean:.3f} |", 1, TIME, "keep falling"),
        ("step {n} time {eta:.1f} |", 1, TIME, "keep falling"),
        ("{stamp} step {n} time {since:.2f} |", 10, TIME, "name its group interval"),
        ("step {n} time {since:.2f} | {rate:.2f} it/s", 10, TIME, "name its group interval"),
        ("{stamp} step {n} time {own_ms:.1f} |", 1, TIME, "in another unit"),
        ("step {n} time {own:.3f} | elapsed {clock}", 1, TIME.replace("seconds", "ms"), "in another unit"),
        ("step {n} time {own:.3f} |", 1, TIME.replace("seconds", "elapsed"), "often falls"),
        ("step {n} {mean_rate:.3f}", 1, r"step (?P<step>\d+) (?P<tokens_per_second>[\d.]+)", "keep falling"),
    ],
)
def test_series_that_cannot_be_step_times_has_none(read, line, every, pattern, reason):
    run = read(log(line, every=every), step_pattern=pattern)
    assert (set(times(run)), reason in run.pattern_error, run.pattern_error in run.warnings) == ({None}, True, True)


def test_rate_of_a_short_progress_bar_is_refused(read):
    lines = log("Epoch 0: 10%|##  | {n}/12 [00:00<00:00, {mean_rate:.2f}it/s]", lines=12)
    assert (
        "keep falling"
        in read(lines, step_pattern=r"(?P<step>\d+)/12 .* (?P<steps_per_second>[\d.]+)it/s").pattern_error
    )


@pytest.mark.parametrize(("lines", "every"), [(5, 1), (8, 1), (6, 10)])
def test_short_running_average_with_no_label_and_no_clock_is_refused(read, lines, every):
    printed = log("step {n} loss 2.5 step time {mean:.3f} s", every=every, lines=lines)
    assert "keep falling" in read(printed, step_pattern=TIME).pattern_error
    assert read(printed).suggestion.pattern is None


@pytest.mark.parametrize(
    "own", [[30, 9, 0.52, 0.51, 0.5, 0.49], [3, 2, 1.5, 1.25, 1.12, 1.06], [1.4, 1.3, 1.2, 1.1, 1]]
)
def test_short_warm_up_is_no_running_average(read, own):
    assert times(read([f"step {n} time {each:.2f} |" for n, each in enumerate(own)], step_pattern=TIME)) == own


def test_suggestion_for_thousands_reads_a_faster_run_too(read):
    pattern = read(log("step {n} | time_per_iteration_ms: {kilo_ms:.2f}K |", 1.1)).suggestion.pattern
    assert times(read(["step 1 | time_per_iteration_ms: 950 |"], step_pattern=pattern)) == [0.95]


def test_stamps_from_a_buffer_do_not_contradict_a_time(read):
    lines = log("2026-01-05 10:00:00.{n:06d} step {n} time {own:.3f} |")
    assert median(times(read(lines, step_pattern=TIME))) == pytest.approx(0.5, rel=0.02)


def test_time_beside_a_count_of_samples_is_read(read):
    lines = [f"10:00:{5 * n:02d}.000 step {640 * n} time 0.50{n % 2} |" for n in range(12)]
    assert set(times(read(lines, step_pattern=TIME))) == {0.5, 0.501}


def test_steady_slowdown_that_the_stamps_confirm_is_read(read):
    own = [1 + n / 10 for n in range(20)]
    lines = [f"10:00:{at:06.3f} step {n} time {own[n]:.3f} |" for n, at in enumerate(accumulate(own))]
    assert times(read(lines, step_pattern=TIME)) == pytest.approx(own)


def test_refused_pattern_gets_a_better_one_and_no_verdict(tmp_path, capsys):
    logs = [str(write(tmp_path / f"{pace}.log", log("step {n} time {total:.2f} |", pace))) for pace in (0.5, 0.6)]
    assert main(["steps", logs[0], "--json", "--step-pattern", TIME]) == 0
    read = json.loads(capsys.readouterr().out)
    assert (read["median_seconds"], "<elapsed>" in read["suggestion"]) == (None, True)

    def delta(pattern):
        main(["compare", "--baseline", logs[0], "--candidate", logs[1], "--format=json", "--step-pattern", pattern])
        return json.loads(capsys.readouterr().out)["rows"][0]["delta_percent"]

    assert (delta(TIME), delta(read["suggestion"])) == (None, pytest.approx(20, abs=1))


@pytest.mark.parametrize(
    ("line", "seconds"),
    [
        ("iter {n}: loss 2.{n}, time 50.0ms, mfu 3.{n}%", 0.05),
        ("2026-01-05 10:00:0{n},123 - step {n:4d} | loss: 3.1 | lr 1.0e-04 | dt: 1,250.00ms | tok/sec: 900", 1.25),
        ("Epoch: [0][{n}/500]\tData 0.001 (0.002)\tTime 0.250 (0.3{n})\tLoss 6.9", 0.25),
        ("{{'step': {n}, 'loss': 1.5, 'step_time': 0.5}}", 0.5),
        (" {n}%|██        | {n}/100 [00:{double:02d}<14:41,  2.00s/it]", 2),
        ("[rank0] step={n} loss=1.25 speed=4.0 it/s", 0.25),
        ("step {n} elapsed {double}.0 s", 2),
        ("Step {n}, 2000 samples/s", 0.5),
        ("step {n} | data load 10.0 ms | step time 1.5 s", 1.5),
        ("step {n} eta 30s SamplesPerSec=500.0", 2),
        ("step {n} took 0:00:02.5 in all", 2.5),
    ],
)
def test_suggested_pattern_reads_the_lines_that_it_shows(read, line, seconds):
    lines = [f"loading shard {n}" for n in range(20)] + [line.format(n=n, double=2 * n) for n in range(1, 9)]
    suggestion = read(lines).suggestion
    assert suggestion.lines[-1] == lines[-1].strip()
    run = read(lines, step_pattern=suggestion.pattern)
    assert ([step.step for step in run.steps], set(times(run)[1:])) == (list(range(1, 9)), {seconds})
    assert run.suggestion is None


def test_wrong_pattern_on_a_built_in_format_is_told_to_go(read):
    run = read([f"completed step: {n}, seconds: 1.000, loss: 2.500" for n in range(5)], step_pattern=MS)
    assert "give no step pattern" in run.suggestion.advice


def test_lines_with_no_time_are_shown_without_a_pattern(read):
    run = read([f"{{'loss': 1.{n}, 'epoch': 0.{n}}}" for n in range(5)], step_pattern=MS)
    assert (len(run.suggestion.lines), run.suggestion.pattern) == (3, None)
    assert "{'loss': 1.4" in run.warnings[1]
    assert read([f"loading shard {n}" for n in range(20)]).suggestion is None
