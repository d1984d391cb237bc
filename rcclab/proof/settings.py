"""Whether each setting that the sweep varies reached the trainer. Launchers rewrite some."""

from collections.abc import Iterator

from rcclab.proof.observations import Finding, RankObservation, RunObservations

_ADVICE = (
    "A launcher, a start-up script or the image sets it too. Set it through that launcher's own option, "
    "or give every arm a value of its own."
)


def findings(case: RunObservations) -> Iterator[Finding]:
    for name in sorted({name for program in case.spec.programs for name in program.varied}):
        yield _finding(case, name)


def arrived(name: str, wanted: str, seen: str | None) -> bool:
    """Whether a value carries the wanted one. Launchers add to flag lists and search paths, which does no harm."""
    if seen is None:
        return False
    if name == "XLA_FLAGS":
        return _flags(wanted).items() <= _flags(seen).items()
    if name.endswith("PATH") or name == "LD_PRELOAD":
        return set(wanted.split(":")) <= set(seen.split(":"))
    return seen == wanted


def _finding(case: RunObservations, name: str) -> Finding:
    wanted = case.program.env.get(name, case.program.append.get(name))
    rivals = [program.env[name] for program in case.spec.programs if name in program.env]
    check = f"setting {name}"
    for witness in case.witnesses:
        if wanted is None:
            fault = _taken(name, rivals, witness)
        else:
            fault = _missing(name, wanted, witness) or _levelled(name, wanted, rivals, witness)
        if fault:
            return Finding(check, "failed", f"on {witness.name}, {fault}", rank=witness.rank, advice=_ADVICE)
    if unseen := next((w for w in case.witnesses if name not in w.probe.env and name not in w.facts.settings), None):
        return Finding(check, "unchecked", f"the trainer's environment could not be read on {unseen.name}")
    if wanted is None:
        return Finding(check, "proved", "no rank had another arm's value")
    confirmed = all(name in witness.facts.settings for witness in case.witnesses)
    return Finding(check, "proved", f"{wanted} reached every rank{', and the library read it' if confirmed else ''}")


def _missing(name: str, wanted: str, witness: RankObservation) -> str | None:
    logged = witness.facts.settings.get(name)
    if logged is not None and not _logged_as(wanted, logged):
        return f"the library read {name} as {logged}, not {wanted}"
    for seen in witness.probe.env.get(name, ()):
        if not arrived(name, wanted, seen):
            return f"the trainer had {'no ' + name if seen is None else f'{name}={seen}'}, not {wanted}"
    return None


def _taken(name: str, rivals: list[str], witness: RankObservation) -> str | None:
    """This arm leaves the variable unset. If something else sets it to another arm's value, the two arms are one."""
    logged = witness.facts.settings.get(name)
    for rival in rivals:
        inherited = any(arrived(name, rival, seen) for seen in witness.probe.env.get(name, ()))
        if inherited or (logged is not None and _logged_as(rival, logged)):
            return f"this arm leaves {name} unset, but the trainer had {rival}, which is another arm's value"
    return None


def _levelled(name: str, wanted: str, rivals: list[str], witness: RankObservation) -> str | None:
    """A launcher may add XLA flags, but not the very ones that set another arm apart from this one."""
    if name != "XLA_FLAGS":
        return None
    for rival in rivals:
        if not arrived(name, rival, wanted) and any(arrived(name, rival, s) for s in witness.probe.env.get(name, ())):
            return f"the trainer's {name} held another arm's flags too: {rival}"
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
