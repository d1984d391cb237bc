import csv
import json
import shlex
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from msgspec.structs import replace

import rcclab_analysis
from rcclab.cli import build_parser, main
from rcclab.nightly.points import with_trends
from rcclab.nightly.summary import summary
from rcclab_analysis.history.records import HistoryFolder, append_night
from rcclab_analysis.history.series import split_series
from support.nights import make_night, noisy_nights, write_history

STEP = [0] * 20 + [1] * 10


@pytest.fixture
def history(tmp_path, capsys):
    def run(*flags, expect=0):
        assert main(["history", str(tmp_path), *map(str, flags)]) == expect
        return capsys.readouterr()

    return run


def mentions(nights):
    """Record the nights one by one, and return each one's notes."""
    recorded = []
    for night in nights:
        recorded.append(with_trends(night, recorded))
    return {day: night.notes for day, night in enumerate(recorded) if night.notes}


def test_every_format_gives_the_nights_and_the_change(tmp_path, history):
    name = "=<b>$x$[red]"
    write_history(tmp_path, noisy_nights(STEP, cell=name))
    table = history().out
    assert "the last 14 of 30 nights" in table
    assert "000000000019   000000000020" in table.partition("Change points")[2]
    assert history("--cell", name).out.count(" pass\n") == 30
    (change,) = json.loads(history("--format=json").out)["changes"]
    assert change["after_percent"] - change["before_percent"] == pytest.approx(1, abs=0.25)
    rows = list(csv.DictReader(history("--format=csv").out.splitlines()))
    assert (len(rows), rows[0]["cell"], rows[0]["nodes"]) == (30, f"'{name}", "n1,n2")
    history("-o", tmp_path / "trend.html")
    page = (tmp_path / "trend.html").read_text()
    assert "data:image/svg+xml" in page
    assert "<b>" not in page
    history("-o", tmp_path / "trend.png")
    assert (tmp_path / "trend.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("bad", "opening"),
    [
        (2, "2n (develop) has regressed: 3.0× slower against stock. It began on 2026-03-04, at commit 000000000003."),
        (0, "No regression has been found."),
    ],
)
def test_the_history_opens_with_what_regressed(tmp_path, history, bad, opening):
    nights = [make_night(day, [0.1, -0.1]) for day in range(3)]
    write_history(tmp_path, nights + [make_night(3 + day, [200, 200], outcome="regression") for day in range(bad)])
    assert history().out.startswith(opening)
    history("-o", tmp_path / "trend.html")
    page = (tmp_path / "trend.html").read_text()
    assert page.index(opening) < page.index("<img") < page.index("<table")


def test_a_notebook_gets_frames_and_a_plot(tmp_path):
    write_history(tmp_path, [make_night(0, [], outcome="invalid"), make_night(1, [1, 1]), make_night(2, [3, 3])])
    loaded = rcclab_analysis.load_history(tmp_path)
    assert loaded.nights["delta_percent"].round(6).fillna(-1).tolist() == [-1, 1, 3]
    assert loaded.nights["started"].dt.day.tolist() == [1, 2, 3]
    assert loaded.changes.empty
    ax = loaded.plot(ax=Figure().add_subplot())
    assert ax.collections[1].get_offsets()[:, 1].tolist() == pytest.approx([1, 3])


def test_a_half_written_night_costs_only_itself(tmp_path, history):
    nights = noisy_nights([0] * 3)
    torn = HistoryFolder(write_history(tmp_path, nights)).record(nights[1].id)
    torn.write_bytes(torn.read_bytes()[:90])
    (torn.parent / f".{torn.name}.1234.partial").write_text("{")
    out, err = history("--format=json")
    assert [row["night"] for row in json.loads(out)["nights"]] == [nights[0].id, nights[2].id]
    assert err.count("left out") == 1


def test_a_newer_format_is_refused(tmp_path, history):
    write_history(tmp_path, [make_night(0, [0, 0])])
    (tmp_path / "nights" / "20270101T000000Z.json").write_text('{"format": 2, "points": 7}')
    assert "history format 2, and this rcclab reads up to 1" in history(expect=2).err


def test_a_night_is_never_replaced(tmp_path):
    write_history(tmp_path, [make_night(0, [0, 0])])
    with pytest.raises(rcclab_analysis.InputError, match="never replaced"):
        append_night(HistoryFolder(tmp_path), make_night(0, [5, 5]))


def test_a_folder_that_is_no_history_is_named(history):
    assert "has no night on record" in history(expect=2).err


def test_a_new_baseline_starts_a_series_and_is_no_change_point():
    nights = [*noisy_nights([3] * 10), make_night(10, [], setup="not known", outcome="invalid")]
    nights += [*noisy_nights([3] * 15)[11:], *noisy_nights([0] * 25, setup="two")[15:]]
    assert [(len(series.entries), series.changes) for series in split_series(nights)] == [(15, []), (10, [])]


def test_one_odd_night_is_no_change_point():
    (series,) = split_series(noisy_nights([0] * 10 + [8] + [0] * 10 + [8]))
    assert [stretch.percent for stretch in series.stretches] == pytest.approx([0], abs=0.2)


def test_a_step_is_mentioned_once_with_its_commits():
    ((day, (note,)),) = mentions(noisy_nights(STEP)).items()
    assert day in (21, 22)
    assert "between commits 000000000019 and 000000000020" in note


def test_creep_is_mentioned_before_it_reaches_the_threshold_and_a_gain_is_not():
    assert 10 < min(mentions(noisy_nights([0] * 10 + [0.5 * day / 7 for day in range(28)]))) < 31
    assert not mentions(noisy_nights([-level for level in STEP]))


@pytest.mark.parametrize("baselines", [1, 14])
def test_an_undecided_row_is_mentioned_on_its_third_night_and_then_weekly(baselines):
    outcomes = ["pass" if day == 2 else "undecided" for day in range(14)]
    nights = [make_night(day, [1, 1], outcome=one, setup=str(day % baselines)) for day, one in enumerate(outcomes)]
    assert list(mentions(nights)) == [5, 12]


def test_pruning_takes_only_rcclabs_own_logs_of_recorded_nights(tmp_path, history):
    old, linked, new = nights = noisy_nights([0] * 3)
    folder = HistoryFolder(write_history(tmp_path, nights))
    run = "cells/000-2n/001-A"
    gone = [folder.results(old.id) / name for name in (f"{run}/rank-0.log", f"{run}/output-0/x", "slurm/7_0_0_log.out")]
    stay = [folder.results(old.id) / name for name in (f"{run}/run.json", f"{run}/my.log", "slurm/notes.out")]
    stay += [root / run / "rank-0.log" for root in (folder.results(new.id), folder.results("mine"), tmp_path / "kept")]
    for path in (*gone, *stay):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    folder.results(linked.id).symlink_to(tmp_path / "kept")
    (folder.results(old.id) / "cells/001-link").symlink_to(tmp_path / "kept/cells/000-2n")
    assert "1 night" in history("--prune=1").err
    assert [path.exists() for path in (*gone, *stay)] == [False] * 3 + [True] * 6
    assert len(json.loads(history("--format=json").out)["nights"]) == 3


RERUN = ("rcclab", "submit", "/my sweeps/nightly.yaml", "--local", "--set=time=2h")


def test_a_failing_row_says_since_when_and_how_to_find_the_commit():
    outcomes = ["regression", "pass", "undecided", "broken", "regression", "invalid", "regression"]
    *earlier, tonight = (make_night(day, [3, 3], outcome=outcome) for day, outcome in enumerate(outcomes))
    text = summary(with_trends(replace(tonight, exit_code=1), earlier, RERUN), Path("results"))
    assert "It has failed since 2026-03-04." in text
    assert "It last passed on 2026-03-02, at commit 000000000001." in text
    args = build_parser().parse_args(shlex.split(text.partition("commit: rcclab ")[2].splitlines()[0]))
    assert (args.sweep, args.cell, args.arm, args.good, args.bad) == (RERUN[2], "2n", "develop", f"{1:012}", f"{4:012}")
    assert (args.local, args.set) == (True, ["time=2h"])


def test_a_commit_that_passed_before_is_not_bisected():
    first, second = make_night(0, [0, 0]), make_night(1, [3, 3], outcome="regression")
    second = replace(second, points=(replace(second.points[0], candidate=first.points[0].candidate),))
    assert "same commit" in with_trends(second, [first], RERUN).points[0].leads[-1]
