"""Lists that multiply out, in cells and in arms: their values, and the short text that names each value."""

import hashlib
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator

from rcclab.sweep.env import Env, env_entries, read_variable
from rcclab.sweep.tree import Node

_LONGEST = 40


class EnvGrid:
    """An `env` mapping in which any value may be a list. Its size is known before it is multiplied out."""

    def __init__(self, node: Node, of: str) -> None:
        entries = env_entries(node)
        self._axes = {name: axis(child, of) for name, child in entries.items()}
        self.listed = sorted(name for name, child in entries.items() if isinstance(child.value, tuple))
        self.size = math.prod(map(len, self._axes.values()))

    def __iter__(self) -> Iterator[Env]:
        variables = [[read_variable(name, item) for item in items] for name, items in self._axes.items()]
        return (dict(zip(self._axes, chosen, strict=True)) for chosen in itertools.product(*variables))


def axis(node: Node, of: str) -> list[Node]:
    """Return the values of a list, or a single value as a list of one. `of` is `cell` or `arm`."""
    if not isinstance(node.value, tuple):
        return [node]
    if not node.value:
        raise node.error(f"an empty list gives no {of}. Add a value, or remove the key.")
    typed = Counter(item.value for item in node.value if isinstance(item.value, str))
    if repeated := [text for text, times in typed.items() if times > 1]:
        raise node.error(f"{repeated[0]!r} is in the list twice. Remove one; for more runs, raise pairs.")
    return node.items()


def slug(text: str) -> str:
    """Shorten a value to a word that needs no shell quoting. A hash keeps shortened values distinct."""
    word = _shell_safe(text)[:_LONGEST]
    return word if word == text else f"{word[:24]}.{short_hash(text)}"


def arm_slug(text: str) -> str:
    """Like `slug`, but keep the part of a flag or a path that tells it from others, which is its end."""
    if text.startswith("--"):
        flags = [re.sub(r"^--(xla_)?(gpu_)?(enable_)?", "", flag).replace("=", ":") for flag in text.split()]
        word = _shell_safe("+".join(flags))
        return word if len(word) <= _LONGEST else f"{_shell_safe(flags[-1])[-32:]}.{short_hash(text)}"
    if "/" in text:
        return f"{_shell_safe(text)[-24:].lstrip('_.')}.{short_hash(text)}"
    return slug(text)


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:6]


def _shell_safe(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.,:+-]+", "_", text)
