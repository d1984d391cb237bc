"""Bring what any release stored to today's format. No other code reads a format's number.

The files are not changed. A change of format raises the number here, and adds its step to these functions.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from rcclab_analysis.errors import InputError
from rcclab_analysis.results.files import DamagedRecordError, read_record
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.plan import FORMAT, Plan
from rcclab_analysis.results.records import CellRecord, Run

HISTORY_FORMAT = 1

_SOURCE_FAILED = re.compile(
    r"the build failed with exit code (?!-|125|137|143)|the build installed no|the library |"
    r"the cmake options say|cmake never used|the swap was undone"
)
_SITE_FAILED = re.compile(
    r"No space left on device|Disk quota exceeded|Killed signal terminated|Could not resolve host|"
    r"apt could not install|Cannot connect to the Docker daemon"
)


class _Stamp(Struct):
    format: int
    method: Any = None
    """`capped` in a sweep that began in format 1, and whose number `extend` has since raised."""


class _SiteOfFormat1(Struct):
    gpus: int = 0


class _LaunchOfFormat1(Struct):
    site: _SiteOfFormat1
    same_library: bool = False


def _readable_stamp(path: Path, newest: int, subject: str) -> _Stamp | None:
    stamp = read_record(path, _Stamp)
    if stamp and stamp.format > newest:
        raise InputError(
            f"{subject} format {stamp.format}, and this rcclab reads up to {newest}. Upgrade rcclab to open it."
        )
    return stamp


def stored_plan(folder: Folder) -> Plan | None:
    """Return the folder's plan in today's format, or None if it has none."""
    stamp = _readable_stamp(folder.plan, FORMAT, f"{folder.path} has results")
    plan = read_record(folder.plan, Plan)
    began_in_format_1 = stamp and (stamp.format == 1 or stamp.method == "capped")
    return _plan_of_format_1(folder, plan) if plan and began_in_format_1 else plan


def _plan_of_format_1(folder: Folder, plan: Plan) -> Plan:
    """Format 1 kept the GPUs of a node, and whether the arms may share a library, in launch.json only."""
    launch = None
    with suppress(DamagedRecordError):
        launch = read_record(folder.launch, _LaunchOfFormat1)
    if launch:
        cells = tuple(replace(cell, gpus=launch.site.gpus) if cell.gpus is None else cell for cell in plan.cells)
        plan = replace(plan, cells=cells, same_library=plan.same_library or launch.same_library)
    elif plan.format == 1:  # Its driver has already failed each run that shared a library and was not meant to.
        plan = replace(plan, same_library=True)
    return replace(plan, format=FORMAT)


def current_run(run: Run) -> Run:
    """Format 1 has no purpose, and marks a smoke run by its pair."""
    return replace(run, purpose="smoke") if run.purpose == "timed" and not run.pair else run


def current_cell(record: CellRecord, plan: Plan) -> CellRecord:
    """Format 1 stored an arm that does not build as a note on the cell."""
    if not record.allocations:
        for arm in plan.arms:
            if f"{arm.name} does not build" in record.notes:
                return replace(record, unbuilt_arm=arm.name)
    return record


def blames_the_source(message: str) -> bool:
    """Format 1 stored only the message of a failed build. The patterns are that format's sentences."""
    return bool(_SOURCE_FAILED.match(message)) and not _SITE_FAILED.search(message)


def stored_night(path: Path) -> dict[str, Any] | None:
    """Return a night's record in today's format, as plain data, or None if there is no such file."""
    _readable_stamp(path, HISTORY_FORMAT, f"{path} has history")
    night = read_record(path, dict[str, Any])
    points = night and night.get("points")
    for point in points if isinstance(points, list) else ():
        if isinstance(point, dict) and not point.get("mean_pair_ratios"):  # The first release kept only the medians.
            point["mean_pair_ratios"] = point.get("pair_ratios", [])
    return night
