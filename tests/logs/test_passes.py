"""Step numbers that fall back: epochs, restarts and evaluations. And the work that a step does."""

import pytest

from support.logs import maxtext, megatron

PATTERN = r"step (?P<step>\d+) took (?P<seconds>[\d.]+) s"


def own(numbers, seconds=1, line="step {step} took {seconds}.0 s"):
    return [line.format(step=step, seconds=seconds) for step in numbers]


def times(run):
    return {step.step: step.seconds for step in run.steps}


@pytest.mark.parametrize("options", [{}, {"one_run": True}, {"one_run": True, "planned": 20}])
@pytest.mark.parametrize(
    "line",
    [
        "eval step {step} took {seconds}.0 s",
        "[Validation] step {step} took {seconds}.0 s",
        "test_step {step} took {seconds}.0 s",
        "step {step} took {seconds}.0 s phase=val",
        "step {step} took {seconds}.0 s, val_loss 0.5",
    ],
)
def test_evaluation_never_replaces_training(read, line, options):
    evaluation = own(range(30), 9, line)
    lines = [*evaluation, *own(range(10)), *evaluation, *own(range(10, 20)), *evaluation]
    assert times(read(lines, step_pattern=PATTERN, **options)) == dict.fromkeys(range(20), 1)


@pytest.mark.parametrize("options", [{}, {"one_run": True}, {"one_run": True, "planned": 20}])
def test_evaluation_that_prints_like_training_is_left_out(read, options):
    lines = [*own(range(10)), *own(range(4), 9), *own(range(10, 20)), *own(range(4), 9)]
    run = read(lines, step_pattern=PATTERN, **options)
    assert (times(run), "left out 8 steps" in run.notes[0]) == (dict.fromkeys(range(20), 1), True)


def test_training_line_may_mention_evaluation(read):
    lines = own(range(9), line="test-node test_train.py:7] test step {step} took {seconds}.0 s loss 2.5")
    lines[4] += " val_loss 2.7, next eval in 5"
    assert len(read(lines, step_pattern=PATTERN).steps) == 9


@pytest.mark.parametrize("prefixes", [[""], ["", ""], ["0: ", "1: "]])
@pytest.mark.parametrize(
    ("header", "label", "options"),
    [("", "epoch {} ", {}), ("Epoch {}/3", "", {}), ("", "", {"one_run": True, "planned": 25})],
)
def test_epochs_add_up(read, prefixes, header, label, options):
    lines = []
    for epoch, steps in enumerate([10, 10, 5], 1):
        lines.append(header.format(epoch))
        lines += [prefix + label.format(epoch) + line for line in own(range(steps), epoch) for prefix in prefixes]
    run = read(lines, step_pattern=PATTERN, **options)
    assert (times(run), run.epochs, run.warnings) == ({step: step // 10 + 1 for step in range(25)}, 3, ())


def test_crash_loop_is_not_epochs(read):
    attempt = [*own(range(10)), "Traceback (most recent call last):"]
    run = read(attempt * 3, step_pattern=PATTERN, one_run=True, planned=30)
    assert (len(run.steps), run.restarts, run.epochs) == (10, 2, 1)


def test_rerun_of_several_epochs_replaces_them_all(read):
    lines = [f"epoch {epoch} {line}" for time in (9, 1) for epoch in range(3) for line in own(range(5), time)]
    assert times(read(lines, step_pattern=PATTERN)) == dict.fromkeys(range(15), 1)


@pytest.mark.parametrize("one_run", [False, True])
def test_restart_from_a_checkpoint_keeps_the_first_times(read, one_run):
    again = [maxtext(step, 60.0 if step == 20 else 1.0) for step in range(20, 30)]
    run = read([*(maxtext(step, 1.0) for step in range(25)), *again], one_run=one_run)
    assert (times(run), run.restarts) == (dict.fromkeys(range(30), 1), 1)
    assert "went back to a checkpoint" in run.notes[0]


@pytest.mark.parametrize(
    ("numbers", "missing"), [([1, 2, 3, 10, 20, 30], False), ([1, 5, 10], False), ([0, 1, 2, 3, 5], True)]
)
def test_log_interval_is_not_missing_steps(read, numbers, missing):
    assert bool(read(map(maxtext, numbers)).warnings) is missing


@pytest.mark.parametrize(
    ("lines", "work"),
    [
        ([maxtext(step) for step in range(5)], {"tokens a step": "196608"}),
        ([maxtext(step).replace("196608", str(5000 + step)) for step in range(5)], {}),
        ([megatron(step) for step in range(5)], {"batch size": "128"}),
        ([megatron(step).replace("size:   128", f"size: {16 * step}") for step in range(1, 5)], {}),
        (
            [
                "Config param per_device_batch_size: 4.0",
                "Config param max_target_length: 8192",
                "Num_devices: 8, shape",
            ],
            {"batch size a device": "4", "sequence length": "8192", "ranks": "8"},
        ),
        (
            ["  global_batch_size ..... 256", "  micro_batch_size ..... 2", "  world_size ..... 64"],
            {"batch size": "256", "ranks": "64"},
        ),
    ],
)
def test_work_holds_only_what_is_fixed_for_the_run(read, lines, work):
    assert read(lines).work == work
