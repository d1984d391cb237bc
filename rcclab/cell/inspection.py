"""The driver's side of asking the agents where their trainers are: at a stall, and for `rcclab stacks`."""

import zlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from rcclab import protocol
from rcclab.cell.rank_state import Ranks
from rcclab.cell.watchdog import Watchdog
from rcclab_analysis.hangs.answer import explain_hang
from rcclab_analysis.hangs.evidence import RankEvidence
from rcclab_analysis.results.files import write_record
from rcclab_analysis.results.hang import Hang
from rcclab_analysis.results.layout import CellFolder, RunFolder

_POLL_SECONDS = 1.0


class RunInspection:
    """One question to all agents, and what has come of their answers."""

    def __init__(self, command: protocol.Inspect, awaited: int, now: float) -> None:
        self.command, self._awaited, self._deadline = command, awaited, now + protocol.INSPECT_SECONDS
        self._parts: defaultdict[int, bytearray] = defaultdict(bytearray)
        self._done: set[int] = set()

    def take(self, part: protocol.EvidencePart) -> None:
        if part.number == self.command.number:
            self._parts[part.rank] += part.data
            if not part.data:
                self._done.add(part.rank)

    def is_over(self, now: float) -> bool:
        return len(self._done) >= self._awaited or now > self._deadline

    def evidence(self, ranks: Ranks) -> list[RankEvidence]:
        """Return each rank's, with what the watchdog knows of it."""
        return [
            replace(self._of(index), node=rank.node, exit_code=rank.exit and rank.exit.code, in_clique=bool(rank.waits))
            for index, rank in enumerate(ranks)
        ]

    def _of(self, rank: int) -> RankEvidence:
        with suppress(zlib.error, msgspec.MsgspecError):
            return msgspec.msgpack.decode(zlib.decompress(self._parts[rank]), type=RankEvidence)
        return RankEvidence(rank=rank)


class LiveView(Struct, frozen=True, kw_only=True):
    """The driver's answer to `rcclab stacks`."""

    run: str
    """The name of its folder."""
    phase: str
    quiet_seconds: float
    """The time since its last step, or since its start."""
    hang: Hang


class LiveInspector:
    """Answers `rcclab stacks`, which leaves a request in the cell's folder. The watchdog runs on meanwhile."""

    def __init__(self, run: RunFolder, watchdog: Watchdog, send: Callable[[protocol.Command], None]) -> None:
        self._run, self._cell, self._watchdog, self._send = run, CellFolder(run.path.parent), watchdog, send
        self._polled, self._count = 0.0, 0
        self._requests: list[Path] = []
        self.inspection: RunInspection | None = None

    def tick(self, now: float) -> None:
        if self.inspection is None and now - self._polled >= _POLL_SECONDS:
            self._polled, self._requests = now, self._cell.stacks_requests()
            if self._requests:
                self._count += 1
                command = protocol.Inspect(self._count, deep=self._watchdog.is_quiet(now))
                self.inspection = RunInspection(command, len(self._watchdog.ranks), now)
                self._send(command)
        elif self.inspection and self.inspection.is_over(now):
            self._answer(self.inspection, now)
            self.inspection = None

    def _answer(self, inspection: RunInspection, now: float) -> None:
        watchdog = self._watchdog
        moving = not (inspection.command.deep and watchdog.is_quiet(now))
        hang = explain_hang(inspection.evidence(watchdog.ranks), moving=moving, starting=not watchdog.knows_pace)
        view = LiveView(run=self._run.path.name, phase=watchdog.phase, quiet_seconds=watchdog.quiet(now), hang=hang)
        for request in self._requests:
            with suppress(OSError):
                request.unlink()  # It fails if the one who asked has given up.
                write_record(self._cell.stacks_answer(request), view)
