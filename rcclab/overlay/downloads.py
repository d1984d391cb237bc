"""What a commit's cmake files download while they run, such as the fmt that RCCL clones where the base has none."""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from rcclab.overlay.sources import LIBRARY_FOLDER

_CALL = re.compile(r"\b(FetchContent_Declare|ExternalProject_Add|download_project|file)\s*\(([^()]*)\)", re.IGNORECASE)


class Download(NamedTuple):
    address: str
    name: str | None = None
    ref: str | None = None
    """With `name`, it is a git clone that cmake will take from a folder instead. Any other cannot be fetched ahead."""


def project_folder(source: Path) -> Path:
    return source / LIBRARY_FOLDER if (source / LIBRARY_FOLDER).is_dir() else source


def declared(source: Path) -> list[Download]:
    """Return the downloads that a checkout's cmake files name. Most are made only if the base lacks something."""
    project = project_folder(source)
    files = [*project.glob("CMakeLists.txt"), *project.glob("src/CMakeLists.txt"), *project.glob("cmake/*.cmake")]
    return list(dict.fromkeys(one for file in sorted(files) for one in _in_text(file.read_text(errors="replace"))))


def _in_text(cmake: str) -> Iterator[Download]:
    for command, arguments in _CALL.findall(re.sub(r"(?m)(^|\s)#.*", "", cmake)):
        words = [quoted or bare for quoted, bare in re.findall(r'"([^"]*)"|(\S+)', arguments)]
        after = dict(pairwise(words))
        repo, ref = after.get("GIT_REPOSITORY"), after.get("GIT_TAG")
        if command.lower() == "fetchcontent_declare" and repo and ref and "$" not in words[0] + repo + ref:
            yield Download(repo, words[0], ref)
        elif address := repo or after.get("URL") or after.get("DOWNLOAD"):
            yield Download(address)
