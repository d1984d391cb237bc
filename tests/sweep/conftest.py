import pytest

from rcclab.sweep import load
from rcclab_analysis.errors import InputError

REQUIRED = {
    "arms": "arms: {A: {env: {ARM: a}}, B: {env: {ARM: b}}}",
    "workload": "workload: {command: [train]}",
    "cells": "cells: [{nodes: 2}]",
}


@pytest.fixture
def sweep(tmp_path):
    """Load a sweep from its lines. The required keys that they lack are added at the end."""

    def make(*lines, **options):
        missing = [line for key, line in REQUIRED.items() if not any(own.startswith(f"{key}:") for own in lines)]
        (tmp_path / "s.yaml").write_text("\n".join([*lines, *missing]) + "\n", encoding="utf-8")
        return load(tmp_path / "s.yaml", **options)

    return make


@pytest.fixture
def program(sweep):
    """Return what the first arm runs in the first cell."""
    return lambda *lines, **options: sweep(*lines, **options).launch.cells[0].programs[0]


@pytest.fixture
def refusal(sweep, tmp_path):
    """Return the message with which a sweep is refused, less the folder's name."""

    def refuse(*lines, **options):
        with pytest.raises(InputError) as caught:
            sweep(*lines, **options)
        return str(caught.value).replace(f"{tmp_path}/", "")

    return refuse
