"""A file of variables for cron, which has none of a login shell's, and whose table is no place for a secret."""

import re
import shlex
from contextlib import suppress
from pathlib import Path

from rcclab_analysis.errors import InputError


def read_env_file(path: Path) -> dict[str, str]:
    """Read `NAME=value` lines, quoted as for a shell. No message shows a value."""
    if path.stat().st_mode & 0o077:
        raise InputError(f"others can read or change {path}. Run `chmod 600 {shlex.quote(str(path))}`.")
    variables: dict[str, str] = {}
    for number, line in enumerate(path.read_text("utf-8-sig", "surrogateescape").splitlines(), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            if not (assignment := _assignment(line)):
                raise InputError(
                    f"{path}:{number}: expected NAME=value. Nothing is expanded: put a value with $ or a space in "
                    "single quotes."
                )
            variables.update([assignment])
    return variables


def _assignment(line: str) -> tuple[str, str] | None:
    match = re.fullmatch(r"""\s*(?:export\s+)?([A-Za-z_]\w*)=('[^']*'|"[^"$`]*"|[^\s'"$`]*)(?:\s+#.*|\s*)""", line)
    with suppress(ValueError):
        if match and "\0" not in line:
            return match[1], "".join(shlex.split(match[2]))
    return None
