import json
import os
from pathlib import Path

import pytest

from rcclab.host.gpus import job_gpus
from rcclab.rank.counters import changes, read_counters

PORT = "sys/class/infiniband/mlx5_0/ports/1"
GPU = "sys/class/drm/renderD128/device"


def moved(hardware, before, after, vendor=None, granted=()):
    """Return each change between two sets of files, ten seconds apart."""
    gpus, readings = job_gpus(hardware.root, vendor, granted), []
    for time, files in ((0, before), (10, after)):
        for name, text in files.items():
            hardware.write(name, text)
        readings.append(read_counters(hardware.root, gpus)._replace(time=time))
    return [(one.device, one.counter, one.change, one.is_fault) for one in changes(0, *readings)]


def tool(hardware, monkeypatch, name, script):
    hardware.write(f"bin/{name}", f"#!/bin/sh\ncd {hardware.root}; {script}").chmod(0o755)
    monkeypatch.setenv("PATH", str(hardware.root / "bin"), prepend=os.pathsep)


def test_only_known_counters_that_rose_are_kept(hardware):
    values = {
        f"{PORT}/hw_counters/roce_adp_retrans": (17, 517),
        f"{PORT}/hw_counters/np_cnp_sent": (90, 3),
        f"{PORT}/hw_counters/lifespan": (10, 12),
        f"{PORT}/counters/symbol_error": ("N/A (no PMA)", 4),
        f"{PORT}/counters/port_xmit_data": (1, 2),
        "sys/class/infiniband/ionic_0/hw_counters/tx_rdma_ack_timeout": (0, 2),
        "proc/pressure/io": [f"some avg10=0.00 total={n}\nfull avg10=0.00 total=1" for n in (5, 905)],
        "proc/net/snmp": [f"Tcp: MaxConn RetransSegs\nTcp: -1 {n}" for n in (1, 8)],
        "proc/net/dev": [f"  eth0:123456789012 9 0 {n}{' 0' * 12}" for n in (0, 6)],
    }
    assert moved(hardware, *({name: pair[at] for name, pair in values.items()} for at in (0, 1))) == [
        ("ionic_0", "tx_rdma_ack_timeout", 2, False),
        ("mlx5_0:1", "roce_adp_retrans", 500, False),
        ("host", "io_pressure_us", 900, False),
        ("host", "tcp_retransmits", 7, False),
        ("eth0", "rx_dropped", 6, False),
    ]


def test_this_machines_own_counters_are_read():
    assert ("lo", "rx_dropped") in read_counters(Path("/"), []).values


@pytest.mark.parametrize(("sent", "is_fault"), [(5, False), (900, True)], ids=["idle", "in use"])
def test_a_link_that_went_down_is_a_fault_if_it_was_in_use(hardware, sent, is_fault):
    files = (f"{PORT}/counters/link_downed", f"{PORT}/counters/port_xmit_data")
    before, after = (dict(zip(files, values, strict=True)) for values in ((0, 5), (1, sent)))
    assert moved(hardware, before, after) == [("mlx5_0:1", "link_downed", 1, is_fault)]


@pytest.mark.parametrize(("granted", "count"), [("0", 2), ("1", 0)])
def test_memory_errors_count_on_the_jobs_gpus(hardware, monkeypatch, granted, count):
    tool(hardware.amd(2), monkeypatch, "amd-smi", "echo unknown option; exit 2")
    before, after = ({f"{GPU}/ras/umc_err_count": text} for text in ("ue: 0\nce: 1", "ue: 1\nce: 4"))
    found = [("GPU 0", "ecc_correctable", 3, False), ("GPU 0", "ecc_uncorrectable", 1, True)]
    assert moved(hardware, before, after, "amd", (granted,)) == found[:count]


@pytest.mark.parametrize("wrap", [lambda gpus: gpus, lambda gpus: {"gpu_data": gpus}])
def test_amds_throttling_is_given_as_time(hardware, monkeypatch, wrap):
    def answer(ticks, power):
        throttle = {"accumulation_counter": ticks, "ppt_accumulated": {"value": power, "unit": ""}}
        return {
            "answer": json.dumps(wrap([{"throttle": throttle | {"socket_thermal_accumulated": "N/A"}, "ecc": "N/A"}]))
        }

    tool(hardware.amd(1), monkeypatch, "amd-smi", "cat answer")
    assert moved(hardware, answer(100, 7), answer(500, 107), "amd") == [
        ("GPU 0", "power_throttle_us", 2_500_000, False)
    ]


def test_nvidias_throttling(hardware, monkeypatch):
    def answer(time):
        tag = "clocks_event_reasons_counters"
        times = "".join(f"<{tag}_{by}_therm_slowdown>{time} us</{tag}_{by}_therm_slowdown>" for by in ("sw", "hw"))
        return {"answer": f"<nvidia_smi_log><gpu><{tag}>{times}</{tag}></gpu></nvidia_smi_log>"}

    tool(hardware, monkeypatch, "nvidia-smi", 'if [ "$1" = -q ]; then cat answer; else echo 0, GPU-a, 1; fi')
    assert moved(hardware, answer(1), answer(301), "nvidia") == [("GPU 0", "thermal_throttle_us", 600, False)]
    assert moved(hardware, answer(1), {"answer": "No devices were found"}, "nvidia") == []
