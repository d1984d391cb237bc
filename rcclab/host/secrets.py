"""The one place that knows what is secret, and blanks it. Whatever rcclab stores or prints of others passes here.

A secret is the value of a variable that the sweep lists under `secrets` or that is named like a credential, or a
password in an address (see `logins`). Use `hidden` for text, `Redactor` for a stream and `copy_hidden` for a file.
"""

import base64
import io
import json
import os
import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from typing import IO, TextIO
from urllib.parse import quote

from rcclab.host import logins

MARK = "[secret]"
CREDENTIAL_NAME = re.compile(r"(TOKEN|SECRET|PASSWORD|PASSWD|_JWT|(API|ACCESS|SECRET)[-_]?KEY)$", re.IGNORECASE)
KNOWN_TOKEN = re.compile(r"\b(?:hf_[A-Za-z0-9]{30,}|gh[opsu]_[A-Za-z0-9]{36,}|github_pat_\w{40,}|glpat-[\w-]{20,})")
"""The tokens of Hugging Face, GitHub and GitLab, which can be told by their look."""

_DECLARED = "RCCLAB_SECRETS"
_SHORTEST = 8
"""A value as short as "1" is no secret, and blanking it would rewrite the step times."""
_CHUNK = 1 << 20


def declare(names: Iterable[str]) -> None:
    """Make these variables secret, in this process and in all that it starts."""
    if known := " ".join(dict.fromkeys([*os.environ.get(_DECLARED, "").split(), *names])):
        os.environ[_DECLARED] = known


def variables() -> dict[str, str]:
    """Return the secret variables. One that is only named like a credential may hold a path or a count instead."""
    declared = os.environ.get(_DECLARED, "").split()
    return {
        name: value
        for name, value in os.environ.items()
        if name in declared or (CREDENTIAL_NAME.search(name) and not re.fullmatch(r"[/<].*|[\d.]*", value))
    }


def values() -> list[str]:
    """Return every text to blank, longest first: each line of a secret, also as JSON, an address or a header has it."""
    lines = [line.strip() for value in variables().values() for line in value.splitlines()]
    plain = [value for value in (*lines, *logins.secret_values(os.environ)) if len(value) >= _SHORTEST]
    spellings = (
        (value, json.dumps(value)[1:-1], quote(os.fsencode(value), ""), base64.b64encode(os.fsencode(value)).decode())
        for value in plain
    )
    return sorted({spelling for each in spellings for spelling in each}, key=len, reverse=True)


def hidden(text: str) -> str:
    """Return text without any secret, and without any password or known token, whether it is this sweep's or not."""
    text = logins.replaced(text, lambda _secret, _place: MARK)
    for value in values():
        text = text.replace(value, MARK)
    return KNOWN_TOKEN.sub(MARK, text)


def storable(text: str) -> str:
    """Return text for a record or an event: hidden, and with `?` for each byte of a path that is not text."""
    return hidden(text).encode(errors="replace").decode()


class Redactor:
    """Blanks the secrets in a stream, even one that is split across two reads."""

    def __init__(self, *, same_length: bool = False) -> None:
        self._secrets, self._same_length, self._held = list(map(os.fsencode, values())), same_length, b""

    def feed(self, chunk: bytes, *, last: bool = False) -> bytes:
        """Return what can be passed on. An end that may be the start of a secret is held back until `last`."""
        text, pieces, done = self._held + chunk, [], 0
        safe = len(text) if last else min((_unfinished(secret, text) for secret in self._secrets), default=len(text))
        if present := [secret for secret in self._secrets if secret in text]:
            for match in re.finditer(b"|".join(map(re.escape, present)), text):
                if match.start() < safe:
                    mark = MARK.encode().ljust(len(match[0]) if self._same_length else 0, b"*")
                    pieces += [text[done : match.start()], mark]
                    done = match.end()
        self._held = text[max(safe, done) :]
        return b"".join([*pieces, text[done:safe]])


def _unfinished(secret: bytes, text: bytes) -> int:
    """Return where the text starts a secret that it does not finish, or else its length."""
    start = max(len(text) - len(secret), -1)
    while (start := text.find(secret[:1], start + 1)) >= 0:
        if secret.startswith(text[start:]):
            return start
    return len(text)


def copy_hidden(source: IO[bytes], target: IO[bytes]) -> None:
    """Copy a file without its secrets. Every byte keeps its offset, so a trace or a checkpoint still opens."""
    redactor = Redactor(same_length=True)
    while chunk := source.read(_CHUNK):
        target.write(redactor.feed(chunk))
    target.write(redactor.feed(b"", last=True))


class _HidingStream(io.TextIOWrapper):
    def write(self, text: str) -> int:
        super().write(hidden(text))
        return len(text)


def hide_in_output() -> None:
    """Blank all that this process prints, tracebacks too. It prints UTF-8, since a job's locale may lack a letter."""

    def hiding(stream: TextIO) -> TextIO:
        unbuffered = io.FileIO(stream.fileno(), "w", closefd=False)
        return _HidingStream(unbuffered, "utf-8", "backslashreplace", line_buffering=True)

    sys.stdout, sys.stderr = hiding(sys.stdout), hiding(sys.stderr)


def shell_lines(lines: Sequence[str]) -> list[str]:
    """Return bash lines that do what the revealed lines would, and neither hold nor print a secret."""
    script = "\n".join(lines)
    held = logins.names_in(script)
    # The lines may set a credential themselves, which `set -x` would print.
    own = sorted({name for name in re.findall(r"\b(\w+)=", script) if CREDENTIAL_NAME.search(name)})
    inherited = sorted(name for name in (*variables(), *logins.names_in(" ".join(os.environ))) if name.isidentifier())
    if not (script and (held or own or inherited)):
        return list(lines)
    filled = [f'_setup=${{_setup//{name}/"${name}"}}' for name in sorted(held, reverse=True)]
    parts = " ".join(f"${{{name}-}}" for name in dict.fromkeys([*held, *inherited]))
    hide = [
        f"set -f +x; IFS=$'\\n'; _parts=({parts})",
        'while IFS= read -r _line || [ -n "$_line" ]; do for _part in "${_parts[@]}"',
        f'do _line=${{_line//"$_part@"/{MARK}@}}',
        f'[ ${{#_part}} -lt {_SHORTEST} ] || _line=${{_line//"$_part"/{MARK}}}; done',
        *(f"_line=${{_line/{name}=*/{name}={MARK}}}" for name in own),
        "printf '%s\\n' \"$_line\"; done",
    ]
    # If the lines end the job, the filter needs a moment to pass on why.
    start = [f"_setup={shlex.quote(script)}", *filled, """trap '[ -z "$_setup" ] || sleep 1' EXIT"""]
    return [*start, f'eval "$_setup" > >({"; ".join(hide)}) 2>&1', "_setup="]
