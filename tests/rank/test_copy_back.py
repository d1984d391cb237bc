import bz2
import errno
import gzip
import io
import lzma
import os
import shutil
import tarfile
import zipfile

import pytest
import zstandard

from rcclab.host import scratch
from rcclab.rank.copy_back import CopyBack
from rcclab_analysis.results.layout import RunFolder

TOKEN = b"made-up-for-this-test"


@pytest.fixture
def copy(tmp_path):
    """Copy files, and return those that arrived and why the others did not."""

    def copy(files, limit=1 << 30, profiled=False, ending=lambda: False):
        folder, run = scratch.make_scratch(str(tmp_path), "o"), RunFolder(tmp_path / "run")
        run.path.mkdir()
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        note = CopyBack(folder, run, 0, ending).copy(limit, profiled=profiled)
        assert {path.name for path in run.path.iterdir()} <= {"output-0", "left-out-0.txt"}
        rows = [line.split("\t") for line in run.left_out(0).read_text().splitlines()] if note else []
        assert bool(note) == run.left_out(0).exists()
        kept = (path for path in run.output(0).rglob("*") if path.is_file())
        return {str(one.relative_to(run.output(0))): one.read_bytes() for one in kept}, {row[0]: row[2] for row in rows}

    return copy


def test_all_but_caches_arrive(copy):
    files = {"a/b/c": b"1", "empty": b"", "kept/.rcclab/x": b"2"}
    assert copy(files | {".rcclab/cache": b"3"}) == (files, {})


@pytest.mark.parametrize(("profiled", "kept"), [(True, {"small", "rank-0.trace.json"}), (False, {"small"})])
def test_small_files_and_a_profiled_runs_traces_are_kept_within_the_limit(copy, profiled, kept):
    files = {"model.ckpt": b"x" * 95, "small": b"x" * 10, "rank-0.trace.json": b"x" * 500}
    arrived, left_out = copy(files, limit=100, profiled=profiled)
    assert (set(arrived), left_out) == (kept, dict.fromkeys(files.keys() - kept, "over `max_output`"))


def test_a_copy_that_the_jobs_end_cuts_short_leaves_no_file(copy, tmp_path):
    partial = RunFolder(tmp_path / "run").partial_output(0)
    arrived = copy({"a": b"1", "big": bytes(17 << 20)}, ending=lambda: partial.exists() and partial.stat().st_size > 1)
    assert arrived == ({"a": b"1"}, {"big": "the job ended first"})


def test_room_is_left_for_the_results(copy, monkeypatch):
    usage = shutil.disk_usage("/")._replace(total=4000, free=1500)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    arrived, left_out = copy({"fits": bytes(400), "not": bytes(600)})
    assert (list(arrived), list(left_out)) == (["fits"], ["not"])


def test_a_quota_gets_back_all_but_the_traces(copy, monkeypatch):
    def fsync(descriptor):
        if os.fstat(descriptor).st_size == 5000:
            raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(os, "fsync", fsync)
    arrived, left_out = copy({"t.xplane.pb": b"1", "a": bytes(4000), "b": bytes(5000)}, profiled=True)
    assert (list(arrived), sorted(left_out)) == (["t.xplane.pb"], ["a", "b"])


def zipped(content):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("args", content)
    return file.getvalue()


def tarred(content):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        member = tarfile.TarInfo("args.gz")
        member.size = len(packed := gzip.compress(content))
        archive.addfile(member, io.BytesIO(packed))
    return file.getvalue()


@pytest.mark.parametrize("pack", [zipped, tarred, bz2.compress, lzma.compress, zstandard.compress])
def test_an_archive_is_left_out_only_if_it_holds_a_secret(copy, monkeypatch, pack):
    monkeypatch.setenv("MY_TOKEN", TOKEN.decode())
    clean = pack(b"nothing " * 20)
    arrived, left_out = copy({"clean": clean, "leaky": pack(b"token " * 20 + TOKEN)})
    assert (arrived, list(left_out)) == ({"clean": clean}, ["leaky"])


def test_a_secret_is_blanked_in_text_binary_and_gzip_and_no_name_shows_it(copy, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", TOKEN.decode())
    content, blanked = b"\0\xff" + TOKEN + b"!", b"\0\xff" + b"[secret]".ljust(len(TOKEN), b"*") + b"!"
    unsearchable = {"a.zst": b"\x28\xb5\x2f\xfd..", "cut.gz": gzip.compress(content)[:-9], TOKEN.decode(): b""}
    arrived, left_out = copy({"raw": content, "t.json.gz": gzip.compress(content), **unsearchable})
    assert (arrived["raw"], gzip.decompress(arrived["t.json.gz"])) == (blanked, blanked)
    assert sorted(left_out) == ["[secret]", "a.zst", "cut.gz"]


def test_read_only_folders_are_opened_and_links_are_not_followed(tmp_path):
    folder, outside = scratch.make_scratch(str(tmp_path), "o"), tmp_path / "outside"
    outside.mkdir(0o555)
    (folder / "link").symlink_to(outside)
    (folder / "data/deep").mkdir(0o000, parents=True)
    (folder / "data").chmod(0o555)
    assert scratch.unlock(folder)
    assert [path.stat().st_mode & 0o700 for path in (folder / "data", folder / "data/deep", outside)] == [
        0o700,
        0o700,
        0o500,
    ]
