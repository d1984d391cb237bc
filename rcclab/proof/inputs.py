"""Digest what each run starts from, so that runs from before and after an edit are not pooled."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from rcclab.proof.named_files import named_files
from rcclab.protocol import Assignment
from rcclab_analysis.results.records import Run
from rcclab_analysis.verdict.libraries import IMAGE_INPUT

_LARGEST_HASHED = 16 << 20
_MOST_ENTRIES = 2000
_CODE = (".py", ".sh", ".bash")
_LOGIN = re.compile(r"//[^/]*@")


class Input(NamedTuple):
    file: Path
    digest: str
    stamp: str
    """Its size and time of change."""


class InputTracker:
    """Gives `Run.inputs` for the runs of one cell.

    A file that changes during a run may have been edited. One that a run creates, or that changes in run after run
    from the start, is an output.
    """

    def __init__(self, results: Path, earlier: Sequence[Run]) -> None:
        self._results = results.resolve()
        counted = [run for run in earlier if run.inputs and run.status == "ok"]
        self._earlier = {name for run in {run.arm: run for run in counted}.values() for name in run.inputs}
        self._changed: defaultdict[str, list[bool]] = defaultdict(list)
        self._outputs: set[str] = set()

    def before(self, assignment: Assignment) -> dict[str, Input]:
        found = {}
        for name, file in named_files(assignment).items():
            place = file.resolve()
            if not (place.is_relative_to(self._results) or self._results.is_relative_to(place)):
                with suppress(OSError):
                    found[name] = Input(file, _digest(file), _stamp(file))
        return found

    def after(self, before: dict[str, Input], assignment: Assignment, image_id: str | None) -> dict[str, str]:
        self._outputs |= named_files(assignment).keys() - before.keys()
        for name, one in before.items():
            history = self._changed[name]
            history.append(_stamp(one.file) != one.stamp)
            left_out_before = bool(self._earlier) and name not in self._earlier  # By the job that this one resumes.
            # One run may have crashed before it wrote.
            if history.count(True) >= (1 if left_out_before else 2) and history.count(False) <= 1:
                self._outputs.add(name)
        inputs = {name: one.digest for name, one in before.items() if name.endswith(_CODE) or name not in self._outputs}
        image = assignment.build.image if assignment.build else assignment.image
        return inputs | ({IMAGE_INPUT + _LOGIN.sub("//", image): image_id} if image and image_id else {})


def _digest(file: Path) -> str:
    if file.is_dir() or file.stat().st_size > _LARGEST_HASHED:
        return _stamp(file)
    return hashlib.sha256(file.read_bytes()).hexdigest()[:16]


def _stamp(file: Path) -> str:
    """Digest a file's size and time, or those of the files at the top of a folder. Moving them changes neither."""
    try:
        files = (
            sorted(one for one in islice(file.iterdir(), _MOST_ENTRIES) if one.is_file()) if file.is_dir() else [file]
        )
        facts = [(one.name, (stat := one.stat()).st_size, stat.st_mtime_ns) for one in files]
    except OSError:
        return ""
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]
