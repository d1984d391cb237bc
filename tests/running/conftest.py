import pytest

from support.lab import Lab


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)
