"""Read the counters of a node's network, GPUs and kernel. One that is missing or unreadable is left out."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from rcclab.host.commands import output
from rcclab.host.gpus import Gpu
from rcclab.host.kernel_files import read_number, read_text
from rcclab.protocol import CounterChange
from rcclab_analysis.errors import CheckError
from rcclab_analysis.results.counters import KINDS, RDMA

_Value = tuple[str, str, int | None]
"""A device, a counter and its value."""

_SENT, _TICKS = "port_xmit_data", "accumulation_counter"
"""These two are read only to make sense of others."""
_RDMA_FILES = {_SENT, *" ".join(RDMA.values()).split()}
_NVIDIA = {
    "power_throttle_us": (".//clocks_event_reasons_counters_sw_power_cap",),
    "thermal_throttle_us": tuple(f".//clocks_event_reasons_counters_{by}_therm_slowdown" for by in ("sw", "hw")),
    "ecc_correctable": ("ecc_errors/volatile/dram_correctable",),
    "ecc_uncorrectable": ("ecc_errors/volatile/dram_uncorrectable",),
    "pcie_replay_count": ("pci/replay_counter",),
}
_AMD = {
    "power_throttle_us": ("throttle", "ppt_accumulated"),
    "thermal_throttle_us": ("throttle", "socket_thermal_accumulated"),
    _TICKS: ("throttle", _TICKS),
    "ecc_correctable": ("ecc", "total_correctable_count"),
    "ecc_uncorrectable": ("ecc", "total_uncorrectable_count"),
}


class Counters(NamedTuple):
    time: float
    values: dict[tuple[str, str], int]
    """By device and counter."""


def read_counters(root: Path, gpus: Sequence[Gpu], *, ask_tools: bool = True) -> Counters:
    """The vendors' tools take up to seconds. Where the kernel has a counter too, its value is the one kept."""
    now, found = time.monotonic(), [*_rdma(root), *_host(root), *(value for gpu in gpus for value in _amd_files(gpu))]
    if gpus and ask_tools:
        with suppress(CheckError, SyntaxError, msgspec.DecodeError):  # Bad XML is a SyntaxError.
            found[:0] = _amd_smi(gpus) if gpus[0].device else _nvidia_smi(gpus)
    return Counters(now, {(device, counter): value for device, counter, value in found if value is not None})


def changes(rank: int, before: Counters, after: Counters) -> Iterator[CounterChange]:
    """Yield the counters that rose. One that fell was reset, and says nothing."""
    rises = {key: value - before.values[key] for key, value in after.values.items() if key in before.values}
    for (device, counter), rise in rises.items():
        if (device, _TICKS) in rises and counter.endswith("_throttle_us"):  # AMD counts in ticks of its own.
            rise = round(1e6 * (after.time - before.time) * rise / max(rises[device, _TICKS], rise, 1))
        if rise > 0 and counter in KINDS:
            lost_a_link = counter == "link_downed" and rises.get((device, _SENT)) != 0  # An idle port may flap.
            yield CounterChange(rank, device, counter, rise, lost_a_link or counter == "ecc_uncorrectable")


def _rdma(root: Path) -> Iterator[_Value]:
    for card in sorted(root.glob("sys/class/infiniband/*")):
        ports = {f"{card.name}:{port.name}": port for port in sorted(card.glob("ports/*"))}
        for device, folder in {card.name: card, **ports}.items():
            files = sorted(file for file in folder.glob("*counters/*") if file.name in _RDMA_FILES)
            yield from ((device, file.name, read_number(file)) for file in files)


def _host(root: Path) -> Iterator[_Value]:
    for resource in ("cpu", "io", "memory"):
        pressure = read_text(root / "proc/pressure" / resource)
        yield "host", f"{resource}_pressure_us", _found(r"some .*total=(\d+)", pressure)
    tcp = [line.split() for line in read_text(root / "proc/net/snmp").splitlines() if line.startswith("Tcp:")]
    if len(tcp) == 2:
        yield "host", "tcp_retransmits", _found(r"\A(\d+)", dict(zip(*tcp, strict=False)).get("RetransSegs", ""))
    columns = {"rx_errors": 2, "rx_dropped": 3, "tx_errors": 10, "tx_dropped": 11}
    for name, numbers in re.findall(r"(?m)^ *(\S+):((?: *\d+\b){16})", read_text(root / "proc/net/dev")):
        yield from ((name, counter, int(numbers.split()[column])) for counter, column in columns.items())


def _amd_files(gpu: Gpu) -> Iterator[_Value]:
    if gpu.device:
        device, errors = f"GPU {gpu.number}", read_text(gpu.device / "ras/umc_err_count")
        yield device, "pcie_replay_count", read_number(gpu.device / "pcie_replay_count")
        yield device, "ecc_correctable", _found(r"ce: (\d+)", errors)
        yield device, "ecc_uncorrectable", _found(r"ue: (\d+)", errors)


def _amd_smi(gpus: Sequence[Gpu]) -> Iterator[_Value]:
    printed = output(["amd-smi", "metric", "--throttle", "--ecc", "--json"], timeout=20)
    answer = msgspec.json.decode(printed, type=list[Any] | dict[str, Any])
    for gpu in gpus:
        for counter, (group, name) in _AMD.items():
            with suppress(LookupError, TypeError):
                value = (answer["gpu_data"] if isinstance(answer, dict) else answer)[gpu.number][group][name]
                number = value["value"] if isinstance(value, dict) else value  # It may have a unit, or be "N/A".
                yield f"GPU {gpu.number}", counter, number if isinstance(number, int) else None


def _nvidia_smi(gpus: Sequence[Gpu]) -> Iterator[_Value]:
    from xml.etree import ElementTree

    listed = ElementTree.fromstring(output(["nvidia-smi", "-q", "-x"], timeout=20)).findall("gpu")
    for gpu in (gpu for gpu in gpus if gpu.number < len(listed)):
        for counter, paths in _NVIDIA.items():
            parts = [_found(r"\A(\d+)", listed[gpu.number].findtext(path, "")) for path in paths]
            if known := [part for part in parts if part is not None]:
                yield f"GPU {gpu.number}", counter, sum(known)


def _found(pattern: str, text: str) -> int | None:
    return int(match[1]) if (match := re.search(pattern, text)) else None
