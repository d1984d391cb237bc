"""Loose logs must be separate runs of the same work."""

import json
import random

import pytest

from rcclab.cli import main
from support.logs import maxtext, write


def run(seconds, seed, edit=lambda line, step: line):
    noise = random.Random(seed)
    return [edit(maxtext(step, seconds * noise.gauss(1, 0.002)), step) for step in range(30)]


@pytest.fixture
def compare(tmp_path, capsys):
    def row(baseline, candidate=None, *flags, name="{side}{number}.log"):
        argv = ["compare", "--format=json", *flags]
        for side, logs in (("baseline", baseline), ("candidate", candidate or [run(5, seed) for seed in (7, 8, 9)])):
            paths = [tmp_path / name.format(side=side, number=number) for number in range(len(logs))]
            for path in paths:
                path.parent.mkdir(parents=True, exist_ok=True)
            argv += [f"--{side}", *(str(write(path, lines)) for path, lines in zip(paths, logs, strict=True))]
        assert main(argv) == 0
        (found,) = json.loads(capsys.readouterr().out)["rows"]
        return found["verdict"], found["pairs"], " ".join(found["notes"])

    return row


def test_separate_runs_get_a_verdict_and_no_note(compare):
    assert compare([run(4, seed) for seed in range(3)]) == ("slower", 3, "")


def test_copies_of_one_log_count_once(compare):
    verdict, pairs, notes = compare([run(4, 0), run(4, 0), run(4, 0)[:25]])
    assert (verdict, pairs, "a copy of that log" in notes) == ("undecided", 1, True)


@pytest.mark.parametrize(
    "name", ["{side}-rank{number}.log", "{side}/rank-{number}/info.log", "{side}_node_{number}.out"]
)
def test_rank_files_are_one_run(compare, name):
    verdict, pairs, notes = compare([run(4, seed) for seed in range(3)], name=name)
    assert (verdict, pairs, "the ranks of one run" in notes) == ("undecided", 1, True)


@pytest.mark.parametrize(("hours", "pairs"), [((10, 10, 10), 1), ((10, 11, 12), 3)])
def test_logs_with_the_same_time_stamps_are_one_run(compare, hours, pairs):
    def stamped(hour):
        return lambda line, step: f"I0105 {hour}:{step:02d}:00.000000 7 train.py:1] {line}"

    assert compare([run(4, seed, stamped(hour)) for seed, hour in enumerate(hours)])[1] == pairs


def test_run_far_from_its_arm_is_pointed_out(compare):
    _, pairs, notes = compare([run(4, 0), run(4.4, 1), run(4, 2)])
    assert (pairs, notes.count("is far from"), "baseline1.log is far from" in notes) == (3, 1, True)
    noisy = [[run(seconds * factor, seconds + at) for at, factor in enumerate((1, 1.04, 0.95))] for seconds in (4, 9)]
    assert "is far from" not in compare(*noisy)[2]


@pytest.mark.parametrize(
    ("fact", "edit"),
    [
        ("tokens a step", lambda size: lambda line, step: line.replace("196608", str(1000 * size))),
        ("tokens a step", lambda size: lambda line, step: line.replace("196608", str(1000 * size + step))),
        ("ranks", lambda size: lambda line, step: f"n1:1:1 [0] NCCL INFO comm 0x1 rank 0 nranks {size} - x\n{line}"),
    ],
)
def test_unlike_work_is_invalid_unless_allowed(compare, fact, edit):
    def arm(seconds, size):
        return [run(seconds, seconds + seed, edit(size)) for seed in range(3)]

    verdict, _, notes = compare(arm(4, 16), arm(2, 8))
    assert (verdict, fact in notes) == ("invalid", True)
    assert compare(arm(4, 16), arm(2, 8), "--allow", "work-differs")[0] == "faster"
    assert compare(arm(4, 16), arm(2, 16)) == ("faster", 3, "")


def test_diverging_loss_is_invalid_unless_allowed(compare):
    climbing = [run(4, seed, lambda line, step: line.replace("10.374", f"{10 + step:.3f}")) for seed in range(3)]
    assert (compare(climbing)[0], compare(climbing, None, "--allow=loss-differs")[0]) == ("invalid", "slower")
