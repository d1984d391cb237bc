"""Whether each setting that the sweep varies reached the trainer. Launchers rewrite some, and so do trainers."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from string import Template
from typing import NamedTuple

from rcclab.proof.observations import ProofResult, RankObservation, RunObservations
from rcclab.proof.reading import unknown_setting, unread_settings

_ADVICE = (
    "A launcher, a start-up script, the trainer's config or the image sets it too. Set it through that one's own "
    "option, or give every arm a value of its own."
)
_PATH_LIST = re.compile(r"/[^:]*:/(?!/)")
"""A value that was appended to the sweep's own is already joined to it."""
_LEVELS = ("LOC", "PIX", "PXB", "PHB", "SYS")
"""How the library logs a distance that was given as a number. A greater number means the last."""
_LONGEST_LOGGED = 490
_DECIMAL = re.compile(r"\d*\.?\d+")


class _Wanted(NamedTuple):
    """One arm's value of a variable."""

    text: str
    appended: bool
    """Whether any arm appends to the variable, which makes it a list in all of them."""

    def is_in(self, name: str, seen: str | None) -> bool:
        """Whether a value carries this one. Launchers add to flag lists and search paths, which does no harm."""
        if seen is None:
            return False
        if self.is_flags(name):
            return _flags(self.text).items() <= _flags(seen).items()
        if self.is_list(name):
            return set(self.text.split(":")) <= set(seen.split(":"))
        if "." in self.text + seen and _DECIMAL.fullmatch(self.text) and _DECIMAL.fullmatch(seen):
            return float(seen) == float(self.text)  # A trainer may write `.90` back as `0.9`.
        return seen == self.text

    def is_flags(self, name: str) -> bool:
        return name == "XLA_FLAGS" or re.fullmatch(r"(\s*--\S+)+\s*", self.text) is not None

    def is_list(self, name: str) -> bool:
        return self.appended or name.endswith("PATH") or name == "LD_PRELOAD" or self.is_flags(name)

    def is_logged_as(self, name: str, logged: str) -> bool:
        """The library prints a value as it parsed it, so `0x10` comes back as `16`, and the level `2` as `PXB`."""
        with suppress(ValueError):
            number = int(self.text, 16 if "x" in self.text.lower() else 10)
            if name.endswith("_LEVEL") and logged in _LEVELS and number >= 0:
                return logged == _LEVELS[min(number, len(_LEVELS) - 1)]
            return int(logged) == number or (self.text.startswith("0") and int(logged) == int(self.text, 8))
        is_cut = len(logged) >= _LONGEST_LOGGED and self.text.startswith(logged)
        return is_cut or self.is_in(name, logged) or _plain(self.text) == _plain(logged)


def findings(run: RunObservations) -> Iterator[ProofResult]:
    unread = unread_settings(run)
    for name in sorted({name for program in run.spec.programs for name in program.varied}):
        found = _finding(run, name)
        if found.outcome != "failed" and (unknown := unknown_setting(run, name)):
            found = ProofResult(found.name, "failed", unknown, "setting-unknown")
        elif found.outcome == "proved" and name in unread:
            found = ProofResult(found.name, "unchecked", f"it reached every rank, but {unread[name]}")
        yield found


def _finding(run: RunObservations, name: str) -> ProofResult:
    check = f"setting {name}"
    for rank in run.ranks:
        wanted = _wanted(run, run.arm, name, rank)
        others = [other for arm in range(len(run.spec.programs)) if (other := _wanted(run, arm, name, rank))]
        fault = (_missing(name, wanted, rank) if wanted else None) or _like_another_arm(name, wanted, others, rank)
        if fault := fault or _as_in_another_run(run, name, wanted, rank):
            return ProofResult(check, "failed", f"on {rank.name}, {fault}", "setting-lost", rank.rank, _ADVICE)
    if unseen := next((rank for rank in run.ranks if not _is_seen(name, rank)), None):
        return ProofResult(check, "unchecked", f"the variable was not seen on {unseen.name}: {unseen.trainer.doubt}")
    if (typed := (run.program.append | run.program.prepend | run.program.env).get(name)) is None:
        return ProofResult(check, "proved", "no rank had another arm's value")
    detail = f"{typed} reached every rank"
    if all(name in rank.facts.settings for rank in run.ranks):
        detail += ", and the library read it"
    elif any(rank.trainer.only_at_start for rank in run.ranks):
        detail += " as its trainer started. A later change could not be seen"
    return ProofResult(check, "proved", detail)


def _is_seen(name: str, rank: RankObservation) -> bool:
    """Where the trainer itself was not seen, the library's line may be from a preflight check."""
    return bool(_values(name, rank)) or (name in rank.facts.settings and rank.trainer.libraries_known)


def _wanted(run: RunObservations, arm: int, name: str, rank: RankObservation) -> _Wanted | None:
    program = run.spec.programs[arm]
    appended = any(
        name in one.append | one.prepend or _PATH_LIST.search(one.env.get(name, "")) for one in run.spec.programs
    )
    parts = [values[name] for values in (program.prepend, program.env, program.append) if name in values]
    parts = [
        Template(part).safe_substitute(rank.trainer.variables) if part in program.expanded else part for part in parts
    ]
    return _Wanted(":".join(filter(None, parts)), appended) if parts else None


def _values(name: str, rank: RankObservation) -> tuple[str | None, ...]:
    """The log's word comes first: the probe may see only the start, or a change after the library read the value."""
    if name in rank.facts.overrides:
        return (rank.facts.overrides[name],)
    first, logged = rank.trainer.started_with.get(name), rank.facts.settings.get(name)
    if first is not None and logged is not None and _Wanted(first, appended=False).is_logged_as(name, logged):
        return (first,)
    return rank.trainer.env.get(name, ())


def _missing(name: str, wanted: _Wanted, rank: RankObservation) -> str | None:
    logged = rank.facts.settings.get(name)
    if logged is not None and not wanted.is_logged_as(name, logged):
        return f"the library read {name} as {logged}, not {wanted.text}"
    for seen in _values(name, rank):
        if not wanted.is_in(name, seen):
            if name in rank.facts.overrides or name in rank.trainer.started_with:
                return f"the trainer set {name}={seen} itself, in place of {wanted.text}"
            return f"the trainer had {'no ' + name if seen is None else f'{name}={seen}'}, not {wanted.text}"
    return None


def _like_another_arm(
    name: str, wanted: _Wanted | None, others: Sequence[_Wanted], rank: RankObservation
) -> str | None:
    """Something may add to this arm's value, or set one that it leaves unset, until the arms no longer differ."""
    logged = rank.facts.settings.get(name)
    for other in others:
        had = any(other.is_in(name, seen) for seen in _values(name, rank))
        if wanted is None and (had or (logged is not None and other.is_logged_as(name, logged))):
            return f"this arm leaves {name} unset, but the trainer had {other.text}, which is another arm's value"
        gained = wanted and had and wanted.is_list(name) and not other.is_in(name, wanted.text)
        # Search paths that each have a folder of their own still differ in their order.
        if wanted and gained and (wanted.is_flags(name) or wanted.is_in(name, other.text)):
            return f"the trainer's {name} held another arm's value too: {other.text}"
    return None


def _as_in_another_run(run: RunObservations, name: str, wanted: _Wanted | None, rank: RankObservation) -> str | None:
    """A list may hold this arm's part and another's. It then has to differ from that arm's, at least in its order."""
    seen = _values(name, rank)
    for arm, ranks in run.others.items():
        theirs = ranks[rank.rank]
        other = _wanted(run, arm, name, theirs)
        differ = wanted and other and wanted.is_list(name) and not wanted.is_flags(name) and wanted.text != other.text
        if differ and seen and seen == _values(name, theirs):
            return f"the trainer had {name}={seen[0]}, just as in {run.plan.arms[arm].name}"
    return None


def _plain(text: str) -> str:
    return text.strip().rstrip(".").casefold()


def _flags(text: str) -> dict[str, str]:
    """The last of a repeated flag wins."""
    return {name: value or "true" for name, _, value in (flag.partition("=") for flag in text.split())}
