"""The agent's view of a log that is still being written."""

import subprocess
import sys

from rcclab_analysis.logs.live import LiveScanner, Sign
from support.logs import maxtext, table_row, titan

STUCK = "[id=6] This thread has been waiting for `[1] [rank={}] {}` for 10 seconds and may be stuck. Expected 8"
UNSTUCK = "[id=6] This thread is unstuck waiting for `[1] [rank={}] Initialize clique: devices=8` after 32.9s."


def feed(*lines, **options):
    return LiveScanner(**options).feed("".join(f"{line}\n" for line in lines).encode())


def test_step_is_reported_once_its_line_is_whole():
    scanner, line = LiveScanner(), maxtext(3).encode()
    assert scanner.feed(line[:30]) == []
    assert scanner.feed(line[30:] + b"\n" + maxtext(4).encode()) == [Sign("step", 3, 3.083)]
    assert scanner.close() == [Sign("step", 4, 3.083)]


def test_kinds():
    signs = feed(titan(1), table_row(1024, 30.0), "PASSED", "PASSED", maxtext(2, loss="nan"), markers=["PASSED"])
    assert [sign.kind for sign in signs] == ["step", "transfer", "marker", "step", "nan"]
    assert "loss: nan" in signs[-1].line


def test_own_pattern():
    assert feed("it 4 250ms", step_pattern=r"it (?P<step>\d+) (?P<ms>\d+)ms") == [Sign("step", 4, 0.25)]


def test_clique_waits_pair_with_their_own_all_clear():
    clique = "Initialize clique: devices=8"
    first, second, cleared, unnamed = feed(
        STUCK.format(1, clique) + STUCK.format(2, clique) + "x" * 500,
        STUCK.format(3, "first call to collective operation"),
        UNSTUCK.format(2),
        "Thread is unstuck! Warning above was a false-positive.",
    )
    assert (first.kind, second.kind, cleared.kind) == ("stuck", "stuck", "unstuck")
    assert first.key != second.key == cleared.key
    assert unnamed == Sign("unstuck")
    assert len(first.line) == 300


def test_library_lines_give_one_sign_a_feed_even_across_chunks():
    assert feed(*["n1:1:1 [0] NCCL INFO comm"] * 50) == [Sign("nccl")]
    scanner = LiveScanner()
    assert [scanner.feed(chunk) for chunk in (b"n1 NCCL IN", b"FO", b" comm\n")] == [[], [Sign("nccl")], []]


def test_steps_inside_an_endless_line_are_each_seen_once():
    text = b"".join(b"." * (5000 + 997 * step) + maxtext(step).encode() + b" " for step in range(60))
    scanner = LiveScanner()
    signs = [sign for at in range(0, len(text), 4096) for sign in scanner.feed(text[at : at + 4096])]
    assert len(signs) > 50
    assert signs + scanner.close() == [Sign("step", step, 3.083) for step in range(60)]


def test_no_heavy_library_is_imported():
    code = (
        "import sys, rcclab_analysis.logs.live, rcclab_analysis.logs.summary, rcclab_analysis.diagnosis;"
        "print(*{'numpy', 'pandas', 'scipy', 'rich'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
