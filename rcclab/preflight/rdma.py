"""A node's RDMA ports, against those that NCCL_IB_HCA names."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from rcclab.host.kernel_files import read_number
from rcclab.preflight.findings import CheckResult
from rcclab_analysis.wording import counted, some


class Port(Struct, frozen=True):
    device: str
    number: str
    active: bool
    verbs: bool = True

    def __str__(self) -> str:
        return f"{self.device}:{self.number}"


def read_ports(root: Path) -> list[Port]:
    ports = []
    for file in sorted(root.glob("sys/class/infiniband/*/ports/*/state")):
        with suppress(OSError):
            ports.append(Port(file.parents[2].name, file.parent.name, file.read_text().strip() == "4: ACTIVE"))
    for card in sorted(root.glob("sys/class/cxi/cxi*")):  # Slingshot's cards are no verbs devices.
        ports.append(Port(card.name, "1", read_number(card / "device/properties/link") != 0, verbs=False))
    return ports


def check_rdma(ports: list[Port], hca: str) -> Iterator[CheckResult]:
    """`hca` is NCCL_IB_HCA: names or their beginnings, after `^` to leave them out and `=` to match them whole."""
    hca = hca if any(port.verbs for port in ports) else ""
    exclude, exact = hca.startswith("^"), hca.removeprefix("^").startswith("=")
    entries = [entry for entry in hca.lstrip("^=").split(",") if entry]

    def matches(entry: str, port: Port) -> bool:
        name, number, *_ = [*entry.split(":"), ""]
        return (port.device == name if exact else port.device.startswith(name)) and number in ("", port.number)

    chosen = [port for port in ports if not entries or any(matches(entry, port) for entry in entries) != exclude]
    active = [port for port in chosen if port.active]
    if not ports:
        fix = "Choose a partition that has them. To measure TCP, set the cluster's `rdma` to false."
        yield CheckResult(
            "RDMA", "failed", "there is no RDMA device, and the profile expects some", fix, "socket-fallback"
        )
    elif not chosen:
        fix = f"Set it to the cards that the node has: {some(list(map(str, ports)), 12)}."
        yield CheckResult("RDMA", "failed", "NCCL_IB_HCA selects none of its RDMA ports", fix, "socket-fallback")
    else:
        absent = [entry for entry in entries if not exclude and not any(matches(entry, port) for port in ports)]
        faults = [f"{port} is down" for port in chosen if not port.active] + [f"{one} is absent" for one in absent]
        text = ", ".join([counted(len(active), "active RDMA port"), *([some(faults)] if faults else [])])
        fix = "Correct NCCL_IB_HCA, or put the node in `slurm.exclude`." if faults else ""
        yield CheckResult(
            "RDMA", "failed" if not active else "warning" if faults else "ok", text, fix, "socket-fallback"
        )
