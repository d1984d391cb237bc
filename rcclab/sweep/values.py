"""Readers that turn a node's text into a typed value, or say what was expected."""

import getpass
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from rcclab.sweep.tree import Node, suggest
from rcclab.units import NUMBER, parse_duration, parse_size
from rcclab_analysis.errors import InputError

T = TypeVar("T")
Word = TypeVar("Word", bound=str)


def optional(node: Node, read: Callable[[Node], T]) -> T | None:
    return read(node) if node else None


def line(node: Node) -> str:
    """Read one line of text, as names and sbatch directives must be."""
    text = node.text().strip()
    if not text or not text.replace("\u200d", "").isprintable():  # U+200D joins the parts of an emoji.
        raise node.wrong("one line of text", "Remove line breaks, tabs and hidden characters.")
    return text


def prose(node: Node) -> str:
    return " ".join(node.text().split()) if node else ""


def texts(node: Node) -> tuple[str, ...]:
    return tuple(item.text() for item in node.items())


def lines(node: Node) -> tuple[str, ...]:
    return tuple(line(item) for item in node.items())


def words(node: Node) -> tuple[str, ...]:
    """Read an argv. No shell splits it, so one string with spaces is a mistake."""
    return texts(as_argv(node))


def as_argv(node: Node) -> Node:
    if node and isinstance(node.value, str) and len(node.value.split()) > 1:
        raise node.wrong("a list of words", "Write [python, train.py], or [bash, -c, '...'] for a shell line.")
    return node


def count(node: Node, low: int = 1, high: int = 1_000_000_000) -> int:
    if not (isinstance(node.value, str) and re.fullmatch(r"[0-9]{1,12}", node.value.strip())):
        raise node.wrong("a whole number")
    if not low <= int(node.value) <= high:
        raise node.wrong(f"at least {low}" if int(node.value) < low else f"at most {high}")
    return int(node.value)


def flag(node: Node, default: bool = False) -> bool:
    if not node:
        return default
    word = node.value.lower() if isinstance(node.value, str) else ""
    if word not in ("true", "yes", "on", "false", "no", "off"):
        raise node.wrong("true or false")
    return word in ("true", "yes", "on")


def choice(node: Node, choices: Sequence[Word]) -> Word:
    for candidate in choices:
        if candidate.lower() == node.text().lower():
            return candidate
    raise node.error(f"{node.text()!r} is not known. {suggest(node.text(), choices)}")


def seconds(node: Node) -> float:
    """Read `90s`, `0.5s`, `1h30m`, or Slurm's `12:00:00` and `1-12:00:00`."""
    text = node.text().strip().lower()
    if re.fullmatch(NUMBER, text):
        raise node.error(f"{text} has no unit, so it is ambiguous. Write {text}s, {text}m or {text}h.")
    total = parse_duration(text)
    if total is None:
        raise node.wrong("a time such as 90s, 30m, 1h30m or 12:00:00 (hours, minutes and seconds)")
    if total <= 0:
        raise node.wrong("a time above zero")
    return total


def percent(node: Node) -> float:
    text = node.text().strip()
    if re.fullmatch(NUMBER, text):
        raise node.error(f"{text} could be a fraction or a percentage. Write it with a sign, such as 2%.")
    match = re.fullmatch(rf"({NUMBER})\s?%", text)
    if not match or float(match[1]) == 0:
        raise node.wrong("a percentage above zero, such as 2%")
    return float(match[1])


def size(node: Node) -> int:
    """Read a number of bytes. K, M and G are powers of 1024, as in rccl-tests."""
    found = parse_size(node.text())
    if not found:
        raise node.wrong("a size such as 8, 64K, 128M or 8G")
    return found


def expand_home(path: str | os.PathLike[str]) -> Path:
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise InputError(f"{str(path)!r} names a home folder that does not exist. Write the path out.") from None


def host_path(node: Node, text: str | None = None) -> str:
    """Make a path on the host absolute. `text` is the part of the node that is a path, if not all of it."""

    def expand(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if name not in ("USER", "HOME"):
            raise node.error(f"only ~, $HOME and $USER are expanded in a path, not ${name}. Write the path out.")
        return str(Path.home()) if name == "HOME" else getpass.getuser()

    typed = re.sub(r"\$(?:([A-Z_][A-Z0-9_]*)\b|\{(\w+)\})", expand, line(node) if text is None else text)
    try:
        return os.path.normpath(node.place.folder / expand_home(typed))
    except InputError as error:
        raise node.error(str(error)) from None
