"""Ask everything on a node that knows where its trainers are. Each question has its time limit."""

import threading
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from rcclab.host import secrets
from rcclab.host.processes import Stat, pid_inside, read_stats, trainers
from rcclab.probe.report import ProcessReport, World
from rcclab.protocol import TEXT_LIMIT, Event, EvidencePart, Inspect
from rcclab.rank import network
from rcclab.rank.evidence_text import evidence_text
from rcclab.rank.probes import Probes
from rcclab.rank.ras import RasClient
from rcclab.rank.stacks import read_dump, spy_on, with_native_frames, without_the_probe
from rcclab.rank.workload import WorkloadProcess
from rcclab_analysis.hangs.evidence import ProcessState, RankEvidence, Recorder, Thread
from rcclab_analysis.hangs.ras import read_ras
from rcclab_analysis.hangs.recorder import read_dumps
from rcclab_analysis.hangs.roles import Candidate, is_launcher, pick_trainers
from rcclab_analysis.logs.joins import Joins
from rcclab_analysis.results.files import write_whole
from rcclab_analysis.results.layout import RunFolder

# The first four follow each other, and RAS is asked meanwhile. `protocol.INSPECT_SECONDS` allows for them all,
# and for a slow start of the command that sends the signal inside a container.
_PROBE_SECONDS = 4.0
_SIGNAL_SECONDS = 5.0
_SPY_SECONDS = 2.0
_NATIVE_SECONDS = 4.0
_RAS_SECONDS = 10.0
_CPU_WINDOW = 0.3
_MOST_SPIED = 16
_RAS_ASKERS = 3
"""One answer of RAS covers the whole run. A few ranks ask, since the process that one asks may have stopped."""
_PART_BYTES = 600


class _Answer(Struct):
    """The probe's. See `inside/whereabouts.py`."""

    threads: tuple[Thread, ...] = ()
    exiting: bool = False
    error: str | None = None
    world: World | None = None
    launched_as: tuple[str | None, str | None] = (None, None)
    recorders: tuple[str, ...] = ()


@dataclass
class Inspector:
    _rank: int
    _node: str
    _folder: RunFolder
    _workload: WorkloadProcess
    _probes: Probes
    _ras: RasClient
    _joins: Joins
    _busy: threading.Lock = field(default_factory=threading.Lock)
    """One inspection at a time, since py-spy makes a process look stopped."""

    def answer(self, command: Inspect, send: Callable[[Event], None]) -> None:
        """The evidence goes to the driver first, since the file system may be what hangs."""
        with self._busy, ThreadPoolExecutor(1) as pool:
            asks_ras = command.deep and self._rank < _RAS_ASKERS
            asking = pool.submit(self._ras.ask, _RAS_SECONDS) if asks_ras else None
            candidates = self._candidates(command.deep)
            picked = self._trainers(candidates, command.deep)
            ras_answer = asking.result() if asking else ""
        processes = msgspec.to_builtins(_with_the_gone(picked, candidates, self._probes))
        processes = _each_text(processes, cache(secrets.storable))  # Hiding is slow, and most frames repeat.
        evidence = RankEvidence(
            rank=self._rank,
            node=self._node,
            addresses=network.own_addresses(),
            processes=msgspec.convert(processes, tuple[ProcessState, ...]),
            joins=self._joins.latest(),
            ras=read_ras(ras_answer),
        )
        packed = zlib.compress(msgspec.msgpack.encode(evidence))
        for start in range(0, len(packed), _PART_BYTES):
            send(EvidencePart(self._rank, command.number, packed[start : start + _PART_BYTES]))
        if command.save:
            stacks = {pid: picked.get(pid, one.process).threads for pid, one in candidates.items()}
            text = evidence_text(evidence, stacks, ras_answer, self._workload, self._folder.log(self._rank))
            with suppress(OSError):
                write_whole(self._folder.evidence(self._rank), secrets.storable(text).encode())

    def _trainers(self, candidates: dict[int, Candidate], deep: bool) -> dict[int, ProcessState]:
        picked = pick_trainers(candidates)
        live = [pid for pid, process in picked.items() if deep and process.state == "live" and not process.error]
        for pid, spied in self._spy(live, native=True, seconds=_NATIVE_SECONDS).items():
            picked[pid] = replace(picked[pid], threads=with_native_frames(picked[pid].threads, spied))
        return picked

    def _candidates(self, deep: bool) -> dict[int, Candidate]:
        """Return the Python processes and the large ones. Each way to read stacks gets those that the last did not."""
        everyone, began = self._workload.processes(), time.monotonic()
        reports = self._probes.on_host(everyone)
        stats = {stat.id: stat for stat in (*trainers(everyone), *(one for one in everyone if one.id in reports))}
        before = {pid: _main_thread(stat) for pid, stat in stats.items()}
        said = self._probes.ask("whereabouts", deep, seconds=_PROBE_SECONDS)
        answers = dict.fromkeys(stats, _Answer())
        answers |= {pid: msgspec.convert(said.get(report.name, {}), _Answer) for pid, report in reports.items()}
        time.sleep(max(began + _CPU_WINDOW - time.monotonic(), 0))
        seconds = time.monotonic() - began
        found = {pid: _process(before[pid], _main_thread(stat), seconds, answers[pid]) for pid, stat in stats.items()}
        # `faulthandler` reads the threads without a lock, which is not safe in a run that is moving.
        silent = [stats[pid] for pid in reports if deep and not found[pid].threads and found[pid].state != "stopped"]
        for pid, dump in self._probes.stacks(silent, self._workload.reader.run_inside, seconds=_SIGNAL_SECONDS).items():
            threads, holds_gil = read_dump(dump)
            found[pid] = replace(found[pid], threads=threads, holds_gil=holds_gil)
        unseen = [pid for pid, process in found.items() if not process.threads]
        for pid, threads in self._spy(unseen, native=False, seconds=_SPY_SECONDS).items():
            found[pid] = replace(found[pid], threads=threads)
        parents = {stat.id: stat.parent for stat in everyone}
        return {
            pid: _candidate(process, stats[pid], parents, reports.get(pid), answers[pid])
            for pid, process in found.items()
        }

    def _spy(self, pids: Sequence[int], *, native: bool, seconds: float) -> dict[int, tuple[Thread, ...]]:
        spy = partial(spy_on, run_inside=self._workload.reader.run_inside, native=native, seconds=seconds)
        with ThreadPoolExecutor(_MOST_SPIED) as pool:
            return dict(zip(pids, pool.map(spy, pids[:_MOST_SPIED]), strict=False))


def _main_thread(process: Stat) -> Stat:
    return next((thread for thread in read_stats(f"/proc/{process.id}/task") if thread.id == process.id), process)


def _process(before: Stat, after: Stat, seconds: float, answer: _Answer) -> ProcessState:
    share, states = (after.cpu_seconds - before.cpu_seconds) / seconds, {before.state, after.state}
    return ProcessState(
        pid=pid_inside(after.id),
        state="stopped" if states <= {"T", "t"} else "in-io" if states == {"D"} else "live",
        busy=share > 0.5 or states == {"R"},  # On a crowded node a thread that never sleeps gets little of a core.
        threads=without_the_probe(answer.threads),
        exiting=answer.exiting,
        error=answer.error and secrets.hidden(answer.error).partition("\n")[0][:TEXT_LIMIT],
        recorder=_recorder(answer.recorders),
    )


def _recorder(dumps: Sequence[str]) -> Recorder | None:
    with suppress(ValueError):
        recorder = read_dumps(*map(str.encode, dumps))
        return recorder if recorder.calls else None  # It may be switched off.
    return None


def _candidate(
    process: ProcessState, stat: Stat, parents: Mapping[int, int], report: ProcessReport | None, answer: _Answer
) -> Candidate:
    joined_as = _rank_in(answer.world or (report.world if report else None))
    rank, local_rank = (int(text) if text and text.isdecimal() else None for text in answer.launched_as)
    rank = rank if joined_as is None else joined_as
    return Candidate(
        replace(process, world_rank=rank),
        tuple(_ancestors(stat.id, parents)),
        stat.resident_pages,
        report.program if report else stat.name,
        joined_as is not None or bool(report and _trained(report)),
        (rank, local_rank),
    )


def _ancestors(pid: int, parents: Mapping[int, int]) -> Iterator[int]:
    while (pid := parents[pid]) in parents:
        yield pid


def _rank_in(world: World | None) -> int | None:
    """A helper that imports JAX is rank 0 of a world of its own."""
    return world.rank if world and world.size > 1 else None


def _trained(report: ProcessReport) -> bool:
    return _rank_in(report.world) is not None or report.makes_steps


def _with_the_gone(
    picked: Mapping[int, ProcessState], candidates: Mapping[int, Candidate], probes: Probes
) -> tuple[ProcessState, ...]:
    """Add the trainers that have ended, unless a newer process may have taken their place."""
    left = [process for pid, process in picked.items() if not is_launcher(candidates[pid])]
    pids, places = {process.pid for process in left}, {process.world_rank for process in left}
    living = {report.name: report for report in probes.living()}
    newest = max((report.born for report in living.values() if report.pid in pids), default=0)
    gone = {}
    for report in probes.reports():
        rank = _rank_in(report.world)
        vacant = rank is not None and not places & {rank, None}
        if report.name not in living and _trained(report) and (vacant or (report.first_step or report.born) > newest):
            finished = report.ended is not None and not report.raised
            gone[rank] = ProcessState(pid=report.pid, world_rank=rank, state="gone", exiting=finished)
    return (*left, *gone.values()) if gone else tuple(picked.values())


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    """Return plain data with every text in it changed."""
    if isinstance(value, dict):
        return {key: _each_text(own, change) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return [_each_text(own, change) for own in value]
    return change(value) if isinstance(value, str) else value
