"""The agent's view of a log that is still being written."""

import subprocess
import sys

from rcclab import protocol as p
from support.clock import reporter_for
from support.logs import maxtext, table_row, titan

STUCK = "[id=6] This thread has been waiting for `[1] [rank={}] {}` for 10 seconds and may be stuck. Expected 8"
UNSTUCK = "[id=6] This thread is unstuck waiting for `[1] [rank={}] Initialize clique: devices=8` after 32.9s."


def told(reporter, chunk):
    reporter.feed(chunk)
    return [event for event in reporter.events(0) if not isinstance(event, p.Output)]


def feed(*lines, **options):
    return told(reporter_for(**options), "".join(f"{line}\n" for line in lines).encode())


def steps(events):
    return [(event.count.last, event.seconds) for event in events]


def test_step_is_reported_once_its_line_is_whole():
    reporter, line = reporter_for(), maxtext(3).encode()
    assert told(reporter, line[:30]) == []
    assert steps(told(reporter, line[30:] + b"\n" + maxtext(4).encode())) == [(3, 3.083)]
    reporter.log.close()
    assert steps(told(reporter, b"")) == [(4, 3.083)]


def test_steps_rows_and_the_first_marker_are_progress():
    reporter, lines = reporter_for(success_markers=("PASSED",)), [titan(1), table_row(1024, 30.0), "PASSED", "PASSED"]
    events = [told(reporter, f"{line}\n".encode()) for line in lines]
    assert [[event.marker for event in each] for each in events] == [[False], [False], [True], []]


def test_a_nan_loss_is_reported_with_its_line():
    _, trouble = feed(maxtext(2, loss="nan"))
    assert (trouble.cause, "loss: nan" in trouble.text) == ("nan-loss", True)


def test_own_pattern():
    assert steps(feed("it 4 250ms", step_pattern=r"it (?P<step>\d+) (?P<ms>\d+)ms")) == [(4, 0.25)]


def test_clique_waits_pair_with_their_own_all_clear():
    clique = "Initialize clique: devices=8"
    first, second, cleared, unnamed = feed(
        STUCK.format(1, clique) + STUCK.format(2, clique) + "x" * 500,
        STUCK.format(3, "first call to collective operation"),
        UNSTUCK.format(2),
        "Thread is unstuck! Warning above was a false-positive.",
    )
    assert (type(first), type(second), type(cleared)) == (p.Stuck, p.Stuck, p.Unstuck)
    assert first.key != second.key == cleared.key
    assert unnamed == p.Unstuck(0, None)
    assert len(first.line) == 300


def test_a_wait_that_a_step_follows_is_over():
    assert steps(feed(STUCK.format(1, "Initialize clique"), maxtext(0))) == [(0, 3.083)]


def test_steps_inside_an_endless_line_are_each_seen_once():
    text = b"".join(b"." * (5000 + 997 * step) + maxtext(step).encode() + b" " for step in range(60))
    reporter = reporter_for()
    events = [event for at in range(0, len(text), 4096) for event in told(reporter, text[at : at + 4096])]
    assert events[-1].count.made > 50
    reporter.log.close()
    [printed] = reporter.log.reading().printed
    assert [(step.step, step.seconds) for step in printed.steps] == [(step, 3.083) for step in range(60)]


def test_no_heavy_library_is_imported():
    code = "import sys, rcclab_analysis.runs.summary;print(*{'numpy', 'pandas', 'scipy', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
