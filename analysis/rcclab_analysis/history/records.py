"""The history format: one JSON file for each night, written once and never changed.

A shared file would need appends, which NFS does not make atomic, and one torn line could cost every night after it.
"""

import math
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from msgspec import Struct, ValidationError, convert, field

from rcclab_analysis.errors import InputError
from rcclab_analysis.results import migration
from rcclab_analysis.results.files import DamagedRecordError, write_record
from rcclab_analysis.stats.choices import Statistic
from rcclab_analysis.stats.estimate import Estimate
from rcclab_analysis.verdict.gate import Outcome


class Side(Struct, frozen=True, kw_only=True):
    """What one arm was on one night."""

    arm: str
    commit: str | None = None
    image: str | None = None
    image_id: str | None = None


class Point(Struct, frozen=True, kw_only=True):
    """One row of one night. The ratio is candidate / baseline."""

    cell: str
    baseline: Side
    candidate: Side
    setup: str
    """A digest of all that defines the row but for the candidate's commit. Ratios compare only where it is equal."""
    planned: str = ""
    """The part of `setup` that is known before a night runs."""
    nodes: tuple[str, ...] = ()
    pairs: int = 0
    baseline_seconds: float | None = None
    candidate_seconds: float | None = None
    statistic: Statistic = "median"
    """What the seconds, the ratio and its interval are by."""
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    pair_ratios: tuple[float, ...] = ()
    mean_pair_ratios: tuple[float, ...] = ()
    threshold_percent: float = 2.0
    outcome: Outcome
    reason: str = ""
    warnings: tuple[str, ...] = ()
    """Signs of trouble that the outcome does not show."""
    hangs: tuple[str, ...] = ()
    """For each arm that hung, who held up its first such run."""
    explanation: str | None = None
    """Why the step time changed, if the night profiled it."""
    leads: tuple[str, ...] = ()
    """For a row that fails: since when, its last good commit, and how to find the bad one."""
    drift_reported: bool = field(default=False, name="creep_told")
    """Whether this night's summary said that the series has crept up."""

    @property
    def log_ratios(self) -> list[float]:
        """Of each pair, by the point's statistic."""
        return [math.log(ratio) for ratio in (self.mean_pair_ratios if self.statistic == "mean" else self.pair_ratios)]

    @property
    def estimate(self) -> Estimate:
        delta, low, high = (None if one is None else 100 * (one - 1) for one in (self.ratio, self.low, self.high))
        return Estimate(delta_percent=delta, low_percent=low, high_percent=high)


class Night(Struct, frozen=True, kw_only=True):
    format: int = migration.HISTORY_FORMAT
    id: str
    """Its start in UTC. It names the night's record and its results folder."""
    started: datetime
    """It has the time zone of the machine that started it."""
    sweep: str
    label: str = ""
    rcclab_version: str = ""
    exit_code: int
    points: tuple[Point, ...]
    """The rows. `ratio` is candidate / baseline, and `low` and `high` are its interval."""
    notes: tuple[str, ...] = ()
    """What else needs a reader's attention."""


@dataclass(frozen=True)
class HistoryFolder:
    path: Path

    @property
    def nights(self) -> Path:
        return self.path / "nights"

    def record(self, night: str) -> Path:
        return self.nights / f"{night}.json"

    def results(self, night: str) -> Path:
        return self.path / "results" / night


def _read_night(path: Path) -> Night:
    try:
        night = convert(migration.stored_night(path), Night)
    except ValidationError as error:
        raise DamagedRecordError(f"{path} is damaged ({error})") from None
    ratios = (ratio for point in night.points for ratio in (point.ratio, *point.pair_ratios, *point.mean_pair_ratios))
    if night.id != path.stem or any(ratio is not None and ratio <= 0 for ratio in ratios):
        raise DamagedRecordError(f"{path} is damaged (it is a copy of another night, or has a ratio of 0 or less)")
    return night


def read_nights(folder: HistoryFolder) -> tuple[list[Night], list[str]]:
    """Return the nights, oldest first, and a warning for each file that was left out."""
    nights: list[Night] = []
    warnings = []
    for path in sorted(folder.nights.glob("[!.]*.json"), key=lambda path: path.stem):
        try:
            nights.append(_read_night(path))
        except DamagedRecordError as error:
            warnings.append(f"{error}, and was left out.")
    return nights, warnings


def append_night(folder: HistoryFolder, night: Night) -> None:
    if folder.record(night.id).exists():
        raise InputError(f"{folder.record(night.id)} is already on record, and a record is never replaced.")
    write_record(folder.record(night.id), night)
