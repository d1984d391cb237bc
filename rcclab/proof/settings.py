"""Whether each setting that the sweep varies reached the trainer. Launchers rewrite some."""

from collections.abc import Iterator

from rcclab.proof.observations import Finding, RankObservation, RunObservations

_ADVICE = (
    "A launcher, a start-up script or the image sets it too. Set it through that launcher's own option, "
    "or give every arm a value of its own."
)


def findings(run: RunObservations) -> Iterator[Finding]:
    for name in sorted({name for program in run.spec.programs for name in program.varied}):
        yield _finding(run, name)


def arrived(name: str, wanted: str, seen: str | None) -> bool:
    """Whether a value carries the wanted one. Launchers add to flag lists and search paths, which does no harm."""
    if seen is None:
        return False
    if name == "XLA_FLAGS":
        return _flags(wanted).items() <= _flags(seen).items()
    if name.endswith("PATH") or name == "LD_PRELOAD":
        return set(wanted.split(":")) <= set(seen.split(":"))
    return seen == wanted


def _finding(run: RunObservations, name: str) -> Finding:
    wanted = run.program.env.get(name, run.program.append.get(name))
    other_values = [program.env[name] for program in run.spec.programs if name in program.env]
    check = f"setting {name}"
    for rank in run.ranks:
        if wanted is None:
            fault = _has_other_arms_value(name, other_values, rank)
        else:
            fault = _missing(name, wanted, rank) or _gained_other_flags(name, wanted, other_values, rank)
        if fault:
            return Finding(check, "failed", f"on {rank.name}, {fault}", rank=rank.rank, advice=_ADVICE)
    if unseen := next((one for one in run.ranks if name not in one.probe.env and name not in one.facts.settings), None):
        return Finding(check, "unchecked", f"the trainer's environment could not be read on {unseen.name}")
    if wanted is None:
        return Finding(check, "proved", "no rank had another arm's value")
    confirmed = all(name in rank.facts.settings for rank in run.ranks)
    return Finding(check, "proved", f"{wanted} reached every rank{', and the library read it' if confirmed else ''}")


def _missing(name: str, wanted: str, rank: RankObservation) -> str | None:
    logged = rank.facts.settings.get(name)
    if logged is not None and not _logged_as(wanted, logged):
        return f"the library read {name} as {logged}, not {wanted}"
    for seen in rank.probe.env.get(name, ()):
        if not arrived(name, wanted, seen):
            return f"the trainer had {'no ' + name if seen is None else f'{name}={seen}'}, not {wanted}"
    return None


def _has_other_arms_value(name: str, other_values: list[str], rank: RankObservation) -> str | None:
    """This arm leaves the variable unset. If something sets it to another arm's value, the arms no longer differ."""
    logged = rank.facts.settings.get(name)
    for other in other_values:
        inherited = any(arrived(name, other, seen) for seen in rank.probe.env.get(name, ()))
        if inherited or (logged is not None and _logged_as(other, logged)):
            return f"this arm leaves {name} unset, but the trainer had {other}, which is another arm's value"
    return None


def _gained_other_flags(name: str, wanted: str, other_values: list[str], rank: RankObservation) -> str | None:
    """A launcher may add XLA flags, but not the flags in which another arm differs from this one."""
    if name != "XLA_FLAGS":
        return None
    for other in other_values:
        if not arrived(name, other, wanted) and any(arrived(name, other, s) for s in rank.probe.env.get(name, ())):
            return f"the trainer's {name} held another arm's flags too: {other}"
    return None


def _logged_as(wanted: str, logged: str) -> bool:
    """The library prints a number as it parsed it, so `0x10` comes back as `16`."""
    try:
        return int(wanted, 0 if wanted.lower().startswith("0x") else 10) == int(logged)
    except ValueError:
        return wanted.strip().rstrip(".").casefold() == logged.strip().rstrip(".").casefold()


def _flags(text: str) -> dict[str, str]:
    """The last of a repeated flag wins."""
    return {name: value or "true" for name, _, value in (flag.partition("=") for flag in text.split())}
