"""Parse durations and sizes. Each function returns None for text that it cannot read: its caller words the error."""

import re

NUMBER = r"(?:[0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+)"

_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_SECONDS |= {"h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400}
_SPAN = rf"({NUMBER}) ?({'|'.join(sorted(_SECONDS, key=len, reverse=True))})s? ?"


def parse_duration(text: str) -> float | None:
    """Return the seconds in `90s`, `0.5s`, `1h30m`, `12:00:00` or `1-12:00:00`.

    A bare number is refused, and so is `12:00`, which Slurm reads as minutes and most people as hours.
    """
    text = text.strip().lower()
    if re.fullmatch(r"(?:[0-9]{1,4}-)?[0-9]{1,5}:[0-5][0-9]:[0-5][0-9]", text):
        return float(parse_slurm_time(text) or 0)
    if re.fullmatch(f"(?:{_SPAN}){{1,5}}", text):
        return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_SPAN, text))
    return None


def parse_slurm_time(text: str) -> int | None:
    """Return the seconds in a time as Slurm prints it: `[[days-]hours:]minutes:seconds`."""
    found = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", text)
    if not found:
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def parse_size(text: str) -> int | None:
    """Return the bytes in `8`, `64K`, `128MiB` or `8G`. Units are powers of 1024, as in rccl-tests and Slurm."""
    found = re.fullmatch(r"([0-9]{1,15})\s*(?:([KMGT])I?)?B?", text.strip().upper())
    return int(found[1]) * 1024 ** _power(found[2]) if found else None


def parse_disk_size(text: str) -> int | None:
    """Return the bytes in `0`, `500G` or `1.5TiB`. G is 1000³ and GiB is 1024³, as Docker and `df -H` have it.

    Any number but 0 needs a unit: a bare 500 would mean bytes, and a cache pruned to that size is empty.
    """
    if text == "0":
        return 0
    found = re.fullmatch(rf"({NUMBER}) ?([KMGT])(I?)B?", text.upper())
    return int(float(found[1]) * (1024 if found[3] else 1000) ** _power(found[2])) if found else None


def _power(prefix: str | None) -> int:
    return " KMGT".index(prefix or " ")
