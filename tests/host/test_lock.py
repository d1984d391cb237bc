import errno
import fcntl
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rcclab.host.lock import holding


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EINVAL, 524])
def test_holders_take_turns_on_a_file_system_without_flock(tmp_path, monkeypatch, number):
    def flock(*_):
        raise OSError(number, "no flock here")

    def count_one(_):
        with holding(tmp_path, brief=True):
            seen = counts[-1]
            time.sleep(0.01)
            counts.append(seen + 1)

    monkeypatch.setattr(fcntl, "flock", flock)
    counts = [0]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count_one, range(4)))
    assert counts == [0, 1, 2, 3, 4]
