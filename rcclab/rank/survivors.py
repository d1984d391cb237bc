"""What a run could not end. It is kept on record, so that no run of the sweep is timed beside it on that node."""

import socket
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct

from rcclab.host.owner import is_dead
from rcclab.rank.script_containers import RunningContainer, running
from rcclab_analysis.errors import CheckError
from rcclab_analysis.results.files import listed, read_record, write_record
from rcclab_analysis.results.layout import Folder


class Survivor(Struct, frozen=True, kw_only=True):
    """A process by its owner name, or a Docker container by its id."""

    description: str
    process: str | None = None
    container: str | None = None
    sessions: tuple[str, ...] = ()
    """For a container that is not the run's: its `docker exec` sessions, one of which is."""

    @classmethod
    def of_container(cls, one: RunningContainer) -> "Survivor":
        return cls(
            description=f"container {one.name.lstrip('/')}", container=one.id, sessions=tuple(one.sessions or ())
        )

    def is_running(self) -> bool:
        if self.process:
            return not is_dead(self.process)
        with suppress(CheckError):
            return any(one.id == self.container and {*self.sessions} <= {*(one.sessions or ())} for one in running())
        return True


def record_survivors(results: Folder, owner: str, survivors: Sequence[Survivor]) -> None:
    write_record(results.survivors(socket.gethostname()) / f"{owner}.json", survivors)


def still_running(results: Folder) -> list[Survivor]:
    """Return what the sweep's earlier runs left running on this node."""
    folder = results.survivors(socket.gethostname())
    names = listed(folder) if folder.parent.name in listed(results.path) else ()
    records = (read_record(folder / name, list[Survivor]) for name in sorted(names) if name.endswith(".json"))
    return [survivor for record in records for survivor in record or () if survivor.is_running()]
