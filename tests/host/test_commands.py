import pytest

from rcclab.host import commands


def test_output_and_failure():
    assert commands.output(["printf", "caf\\303\\251 \\377"]) == "café \ufffd"
    assert commands.attempt(["cat"], stdin="text").stdout == "text"
    assert commands.attempt(["sh", "-c", "exit 3"]).returncode == 3
    with pytest.raises(commands.CommandError, match="`sh -c` failed: no luck"):
        commands.output(["sh", "-c", "echo no luck >&2; exit 1"])


def test_a_command_that_is_missing_or_hangs():
    with pytest.raises(commands.CommandNotFoundError, match="cannot run no-such-program"):
        commands.output(["no-such-program"])
    with pytest.raises(commands.CommandTimeoutError, match=r"within 0\.1 s"):
        commands.output(["sleep", "100"], timeout=0.1)
