import pytest

from support.hardware import Hardware
from support.lab import Lab


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


@pytest.fixture
def hardware(tmp_path, monkeypatch):
    return Hardware(tmp_path, monkeypatch)
