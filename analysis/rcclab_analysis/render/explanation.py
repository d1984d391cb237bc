"""An explanation as tables, as text for a terminal, and as JSON."""

from collections.abc import Callable, Sequence

import msgspec
from msgspec.structs import asdict

from rcclab_analysis.grid import Column, Table, join_blocks, titled, wrap
from rcclab_analysis.report.explained import Explained, time_unit
from rcclab_analysis.traces.explanation import ArmTime, ExplainedRow, RankTime
from rcclab_analysis.traces.reason import collective_changes, mean

_MOST_RANKS = 8
_MOST_COLLECTIVES = 12
_PARTS: dict[str, Callable[[RankTime], float | None]] = {
    "Total": lambda rank: rank.window_seconds,
    "Compute": lambda rank: rank.compute_seconds,
    "Exposed comm.": lambda rank: rank.exposed_communication_seconds,
    "Exposed copy": lambda rank: rank.exposed_copy_seconds,
    "Idle": lambda rank: rank.idle_seconds,
    "Transfer": lambda rank: rank.transfer_seconds,
    "Wait": lambda rank: rank.wait_seconds,
}

REMARK = (
    "These figures come from a few steps under a profiler, so they differ from the timed steps. Compute, exposed "
    "communication, exposed copy and idle add up to the total. Transfer and wait divide the time of all collectives, "
    "also where compute hides it."
)


def as_json(explained: Explained) -> str:
    rows = [asdict(row) | {"arms": [_arm_fields(arm) for arm in row.arms]} for row in explained.rows]
    content = {"label": explained.label or None, "rows": rows, "warnings": explained.warnings}
    return msgspec.json.format(msgspec.json.encode(content), indent=2).decode() + "\n"


def _arm_fields(arm: ArmTime) -> dict[str, object]:
    return {key: value for key, value in asdict(arm).items() if key != "notes"}  # The row has them.


def as_text(explained: Explained, width: int | None = None) -> str:
    blocks = []
    for row in explained.rows:
        blocks += [wrap([heading(row), *row.notes], width), *map(titled, tables(row))]
        blocks.append(wrap(f"Traces of {arm.arm}: {arm.folder}" for arm in row.arms if arm.folder))
    remark = REMARK if any(row.arms for row in explained.rows) else ""
    return join_blocks([*blocks, wrap([remark, *explained.warnings, explained.label], width)])


def heading(row: ExplainedRow) -> str:
    if row.cell is None:
        return row.summary
    return f"{row.cell}: {row.summary}" if row.reason else f"{row.cell}, {row.candidate}: {row.summary}"


def tables(row: ExplainedRow) -> list[Table]:
    """Return the arms side by side, then each device, then the collectives."""
    if not row.arms:
        return []
    unit = time_unit(row)
    found = [_arms(row.arms, unit)] if len(row.arms) > 1 else []
    if len(row.arms) == 1 or any(len(arm.ranks) > 1 for arm in row.arms):
        found.append(_ranks(row.arms, unit))
    if any(arm.collectives for arm in row.arms):
        found.append(_collectives(row.arms, unit))
    return found


def _arms(arms: Sequence[ArmTime], unit: str) -> Table:
    columns = [
        Column("Arm", [*(arm.arm for arm in arms), "change"]),
        Column("Steps", [*(str(arm.steps or "") for arm in arms), ""], numeric=True),
    ]
    for name, part in _PARTS.items():
        before, after = (_mean(arm, part) for arm in arms)
        change = None if before is None or after is None else after - before
        columns.append(Column(name, [_ms(before), _ms(after), _ms(change, "+")], numeric=True))
    return Table(f"Split ({unit} under the profiler, mean over devices)", columns)


def _mean(arm: ArmTime, part: Callable[[RankTime], float | None]) -> float | None:
    return None if None in map(part, arm.ranks) else mean(arm, lambda rank: part(rank) or 0)


def _ranks(arms: Sequence[ArmTime], unit: str) -> Table:
    shown = [(arm, rank) for arm in arms for rank in _telling_ranks(arm)]
    columns = [Column("Arm", [arm.arm for arm, _ in shown])] if len(arms) > 1 else []
    columns.append(Column("Device", [str(rank.rank) for _, rank in shown], numeric=True))
    for name, part in _PARTS.items():
        totals = [(arm, part(rank)) for arm, rank in shown]
        columns.append(Column(name, [_ms(total and arm.per_step(total)) for arm, total in totals], numeric=True))
    if any(arm.straggler is not None for arm in arms):
        columns.append(Column("Note", ["straggler" if rank.rank == arm.straggler else "" for arm, rank in shown]))
    whole = len(shown) == sum(len(arm.ranks) for arm in arms)
    which = "" if whole else ", those that wait least and most. The JSON has all"
    return Table(f"Devices ({unit}{which})", columns)


def _telling_ranks(arm: ArmTime) -> list[RankTime]:
    ranks = sorted(arm.ranks, key=lambda rank: rank.wait_seconds or 0)
    if len(ranks) > _MOST_RANKS:
        ranks = ranks[: _MOST_RANKS // 2] + ranks[-_MOST_RANKS // 2 :]
    return sorted(ranks, key=lambda rank: rank.rank)


def _collectives(arms: Sequence[ArmTime], unit: str) -> Table:
    every = collective_changes(arms)
    shown = every[:_MOST_COLLECTIVES]
    calls = [" to ".join(dict.fromkeys(f"{count:,.6g}" for count in one.calls)) for one in shown]
    columns = [
        Column("Kind", [one.kind for one in shown]),
        Column("Bytes", ["" if one.bytes is None else f"{one.bytes:,}" for one in shown], numeric=True),
        Column("Calls", calls, numeric=True),
    ]
    for index, arm in enumerate(arms):
        name = arm.arm if len(arms) > 1 else "Transfer"
        columns.append(Column(name, [_ms(one.seconds[index]) for one in shown], numeric=True))
    if len(arms) > 1:
        columns.append(Column("Change", [_ms(one.seconds[1] - one.seconds[0], "+") for one in shown], numeric=True))
    rest = f", the first {len(shown)} of {len(every):,}. The JSON has all" if len(every) > len(shown) else ""
    return Table(f"Collectives (calls and transfer in {unit}{rest})", columns)


def _ms(seconds: float | None, sign: str = "") -> str:
    return "unknown" if seconds is None else f"{seconds * 1e3:{sign}z,.3f}"
