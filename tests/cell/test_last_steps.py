"""When a run has made its steps, and when it never will. Each check that fails a run has a healthy twin."""

import itertools

import pytest

from rcclab import protocol as p
from rcclab.cell.early_stop import EarlyStop, after_profile
from rcclab.launch import Profile
from support.clock import MARKER, Clock, step_line

HEALTHY = {
    "every step": (50, range(50)),
    "every tenth from 0": (50, range(0, 50, 10)),
    "the first and every fifth": (64, [1, *range(5, 65, 5)]),
    "three, then every tenth": (75, [1, 2, 3, *range(10, 76, 10)]),
    "powers of two": (50, [1, 2, 4, 8, 16, 32]),
    "epochs": (60, [*range(20)] * 3),
    "epochs with an interval": (75, [0, 10, 20] * 3),
    "a restart from a checkpoint": (30, [*range(25), *range(20, 30)]),
    "a restart from the start": (30, [*range(25), *range(30)]),
    "on from a checkpoint": (20, range(1000, 1020)),
    "from a checkpoint up to a step": (1020, range(1000, 1020)),
}


@pytest.mark.parametrize(("steps", "numbers"), HEALTHY.values(), ids=HEALTHY)
def test_a_healthy_run_is_left_to_exit_and_the_same_run_cut_short_fails(steps, numbers):
    whole, short = Clock(1, steps), Clock(1, steps)
    assert whole.trains(numbers, seconds=60) is None
    assert (whole.tell(p.Exit(0, 0)).kind, whole.dog.only_exit_left) == ("exited", True)
    short.trains(numbers[: len(numbers) // 2])
    assert short.tell(p.Exit(0, 0)).cause == "too-few-steps"


@pytest.mark.parametrize("rank", [0, 1], ids=["the printing rank", "a silent rank"])
def test_a_crash_in_steps_that_were_never_printed_is_a_crash(rank):
    clock = Clock()
    clock.trains(range(0, 50, 10))
    ending = clock.tell(p.Exit(rank, -6))
    assert (ending.kind, ending.rank) == ("crash", rank)


@pytest.mark.parametrize("evidence", [lambda clock: clock.prints(MARKER), lambda clock: clock.tell(p.Exit(0, 0))])
def test_a_marker_or_a_clean_exit_shows_that_the_unprinted_steps_were_made(evidence):
    clock = Clock()
    clock.trains(range(0, 50, 10))
    evidence(clock)
    assert clock.tell(p.Exit(1, -11), p.Exit(0, 0)).kind == "exited"


def test_a_marker_before_the_last_steps_shows_nothing():
    clock = Clock(1)
    clock.trains([0, 10])
    clock.prints(MARKER)
    clock.trains([20, 30, 40])
    assert clock.tell(p.Exit(0, 1)).kind == "crash"


@pytest.mark.parametrize(("lines", "kind"), [([MARKER], "overshoot"), ([], None)])
def test_a_run_of_unknown_length_is_ended_long_after_its_marker(lines, kind):
    clock = Clock(1, None, awaits_marker=True, shutdown=10)
    clock.trains(range(20))
    clock.prints(*lines)
    assert clock.trains(range(20, 100)) is None
    assert getattr(clock.trains(range(100, 200)), "kind", None) == kind


def test_a_run_that_goes_on_past_its_steps_is_ended():
    clock = Clock(1, steps=20)
    assert (clock.trains(itertools.count()).kind, clock.now) == ("overshoot", 141)


def test_a_wrapper_that_starts_over_for_ever_is_ended():
    ending = Clock(1, steps=20).trains(itertools.cycle(range(5)))
    assert (ending.kind, ending.cause) == ("endless", "too-few-steps")
    assert "started over" in ending.detail


@pytest.mark.parametrize("steps", [50, None])
def test_a_wrapper_that_goes_back_to_one_checkpoint_for_ever_is_ended(steps):
    ending = Clock(1, steps).trains(itertools.chain(range(20), itertools.cycle(range(20, 25))))
    assert ending.cause == "step-stall"
    assert "gone back" in ending.detail


@pytest.mark.parametrize(("gain", "kind"), [(0, "endless"), (5, None)])
def test_relaunches_end_a_run_of_unknown_length_unless_it_gets_further(gain, kind):
    clock = Clock(1, steps=None)
    for attempt in range(20):
        ending = clock.trains(range(5 + gain * attempt)) or clock.tell(p.Relaunched(0))
    assert (ending and ending.kind) == kind


def test_a_final_evaluation_that_prints_outlasts_the_shutdown_budget_but_not_for_ever():
    clock = Clock(1)
    clock.trains(range(50))
    while not (ending := clock.wait(100)):
        clock.tell(p.Output(0))
    assert (ending.kind, clock.now) == ("shutdown-hang", 50 + 1201)


def test_a_marker_that_is_still_to_come_is_waited_for():
    clock = Clock(1, awaits_marker=True)
    clock.trains(range(50))
    assert clock.wait(1000) is None
    clock.prints(MARKER)
    assert clock.wait(121).kind == "shutdown-hang"


@pytest.mark.parametrize(("evaluation", "seconds"), [(True, 3001), (False, 301)])
def test_only_an_evaluation_holds_off_a_step_stall(evaluation, seconds):
    clock = Clock(1)
    clock.trains(range(10))
    while not (ending := clock.wait(100)):
        clock.tell(p.Output(0, evaluation))
    assert (ending.cause, clock.now - 10) == ("step-stall", seconds)


def test_evaluation_lines_before_and_after_training_are_not_its_steps():
    clock = Clock(1, steps=20, pattern=r"step (?P<step>\d+) took (?P<seconds>[\d.]+) s")
    evaluation = [f"eval step {number} took 1.0 s" for number in range(30)]
    for line in [*evaluation, *(f"step {number} took 9.0 s" for number in range(19)), *evaluation]:
        assert (clock.wait(9), clock.prints(line)) == (None, None)
    assert clock.tell(p.Exit(0, 0)).detail.endswith("it ended after 19 of 20 steps")


def test_a_long_evaluation_that_only_its_heading_marks_is_no_reason_to_end_the_training_after_it():
    clock = Clock(1, steps=20, pattern=r"step (?P<step>\d+) took (?P<seconds>[\d.]+) s")
    clock.prints("Validating", *(f"step {number} took 1.0 s" for number in range(30)))
    for number in range(20):
        assert (clock.wait(30), clock.prints(f"step {number} took 30.0 s")) == (None, None)
    assert clock.tell(p.Exit(0, 0)).kind == "exited"


@pytest.mark.parametrize(("time", "cause"), [("1,020.0", "no-step-lines"), ("990.0", None)])
def test_a_pattern_that_catches_part_of_a_number_ends_the_run_at_once(time, cause):
    ending = Clock(1, pattern=r"step (?P<step>\d+) .*?(?P<ms>[\d.]+) ms").prints(f"step 1 | {time} ms")
    assert (ending and ending.cause) == cause


def test_buffered_steps_may_come_after_a_silent_rank_has_left():
    clock = Clock()
    clock.tell(p.Exit(1, 0))
    clock.wait(20)
    assert clock.prints(*map(step_line, range(49))) is None
    assert clock.prints(step_line(49)) is None
    assert clock.tell(p.Exit(0, 0)).kind == "exited"


def test_a_buffer_that_takes_long_to_fill_is_no_stall():
    clock = Clock(1, steps=500)
    for start in (0, 40, 41):
        clock.prints(*(step_line(number, 17) for number in range(start, max(start + 1, 40))))
    assert clock.wait(40 * 17) is None


def test_processes_that_share_a_log_are_counted_apart():
    clock = Clock(1)
    for process in range(8):
        clock.prints(*(f"[rank{process}]: {step_line(number)}" for number in range(10)))
    assert clock.dog.ranks[0].done == 10


@pytest.mark.parametrize(("last_output", "printing"), [(10, False), (1790, True)])
def test_a_start_up_stall_says_whether_the_run_was_still_printing(last_output, printing):
    clock = Clock(1)
    clock.wait(last_output)
    clock.tell(p.Output(0))
    assert clock.wait(1801).still_printing is printing


@pytest.mark.parametrize(("steps", "stopped_after"), [(50, 9), (9, None)])
def test_an_early_stop_waits_for_every_rank_and_leaves_a_finished_run_alone(steps, stopped_after):
    clock, stop = Clock(steps=steps), EarlyStop(after_profile(Profile(argv=(), skip=3, steps=4)))
    clock.steps(range(1, 9), 1)
    clock.steps([9], 1, ranks=[0])
    for done in range(1, 10):
        stop.observe(p.StepTime(0, done, 1.0), clock.now)
    assert stop.ending(clock.dog) is None
    clock.steps([9], 1, ranks=[1])
    ending = stop.ending(clock.dog)
    assert (ending and ending.stopped_after) == stopped_after
