import hashlib
import io
import json
import struct
import subprocess
import zlib

import pytest
import zstandard

from rcclab.overlay import elf, markers
from rcclab_analysis.errors import CheckError, InputError
from support.libraries import OFF, ON, compile_library, dependency, section
from support.needs import need


def bundle(*targets):
    names = [b"host-x86_64-unknown-linux-gnu-", *(f"hipv4-amdgcn-amd-amdhsa--{each}".encode() for each in targets)]
    entries = b"".join(struct.pack("<QQQ", 0x61, 0, len(name)) + name for name in names)
    return b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(names)) + entries


def test_shows_a_librarys_facts(tmp_path, overlay):
    needs = [dependency(tmp_path / "gone", "libamd_smi.so.26")]
    flags = ["-Wl,--build-id=0x0123456789abcdef"]
    library = compile_library(tmp_path / "x.so", strings=ON, needs=needs, rpath="$ORIGIN/[b]", flags=flags)
    [found] = json.loads(overlay("inspect", library, "--json").out)["libraries"]
    assert found["sha256"] == hashlib.sha256(library.read_bytes()).hexdigest()
    assert (found["soname"], found["build_id"]) == ("librccl.so.1", "0123456789abcdef")
    assert found["search_path"] == {"kind": "RPATH", "value": "$ORIGIN/[b]"}
    assert found["needs"] == ["libamd_smi.so.26", "libc.so.6"]
    assert found["unresolved"] == ["libamd_smi.so.26"]
    assert (found["markers"], found["fault_injection"]) == (["ncclCommInitRank", "NET/IB ops-fault"], True)
    assert "  search path      RPATH $ORIGIN/[b]\n" in overlay("inspect", tmp_path, "--name", "x.so").out
    with library.open("rb") as file:
        assert elf.build_id(file) == "0123456789abcdef"
    assert elf.build_id(io.BytesIO(b"text")) is None


@pytest.mark.parametrize(
    "packed",
    [
        lambda plain: plain,
        lambda plain: b"CCOB" + struct.pack("<HHIQ", 1, 0, 0, 0) + zlib.compress(plain),
        lambda plain: b"CCOB" + struct.pack("<HHIIQ", 2, 1, 0, 0, 0) + zstandard.compress(plain),
        lambda plain: b"CCOB" + struct.pack("<HHQQQ", 3, 1, 0, 0, 0) + zstandard.compress(plain),
    ],
    ids=["plain", "zlib-v1", "zstd-v2", "zstd-v3"],
)
def test_reads_gpu_targets(tmp_path, packed):
    content = packed(bundle("gfx950", "gfx90a:xnack-", "gfx11-generic")) + bytes(64)
    library = compile_library(tmp_path / "x.so", strings=["gfx803"], code=section(".hip_fatbin", content))
    assert elf.read(library).gpu_targets == ("gfx11-generic", "gfx90a:xnack-", "gfx950")


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda whole: b"", "is not an ELF file"),
        (lambda whole: b"version https://git-lfs.github.com/spec/v1\n", "is not an ELF file"),
        (lambda whole: whole[:10], "is cut short"),
        (lambda whole: whole[: len(whole) // 2], "is cut short"),
        (lambda whole: whole[:-1], "is cut short"),
        (lambda whole: whole[:18] + struct.pack("<H", 243) + whole[20:], "another architecture (riscv"),
        (lambda whole: whole[:16] + struct.pack("<H", 1) + whole[18:], "not a shared library"),
    ],
)
def test_a_bad_file_gets_a_clear_error(tmp_path, overlay, change, complaint):
    good = compile_library(tmp_path / "root/librccl.so.1")
    (bad := tmp_path / "bad.so").write_bytes(change(good.read_bytes()))
    for done in (overlay("inspect", bad), overlay("swap", "--library", bad, "--root", good.parent)):
        assert (done.code, done.out) == (2, "")
        assert complaint in done.err


def test_damage_anywhere_in_the_headers_is_never_a_traceback(tmp_path):
    whole = compile_library(tmp_path / "good.so").read_bytes()
    refused = 0
    for at in [*range(4, 700, 7), *range(len(whole) - 1500, len(whole), 29)]:
        (tmp_path / "bad.so").write_bytes(whole[:at] + b"\xff\xff" + whole[at + 2 :])
        try:
            elf.read(tmp_path / "bad.so")
        except InputError:
            refused += 1
    assert refused > 10


def test_a_missing_target_is_named(tmp_path, overlay):
    assert "is no file or folder, and no image" in overlay("inspect", tmp_path / "absent").err
    assert "holds no librccl.so*" in overlay("inspect", tmp_path).err


SPELLINGS = [
    *([f"-DFAULT_INJECTION={value}"] for value in ("ON", "on", "1", "2", "Yes", "y", "TRUE")),
    *([f"-DFAULT_INJECTION={value}"] for value in ("OFF", "off", "0", "No", "n", "False", "ignore")),
    *([f"-DFAULT_INJECTION={value}"] for value in ("", "NOTFOUND", "x-NOTFOUND", "maybe")),
    ["-DFAULT_INJECTION:BOOL=OFF"],
    ["-D", "FAULT_INJECTION=OFF"],
    ["-D FAULT_INJECTION:STRING=ON"],
    ["-DFAULT_INJECTION=ON", "-D", "FAULT_INJECTION:BOOL=OFF", "-DNO_FAULT_INJECTION=ON"],
]


@pytest.mark.parametrize("options", SPELLINGS, ids=" ".join)
def test_every_spelling_means_what_it_means_to_cmake(tmp_path, options):
    need("cmake")
    (tmp_path / "ask.cmake").write_text("if(FAULT_INJECTION)\nmessage(on)\nendif()\n")
    asked = subprocess.run(["cmake", *markers.joined(options), "-P", tmp_path / "ask.cmake"], capture_output=True)
    on, off = [*OFF, "NET/IB ops-fault"], OFF
    right, wrong = (on, off) if asked.stderr == b"on\n" else (off, on)
    markers.check_markers(right, options)
    with pytest.raises(CheckError):
        markers.check_markers(wrong, options)
