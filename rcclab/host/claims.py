"""Keep what only one process may have from the others: a port, a node of an allocation, or the loading of images.

A claim is a name in the kernel's abstract socket namespace. Nothing listens on it: it only cannot be taken twice on
one machine, needs no file, and ends with its process.
"""

import errno
import hashlib
import os
import socket
from collections.abc import Iterable, Sequence


def claim(name: str) -> socket.socket | None:
    """Return a socket that holds the name until it is closed, or None if the name is taken."""
    holder = socket.socket(socket.AF_UNIX)
    try:
        holder.bind(f"\0rcclab-{name}")
    except OSError as error:
        holder.close()
        if error.errno != errno.EADDRINUSE:
            raise
        return None
    return holder


class NodeClaims:
    def __init__(self, purpose: str, job: str | None) -> None:
        """Claims exclude each other if they have the same purpose and Slurm job. With no job, none does."""
        self._scope = job and f"{purpose} {os.getuid()} {os.environ.get('SLURM_CONF')} {job}"
        self._held: dict[str, socket.socket] = {}

    def take(self, nodes: Sequence[str], count: int = 1) -> list[str]:
        """Claim the first `count` of these nodes that are free, or none at all, so that two waiters cannot deadlock."""
        taken: list[str] = []
        for node in nodes:
            if len(taken) < count and self._claim(node):
                taken.append(node)
        if len(taken) < count:
            self.release(taken)
            return []
        return taken

    def any_taken(self, nodes: Sequence[str]) -> bool:
        taken = self.take(nodes, len(nodes))
        self.release(taken)
        return not taken

    def release(self, nodes: Iterable[str]) -> None:
        for node in nodes:
            if holder := self._held.pop(node, None):
                holder.close()

    def _claim(self, node: str) -> bool:
        if self._scope and node not in self._held:
            if not (holder := claim(hashlib.sha256(os.fsencode(f"{self._scope} {node}")).hexdigest())):
                return False
            self._held[node] = holder
        return True
