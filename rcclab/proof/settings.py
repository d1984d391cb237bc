"""Whether each setting that the sweep varies reached the trainer. Launchers rewrite some, and so do trainers."""

from collections.abc import Iterator, Sequence
from string import Template
from typing import NamedTuple

from rcclab.launch import Program
from rcclab.proof.observations import Finding, RankObservation, RunObservations

_ADVICE = (
    "A launcher, a start-up script, the trainer's config or the image sets it too. Set it through that one's own "
    "option, or give every arm a value of its own."
)


class _Wanted(NamedTuple):
    """One arm's value of a variable."""

    text: str
    appended: bool

    def is_in(self, name: str, seen: str | None) -> bool:
        """Whether a value carries this one. Launchers add to flag lists and search paths, which does no harm."""
        if seen is None:
            return False
        if name == "XLA_FLAGS":
            return _flags(self.text).items() <= _flags(seen).items()
        if self.is_list(name):
            return set(self.text.split(":")) <= set(seen.split(":"))
        return seen == self.text

    def is_list(self, name: str) -> bool:
        return self.appended or name.endswith("PATH") or name in ("LD_PRELOAD", "XLA_FLAGS")

    def is_logged_as(self, name: str, logged: str) -> bool:
        """The library prints a number as it parsed it, so `0x10` comes back as `16`."""
        try:
            return int(self.text, 0 if self.text.lower().startswith("0x") else 10) == int(logged)
        except ValueError:
            return self.is_in(name, logged) or _plain(self.text) == _plain(logged)


def findings(run: RunObservations) -> Iterator[Finding]:
    for name in sorted({name for program in run.spec.programs for name in program.varied}):
        yield _finding(run, name)


def _finding(run: RunObservations, name: str) -> Finding:
    check = f"setting {name}"
    for rank in run.ranks:
        wanted = _wanted(run.program, name, rank)
        others = [other for program in run.spec.programs if (other := _wanted(program, name, rank))]
        fault = (_missing(name, wanted, rank) if wanted else None) or _like_another_arm(name, wanted, others, rank)
        if fault:
            return Finding(check, "failed", f"on {rank.name}, {fault}", "setting-lost", rank.rank, _ADVICE)
    if unseen := next((one for one in run.ranks if not _values(name, one) and name not in one.facts.settings), None):
        return Finding(check, "unchecked", f"the variable was not seen on {unseen.name}: {unseen.probe.doubt}")
    if (typed := run.program.env.get(name, run.program.append.get(name))) is None:
        return Finding(check, "proved", "no rank had another arm's value")
    confirmed = all(name in rank.facts.settings for rank in run.ranks)
    return Finding(check, "proved", f"{typed} reached every rank{', and the library read it' if confirmed else ''}")


def _wanted(program: Program, name: str, rank: RankObservation) -> _Wanted | None:
    parts = [values[name] for values in (program.env, program.append) if name in values]
    parts = [
        Template(part).safe_substitute(rank.probe.variables) if part in program.expanded else part for part in parts
    ]
    return _Wanted(":".join(filter(None, parts)), name in program.append) if parts else None


def _values(name: str, rank: RankObservation) -> tuple[str | None, ...]:
    """The probe may see only the variables that a process started with, so the trainer's word comes first."""
    return (rank.facts.overrides[name],) if name in rank.facts.overrides else rank.probe.env.get(name, ())


def _missing(name: str, wanted: _Wanted, rank: RankObservation) -> str | None:
    logged = rank.facts.settings.get(name)
    if logged is not None and not wanted.is_logged_as(name, logged):
        return f"the library read {name} as {logged}, not {wanted.text}"
    for seen in _values(name, rank):
        if not wanted.is_in(name, seen):
            if name in rank.facts.overrides:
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
        if wanted and gained and (name == "XLA_FLAGS" or wanted.is_in(name, other.text)):
            return f"the trainer's {name} held another arm's value too: {other.text}"
    return None


def _plain(text: str) -> str:
    return text.strip().rstrip(".").casefold()


def _flags(text: str) -> dict[str, str]:
    """The last of a repeated flag wins."""
    return {name: value or "true" for name, _, value in (flag.partition("=") for flag in text.split())}
