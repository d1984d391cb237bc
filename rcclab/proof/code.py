"""Whether the trainer ran its arm's own code: the checkout of its `source`, and the venv that it puts first."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath

from rcclab.probe.report import Code
from rcclab.proof.observations import Outcome, ProofResult, RankObservation, RunObservations

_COMPILED = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".hip", ".pyx", ".rs")


def findings(run: RunObservations) -> Iterator[ProofResult]:
    if run.program.checkout:
        yield _source(run, run.program.checkout)
    if len({program.prepend.get("PATH") for program in run.spec.programs}) > 1:
        yield from _venv(run)


def _codes(ranks: Sequence[RankObservation]) -> list[tuple[RankObservation, Code]]:
    return [(rank, process.code) for rank in ranks for process in rank.trainer.processes if process.code]


def _source(run: RunObservations, checkout: str) -> ProofResult:
    source, files = run.launch.arms[run.arm].source, run.launch.source_files
    assert source
    codes = _codes(run.ranks)
    if "other-code" in run.plan.allow:
        return ProofResult("source", "unchecked", "the sweep allows `other-code`")
    for rank, code in codes:
        if fault := _other_code(code, checkout, source.repo, files) or _unused(run, code, checkout):
            return ProofResult("source", "failed", f"on {rank.name}, the trainer {fault}", "wrong-code", rank.rank)
    if not codes:
        return ProofResult("source", "unchecked", "no Python trainer was seen, so nothing shows whose code ran")
    compared = all(arm.source for arm in run.launch.arms)
    differing = (path for path, differs in files.items() if differs and compared)
    if compiled := next((path for path in differing if path.endswith(_COMPILED)), None):
        return ProofResult("source", "unchecked", f"the arms differ in {compiled}, and rcclab compiles no source")
    return ProofResult("source", "proved", f"the trainer ran the checkout of commit {source.commit[:12]}")


def _other_code(code: Code, checkout: str, repo: str, files: Mapping[str, bool]) -> str | None:
    """Look for another copy of the repository's code: the work tree, or any copy of what the arms differ in."""
    outside = {name: path for name, path in code.modules.items() if not _is_in(path, checkout)}
    imported = {posixpath.relpath(path, checkout) for path in code.modules.values() if _is_in(path, checkout)}
    differing = {_top(path, files) for path, differs in files.items() if differs} - imported
    script = outside.get("__main__")
    for name, path in ((name, path) for name, path in outside.items() if path != script):
        as_imported = name.replace(".", "/") + ("/__init__.py" if path.endswith("/__init__.py") else ".py")
        if posixpath.relpath(path, repo) in files or any(f"/{top}".endswith(f"/{as_imported}") for top in differing):
            return f"imported {name} from {posixpath.dirname(path)}, not from its checkout"
    # A fixed script may drive the checkout's packages, if it runs among the checkout's files.
    namesakes = [differs for path, differs in files.items() if script and script.endswith(f"/{path}")]
    if any(namesakes) or (namesakes and not (imported and _is_in(code.folder, checkout))):
        return f"ran {script}, not its checkout's copy"
    return None


def _top(path: str, files: Mapping[str, bool]) -> str:
    """Return the file by which Python first reaches this one: its outermost package's, or else itself."""
    top = path
    for folder in PurePosixPath(path).parents:
        if f"{folder}/__init__.py" in files:
            top = f"{folder}/__init__.py"
        elif top != path:
            break
    return top


def _unused(run: RunObservations, code: Code, checkout: str) -> str | None:
    """A repository of configs is used by a trainer from elsewhere that starts in it and is given one of them."""
    if any(_is_in(path, checkout) for path in code.modules.values()):
        return None
    named = (posixpath.join(code.folder, word.rpartition("=")[2]) for word in run.program.argv)
    if any(posixpath.relpath(path, checkout) in run.launch.source_files for path in named):
        return None
    return f"used nothing of its checkout: it ran {code.modules.get('__main__', 'no script')} in {code.folder}"


def _is_in(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _venv(run: RunObservations) -> Iterator[ProofResult]:
    """A PATH that arrives is not enough: a command may name its Python, or a script may activate another venv."""
    codes = _codes(run.ranks)
    for rank, code in codes:
        if fault := _other_python(run, code):
            outcome: Outcome = "unchecked" if "other-code" in run.plan.allow else "failed"
            yield ProofResult("python", outcome, f"on {rank.name}, {fault}", "wrong-code", rank.rank)
            return
    if prefixes := {_wanted_prefix(run, run.arm, code) for _, code in codes} - {None}:
        yield ProofResult("python", "proved", f"the trainer ran the Python of {prefixes.pop()}")


def _other_python(run: RunObservations, code: Code) -> str | None:
    if missing := [folder for folder in _prepended(run, run.arm) if folder not in code.path]:
        return f"{missing[0]} is not a folder of programs on the trainer's PATH. For a venv, prepend its bin"
    wanted = _wanted_prefix(run, run.arm, code)
    if wanted and wanted != code.prefix:
        return f"the trainer ran the Python of {code.prefix}, not of {wanted}"
    for arm, ranks in run.others.items():
        differ = _prepended(run, arm) != _prepended(run, run.arm)
        # A race's candidates are compared with the baseline alone.
        if differ and 0 in (arm, run.arm) and run.launch.arms[arm].image == run.launch.arms[run.arm].image:
            for _, theirs in _codes(ranks):
                if theirs.prefix == code.prefix and (wanted or _wanted_prefix(run, arm, theirs)):
                    return f"the trainer ran the Python of {code.prefix}, just as in {run.plan.arms[arm].name}"
    return None


def _prepended(run: RunObservations, arm: int) -> list[str]:
    """Return the folders that this arm puts first, and that not every arm does."""
    every = [(program.prepend.get("PATH") or "").split(":") for program in run.spec.programs]
    return [folder for folder in every[arm] if folder and not all(folder in other for other in every)]


def _wanted_prefix(run: RunObservations, arm: int, code: Code) -> str | None:
    return next(filter(None, map(code.path.get, _prepended(run, arm))), None)
