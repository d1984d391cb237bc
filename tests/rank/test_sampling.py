import subprocess
import sys
import time

import pytest

from rcclab.host.processes import ProcessReader, family
from rcclab.rank.sampling import Sampler


@pytest.fixture
def spinner():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        yield process
        process.kill()


def test_a_sample_right_after_another_still_sees_the_work(spinner):
    sampler = Sampler(0, ProcessReader(lambda argv, seconds: None))
    sampler.sample(family(spinner.pid))
    time.sleep(1)
    processes = family(spinner.pid)  # Read once, as when no tick falls between the routine sample and the evidence's.
    assert [sampler.sample(processes).busy for _ in range(3)] == [True] * 3

    time.sleep(1)
    assert not sampler.sample(processes).busy
