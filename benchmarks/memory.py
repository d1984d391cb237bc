"""A report on very long runs: the peak memory of each format, for made-up runs of 100,000 steps and of 25,000."""

import random
import sys
import tempfile
from pathlib import Path

from common import RCCLAB, measure, report
from rcclab_analysis.render import FORMATS
from rcclab_analysis.results.files import write_record
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.plan import Arm, Cell, Plan
from rcclab_analysis.results.records import CellRecord, Rank, Run, Step

STEPS, ORDER, MOST_MEGABYTES = 100_000, "ABBAAB", 300


def make_runs(place: Path, count: int) -> tuple[list[str], list[str]]:
    """Write three pairs, as a results folder and as logs. Return the arguments of `report` and of `compare`."""
    folder, cell, noise = Folder(place / "results"), Cell(index=0, name="long", nodes=1), random.Random(0)
    write_record(folder.plan, Plan(name="long", arms=(Arm(name="A"), Arm(name="B")), cells=(cell,)))
    files, logs = folder.cell(cell.index, cell.name), {"A": ["--baseline"], "B": ["--candidate"]}
    write_record(files.record, CellRecord(state="done"))
    for index, arm in enumerate(ORDER):
        steps = tuple(Step(n, round(noise.gauss(3, 0.01), 3), loss=round(2 + 9 / (n + 1), 3)) for n in range(count))
        ranks = (Rank(rank=0, steps=steps),)
        run = Run(number=index + 1, arm=arm, pair=index // 2 + 1, allocation="1", status="ok", ranks=ranks)
        write_record(files.run(run.number, arm).record, run)
        log = place / f"{arm}{run.pair}.log"
        log.write_text("".join(f"completed step: {s.step}, seconds: {s.seconds:.3f}, loss: {s.loss}\n" for s in steps))
        logs[arm].append(str(log))
    return ["report", str(folder.path)], ["compare", *logs["A"], *logs["B"]]


def peak(argv: list[str], format: str) -> float:
    return measure([*RCCLAB, *argv, "--format", format]).megabytes


with tempfile.TemporaryDirectory() as long, tempfile.TemporaryDirectory() as short:
    (stored, loose), (stored_short, _) = make_runs(Path(long), STEPS), make_runs(Path(short), STEPS // 4)
    cases = [(stored, format) for format in FORMATS] + [(loose, "table"), (loose, "html")]
    peaks = {f"{argv[0]} as {format}": peak(argv, format) for argv, format in cases}
    growth = peaks["report as table"] / peak(stored_short, "table")
results = [
    report(what, f"{used:.0f} MB for 6 runs of {STEPS:,} steps", f"under {MOST_MEGABYTES} MB", used < MOST_MEGABYTES)
    for what, used in peaks.items()
]
results.append(report("report, 4 times the steps", f"{growth:.1f}x the memory", "at most 4x", growth <= 4))
sys.exit(not all(results))
