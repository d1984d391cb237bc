import json

import pytest

from rcclab.cli import main


@pytest.fixture
def explain(capsys):
    """Run `rcclab explain --json`, and return its one row."""

    def run(*words):
        assert main(["explain", "--json", *map(str, words)]) == 0
        (row,) = json.loads(capsys.readouterr().out)["rows"]
        return row

    return run


@pytest.fixture
def refusal(capsys):
    """Run `rcclab explain` on bad input, and return its error."""

    def run(*words):
        assert main(["explain", *map(str, words)]) == 2
        return capsys.readouterr().err

    return run
