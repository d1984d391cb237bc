"""Choose the address at which every rank finds rank 0."""

import socket
from collections.abc import Callable, Collection, Mapping

from rcclab.rank.task import is_loopback
from rcclab_analysis.errors import CheckError


def chosen_address(env: Mapping[str, str]) -> str | None:
    """The address that the sweep sets, if it sets one."""
    in_endpoint = env.get("JAX_COORDINATOR_ADDRESS", "").rpartition(":")[0].strip("[]")
    return env.get("JAX_COORDINATOR_IP") or env.get("MASTER_ADDR") or in_endpoint or None


def coordinator_address(named: str | None, hosts: Collection[str], ask_slurm: Callable[[], str]) -> str:
    """Return the coordinator's address for ranks on `hosts`. `named` comes from the sweep or the site's interface."""
    several = len(set(hosts)) > 1
    if not named and not several:
        return "127.0.0.1"
    name = named or ask_slurm()
    address = _resolve(name)
    if several and (is_loopback(address) or address in ("0.0.0.0", "::")):  # These also connect to this host.
        # Debian and Ubuntu map a host's own name to 127.0.1.1. Each node would then connect to itself and hang.
        raise CheckError(
            f"the coordinator's address would be {address} (from {name}), which is loopback, and the nodes are "
            "different hosts. Set the cluster's `interface` to the one that links them, and no address in `env`"
        )
    return address


def _resolve(name: str) -> str:
    try:
        found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise CheckError(
            f"the coordinator's host {name} does not resolve. Set the cluster's `interface` to the nodes' own link"
        ) from None
    addresses = [str(entry[4][0]) for entry in found]
    return min(addresses, key=lambda address: (is_loopback(address), ":" in address))  # IPv4 before IPv6.
