"""Which files a program's command and variables name, so that a node can check that the workload sees them."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePath

from rcclab.host.commands import for_exec
from rcclab.launch import RUNTIMES, Launch, Program
from rcclab.preflight.findings import Level, WantedFile

_SCRIPTS = (".py", ".sh")
_CONFIGS = (".yaml", ".yml", ".toml", ".gin", ".cfg", ".conf", ".ini", ".json", ".jsonnet")
_INTERPRETER = re.compile(r"python[\d.]*|bash|sh")
_NOT_AN_INPUT = re.compile(r"(^|[-_.])(out|output|save|dump|logs?|write|name|debug)($|[-_.])", re.IGNORECASE)
_CONFIG_FLAG = re.compile(r"(--)?(config|cfg)([-_](file|path))?")


def wanted_files(program: Program, launch: Launch) -> list[WantedFile]:
    """Return each file whose absence inside would stop the workload or is worth a warning, with the fix."""
    wanted, first_script, interpreted = [], True, _interpreted(program.argv)
    for key, word, certain in (*_arguments(program.argv), *((*pair, False) for pair in program.env.items())):
        if not word or re.search(r"[$*\n]|://", word) or _NOT_AN_INPUT.search(key):
            continue
        home = _home(word, program, launch)
        if not home and " " in word:
            continue
        is_script, is_config = word.endswith(_SCRIPTS) or word == interpreted, _CONFIG_FLAG.fullmatch(key)
        level: Level | None = None
        is_needed = (is_script and first_script) or (is_config and word.endswith(_CONFIGS))
        is_file = home and os.path.isfile(home / for_exec(word))  # noqa: PTH113
        is_input = word.endswith(_SCRIPTS + _CONFIGS) or (is_config and is_file)
        if (certain and is_needed) or (home and is_input and key not in program.env):
            level = "failed"
        elif home and ("/" in word or (is_file and "." in word)) and key != "PATH":
            level = "warning"
        first_script &= not is_script
        if level:
            wanted.append(WantedFile(word, level, _fix(word, home, program, launch)))
    return [*wanted, *_python_entry(program, launch)]


def _interpreted(argv: Sequence[str]) -> str | None:
    """Return the script that a shell or Python is given, whatever its name ends in."""
    words = [word for word in argv[1:] if not re.fullmatch(r"-[uexl]+", word)]
    is_interpreter = _INTERPRETER.fullmatch(PurePath(argv[0]).name)
    return words[0] if is_interpreter and words and not words[0].startswith("-") else None


def _arguments(argv: Sequence[str], certain: bool = True) -> Iterator[tuple[str, str, bool]]:
    """Yield each value, the option that it belongs to, and whether it must exist before the command starts."""
    for before, word in zip(("", *argv), argv, strict=False):
        if re.fullmatch(r"-[a-z]*c", before) and any(PurePath(one).name in ("sh", "bash") for one in argv):
            with suppress(ValueError):
                words = shlex.split(word)  # Shell text may make its own files, or look in another folder.
                yield from _arguments([one for one in words if "cd" not in words or one.startswith("/")], False)
        elif "=" in word:
            key, _, value = word.partition("=")
            yield key, value, certain
        elif not word.startswith("-"):
            yield before if before.startswith("-") and "=" not in before else "", word, certain


def _python_entry(program: Program, launch: Launch) -> Iterator[WantedFile]:
    """Yield the script or module that Python starts with. A package beside the sweep is easy to leave unmounted."""
    argv = program.argv
    if not PurePath(argv[0]).name.startswith("python"):
        return
    if script := _interpreted(argv):
        if script.endswith(".py") and "$" not in script:
            yield WantedFile(script, "failed", "Correct the script, or install or mount what it imports.", "script")
    elif "-m" in argv[1:3] and argv[-1] != "-m":
        module = argv[argv.index("-m") + 1]
        package = module.partition(".")[0]
        home = _home(package, program, launch) or _home(f"{package}.py", program, launch)
        yield WantedFile(module, "failed", _fix(package, home, program, launch), kind="module")


def _home(word: str, program: Program, launch: Launch) -> Path | None:
    """Return the folder of this machine that would have to be mounted for `word` to be found."""
    word = for_exec(word)
    if word.startswith("/"):
        return (Path(word) if Path(word).is_dir() else Path(word).parent) if os.access(word, os.F_OK) else None
    folders = (Path(for_exec(folder)) for folder in (program.workdir, launch.directory) if folder)
    return next((folder for folder in folders if os.access(folder / word, os.F_OK)), None)


def _fix(word: str, home: Path | None, program: Program, launch: Launch) -> str:
    if home is None:
        return "Correct its name, or the workload's `workdir`."
    if not RUNTIMES[launch.runtime].has_container:
        return f"It is in {home} here. Put it on a file system that the nodes share, and check the `workdir`."
    mount = next((one for one in launch.container.mounts if home.is_relative_to(one.source)), None)
    inside = PurePath(mount.target, home.relative_to(mount.source)) if mount else home
    steps = [] if mount else [f"add {home}:{home} to `container.mounts`"]
    if not word.startswith("/") and program.workdir != str(inside):
        steps.append(f"set `workload.workdir` to {inside}")
    elif mount:
        steps.append(f"look for it in {inside}, where {home} is mounted")
    return f"To fix it, {', and '.join(steps)}."
