"""Make the records of a one-cell sweep from logs that rcclab did not run."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import get_args

from msgspec.structs import replace

from rcclab_analysis import wording
from rcclab_analysis.diagnosis.blame import blame
from rcclab_analysis.errors import InputError
from rcclab_analysis.logs.sources import STDIN, log_name
from rcclab_analysis.report.loose_runs import (
    LoggedRun,
    comparable_work,
    group_ranks,
    outliers,
    places,
    shared_between_arms,
    why_a_repeat,
)
from rcclab_analysis.report.stored_runs import stored_runs
from rcclab_analysis.results.pairs import complete_pairs
from rcclab_analysis.results.plan import Arm, Cell, MeantDifference, Measure, Plan
from rcclab_analysis.results.reading import CellResults, Recorded
from rcclab_analysis.results.records import CellRecord, Check, Rank, Run
from rcclab_analysis.runs.ending import Ending
from rcclab_analysis.runs.faults import with_fault
from rcclab_analysis.runs.judge import Required, judge_run
from rcclab_analysis.runs.reading import read_run, with_reading

RunLogs = Sequence[Path]
"""The files or the folder of one run."""

_LIBRARY = Check(name="library", outcome="unchecked", detail="a log does not show which build a process had mapped")


def read_loose(
    arms: Mapping[str, Sequence[RunLogs]],
    *,
    step_pattern: str | None = None,
    max_pairs: int | None = None,
    allow: Sequence[MeantDifference] = (),
) -> Recorded:
    """Read each arm's runs. The first arm is the baseline, and the i-th runs make a pair."""
    if unknown := set(allow) - set(get_args(MeantDifference)):
        raise InputError(f"cannot allow {min(unknown)!r}. Give a list of: {', '.join(get_args(MeantDifference))}.")
    warnings = list(_pairing_warnings(arms))
    if step_pattern is None and (stored := stored_runs(arms, max_pairs, allow)):
        return stored
    arms = {arm: _with_ranks_joined(runs, warnings) for arm, runs in arms.items()}
    rounds = min(map(len, arms.values()), default=0)
    if not rounds:
        raise InputError("an arm has no logs. Give at least one run of each.")
    if max_pairs is not None and max_pairs < rounds:
        raise InputError(f"the cap is {max_pairs}, and there are {rounds} pairs. Give the cap that you fixed first.")
    warnings += _unpaired_warnings(arms)
    found = [_read(arm, pair, logs, step_pattern) for arm, runs in arms.items() for pair, logs in enumerate(runs, 1)]
    found.sort(key=lambda read: read.pair)
    tables, steps = ([read.name for read in found if getattr(read.reading, kind)] for kind in ("transfers", "steps"))
    if tables and steps and tables != steps:
        raise InputError(f"{tables[0]} is an rccl-tests table, and {steps[0]} has steps. Compare logs of one kind.")
    measure: Measure = "bandwidth" if tables and not steps else "steps"
    # A log that ends in an error made all its steps if it got as far as the logs that show none.
    clean = [
        rank.count.made
        for read in found
        if not read.diagnosis.fatal or read.diagnosis.cause == "socket-fallback"
        for rank in read.reading.ranks
    ]
    required = Required(measure, max(clean, default=0) or None, whole=False)
    runs = tuple(
        replace(_run(number, read, required, work), place=place)
        for number, (read, work, place) in enumerate(zip(found, comparable_work(found), places(found), strict=True), 1)
    )
    repeats = [run.status == "ok" and why_a_repeat(found[at], found[:at]) for at, run in enumerate(runs)]
    warnings += [f"{why}, so it does not count." for why in repeats if why]
    found = [read for read, why in zip(found, repeats, strict=True) if not why]
    runs = tuple(run for run, why in zip(runs, repeats, strict=True) if not why)
    cell = Cell(
        index=0,
        name="logs",
        nodes=_nodes(runs),
        measure=measure,
        min_pairs=2 if max_pairs else rounds,
        max_pairs=max_pairs or rounds,
    )
    plan = Plan(
        name=" against ".join(reversed(list(arms))),
        arms=tuple(_arm(arm, found) for arm in arms),
        cells=(cell,),
        allow=tuple(allow),
    )
    counted = [read for read, run in zip(found, runs, strict=True) if run.status == "ok"]
    warnings += [f"{text.rstrip('.')}." for read in found for text in _warnings(read)]
    warnings += [*shared_between_arms(counted), *outliers(counted)]
    record = CellRecord(state="done" if complete_pairs(plan, runs) else "failed")
    notes = tuple(map(wording.printable, (*warnings, *_unlike(found))))  # A file's name need not be valid UTF-8.
    results = CellResults(cell=cell, record=record, runs=runs, warnings=notes)
    return Recorded(plan=plan, cells=(results,))


def _with_ranks_joined(runs: Sequence[RunLogs], warnings: list[str]) -> list[RunLogs]:
    """Rank files that count as separate runs would make the interval far too narrow."""
    joined: list[RunLogs] = []
    by_first = {logs[0]: logs for logs in runs}
    for ranks in group_ranks(list(by_first)).values():
        joined.append([path for first in ranks for path in by_first[first]])
        if len(ranks) > 1:
            warnings.append(
                f"{wording.some([str(path) for path in ranks])} look like the ranks of one run, and were read as one. "
                "If they are separate runs, take the rank out of their names."
            )
    return joined


def _pairing_warnings(arms: Mapping[str, Sequence[RunLogs]]) -> Iterator[str]:
    owners: dict[Path, str] = {}
    for arm, runs in arms.items():
        firsts = [logs[0] for logs in runs]
        for path in firsts:
            owner, owners[path.resolve()] = owners.get(path.resolve()), arm
            if owner == arm or (owner and path == STDIN):
                raise InputError(f"{log_name(path)} is given twice. One run cannot stand in for two, so give it once.")
            if owner:
                yield f"{path} is on both sides, so a run is compared with itself."


def _unpaired_warnings(arms: Mapping[str, Sequence[RunLogs]]) -> Iterator[str]:
    rounds = min(map(len, arms.values()))
    if extra := [str(logs[0]) for runs in arms.values() for logs in runs[rounds:]]:
        counts = ", ".join(f"{arm} has {len(runs)}" for arm, runs in arms.items())
        yield f"Unequal numbers of runs: {counts}. The i-th runs make a pair. Left over: {wording.some(extra)}."


def _read(arm: str, pair: int, logs: RunLogs, step_pattern: str | None) -> LoggedRun:
    name = wording.some([log_name(path) for path in logs])
    reading = read_run(logs, step_pattern=step_pattern)
    return LoggedRun(arm, pair, name, reading, blame(reading.errors))


def _run(number: int, read: LoggedRun, required: Required, work: dict[str, str]) -> Run:
    reading = read.reading
    transport = Check(name="transport", outcome="proved", detail=reading.transport or "")
    unknown = replace(transport, outcome="unchecked", detail="the log names none; run with NCCL_DEBUG=INFO")
    run = Run(number=number, arm=read.arm, pair=read.pair, allocation="", status="ok")
    run = replace(
        with_reading(run, reading),
        checks=(_LIBRARY, transport if reading.transport else unknown),
        work=work,
        ranks=tuple(Rank(rank=rank.rank, steps=rank.steps, transfers=rank.transfers) for rank in reading.ranks),
    )
    fault = judge_run(reading, required, Ending("unseen"))
    return with_fault(run, fault and replace(fault, detail=f"{read.name}: {fault.detail}"))


def _warnings(read: LoggedRun) -> Iterator[str]:
    if read.diagnosis.cause in (None, "socket-fallback") and not read.reading.wrong_values:
        yield from (text if text.startswith(read.name) else f"{read.name}: {text}" for text in read.reading.warnings)
        if read.reading.steps:  # The reading does not know whether the run stopped short of its plan.
            unsaid = (text for text in read.diagnosis.warnings if text not in read.reading.warnings)
            yield from (f"{read.name}: {text}" for text in unsaid)
    if read.diagnosis.transport == "socket":
        yield f"{read.arm} ran over sockets, which says little of a cluster with RDMA"


def _nodes(runs: Sequence[Run]) -> int:
    """Return 0 unless the logs give one count."""
    counts = {run.work["nodes"] for run in runs if "nodes" in run.work}
    return int(counts.pop()) if len(counts) == 1 else 0


def _arm(name: str, found: Sequence[LoggedRun]) -> Arm:
    """An arm's settings are what its logs state."""
    stated: defaultdict[str, set[str]] = defaultdict(set)
    for facts in (rank.facts for read in found if read.arm == name for rank in read.reading.ranks):
        banner = {"version": facts.banner_version, "commit": facts.banner_commit, "library": facts.library_path}
        for key, value in (banner | facts.settings).items():
            if value is not None:
                stated[f"log.{key}"].add(value)
    return Arm(name=name, settings={key: ", ".join(sorted(values)) for key, values in stated.items()})


def _unlike(found: Sequence[LoggedRun]) -> Iterator[str]:
    if len(seen := dict.fromkeys(read.reading.format for read in found if read.reading.format)) > 1:
        yield f"The runs differ in log format ({', '.join(seen)}), so they may not be of one workload."
