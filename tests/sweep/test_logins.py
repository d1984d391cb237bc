"""A password in an address reaches no plan, dry run or error, wherever it was typed."""

import os
from unittest import mock

import msgspec
import pytest

from rcclab.control.dry_run import dry_run
from rcclab.host import logins


@pytest.fixture(autouse=True)
def _own_environment():
    with mock.patch.dict(os.environ):
        yield


def test_passwords_are_kept_out_of_the_plan_and_can_be_put_back(sweep, tmp_path):
    (tmp_path / "site.yaml").write_text("build: {proxy: 'http://me:hunter2-a@proxy.example:3128'}\n")
    loaded = sweep(
        "cluster: site.yaml",
        "arms: {a: , b: {overlay: {commit: c, repo: 'https://hunter2-b@git.example/r.git'}}}",
        "workload: {command: [t, '--data=https://store.example/d?token=hunter2-c']}",
        overrides=["env.INDEX=https://me:hunter2-d@index.example/simple"],
    )
    said = [msgspec.json.encode(loaded).decode(), *dry_run(loaded), *dry_run(loaded, full=True)]
    assert "hunter2" not in "".join(said)
    launch = loaded.launch
    assert logins.reveal(launch.arms[1].recipe.repo) == "https://hunter2-b@git.example/r.git"
    assert logins.reveal(launch.cells[0].programs[0].env["INDEX"]) == "https://me:hunter2-d@index.example/simple"
    assert launch.login_files == (str(tmp_path / "s.yaml"), str(tmp_path / "site.yaml"))


def test_no_error_shows_one(refusal):
    assert "hunter2" not in refusal("pairs: https://me:hunter2@host.example/")
    assert "hunter2" not in refusal(overrides=["https://me:hunter2@host.example/"])


def test_an_address_without_one_stays_as_typed(sweep):
    loaded = sweep("image: repo/i@sha256:0123", "env: {A: 'ssh://git@host/r', B: 'git@host:r.git'}")
    assert "RCCLAB_LOGIN" not in msgspec.json.encode(loaded).decode()
    assert loaded.launch.login_files == ()
