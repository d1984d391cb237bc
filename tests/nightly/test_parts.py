"""The schedule, the series' digest, the lock, the cron entries, and the env file."""

import os
import threading
import time
from datetime import date
from pathlib import Path

import pytest
from msgspec.structs import replace

from rcclab.host.lock import BusyError, holding
from rcclab.host.shipped import shipped
from rcclab.launch import SlurmOptions
from rcclab.nightly import cron
from rcclab.nightly.digests import planned_digest
from rcclab.nightly.due import tonights_sweep, with_history
from rcclab.nightly.env_file import read_env_file
from rcclab.nightly.points import night_points
from rcclab.nightly.summary import summary
from rcclab.overlay.builds import pin_arms
from rcclab.sweep import load
from rcclab_analysis.errors import InputError
from rcclab_analysis.hangs.answer import explain_hang
from rcclab_analysis.history.records import Side
from rcclab_analysis.report.build import build_report
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.reading import CellResults, Recorded
from rcclab_analysis.results.records import Build, CellRecord
from support.hangs import BLOCK, LOADER, ranks
from support.nights import make_night
from support.standin import Repository
from support.sweeps import make_run

SUNDAY, MONDAY, SATURDAY = date(2026, 3, 8), date(2026, 3, 9), date(2026, 3, 7)


@pytest.fixture
def sweep(tmp_path):
    (tmp_path / "sweep.yaml").write_text(
        f"arms: {{base: {{overlay: {{commit: {'a' * 40}}}}}, tip: {{overlay: {{commit: {'b' * 40}}}}}}}\n"
        "workload: {command: [train], steps: 50}\n"
        "cells: [{name: big, nodes: 4, gate: {every: sunday}}, {name: small, nodes: 2}]\n"
    )
    return lambda *overrides: load(tmp_path / "sweep.yaml", overrides=overrides)


@pytest.mark.parametrize(
    ("today", "last_night", "cells"),
    [(SUNDAY, SATURDAY, 2), (MONDAY, SUNDAY, 1), (MONDAY, SATURDAY, 2), (MONDAY, None, 1), (SUNDAY, None, 2)],
)
def test_a_weekly_cell_runs_on_its_day_or_is_made_up_for(sweep, today, last_night, cells):
    tonight = tonights_sweep(sweep(), today, last_night).sweep
    assert [cell.name for cell in tonight.plan.cells] == ["big", "small"][-cells:]
    assert [cell.index for cell in tonight.plan.cells] == list(range(cells))
    assert (tonight.plan.gate_rows, len(tonight.launch.cells), tonight.plan.same_library) == (cells, cells, False)


def test_one_commit_built_two_ways_must_still_differ(sweep):
    same = f"arms.tip.overlay.commit={'a' * 40}"
    assert not tonights_sweep(sweep(same, "arms.tip.overlay.cmake=-DX=1"), MONDAY, None).sweep.plan.same_library
    assert tonights_sweep(sweep(same, "arms.tip.env.X=1"), MONDAY, None).sweep.plan.same_library


def test_a_series_goes_by_the_baseline_and_the_cell_and_not_by_the_candidates_commit(sweep):
    def setup(*overrides, baseline="one"):
        loaded = sweep(*overrides)
        cells = tuple(CellResults(cell=cell) for cell in loaded.plan.cells)
        recorded = Recorded(plan=replace(loaded.plan, gate_rows=2), cells=cells, builds={"base": Build(key=baseline)})
        return next(night_points(build_report(recorded), loaded.launch)).setup

    assert setup() == setup(f"arms.tip.overlay.commit={'c' * 40}", "pairs=9", "gate.threshold=5%", "time=3h")
    changed = [setup(), setup(baseline="two"), setup("env.X=1"), setup("workload.steps=60")]
    assert len({*changed, setup("arms.tip.overlay.cmake=-DX=1")}) == 5


def test_a_holder_on_another_machine_blocks_until_it_falls_silent(tmp_path):
    card, claim = tmp_path / ".lease", tmp_path / ".lease^^login2^^7^^1"
    claim.write_text(str(claim))
    card.hardlink_to(claim)
    os.utime(card, (time.time() + 600,) * 2)
    (tmp_path / ".lasting").touch()
    with pytest.raises(BusyError, match="process 7 on login2"), holding(tmp_path):
        pass
    os.utime(card, (time.time() - 100,) * 2)
    with holding(tmp_path):
        assert f"^^{os.getpid()}^^" in card.read_text()
    assert [file.name for file in tmp_path.iterdir()] == [".lock"]


def test_a_start_waits_for_a_collector(tmp_path):
    held, order = threading.Event(), []

    def collect():
        with holding(tmp_path, brief=True):
            held.set()
            time.sleep(0.5)
            order.append("collect")

    threading.Thread(target=collect).start()
    held.wait()
    with holding(tmp_path):
        assert order == ["collect"]


def test_the_shipped_entries_are_what_the_command_prints():
    env = {"PATH": "/opt/slurm/bin:/usr/bin:/bin"}
    command = ["/home/me/venv/bin/python", "-P", "-m", "rcclab", "nightly", "/home/me/nightly/sweep.yaml"]
    command += ["--history=/home/me/nightly/history", "--keep=30", "--env-file=/home/me/nightly/secrets"]
    both = [*command, "--detach"], [*command, "--collect"]
    printed = {
        "crontab": cron.crontab(env, command, None),
        "crontab-detached": cron.crontab(env, *both),
        "scrontab": cron.scrontab(env, *both, SlurmOptions(), Path("/home/me/nightly/history/scrontab.log")),
    }
    for name, text in printed.items():
        assert shipped(f"sbatch/cron/{name}").read_text().endswith(f"\n\n{text}")


@pytest.mark.parametrize("word", ["two\nlines", "a\\%b", "x" * 1000])
def test_what_cron_would_garble_is_refused(word):
    with pytest.raises(InputError, match="in a script"):
        cron.crontab({}, ["rcclab", word], None)


def test_an_env_file_reads_as_people_write_it_and_never_shows_a_value(tmp_path):
    file = tmp_path / "secrets"
    file.write_bytes(b"\xef\xbb\xbf# tokens\r\nexport A='x $y'\r\n\r\nB=a#b=c  # note\r\nC=\"d e\"\r\nD=")
    file.chmod(0o644)
    with pytest.raises(InputError, match="chmod 600"):
        read_env_file(file)
    file.chmod(0o600)
    assert read_env_file(file) == {"A": "x $y", "B": "a#b=c", "C": "d e", "D": ""}
    file.write_text("A=1\nB=$s3cret\n")
    with pytest.raises(InputError, match="secrets:2") as caught:
        read_env_file(file)
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    ("nights", "last", "overrides", "used"),
    [(6, "pass", (), True), (4, "pass", (), False), (6, "undecided", (), False), (6, "pass", ("env.X=1",), False)],
)
def test_history_counts_only_for_a_row_that_passes_and_is_set_up_as_before(sweep, nights, last, overrides, used):
    fields = {"cell": "small", "planned": planned_digest(sweep().launch, sweep().plan.cells[1], 1)}
    history = [
        make_night(day, [day % 2], outcome=last if day == nights - 1 else "pass", **fields) for day in range(nights)
    ]
    history = [replace(night, points=(replace(night.points[0], candidate=Side(arm="tip")),)) for night in history]
    big, small = with_history(sweep(*overrides), history).plan.cells
    assert (big.gate.history, list(small.gate.history)) == ({}, ["tip"] * used)


def test_a_row_that_names_rdma_core_by_a_tag_is_planned_as_it_is_recorded(sweep, tmp_path):
    rdma = Repository(tmp_path / "rdma-core", ".")
    rdma.git("tag", "v63.0")
    typed = sweep("image=base", "overlay.rdma_core='63.0'", f"overlay.rdma_core_repo={rdma.path}")
    tonight = tonights_sweep(typed, MONDAY, None).sweep
    recorded = pin_arms(Folder(tmp_path / "results"), tonight.launch)
    assert planned_digest(tonight.launch, tonight.plan.cells[0], 1) == planned_digest(
        recorded, tonight.plan.cells[0], 1
    )


def test_the_nights_message_says_who_held_up_a_run(sweep):
    loaded, hang = sweep(), explain_hang(ranks(BLOCK, LOADER))
    runs = (make_run(1, "base", 1), make_run(2, "tip", 1, status="failed", cause="step-stall", hang=hang, final=True))
    cells = tuple(CellResults(cell=cell, runs=runs, record=CellRecord(state="failed")) for cell in loaded.plan.cells)
    points = night_points(build_report(Recorded(plan=replace(loaded.plan, gate_rows=2), cells=cells)), loaded.launch)
    message = summary(replace(make_night(0, []), points=tuple(points)), Path("results"))
    assert "In tip: Rank 1 (n2) holds up the run. It is at train.py:57 in load_batch." in message
