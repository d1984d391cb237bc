"""Prebuilt libraries in wheels and tar archives, by path and from a server on loopback."""

import base64
import hashlib
import io
import sys
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import zstandard

from rcclab.host import logins
from rcclab.overlay import prebuilt, unpacking
from rcclab.overlay.cache import Cache
from rcclab_analysis.errors import InputError
from support.lab import Lab
from support.libraries import compile_library
from support.real_libraries import NCCL, OLD_NCCL

LIBRARY = "sdk/lib/librccl.so.1"
TABLE = "sdk/share/rccl/tuner/rccl_tuner_gfx950.csv"


class Handler(BaseHTTPRequestHandler):
    """Serves `server.files`. A name that starts with `cut` is cut short, and one with `private` needs a login."""

    def do_HEAD(self):
        self.send_error(403) if self.path.startswith("/signed") else self.send_head()

    def send_head(self):
        content, login = self.server.files.get(self.path[1:]), self.headers.get("Authorization")
        allowed = "private" not in self.path or login == f"Basic {base64.b64encode(b'me:hunter2@pw').decode()}"
        self.send_response(404 if content is None else 200 if allowed else 401)
        self.send_header("Content-Length", str(len(content or b"")))
        if "untagged" not in self.path:
            self.send_header("ETag", hashlib.sha256(content or b"").hexdigest())
        self.end_headers()
        return content or b""

    def do_GET(self):
        self.server.downloads.append(self.path[1:])
        self.wfile.write(self.send_head()[: 100 if self.path.startswith("/cut") else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.downloads, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    """Two libraries, whose `seconds()` gives 1 and 2."""
    folder = tmp_path_factory.mktemp("builds")
    return [
        compile_library(folder / f"{n}.so", code=f"int seconds(void) {{ return {n}; }}").read_bytes() for n in (1, 2)
    ]


@pytest.fixture
def stale():
    return []


@pytest.fixture
def find(tmp_path, stale):
    def find(given):
        if isinstance(given, bytes):
            (tmp_path / "archive").write_bytes(given)
            given = str(tmp_path / "archive")
        return prebuilt.library(given, "librccl.so", Cache(tmp_path / "cache", warn=stale.append))

    return find


def wheel(files, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", compression) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def tar(files, packing=""):
    """A value that is text is a symbolic link's target."""
    with tarfile.open(fileobj=(content := io.BytesIO()), mode=f"w:{packing.removeprefix('zst')}") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(data, str):
                member.type, member.linkname, data = tarfile.SYMTYPE, data, b""
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return zstandard.compress(content.getvalue()) if packing == "zst" else content.getvalue()


@pytest.mark.parametrize("packing", ["wheel", "", "gz", "bz2", "xz", "zst"])
def test_the_library_comes_with_its_tables_and_nothing_else(find, builds, tmp_path, packing):
    files = {LIBRARY: builds[0], TABLE: b"table", "sdk/lib/librocblas.so": builds[1]}
    files["sdk/lib/librccl.so"] = builds[0] if packing == "wheel" else "librccl.so.1"
    library = find(wheel(files) if packing == "wheel" else tar(files, packing))
    assert library.read_bytes() == builds[0]
    assert (library.parent / "../share/rccl/tuner/rccl_tuner_gfx950.csv").read_bytes() == b"table"
    assert (
        len([file for file in (tmp_path / "cache").rglob("*") if file.is_file() and file.parent.name != ".locks"]) == 3
    )


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"../../../../librccl.so.2": b"x"}, "leads outside"),
        ({"/librccl.so.2": b"x"}, "leads outside"),
        ({TABLE: "../../../../../../../archive"}, "not a file of the library"),
        ({"other/librccl.so.1": 1}, "several different libraries"),
        ({LIBRARY: "../../../../../archive"}, "holds no library"),
        ({TABLE: bytes(2 << 20)}, "unpacks to more than the limit"),
    ],
)
def test_a_bad_archive_is_refused_and_leaves_nothing(find, builds, tmp_path, monkeypatch, files, words):
    monkeypatch.setattr(unpacking, "MOST_BYTES", 1 << 20)
    files = {name: builds[data] if isinstance(data, int) else data for name, data in files.items()}
    with pytest.raises(InputError, match=words):
        find(tar({LIBRARY: builds[0]} | files, "gz"))
    left = [file for file in tmp_path.rglob("*") if not file.is_dir() and file.parent.name != ".locks"]
    assert [file.name for file in left] == ["archive"]


def test_nothing_is_written_through_a_link(find, builds, tmp_path):
    (tmp_path / "outside").mkdir()
    assert find(tar({"lib": str(tmp_path / "outside"), "lib/librccl.so.1": builds[0]})).is_file()
    assert not list((tmp_path / "outside").iterdir())


def test_an_archive_that_is_cut_anywhere_is_refused(find, builds):
    files = {LIBRARY: builds[0], TABLE: b"table"}
    between_members = tar(files)[: tar(files).index(TABLE.encode())]
    cut = [whole[:-at] for whole in (wheel(files), tar(files, "gz"), tar(files, "xz")) for at in (4, 200)]
    for content in (between_members, zstandard.compress(between_members), tar(files, "zst")[:-200], *cut):
        with pytest.raises(InputError, match="damaged or cut short"):
            find(content)


def test_an_address_is_downloaded_again_only_when_its_file_changes(find, stale, builds, server):
    for build in builds:
        server.files["latest.whl"] = wheel({LIBRARY: build})
        assert [find(f"{server.url}/latest.whl").read_bytes() for _ in range(2)] == [build] * 2
    assert len(server.downloads) == 2
    sha256 = hashlib.sha256(server.files.pop("latest.whl")).hexdigest()
    pinned = find(f"{server.url}/latest.whl#sha256={sha256}")
    assert stale == []
    assert find(f"{server.url}/latest.whl") == pinned
    assert "as the cache last saw it" in stale[0]


def test_a_server_that_gives_only_a_length_is_asked_for_the_file_each_time(find, builds, server):
    assert len(builds[0]) == len(builds[1])
    for build in builds:
        server.files["untagged.so"] = build
        assert find(f"{server.url}/untagged.so").read_bytes() == build


def test_an_address_that_refuses_head_is_not_taken_for_unreachable(find, stale, builds, server):
    server.files["signed.whl"] = wheel({LIBRARY: builds[0]})
    assert find(f"{server.url}/signed.whl") == find(f"{server.url}/signed.whl")
    assert stale == []


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("missing.whl", "answered 404"),
        ("cut.whl", "cut short, at 100 of"),
        ("page.whl", "neither a library nor an archive"),
        (f"good.whl#sha256={'0' * 64}", "gave a file with sha256"),
        ("private.whl", "answered 401"),
    ],
)
def test_a_wrong_download_is_an_error_that_shows_no_password(find, builds, server, name, words):
    good = wheel({LIBRARY: builds[0]})
    server.files = {"cut.whl": good, "good.whl": good, "private.whl": good, "page.whl": b"<html>Log in</html>"}
    with pytest.raises(InputError, match=words) as caught:
        find(logins.conceal(f"{server.url.replace('//', '//me:wrong-password@')}/{name}"))
    assert "wrong-password" not in str(caught.value)


@pytest.mark.slow
def test_bisect_searches_builds_past_one_that_is_gone_and_keeps_no_password(builds, server, tmp_path):
    server.files = {f"private-{n}.whl": wheel({LIBRARY: builds[n >= 5], "n": str(n)}) for n in (2, 4, 5, 6)}
    (tmp_path / "1.tar").write_bytes(tar({LIBRARY: builds[0]}))
    url = server.url.replace("//", "//me:hunter2%40pw@")
    listing = ["# oldest first", "1.tar", *(f"{url}/private-{n}.whl  # night {n}" for n in range(2, 7))]
    (tmp_path / "builds.txt").write_text("\r\n".join(listing))
    code = "import ctypes\nfor n in range(6): print(f'completed step: {n}, seconds: {ctypes.CDLL(None).seconds()}.000')"
    lab = Lab(tmp_path).write(nodes=1, arms={"only": {}}, workload={"command": [sys.executable, "-c", code]})
    done = lab.rcclab("bisect", lab.sweep, "--builds=builds.txt", "--local", "--out=out", "--set=cache=out/.cache")
    assert f"First bad build: build-5 {server.url}/private-5.whl" in done.stdout
    assert "answered 404" in done.stderr
    assert len(server.downloads) == len(set(server.downloads))
    stored = b"".join(file.read_bytes() for file in lab.out.rglob("*") if file.is_file())
    assert "hunter2" not in done.stdout + done.stderr + stored.decode(errors="replace")


@pytest.mark.slow
def test_two_real_nccl_libraries_in_wheels_are_each_proved(server, tmp_path):
    """The wheels are packed here, in NVIDIA's layout, from the libraries that came out of NVIDIA's own."""
    packed = [wheel({"nvidia/nccl/lib/libnccl.so.2": one.path.read_bytes()}, 0) for one in (OLD_NCCL, NCCL)]
    (tmp_path / "old.whl").write_bytes(packed[0])
    server.files["new.whl"] = packed[1]
    arms = {"old": {"library": "old.whl"}, "new": {"library": f"{server.url}/new.whl"}}
    lab = Lab(tmp_path).write(nodes=1, pairs=1, arms=arms, cache="cache", **NCCL.sweep(NCCL_DEBUG="INFO"))
    lab.submit("--local")
    for run, library in zip(lab.runs(), (OLD_NCCL, NCCL), strict=True):
        assert ("library", "proved") in [(check.name, check.outcome) for check in run.checks]
        assert f"NCCL version {library.version}" in Path(lab.files(run).log(0)).read_text()
