"""Digest what each run starts from, so that runs from before and after an edit are not pooled."""

import hashlib
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from rcclab.proof.named_files import SCRIPTS, named_files
from rcclab.protocol import Assignment
from rcclab_analysis.results.records import Run
from rcclab_analysis.verdict.libraries import IMAGE_INPUT

_LARGEST_HASHED = 16 << 20
_MOST_ENTRIES = 2000
_EDITED = "edited during a run"
_LOGIN = re.compile(r"//[^/]*@")


class Input(NamedTuple):
    file: Path
    digest: str
    stamp: str
    """Its size and time of change."""


class InputTracker:
    """Gives `Run.inputs` for the runs of one cell.

    A file that changes during a run may have been edited. One that a run creates, or that changes in run after run
    from the start, is an output. Only the run itself tells which modules it imports.
    """

    def __init__(self, results: Path, earlier: Sequence[Run]) -> None:
        self._results = results.resolve()
        counted = [run for run in earlier if run.inputs and run.status == "ok"]
        self._earlier = {name for run in {run.arm: run for run in counted}.values() for name in run.inputs}
        self._changed: defaultdict[str, list[bool]] = defaultdict(list)
        self._outputs: set[str] = set()
        self._imported: set[str] = set()
        self._began = 0.0

    def before(self, assignment: Assignment) -> dict[str, Input]:
        self._began = time.time()
        return self._read(named_files(assignment, sorted(self._imported)))

    def after(
        self, before: dict[str, Input], assignment: Assignment, image_id: str | None, imported: Iterable[str] = ()
    ) -> dict[str, str]:
        named, used = named_files(assignment), named_files(assignment, sorted(set(imported)))
        scripts = {name: file for name, file in named.items() if name.endswith(SCRIPTS)}
        self._outputs |= named.keys() - before.keys()
        found_now = self._read({name: used[name] for name in used.keys() - named.keys() - before.keys()})
        before = {name: one for name, one in before.items() if name in used or name not in self._imported}
        new = dict(self._as_at_the_start(found_now, [file.parent for file in scripts.values()]))
        self._imported |= new.keys()
        for name, one in before.items():
            history = self._changed[name]
            history.append(_stamp(one.file) != one.stamp)
            left_out_before = bool(self._earlier) and name not in self._earlier  # By the job that this one resumes.
            # One run may have crashed before it wrote.
            if history.count(True) >= (1 if left_out_before else 2) and history.count(False) <= 1:
                self._outputs.add(name)
        inputs = new | {
            name: one.digest for name, one in before.items() if name in scripts or name not in self._outputs
        }
        image = assignment.build.image if assignment.build else assignment.image
        return inputs | ({IMAGE_INPUT + _LOGIN.sub("//", image): image_id} if image and image_id else {})

    def _read(self, files: dict[str, Path]) -> dict[str, Input]:
        found = {}
        for name, file in files.items():
            place = file.resolve()
            if not (place.is_relative_to(self._results) or self._results.is_relative_to(place)):
                with suppress(OSError):
                    found[name] = Input(file, _digest(file), _stamp(file))
        return found

    def _as_at_the_start(self, found: dict[str, Input], homes: Sequence[Path]) -> Iterator[tuple[str, str]]:
        """Digest the files that this run was the first to show. Code that it generated elsewhere is left out."""
        for name, one in found.items():
            with suppress(OSError):
                if not self._began < one.file.stat().st_mtime <= time.time():
                    yield name, one.digest
                elif name.endswith(SCRIPTS) and any(map(one.file.is_relative_to, homes)):
                    yield name, _EDITED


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
