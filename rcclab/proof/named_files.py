"""Find the files that a command reads: its scripts, and the configs and data that they name.

Only files that this machine can see are found. One inside an image is covered by the image's id.
"""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from string import Template

from rcclab.launch import RUNTIMES
from rcclab.protocol import Assignment

SCRIPTS = (".py", ".sh", ".bash")

_MOST_FILES = 300
_LARGEST_SCRIPT = 1 << 20
_SYSTEM = ("/bin/", "/sbin/", "/usr/", "/lib/", "/lib64/", "/etc/", "/proc/", "/sys/", "/dev/")
"""A node's own files, which may differ between nodes and are no part of the experiment."""
_OUTPUT = re.compile(r"(?i)(^|[-_.])(o|out|output|outfile|logs?|logfile|logdir|save|dump|debug|results?)($|[-_.])")
_DATA = re.compile(r"(?i)data|input|conf")
_SCRIPT_FOLDER = re.compile(r"""\$\(dirname +"?\$\{?(0|BASH_SOURCE(\[0])?)\}?"?\)|\$\{0%/\*\}""")
_SUBSTITUTION = re.compile(r"\$\(([^()]+)\)|`([^`]+)`")
_QUOTED = re.compile(r"""["']([\w./-]+)["']""")
_PATH = re.compile(r"[\w./-]+")
_CONFIGS = (".yaml", ".yml", ".toml", ".gin", ".json", ".ini", ".cfg", ".conf", ".env")
_WRITES = re.compile(r"""["'][wax]b?\+?["']|(?i:write|save|dump|\.to_|log)""")


def named_files(assignment: Assignment, imported: Iterable[str] = ()) -> dict[str, Path]:
    """Return each file's place on this machine, by the path that the workload knows it by.

    `imported` are the modules that its trainer was seen to import.
    """
    search = _Search(assignment)
    search.words(assignment.program.argv)
    search.words([f"{name}={value}" for name, value in assignment.program.env.items()])
    for module in imported:
        search.add(PurePosixPath(module))
    return search.found


class _Search:
    def __init__(self, assignment: Assignment) -> None:
        program = assignment.program
        self._mounts = assignment.container.mounts if RUNTIMES[assignment.runtime].has_container else None
        self._workdir = PurePosixPath(program.workdir or "/")
        paths = ":".join(values.get("PYTHONPATH", "") for values in (program.prepend, program.env, program.append))
        self._python_path = [self._workdir / part for part in paths.split(":") if part]
        self._env = program.env
        self.found: dict[str, Path] = {}

    def words(self, words: Sequence[str], folders: Sequence[PurePosixPath] = ()) -> None:
        """Follow the words of one command. `folders` are where a script's relative paths may start."""
        for before, word in zip(["", *words], words, strict=False):
            option, _, value = word.rpartition("=")
            option = option or (before if before.startswith("-") and "=" not in before else "")
            if before == "-m":
                self._module(word, [self._workdir, *folders])
            elif re.fullmatch(r"-[a-z]*c", before) and " " in word:
                self._shell(word, folders)
            elif value and not _OUTPUT.search(option):
                for folder in (self._workdir, *folders):
                    self.add(folder / value.lstrip("@"), may_be_folder=bool(_DATA.search(option)))

    def add(self, path: PurePosixPath, *, may_be_folder: bool = False) -> None:
        name = os.path.normpath(path)
        if name in self.found or len(self.found) >= _MOST_FILES or not (file := self._on_host(PurePosixPath(name))):
            return
        with suppress(OSError, ValueError):  # A word may be too long for a path.
            if file.is_file():
                self.found[name] = file
                self._follow(file, PurePosixPath(name).parent)
            elif may_be_folder and file.is_dir():
                self.found[name] = file

    def _on_host(self, path: PurePosixPath) -> Path | None:
        if self._mounts is None:
            return None if str(path).startswith(_SYSTEM) else Path(path)
        holding = [mount for mount in self._mounts if path.is_relative_to(mount.target)]
        mount = max(holding, key=lambda mount: len(mount.target), default=None)
        return Path(mount.source, path.relative_to(mount.target)) if mount else None

    def _follow(self, file: Path, folder: PurePosixPath) -> None:
        if file.stat().st_size > _LARGEST_SCRIPT:
            return
        text = file.read_text(encoding="utf-8", errors="replace")
        shebang = text.partition("\n")[0] if text.startswith("#!") else ""
        if file.suffix == ".py" or "python" in shebang:
            self._quoted_names(text, folder)
        elif file.suffix in SCRIPTS or shebang:
            self._shell(_SCRIPT_FOLDER.sub(lambda _: shlex.quote(str(folder)), text), [folder])
        elif file.suffix in _CONFIGS:  # A config may extend another.
            for line in text.splitlines():
                option = line.partition(":" if ":" in line else "=")[0].strip("\"' \t-")
                names = (name for name in _PATH.findall(line.partition("#")[0]) if name.endswith(_CONFIGS))
                self.words([f"{option}={name}" for name in names], [folder])

    def _quoted_names(self, text: str, folder: PurePosixPath) -> None:
        """A launcher names its trainer, and a trainer its config and its data."""
        quoted = [(line, name) for line in text.splitlines() for name in _QUOTED.findall(line)]
        written = {name for line, name in quoted if _WRITES.search(line) or _OUTPUT.search(name)}
        for _, name in quoted:
            if name.endswith(SCRIPTS) or ("." in name and name not in written):
                self.words([name], [folder])

    def _module(self, name: str, roots: Sequence[PurePosixPath]) -> None:
        for root in (*roots, *self._python_path):
            path = root.joinpath(*name.split("."))
            self.add(PurePosixPath(f"{path}.py"))
            self.add(path / "__main__.py")

    def _shell(self, text: str, folders: Sequence[PurePosixPath]) -> None:
        variables, folders = dict(self._env), list(folders)
        inner = (command for both in _SUBSTITUTION.findall(text) for command in _commands("".join(both)))
        for command in (*_commands(text), *inner):
            words = [Template(word).safe_substitute(variables) for word in command]
            variables |= {name: value for name, equals, value in (word.partition("=") for word in words) if equals}
            if words[0] == "cd" and words[1:]:
                folders.append((folders[-1] if folders else self._workdir) / words[1])
            elif words[0] not in ("tee", "touch", "rm", "mv", "cp"):
                self.words(words, folders)


def _commands(script: str) -> Iterator[list[str]]:
    """Split a shell script into its commands' words, without the files that they are redirected to."""
    for line in script.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        with suppress(ValueError):  # A quotation runs on to the next line.
            yield from _split(list(lexer))


def _split(tokens: Iterable[str]) -> Iterator[list[str]]:
    words: list[str] = []
    redirected = False
    for token in (*tokens, ";"):
        if token and not token.strip("();|&"):
            if words:
                yield words
            words = []
        elif not redirected and token.strip("<>&"):
            words.append(token)
        redirected = ">" in token and not token.strip(">&|")
