"""Spell out Slurm's node lists. In the output of `scontrol show hostnames`, a banner would look like names."""

import itertools
import re

from rcclab_analysis.errors import InputError

_NAME = r"(?:[^\s,\[\]]|\[\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*\])+"
_LONGEST_RANGE = 65536
"""Slurm's own limit."""


def hostnames(nodelist: str) -> list[str]:
    """Return the names in a list such as `n[1-2,4],rack[1-2]gpu[09-10]`."""
    if re.sub(_NAME, "", nodelist).strip(", "):
        raise _malformed(nodelist)
    names: list[str] = []
    for pattern in re.findall(_NAME, nodelist):
        parts = re.split(r"\[(.*?)\]", pattern)
        choices = [_numbers(part, nodelist) if index % 2 else [part] for index, part in enumerate(parts)]
        names += map("".join, itertools.product(*choices))
    return names


def _numbers(ranges: str, nodelist: str) -> list[str]:
    numbers: list[str] = []
    for first, _, last in (one.partition("-") for one in ranges.split(",")):
        span = range(int(first), int(last or first) + 1)
        if not 0 < len(span) <= _LONGEST_RANGE:
            raise _malformed(nodelist)
        numbers += (str(number).zfill(len(first)) for number in span)
    return numbers


def _malformed(nodelist: str) -> InputError:
    return InputError(f"{nodelist!r} is not a Slurm node list. Write one as in gpu[01-04,07].")
