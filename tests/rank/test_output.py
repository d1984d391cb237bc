import subprocess
import sys

import pytest

from rcclab.protocol import Output, Progress, Stuck, Unstuck
from rcclab_analysis.logs.count import Count
from support.clock import reporter_for

TAIL = (
    "for 10 seconds and may be stuck. Expected 8 threads to join the rendezvous, but not all of them arrived on time."
)


def events(text):
    reporter = reporter_for()
    reporter.feed(text.encode())
    return [event for event in reporter.events(0) if not isinstance(event, Output)]


def test_a_flood_of_steps_makes_one_event():
    assert events("".join(f"completed step: {n}, seconds: 0.001, loss: 1\n" for n in range(5000))) == [
        Progress(0, Count(5000, last=4999, lines=5000, attempted=5000), lines=5000, seconds=0.001, arrival=(5000, 0))
    ]


@pytest.mark.parametrize(
    "name",
    [
        "initialize clique for rank 6; clique=devices=[0,1]; stream=0; run_id=7",
        "[1] [rank=1] [run_id=2] Acquire clique: devices=8:[0,1]",
        "[1] [rank=1] [run_id=2] Initialize clique: devices=1024:[" + "1023," * 1024 + "]",
    ],
    ids=["2024", "acquire", "long"],
)
def test_a_clique_wait_is_paired_with_its_own_unstuck_in_a_short_event(name):
    stuck, unstuck = events(
        f"E rendezvous.cc:38] This thread has been waiting for `{name}` {TAIL}\n"
        f"E rendezvous.cc:130] This thread is unstuck waiting for `{name}` after 32.9s.\n"
    )
    assert (type(stuck), unstuck) == (Stuck, Unstuck(0, stuck.key))
    assert len(repr(stuck)) < 500


def test_the_agent_imports_nothing_heavy():
    code = "import sys, rcclab.rank.agent, rcclab.runtimes.docker, rcclab.overlay.images; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "rcclab_analysis.runs.rank_log" in loaded
    assert not {"numpy", "pandas", "scipy", "matplotlib", "submitit", "yaml", "rich"} & set(loaded)
