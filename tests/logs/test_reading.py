"""Logs as they really come: shared by ranks, appended to, cut, packed and huge."""

import bz2
import gzip
import lzma
import tracemalloc
from functools import partial

import pytest
import zstandard

from rcclab_analysis.errors import InputError
from rcclab_analysis.logs.facts import LibraryFacts
from rcclab_analysis.logs.sources import rank_logs
from rcclab_analysis.runs.rank_log import RankLog
from rcclab_analysis.runs.reading import read_run
from support.logs import maxtext, megatron, write

INFO = "n1:41:77 [0] NCCL INFO "


def times(run):
    return {step.step: step.seconds for step in run.steps}


def steps(numbers, seconds, prefix=""):
    return [prefix + maxtext(step, seconds) for step in numbers]


@pytest.mark.parametrize(
    "prefix",
    [
        "{:2d}: ",
        "[rank{}]:",
        "[20260105 10:00:00][rank-{}/3][INFO] ",
        "[1,{}]<stdout>:",
        "[mpirun-n1-7@1,{}]<stdout>: ",
        "[pod/worker-{}/train] ",
        "192.0.2.{}: ",
    ],
)
def test_labelled_ranks_in_one_file_are_told_apart_in_any_order(read, prefix):
    run = read(
        [line for rank, time in enumerate([1.0, 1.02, 1.01]) for line in steps(range(6), time, prefix.format(rank))]
    )
    assert (times(run), run.warnings) == (dict.fromkeys(range(6), 1.01), ())
    assert [(rank.rank, rank.steps[0].seconds) for rank in run.ranks] == [(0, 1.0), (1, 1.02), (2, 1.01)]


@pytest.mark.parametrize("order", ["00112233445566", "01012233454566", "01012323454566", "00123123445566"])
def test_unlabelled_ranks_that_take_turns_are_not_a_rerun(read, order):
    lines = [maxtext(step, 2.0 if step in order[:at] else 1.0) for at, step in enumerate(order)]
    assert (times(read(lines)), read(lines).warnings) == (dict.fromkeys(range(7), 1.5), ())


@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize(("first", "second"), [(range(20), range(8)), (range(5), range(8)), (range(20), range(10, 15))])
def test_rerun_replaces_the_run_before(read, first, second, copies):
    lines = [*steps(first, 9.0), *steps(second, 1.0)]
    run = read([line for line in lines for _ in range(copies)])
    assert times(run) == dict.fromkeys(second, 1.0)
    assert "2 runs; only the last" in run.warnings[0]


def test_rerun_on_fewer_ranks_drops_the_old_ones(read):
    old = [f"{rank}: {maxtext(step, 9.0)}" for step in range(5) for rank in range(3)]
    assert times(read([*old, *steps(range(5), 1.0, "0: ")])) == dict.fromkeys(range(5), 1.0)


def test_rerun_forgets_a_nan_and_a_transport(read):
    old = [INFO + "0 -> 8 [send] via NET/Socket/0", maxtext(0), maxtext(1, loss="nan")]
    (rank,) = read([*old, INFO + "0 -> 8 [send] via NET/IB/0", *steps(range(3), 1.0)]).ranks
    assert (rank.nan_loss, rank.facts.transport) == (False, "rdma")


def test_rerun_that_printed_no_step_is_pointed_out(read):
    assert "a later run starts" in read([*steps(range(3), 1.0), "Config param steps: 3"]).warnings[0]


def header(version, setting, network):
    said = [f"{setting} set by environment to 1", f"RCCL version : {version}", f"0 -> 8 [send] via NET/{network}/0"]
    return [*(INFO + text for text in said), "Config param steps: 8"]


@pytest.mark.parametrize("before", [[], [*header("2.20.5", "NCCL_OLD", "Socket"), *steps(range(8), 9.0)]])
@pytest.mark.parametrize("later_steps", [None, 0, 3])
def test_the_library_and_its_settings_are_those_of_the_run_whose_steps_are_read(read, before, later_steps):
    later = [] if later_steps is None else [*header("2.28.3", "NCCL_NEW", "Socket"), *steps(range(later_steps), 5.0)]
    run = read([*before, *header("2.27.7", "NCCL_OWN", "IB"), *steps(range(8), 1.0), *later], one_run=True)
    facts = run.ranks[0].facts
    assert times(run) == dict.fromkeys(range(8), 1.0)
    assert (facts.banner_version, facts.settings) == ("2.27.7", {"NCCL_OWN": "1"})
    assert facts.transport == run.errors[0].transport == "rdma"


def test_steps_that_start_over_with_no_new_banner_keep_the_library(read):
    run = read([*header("2.27.7", "NCCL_OWN", "IB"), *steps(range(4), 9.0), *steps(range(8), 1.0)])
    assert run.ranks[0].facts.settings == {"NCCL_OWN": "1"}


def test_echoed_tail_is_not_a_rerun(read):
    lines = [maxtext(step, 1 + step / 100) for step in range(20)]
    assert len(read([*lines, "the last lines of the log:", *lines[-5:]]).steps) == 20


@pytest.mark.parametrize(
    "damaged",
    [
        "completed step: 2, seconds: 1",
        "completed step: 2, seconds: 12.",
        "completed step: 2, seconds: 12.3",
        "completed step: 2, seconds: 12.32026-01-05 10:00:00, another line",
        "completed step: 2, seconds: 1n1:41:77 [0] NCCL INFO comm",
    ],
)
def test_damaged_line_is_left_out_and_counted(read, damaged):
    run = read([maxtext(0, 12.345), maxtext(1, 12.345), damaged, maxtext(3, 12.345)])
    assert times(run) == {0: 12.345, 1: 12.345, 3: 12.345}
    assert "left out 1 cut or spliced" in run.warnings[0]


def test_time_of_a_spliced_line_goes_to_its_own_step(read):
    assert times(read([megatron(3, 1000.0)[:80] + megatron(4, 2000.0)])) == {4: 2.0}


def test_short_time_at_the_end_of_an_own_pattern_is_not_trusted(read):
    lines = [f"step {step} took {time}" for step, time in enumerate(["12.345", "12.346", "1", "12.347"])]
    run = read(lines, step_pattern=r"step (?P<step>\d+) took (?P<seconds>[\d.]+)")
    assert times(run) == {0: 12.345, 1: 12.346, 2: None, 3: 12.347}


def test_progress_bar_does_not_hide_a_step(read):
    assert times(read([f" 10%|#  | 1/10\r 20%|## | 2/10\r{maxtext(0)}\r 30%|###| 3/10"])) == {0: 3.083}


@pytest.mark.parametrize(
    "save",
    [
        lambda text: lzma.compress(text.encode()),
        lambda text: bz2.compress(text.encode()),
        lambda text: zstandard.compress(text[:50].encode()) + zstandard.compress(text[50:].encode()),
        lambda text: gzip.compress(text.encode()),
        lambda text: gzip.compress(text[:50].encode()) + gzip.compress(text[50:].encode()),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f"\ufeff{text}".encode("utf-16-be"),
        lambda text: b"\x80\xff\xfe" + text.encode() + b"\x00" * 99,
        lambda text: text.rstrip().encode(),
    ],
    ids=["xz", "bzip2", "zstd", "gzip", "joined-gzip", "bom", "utf-16", "utf-16-be", "stray-bytes", "no-last-newline"],
)
def test_file_as_saved(tmp_path, save):
    path = tmp_path / "run.log"
    path.write_bytes(save("\n".join(steps(range(3), 1.0)) + "\n"))
    run = read_run([path])
    assert (times(run), run.warnings) == ({0: 1.0, 1: 1.0, 2: 1.0}, ())


small_blocks = partial(bz2.compress, compresslevel=1)


@pytest.mark.parametrize(
    ("pack", "ending"),
    [
        *((pack, b"") for pack in (gzip.compress, lzma.compress, zstandard.compress, small_blocks)),
        (small_blocks, bytes(200)),
    ],
    ids=["gzip", "xz", "zstd", "bzip2", "damaged-bzip2"],
)
def test_a_cut_or_damaged_file_gives_what_it_holds_and_says_so(tmp_path, pack, ending):
    path = tmp_path / "run.log"
    path.write_bytes(pack("\n".join(steps(range(5000), 1.0)).encode())[:-200] + ending)
    run = read_run([path])
    assert 100 < len(run.steps) < 5000
    assert "compressed data is cut" in run.warnings[0]


def test_folder_is_read_in_rank_order_with_its_empty_logs(tmp_path):
    for rank in (10, 2, 0):
        write(tmp_path / f"rank-{rank}.log", [f"[rank7]:{megatron(1)}", f"[rank6]:{megatron(1)}"] if rank == 10 else [])
    write(tmp_path / "evidence-0.txt", [maxtext(5)])
    assert [path.name for path in rank_logs(tmp_path)] == ["rank-0.log", "rank-2.log", "rank-10.log"]
    assert [(rank.rank, len(rank.steps)) for rank in read_run([tmp_path]).ranks] == [(0, 0), (2, 0), (10, 1)]
    assert len(read_run([tmp_path / "rank-10.log"]).ranks) == 1


def test_two_runs_given_as_ranks_are_pointed_out(tmp_path):
    paths = [write(tmp_path / f"{name}.log", steps(range(9), time)) for name, time in (("on", 3.0), ("off", 1.0))]
    assert "may be different runs" in read_run(paths).warnings[0]
    assert "may miss part of a step" in read_run(paths, one_run=True).warnings[0]


def test_unreadable_input_names_the_path(tmp_path):
    with pytest.raises(InputError, match="holds no logs"):
        read_run([tmp_path])
    with pytest.raises(InputError, match=r"absent\.log: No such file"):
        read_run([tmp_path / "absent.log"])
    (tmp_path / "a.zip").write_bytes(b"PK\x03\x04")
    with pytest.raises(InputError, match="zip archive"):
        read_run([tmp_path / "a.zip"])


def test_library_facts_and_markers(read):
    lines = [
        "RCCL version : 2.27.7-HEAD:96a25b5+",
        "Librccl path : /opt/rocm/lib/librccl.so.1",
        "NCCL version 2.26.0",
        INFO + "NCCL_IB_QPS_PER_CONNECTION set by environment to 8.",
        INFO + "NCCL_IB_HCA set by environment to bnxt_re0:1,bnxt_re1:1",
        INFO + "comm 0x7f00 rank 0 nranks 16 cudaDev 0 - Init COMPLETE",
        INFO + "comm 0x7f01 rank 0 nranks 2 cudaDev 0 - Init COMPLETE",
        INFO + "NET/IB ops-fault: installed shims on context 0x1",
        INFO + "Channel 00/0 : 1[0] -> 0[0] [receive] via NET/IB-CAST/0/GDRDMA/flush=Always",
        "JAX global devices: [CpuDevice(id=0), CpuDevice(id=1), CpuDevice(id=2048)]",
        INFO + "comm 0x7f01 rank 0 nRanks 2 nNodes 2 localRanks 1 localRank 0 MNNVL 0",
        INFO + "TUNER/CsvTuner: Loaded 4 tuning configurations from /opt/rocm/share/rccl/tuner/a.csv",
        "[Primus:Runtime] env override: XLA_FLAGS=--xla_a=1 --xla_b=2",
        "[titan] WARNING - ENV[TORCH_NCCL_ASYNC_ERROR_HANDLING] = 1 will be overridden to 3 based on job config",
        "all tests PASSED",
    ]
    (rank,) = read(lines, markers=["absent", "PASSED"]).ranks
    assert rank.markers == ("PASSED",)
    assert rank.facts == LibraryFacts(
        banner_version="2.27.7",
        banner_commit="96a25b5",
        library_path="/opt/rocm/lib/librccl.so.1",
        settings={"NCCL_IB_QPS_PER_CONNECTION": "8", "NCCL_IB_HCA": "bnxt_re0:1,bnxt_re1:1"},
        transport="rdma-gpudirect",
        overrides={"XLA_FLAGS": "--xla_a=1 --xla_b=2", "TORCH_NCCL_ASYNC_ERROR_HANDLING": "3"},
        network="IB-CAST",
        tuning="/opt/rocm/share/rccl/tuner/a.csv",
        communicators=((2, 2), (16, None)),
        nranks=16,
        own_ranks=frozenset({0}),
        hosts=frozenset({"n1"}),
        jax_processes=2,
        jax_devices=3,
        fault_wrappers=True,
    )


@pytest.mark.parametrize(
    ("lines", "transport"),
    [
        (["via NET/IB/0(3)/GDRDMA/Shared", "via NET/IB/1"], "rdma"),
        (["via NET/IB/0(3)/GDRDMA/Shared", "via NET/IB/1n1:7:7 [0] NCCL INFO spliced"], "rdma-gpudirect"),
        (["NET/Socket : Using [0]eth0:192.0.2.1<0>", "via NET/IB/0"], "rdma"),
        (["via NET/AWS Libfabric/2/GDRDMA"], "rdma-gpudirect"),
        (["via NET/AWS Libfabric/2"], "AWS Libfabric"),
        (["NET/OFI Selected Provider is cxi (found 4 nics)", "via NET/AWS Libfabric/2"], "rdma"),
        (["NET/OFI Selected provider is tcp;ofi_rxm, fabric is eth0 (found 1 nics)", "via NET/Libfabric/0"], "socket"),
        (["NET/OFI Selected Provider is sockets", "Using network OFI"], "socket"),
        (["NET/OFI Selected provider is tcp, fabric is eth0 (found 1 nics)", "via NET/IB/0"], "rdma"),
        (["Using network IB", "via NET/Socket/0"], "socket"),
        (["via NET/IB/0/GDRDMA"] * 30_000 + ["via NET/Socket/0"], "socket"),
        (["Using network Socket"], "socket"),
        (["Using network Socket", "comm 0x1 rank 0 nRanks 8 nNodes 1 localRanks 8"], None),
        (["Using network Socket", "Channel 00 : 0[0] -> 1[1] via P2P/IPC"], None),
    ],
)
def test_transport_is_the_one_that_carried_traffic(read, lines, transport):
    assert read([INFO + line for line in lines]).ranks[0].facts.transport == transport


@pytest.mark.parametrize("filler", [b"x" * 100, f"{INFO}via NET/IB/0\n".encode()], ids=["endless-line", "flood"])
def test_memory_is_bounded_and_the_step_after_is_found(tmp_path, filler):
    path = tmp_path / "big.log"
    path.write_bytes(filler * (30_000_000 // len(filler)) + maxtext(7).encode())
    tracemalloc.start()
    try:
        run = read_run([path])
        assert tracemalloc.get_traced_memory()[1] < 8_000_000
    finally:
        tracemalloc.stop()
    assert times(run) == {7: 3.083}


@pytest.mark.parametrize(
    ("numbers", "missing"),
    [([0, 10, 20, 30, 34], False), ([1, 2, 4, 8, 16], False), ([0, 10, 30, 40, 50], True), ([0, 1, 2, 4, 5], True)],
)
def test_steps_are_missing_only_where_no_log_interval_explains_the_gap(read, numbers, missing):
    assert any("steps are missing" in text for text in read(steps(numbers, 1.0)).warnings) == missing


@pytest.mark.parametrize(("end", "restarts"), [(40, 1), (25, 0)])
def test_equal_lines_after_a_crash_are_a_restart_only_if_the_run_goes_on(read, end, restarts):
    run = read([*steps(range(25), 1.0), "Traceback (most recent call last):", *steps(range(20, end), 1.0)])
    assert (len(run.steps), run.restarts) == (end, restarts)


@pytest.mark.parametrize(("communicators", "known"), [(10, True), (3000, False)])
def test_flood_of_communicators_leaves_none_that_seems_stuck(communicators, known):
    line = INFO + "ncclCommInitRank comm 0x1 rank 0 nranks 2 cudaDev 0 commId 0x{:x} - Init {}\n"
    log = RankLog()
    log.feed(line.format(communicators, "START").encode())
    log.feed("".join(line.format(n, event) for n in range(communicators) for event in ("START", "COMPLETE")).encode())
    assert [join.complete for join in log.reading().joins] == ([False, *[True] * communicators] if known else [])
