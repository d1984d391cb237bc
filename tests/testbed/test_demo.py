"""The demo's errors when the machine lacks something. tests/acceptance runs the demo itself."""

import sys

import pytest

from rcclab.cli import main
from support.needs import need


@pytest.mark.parametrize(
    ("env", "code", "message"),
    [
        ({"PATH": "/nonexistent", "CC": ""}, 2, "no C compiler"),
        ({"CC": "no-such-cc"}, 2, "CC names no-such-cc"),
        ({"CC": "cc -nostdinc"}, 1, "libc6-dev"),
    ],
)
def test_without_a_working_compiler(monkeypatch, capsys, tmp_path, env, code, message):
    need("jax", "cc")
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    assert main(["demo", "--out", str(tmp_path / "out")]) == code
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_without_jax(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "jax", None)
    assert main(["demo"]) == 2
    assert "pip install jax" in capsys.readouterr().err


def test_an_out_folder_with_files_is_refused_and_left_alone(capsys, tmp_path):
    need("jax", "cc")
    (tmp_path / "mine").write_text("kept")
    assert main(["demo", "--out", str(tmp_path)]) == 2
    assert str(tmp_path) in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]
