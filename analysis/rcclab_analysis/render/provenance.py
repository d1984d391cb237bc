"""What ran, where and when."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

from rcclab_analysis import wording
from rcclab_analysis.report.build import Report
from rcclab_analysis.results.plan import Arm
from rcclab_analysis.results.records import Build


def what_ran(report: Report) -> list[tuple[str, str]]:
    """Return the facts that a reader needs to place a result, each with its name. Those not on record are left out."""
    arms, cells, builds = report.recorded.plan.arms, report.recorded.cells, report.recorded.builds
    commits = {arm.name: wording.short_commit(commit) for arm in arms if (commit := _commit(arm, builds))}
    images = {arm.name: arm.settings["image"] for arm in arms if "image" in arm.settings}
    allocations = [one for results in cells if results.record for one in results.record.allocations]
    times = [time for results in cells for run in results.runs for time in (run.started, run.ended) if time]
    facts = {
        "Commit": wording.some(list(_by_value(commits, len(arms))), 6),
        "Image": wording.some(list(_by_value(images, len(arms)))),
        "Nodes": wording.some(list(dict.fromkeys(node for one in allocations for node in one.nodes)), 8),
        "Date": _dates(times),
        "Cost": str(report.cost) if report.cost.node_hours else "",
    }
    return [(name, text) for name, text in facts.items() if text]


def _commit(arm: Arm, builds: Mapping[str, Build]) -> str | None:
    """Prefer the commit that was built, since the sweep file may name a branch."""
    built = builds[arm.name].commit if arm.name in builds else None
    return built or arm.source_commit or arm.settings.get("overlay.commit") or arm.settings.get("log.commit")


def _by_value(by_arm: Mapping[str, str], arm_count: int) -> Iterator[str]:
    arms = defaultdict(list)
    for arm, value in by_arm.items():
        arms[value].append(arm)
    for value, names in arms.items():
        whose = ", ".join(names) if len(names) <= 2 else wording.counted(len(names), "arm")
        yield value if len(names) == arm_count else f"{value} ({whose})"


def _dates(times: Sequence[float]) -> str:
    if not times:
        return ""
    first, last = (datetime.fromtimestamp(time, UTC) for time in (min(times), max(times)))
    until = f"{last:%H:%M}" if last.date() == first.date() else f"{last:%Y-%m-%d %H:%M}"
    return f"{first:%Y-%m-%d %H:%M} UTC" if until == f"{first:%H:%M}" else f"{first:%Y-%m-%d %H:%M} to {until} UTC"
