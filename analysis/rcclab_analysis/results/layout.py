"""Every file name of a results folder. Each file has one writer, named here."""

import re
from dataclasses import dataclass
from pathlib import Path

XPLANE_NAMES = (".xplane.pb", ".xplane.pb.gz")
TRACE_NAMES = (*XPLANE_NAMES, ".json", ".json.gz")
"""How the name of a trace ends, among a run's output."""


def _numbered(number: int, name: str) -> str:
    return f"{number:03d}-{re.sub(r'[^A-Za-z0-9=._-]+', '_', name)[:60]}"


@dataclass(frozen=True)
class RunFolder:
    """One run's files. The driver writes the first two, and each agent its rank's."""

    path: Path

    @property
    def record(self) -> Path:
        return self.path / "run.json"

    @property
    def assignment(self) -> Path:
        """What the agents were told to start."""
        return self.path / "assignment.json"

    @property
    def trace_summary(self) -> Path:
        """What a profiled run's traces show, so that they are read once. Whoever first explains the run writes it."""
        return self.path / "traces.json"

    def log(self, rank: int) -> Path:
        return self.path / f"rank-{rank}.log"

    def evidence(self, rank: int) -> Path:
        return self.path / f"evidence-{rank}.txt"

    def probe(self, rank: int) -> Path:
        """What the agent saw of the workload's processes."""
        return self.path / f"probe-{rank}.json"

    def output(self, rank: int) -> Path:
        """What the rank left in its scratch folder."""
        return self.path / f"output-{rank}"

    def left_out(self, rank: int) -> Path:
        """The files of the scratch folder that were not copied, and why."""
        return self.path / f"left-out-{rank}.txt"

    def partial_output(self, rank: int) -> Path:
        """The file of the scratch folder that is being copied."""
        return self.path / f".output-{rank}.partial"


@dataclass(frozen=True)
class CellFolder:
    """One cell's files, written by its driver."""

    path: Path

    @property
    def record(self) -> Path:
        return self.path / "cell.json"

    @property
    def progress(self) -> Path:
        return self.path / "progress.json"

    @property
    def stopped(self) -> Path:
        """Written by another cell's driver, after a failure that this cell would repeat."""
        return self.path / "stopped.json"

    @property
    def reserve(self) -> Path:
        """Space that a running driver keeps back, for its last words on a full disk."""
        return self.path / ".reserve"

    def stacks_request(self, token: str) -> Path:
        """`rcclab stacks` leaves this empty file, and removes it and its answer."""
        return self.path / f".stacks-{token}.request"

    def stacks_answer(self, request: Path) -> Path:
        return request.with_suffix(".json")

    def stacks_requests(self) -> list[Path]:
        return list(self.path.glob(self.stacks_request("*").name))

    def run(self, number: int, arm: str) -> RunFolder:
        return RunFolder(self.path / _numbered(number, arm))

    def runs(self) -> dict[int, RunFolder]:
        """The run folders that exist, by number and in order."""
        names = (entry.name for entry in self.path.iterdir()) if self.path.is_dir() else ()
        found = {int(match[1]): name for name in names if (match := re.match(r"(\d+)-", name))}
        return {number: RunFolder(self.path / found[number]) for number in sorted(found)}


@dataclass(frozen=True)
class Folder:
    """A results folder. `submit` writes its files, except where another writer is named."""

    path: Path

    @property
    def plan(self) -> Path:
        return self.path / "plan.json"

    @property
    def unfinished_write(self) -> Path:
        """A new plan and launch, while they replace the old ones."""
        return self.path / ".next-plan.json"

    @property
    def launch(self) -> Path:
        """The other half of the plan: commands, env and Slurm options."""
        return self.path / "launch.json"

    @property
    def sweep(self) -> Path:
        return self.path / "sweep.yaml"

    @property
    def submissions(self) -> Path:
        """Which job runs each cell: one file for each `submit` and `resume`."""
        return self.path / "submissions"

    @property
    def cancellation(self) -> Path:
        """Written by `cancel`: the jobs that it ended. Slurm without accounting soon forgets."""
        return self.path / "cancelled.json"

    @property
    def slurm(self) -> Path:
        """submitit's scripts and the jobs' own output."""
        return self.path / "slurm"

    @property
    def sources(self) -> Path:
        return self.path / "sources"

    def checkout(self, commit: str) -> Path:
        """This sweep's own copy of a commit of the user's code."""
        return self.sources / commit[:12]

    @property
    def libraries(self) -> Path:
        return self.path / "libraries"

    @property
    def image_pins(self) -> Path:
        """The id that each image's name stands for in this sweep, written by the first agent to use it."""
        return self.path / "images"

    def survivors(self, host: str) -> Path:
        """What runs left running on a host: a file from each agent that could not end something."""
        return self.path / "survivors" / host

    def build(self, arm: int) -> Path:
        """Written by the build job where there is one."""
        return self.path / "arms" / f"{arm}.json"

    def build_log(self, arm: int) -> Path:
        return self.path / "arms" / f"{arm}.log"

    def build_failure(self, arm: int) -> Path:
        """Why the arm could not be built."""
        return self.path / "arms" / f"{arm}.failed"

    def cell(self, index: int, name: str) -> CellFolder:
        return CellFolder(self.path / "cells" / _numbered(index, name))
