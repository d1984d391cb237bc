"""However a trainer prints and ends, the agent, the driver and `compare` give one account of its run."""

import json
import random
import shutil
from typing import NamedTuple

import pytest
import yaml

from rcclab.cli import main
from rcclab.protocol import Progress
from rcclab_analysis.diagnosis.blame import blame
from rcclab_analysis.results.reading import read_folder
from rcclab_analysis.runs.ending import Ending
from rcclab_analysis.runs.judge import Required, judge_run, passed_errors
from rcclab_analysis.runs.reading import read_run
from support.clock import reporter_for, step_line
from support.fanout import Printed, prints, run_in_process

PATTERN = r"step (?P<step>\d+) took (?P<seconds>[\d.]+) s, loss (?P<loss>\S+)"
TRACEBACK = ["Traceback (most recent call last):", '  File "train.py", line 9, in <module>', "RuntimeError: died"]
LOST = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [192.0.2.1]:4242"
STEPS = 36


class Trainer(NamedTuple):
    epochs: int
    evaluates_at: set[int]
    restarts_at: int | None
    dies_at: int | None
    """At STEPS, it dies after its last step."""

    @classmethod
    def drawn(cls, rng):
        epochs = rng.choice([1, 1, 3])
        evaluates_at = {step for step in (7, 17, 31, STEPS - 1) if rng.random() < 0.4 and epochs == 1}
        restarts_at = rng.choice([None, None, 22]) if epochs == 1 else None
        return cls(epochs, evaluates_at, restarts_at, rng.choice([None, None, 12, 19, 33, STEPS]))

    def lines(self, seconds, rng):
        def line(number, time, step):
            return f"step {number} took {time * rng.gauss(1, 0.002):.5f} s, loss {5 - step / 10:.4f}"

        for step in range(STEPS if self.dies_at is None else self.dies_at):
            epoch, number = divmod(step, STEPS // self.epochs)
            if step == self.restarts_at:
                yield from (line(again, seconds, again) for again in range(step - 4, step))
            if not number and self.epochs > 1:
                yield f"Epoch {epoch}"
            yield line(number, seconds, step)
            if step in self.evaluates_at:
                yield "Evaluating"
                yield from (line(batch, seconds / 5, step) for batch in range(rng.choice([2, 3, 5])))
        if self.dies_at is not None:
            yield from TRACEBACK

    def printed(self, seconds, rng):
        """Its output comes through a buffer of any size."""
        data = "".join(f"{line}\n" for line in self.lines(seconds, rng)).encode()
        size = rng.choice([7, 50, 400, 8192])
        return Printed([data[at : at + size] for at in range(0, len(data), size)], int(self.dies_at is not None))


@pytest.mark.parametrize("seed", range(60))
def test_the_live_count_is_the_count_from_the_file_and_is_right(tmp_path, seed):
    rng = random.Random(seed)
    trainer = Trainer.drawn(rng)
    chunks = trainer.printed(1.0, rng).chunks
    reporter, events = reporter_for(step_pattern=PATTERN, steps=STEPS), []
    for chunk in chunks:
        reporter.feed(chunk)
        events += reporter.events(0)
    (tmp_path / "rank-0.log").write_bytes(b"".join(chunks))
    [rank] = read_run([tmp_path], step_pattern=PATTERN, one_run=True, planned=STEPS).ranks
    assert [event for event in events if isinstance(event, Progress)][-1].count == rank.count
    assert rank.count.made == len(rank.steps) == (trainer.dies_at or STEPS)


@pytest.mark.parametrize("seed", range(16))
def test_a_sweep_and_compare_give_one_verdict(tmp_path, capsys, seed):
    def verdict(*argv):
        capsys.readouterr()
        assert main([*map(str, argv), "--format=json"]) == 0
        return json.loads(capsys.readouterr().out)["rows"][0]["verdict"]

    def compare(cell, *flags):
        return verdict(
            "compare", "--baseline", *sorted(cell.glob("*-a")), "--candidate", *sorted(cell.glob("*-b")), *flags
        )

    rng = random.Random(seed)
    candidate = Trainer.drawn(rng)
    trainers = {"1": candidate._replace(dies_at=None), "1.5": candidate}
    sweep = {
        "arms": {"a": {"env": {"T": "1"}}, "b": {"env": {"T": "1.5"}}},
        "workload": {"command": ["train"], "steps": STEPS, "step_pattern": PATTERN},
        "cells": [{"nodes": 1}],
        "pairs": 2,
    }
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    out = tmp_path / "out"
    run_in_process(tmp_path / "sweep.yaml", out, lambda env, _: trainers[env["T"]].printed(float(env["T"]), rng))
    died_early = candidate.dies_at not in (None, STEPS)
    runs = read_folder(out).cells[0].runs
    assert {(run.arm, run.status) for run in runs} == {("a", "ok"), ("b", "failed" if died_early else "ok")}
    [cell] = out.glob("cells/*")
    logs_alone = shutil.copytree(cell, tmp_path / "copy", ignore=shutil.ignore_patterns("*.json"))
    expected = verdict("report", out)
    assert (expected == "invalid") == died_early or candidate.dies_at == STEPS
    assert compare(cell) == compare(logs_alone, "--step-pattern", PATTERN) == expected


@pytest.mark.parametrize(("between", "code", "status"), [("", -11, "failed"), ("", 0, "ok"), ("Epoch 1", -11, "ok")])
def test_step_numbers_that_start_over_unexplained_need_a_clean_exit(lab, between, code, status):
    """The last 8 lines may be an evaluation's, so that the crash came at step 12 of 20."""
    lines = [step_line(number, 1 + at / 100) for at, number in enumerate([*range(12), *range(8)])]
    printed = prints("Epoch 0" if between else "", *lines[:12], between, *lines[12:], code=code)
    lab.write(nodes=1, pairs=1, workload={"command": ["train"], "steps": 20})
    run_in_process(lab.sweep, lab.out, lambda env, rank: printed)
    assert lab.runs()[0].status == status


@pytest.mark.parametrize(("peer_code", "late_cause"), [(0, None), (-11, "unknown")])
def test_a_peer_that_is_missed_after_the_last_step_is_a_fault_only_if_it_crashed(tmp_path, peer_code, late_cause):
    steps = [f"completed step: {step}, seconds: 1.000, loss: 2.500" for step in range(5)]
    (tmp_path / "rank-0.log").write_text("\n".join([*steps, LOST, ""]))
    (tmp_path / "rank-1.log").write_text("\n".join([*steps, ""]))
    reading = read_run([tmp_path], one_run=True, planned=5)
    assert blame(reading.errors, failed=True).cause == "peer-lost"
    fault = judge_run(reading, Required(steps=5), Ending("exited", exit_codes={0: 0, 1: peer_code}))
    assert (fault and fault.cause) == late_cause


@pytest.mark.parametrize("kind", ["exited", "crash"])
@pytest.mark.parametrize(
    ("numbers", "codes", "end", "status"),
    [
        (range(0, 50, 10), [-11], [], "failed"),
        ([*range(30), *range(20)], [1], [], "failed"),
        (range(50), [-11], [], "ok"),
        (range(0, 50, 10), [0, -11], [], "ok"),
        (range(0, 50, 10), [0, 1], TRACEBACK, "failed"),
    ],
)
def test_the_judge_goes_by_the_exit_codes_whoever_ended_the_run(tmp_path, kind, numbers, codes, end, status):
    for rank, code in enumerate(codes):
        lines = [step_line(number, 1 + at / 100) for at, number in enumerate(numbers)]
        (tmp_path / f"rank-{rank}.log").write_text("\n".join([*lines, *(end if code else []), ""]))
    reading = read_run([tmp_path], one_run=True, planned=50)
    fault = judge_run(reading, Required(steps=50), Ending(kind, exit_codes=dict(enumerate(codes))))
    assert fault.status == status
    assert fault.rank == len(codes) - 1 or kind == "crash"


@pytest.mark.parametrize("batches", [5, 50])
@pytest.mark.parametrize("heading", ["", "Epoch 0"])
@pytest.mark.parametrize(("made", "status"), [(STEPS, "ok"), (12, "failed")])
def test_an_evaluation_before_the_training_is_not_its_steps(lab, batches, heading, made, status):
    evaluation = [f"step {number} took 0.2{number % 7} s, loss 5.0" for number in range(batches)]
    training = [f"step {number} took 1.0{number % 7} s, loss 4.0" for number in range(made)]
    printed = prints("Validating", *evaluation, heading, *training, code=int(made < STEPS))
    lab.write(nodes=1, pairs=1, workload={"command": ["train"], "steps": STEPS, "step_pattern": PATTERN})
    run_in_process(lab.sweep, lab.out, lambda env, rank: printed)
    run = lab.runs()[0]
    assert (run.status, run.restarted, [step.loss for step in run.ranks[0].steps]) == (status, False, [4.0] * made)


@pytest.mark.parametrize(
    ("heading", "later", "made"), [("Epoch 1", range(8), 28), ("", range(15, 28), 28), ("Epoch 1", [0], 21)]
)
def test_training_that_slows_down_after_a_word_of_evaluation_keeps_its_first_steps(tmp_path, heading, later, made):
    lines = ["evaluation: off", "Epoch 0", *(f"step {number} took 1.0 s, loss 4.0" for number in range(20)), heading]
    lines += [f"step {number} took 2.0 s, loss 4.0" for number in later]
    (tmp_path / "rank-0.log").write_text("\n".join([*lines, ""]))
    assert len(read_run([tmp_path], step_pattern=PATTERN).steps) == made


@pytest.mark.parametrize(("end", "notes"), [([], 1), (TRACEBACK, 0)])
def test_a_silent_ranks_error_gets_no_note_beside_the_crash_that_explains_it(tmp_path, end, notes):
    (tmp_path / "rank-0.log").write_text("\n".join([*map(step_line, range(5)), *end, ""]))
    (tmp_path / "rank-1.log").write_text(f"{LOST}\n")
    reading = read_run([tmp_path], one_run=True, planned=5)
    assert len(passed_errors(reading, Ending("exited", exit_codes={0: 0, 1: 0}))) == notes
