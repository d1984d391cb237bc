"""Explain a hang from what somebody else saved: flight recorder dumps, the output of `ncclras`, or logs."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from rcclab_analysis.errors import InputError
from rcclab_analysis.hangs.answer import explain_hang
from rcclab_analysis.hangs.evidence import ProcessState, RankEvidence, RasCommunicator, Recorder, Thread
from rcclab_analysis.hangs.ras import read_ras
from rcclab_analysis.hangs.recorder import is_dump, read_dumps
from rcclab_analysis.logs.joins import Join
from rcclab_analysis.results.hang import Hang

_RANK_IN_NAME = re.compile(r"(\d{1,6})(?:\.(?:json|pkl|pickle))?$")


class ExplainedHang(NamedTuple):
    hang: Hang | None = None
    warnings: tuple[str, ...] = ()


def dumps_in(path: Path) -> list[Path]:
    """Return the file if it is a flight recorder dump, or the dumps of a folder."""
    files = sorted(file for file in path.iterdir() if _RANK_IN_NAME.search(file.name)) if path.is_dir() else [path]
    return [file for file in files if file.is_file() and is_dump(_start(file))]


def explain_dumps(paths: Sequence[Path]) -> ExplainedHang:
    recorders: dict[int, Recorder] = {}
    unread = []
    for rank, path in _by_rank(paths).items():
        try:
            recorders[rank] = read_dumps(path.read_bytes())
        except ValueError as error:
            unread.append(f"{path} is not a whole flight recorder dump of PyTorch 2.4 or later: {error}")
    if not recorders:
        raise InputError(unread[0])
    world = max((group.size or 0 for one in recorders.values() for group in one.groups.values()), default=0)
    ranks = [
        RankEvidence(rank=rank, processes=(_recorded(rank, recorders[rank]),) if rank in recorders else ())
        for rank in sorted({*recorders, *range(world)})
    ]
    hang = explain_hang(ranks)
    if hang.collective is None:
        return ExplainedHang(None, (*unread, "no collective is pending in these dumps, and no rank is behind"))
    lacking = [f"{world - len(recorders)} of the {world} ranks have no dump here"] if world > len(recorders) else []
    return ExplainedHang(hang, (*unread, *lacking))


def explain_ras(name: str, text: str) -> ExplainedHang:
    if (communicators := read_ras(text)) is None:
        raise InputError(f"{name} is only part of an answer of RAS. Save all of `ncclras -v`.")
    if not any(map(_in_trouble, communicators)):
        return ExplainedHang(
            None, ("RAS shows no rank that is behind or missing. It counts launches, so a run can still hang",)
        )
    widest = max(communicators, key=lambda communicator: (communicator.size, _in_trouble(communicator)))
    members = {member.rank: member for member in widest.members}
    ranks = [RankEvidence(rank=rank) for rank in range(widest.size) if rank not in members]
    ranks += [
        RankEvidence(
            rank=rank,
            node=f"{member.host}, pid {member.pid}",
            addresses=(member.host,),
            processes=(ProcessState(pid=member.pid, state="silent" if member.counts is None else "live"),),
        )
        for rank, member in members.items()
    ]
    ranks[0] = replace(ranks[0], ras=communicators)
    warnings = [f"the ranks are numbered as in communicator {widest.id}"] if len(communicators) > 1 else []
    if all(member.counts for member in widest.members):
        warnings.append("healthy ranks differ for a moment too: it is a hang only if a second answer has these counts")
    return ExplainedHang(explain_hang(ranks), tuple(warnings))


def explain_joins(logs: Mapping[int, Sequence[Join]]) -> Hang | None:
    """Explain a communicator that never formed, from the log of each rank, or from one log of all."""
    joins = [join for own in logs.values() for join in own]
    if not (stuck := max((join for join in joins if not join.complete), key=lambda join: join.size, default=None)):
        return None
    if len(logs) == 1:
        size = stuck.size
        entered = {join.rank: [join] for join in joins if (join.communicator, join.size) == (stuck.communicator, size)}
        if 2 * len(entered) <= size:  # The others may only have printed to another file.
            return None
        logs = {rank: entered.get(rank, []) for rank in range(size)}
    return explain_hang([RankEvidence(rank=rank, joins=tuple(own)) for rank, own in logs.items()])


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)


def _by_rank(paths: Sequence[Path]) -> dict[int, Path]:
    found: dict[int, Path] = {}
    for path in paths:
        if not (match := _RANK_IN_NAME.search(path.name)):
            raise InputError(f"a dump's name must end in its rank, as PyTorch writes it, and {path} does not.")
        if (other := found.setdefault(int(match[1]), path)) != path:
            raise InputError(f"{other} and {path} are both dumps of rank {int(match[1])}. Name those of one hang.")
    return found


def _recorded(rank: int, recorder: Recorder) -> ProcessState:
    threads = (Thread(recorder.frames),) if recorder.frames else ()
    return ProcessState(world_rank=rank, recorder=recorder, threads=threads)


def _in_trouble(communicator: RasCommunicator) -> bool:
    counts = [member.counts for member in communicator.members] + ([communicator.others] if communicator.others else [])
    return any(own is None or own != counts[0] for own in counts)
