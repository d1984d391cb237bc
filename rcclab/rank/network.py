"""Rank 0's side of the coordinator: a port that is free, and the address of the site's interface."""

import fcntl
import random
import socket
import struct
from collections.abc import Mapping
from contextlib import suppress

from rcclab.host.claims import claim
from rcclab_analysis.errors import CheckError

# Below the kernel's ephemeral range, so that no outgoing connection takes the port before the workload binds it.
_PORTS = range(20000, 32768)
_SIOCGIFADDR = 0x8915


def chosen_port(env: Mapping[str, str]) -> str | None:
    """The port that the sweep sets, if it sets one."""
    in_address = env.get("JAX_COORDINATOR_ADDRESS", "").rpartition(":")[2]
    return env.get("JAX_COORDINATOR_PORT") or env.get("MASTER_PORT") or in_address or None


def coordinator_port(env: Mapping[str, str]) -> int:
    """Return the sweep's own port if it is free, or else any free one."""
    chosen = chosen_port(env)
    if chosen:
        if not (chosen.isdecimal() and 0 < int(chosen) < 65536):
            raise CheckError(f"the coordinator's port is {chosen!r}. Set a number from 1 to 65535, or leave it out.")
        if not _is_free(int(chosen)):
            raise CheckError(f"port {chosen} is in use. Leave the port out of `env`, and each run gets a free one.")
        return int(chosen)
    for port in random.sample(_PORTS, 100):
        # The workload binds the port late, so other agents on this machine are kept from it until this process ends.
        if _is_free(port) and (holder := claim(f"port-{port}")):
            holder.detach()
            return port
    raise CheckError(f"no port from {_PORTS.start} to {_PORTS.stop - 1} is free. Set JAX_COORDINATOR_PORT in `env`.")


def interface_address(interface: str) -> str:
    """Return an interface's IPv4 address."""
    with socket.socket() as trial:
        try:
            return socket.inet_ntoa(fcntl.ioctl(trial, _SIOCGIFADDR, struct.pack("40s", interface.encode()))[20:24])
        except OSError:
            known = ", ".join(sorted(name for _, name in socket.if_nameindex() if name != interface))
            raise CheckError(
                f"interface {interface} has no IPv4 address. Set the cluster's `interface` to one of: {known}."
            ) from None


def own_addresses() -> tuple[str, ...]:
    """Return the IPv4 address of each interface that has one."""
    found = []
    for _, interface in socket.if_nameindex():
        with suppress(CheckError):
            found.append(interface_address(interface))
    return tuple(found)


def _is_free(port: int) -> bool:
    with socket.socket() as trial:
        trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # The last run's closed connections do not count.
        try:
            trial.bind(("", port))
        except OSError:
            return False
    return True
