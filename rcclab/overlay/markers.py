"""Check that a library was built as its cmake options say. ON and OFF builds differ only in the strings they hold."""

import re
from collections.abc import Collection, Iterable

from rcclab.overlay.blame import SourceError

_CONTROL = "ncclCommInitRank"
# Commits from before the network wrappers have only the second.
_FAULT_INJECTION = ("NET/IB ops-fault", "Enabled RCCL faults injection")
MARKERS = (_CONTROL, *_FAULT_INJECTION)

_FALSE = re.compile(r"|OFF|NO|FALSE|N|IGNORE|(.*-)?NOTFOUND|[-+]?0+(\.0*)?", re.IGNORECASE)


def joined(options: Iterable[str]) -> list[str]:
    """Return cmake options with each `-D NAME=VALUE` or `-U NAME` as one word."""
    words: list[str] = []
    for option in options:
        if words and words[-1] in ("-D", "-U"):
            words[-1] += option
        else:
            words.append(re.sub(r"^(-[DU])\s+", r"\1", option))
    return words


def definitions(options: Iterable[str]) -> dict[str, str]:
    """Return the variables that cmake options set. The last setting of each wins."""
    values: dict[str, str] = {}
    for word in joined(options):
        if match := re.fullmatch(r"-D([^:=]+)(?::[^=]*)?=(.*)", word, re.DOTALL):
            values[match[1]] = match[2].strip("'\" ")
        elif word.startswith("-U"):
            values.pop(word[2:], None)
    return values


def has_fault_injection(markers: Collection[str]) -> bool | None:
    """Return None if the string that every build has is missing too, since a missing marker then proves nothing."""
    return any(marker in markers for marker in _FAULT_INJECTION) if _CONTROL in markers else None


def check_markers(markers: Collection[str], options: Iterable[str]) -> None:
    """Raise SourceError unless the markers agree with what the options say of FAULT_INJECTION."""
    value = definitions(options).get("FAULT_INJECTION")
    if value is None:
        return
    found = has_fault_injection(markers)
    if found is None:
        raise SourceError(
            f"the library lacks the string {_CONTROL}, which every build has, so its fault-injection marker cannot "
            "be checked. Check that it is the collectives library."
        )
    if found == bool(_FALSE.fullmatch(value)):
        raise SourceError(
            f"the cmake options say FAULT_INJECTION={value}, but the library {'has' if found else 'lacks'} the "
            "fault-injection marker. Check that this commit has the option, and that nothing overrides it."
        )


def check_all_used(cmake_output: str, options: Iterable[str]) -> None:
    """Raise SourceError for an option that the project never read, about which cmake only warns."""
    lists = re.findall(r"Manually-specified variables were not used by the project:\s*\n((?: +\S+\n)+)", cmake_output)
    if unused := sorted(definitions(options).keys() & " ".join(lists).split()):
        raise SourceError(
            f"cmake never used {', '.join(unused)}, so the library is the same without it. "
            "Check the spelling, and that this commit has the option."
        )
