"""From the traces of two arms to the reason, and to what the traces cannot show."""

import pytest

from rcclab.cli import main
from support.traces import collective, job_events, kernel, write_job, write_kineto


@pytest.fixture
def compared(explain, tmp_path):
    def run(baseline, candidate, **both):
        folders = [write_job(tmp_path / name, **both, **shape) for name, shape in (("a", baseline), ("b", candidate))]
        return explain("--baseline", folders[0], "--candidate", folders[1])

    return run


CHANGES = [
    ({"transfer": 9}, "communication", None),
    ({"compute": 15}, "compute", None),
    ({"idle": 7}, "idle", None),
    ({"late": {1: 5}}, "straggler", 1),
    ({"slow": {0: 5}}, "straggler", 0),
]


@pytest.mark.parametrize("world", [2, 5])
@pytest.mark.parametrize("direction", [1, -1], ids=["slower", "faster"])
@pytest.mark.parametrize(("change", "reason", "straggler"), CHANGES)
def test_each_change_gets_its_reason_and_size(compared, world, direction, change, reason, straggler):
    row = compared(*[{}, change][::direction], world=world)
    assert (row["reason"], row["notes"]) == (reason, [])
    assert row["reason_seconds"] == pytest.approx(direction * 0.005) == row["delta_seconds"]
    assert [arm["straggler"] for arm in row["arms"]] == [None, straggler][::direction]
    assert f"is {'slower' if direction > 0 else 'faster'} because of" in row["summary"]
    assert "hides" not in row["summary"]
    assert (f"rank {straggler}" in row["summary"]) == (straggler is not None)


@pytest.mark.parametrize(("transfer", "reason"), [(4, None), (4.3, None), (4.4, "communication")])
def test_a_change_within_two_percent_has_no_reason(compared, transfer, reason):
    assert compared({}, {"transfer": transfer})["reason"] == reason


def test_traces_of_unequal_length_are_compared_by_the_step(compared):
    row = compared({"steps": 2}, {"steps": 5})
    assert (row["reason"], [arm["steps"] for arm in row["arms"]]) == (None, [2, 5])


def test_transfer_and_wait_of_a_late_rank(explain, tmp_path):
    (arm,) = explain(write_job(tmp_path, late={2: 5}))["arms"]
    assert [rank["transfer_seconds"] for rank in arm["ranks"]] == pytest.approx([0.012] * 4)
    assert [rank["wait_seconds"] for rank in arm["ranks"]] == pytest.approx([0.015, 0.015, 0, 0.015])
    assert arm["collectives"] == [{"kind": "allreduce", "bytes": 4000, "calls": 3, "seconds": pytest.approx(0.012)}]


def test_slower_transfer_that_compute_hides_is_not_the_reason(explain, tmp_path):
    for arm, compute, transfer in (("a", 20, 2), ("b", 24, 15)):
        for rank in (0, 1):
            write_kineto(tmp_path / arm / f"{rank}.json", [kernel(0, compute), collective(1, transfer)], rank, 2)
    row = explain("--baseline", tmp_path / "a", "--candidate", tmp_path / "b")
    assert row["reason"] == "compute"
    assert "do not mark their steps" in row["notes"][0]


@pytest.mark.parametrize("late", [0, 3], ids=["even", "one-rank-late-in-both-arms"])
def test_lost_overlap_is_communication_and_blames_no_rank(explain, tmp_path, late):
    for arm, start in (("overlapped", 5), ("serial", 20)):
        for rank in range(3):
            own = late * (rank == 1)
            events = [kernel(0, 20 + own), collective(start + own, 10 + late - own)]
            write_kineto(tmp_path / arm / f"{rank}.json", events, rank, 3)
    slower = explain("--baseline", tmp_path / "overlapped", "--candidate", tmp_path / "serial")
    faster = explain("--baseline", tmp_path / "serial", "--candidate", tmp_path / "overlapped")
    assert (slower["reason"], faster["reason"]) == ("communication", "communication")
    assert "that compute no longer hides" in slower["summary"]
    assert "that compute now hides" in faster["summary"]


def test_unmarked_traces_of_unequal_work_have_no_reason(explain, tmp_path):
    short = write_kineto(tmp_path / "a.json", [collective(0, 1)])
    long = write_kineto(tmp_path / "b.json", [collective(0, 1), collective(1, 1)])
    assert explain("--baseline", short, "--candidate", long)["reason"] is None


def test_with_the_late_rank_missing_the_library_is_not_blamed_outright(compared):
    row = compared({}, {"late": {3: 5}}, ranks=[0, 1, 2])
    assert "or of waiting" in row["summary"]
    assert "3 of 4 ranks" in row["notes"][0]
    assert row["arms"][1]["straggler"] is None


def test_one_rank_has_no_wait(explain, tmp_path):
    (rank,) = explain(write_job(tmp_path, ranks=[2]))["arms"][0]["ranks"]
    assert (rank["rank"], rank["transfer_seconds"], rank["wait_seconds"]) == (2, pytest.approx(0.012), None)


@pytest.mark.parametrize("lost", [1, 3])
def test_unequal_counts_are_said_and_blame_neither_a_rank_nor_the_library(explain, tmp_path, lost):
    write_job(tmp_path / "a")
    write_job(tmp_path / "b", ranks=[1, 2, 3], late={3: 5})
    events = job_events(0, late={3: 5})
    for one in [one for one in events if "Collective name" in one["args"]][:lost]:
        one["cat"] = "cpu_op"
    write_kineto(tmp_path / "b/0.json", events, 0, 4)
    row = explain("--baseline", tmp_path / "a", "--candidate", tmp_path / "b")
    assert f"counts of collectives differ (allreduce from {3 - lost} to 3)" in row["notes"][0]
    assert row["arms"][1]["straggler"] is None
    assert row["reason"] == "straggler"


def test_collectives_are_matched_within_their_group_and_sends_count_whole(explain, tmp_path):
    for rank, length in enumerate([1, 2, 7, 8]):
        own = [collective(0, length, group=str(rank // 2), size=2), collective(10, rank + 1, "send", group="9")]
        write_kineto(tmp_path / f"{rank}.json", own, rank, 4)
    row = explain(tmp_path)
    assert [rank["transfer_seconds"] for rank in row["arms"][0]["ranks"]] == pytest.approx([0.002, 0.003, 0.010, 0.011])
    assert [note[:18] for note in row["notes"]] == ["Sends and receives"]


def test_the_text_opens_with_the_reason_and_lists_the_largest_change_first(tmp_path, capsys):
    for arm, small in (("a", 1), ("b", 6)):
        for rank in (0, 1):
            events = [collective(0, 50, elements=10**6), collective(50, small, "broadcast\x1b[2J", elements=2)]
            write_kineto(tmp_path / arm / f"{rank}.json", events, rank, 2)
    assert main(["explain", "--baseline", str(tmp_path / "a"), "--candidate", str(tmp_path / "b")]) == 0
    text = capsys.readouterr().out
    assert text.startswith("candidate is slower because of communication. That accounts for 100 % of the change")
    assert text.index("broadcast") < text.index("allreduce")
    assert ("  Device  " in text, "Rank" in text) == (True, False)
    assert "\x1b" not in text
