"""Tell a source that does not build from a build that the site spoiled. The gate and bisect act only on the first."""

import re

from rcclab_analysis.errors import CheckError

_NOT_THE_COMPILERS = (125, 137, 143)
"""The container engine's own failure, SIGKILL and SIGTERM."""
_SITE_TROUBLE = re.compile(
    r"No space left on device|Disk quota exceeded|Cannot allocate memory|"  # The C library.
    r"Killed signal terminated|unable to execute command: Killed|terminated with signal 9|"  # gcc, clang and ld.
    r"\] (?:Killed|Terminated)$|"  # make.
    r"Could not resolve (?:host|proxy)|Failed to connect to|Failed to clone repository|"  # git, curl and cmake.
    r"(?:^|\s)E: |apt-get: command not found|"  # apt.
    r"No matching distribution found|ProxyError|No module named pip|"  # pip.
    r"Cannot connect to the Docker daemon",
    re.MULTILINE,
)


class SourceError(CheckError):
    """The arm's commit, options or library are at fault, so the build would fail at any site."""


def source_is_at_fault(exit_code: int, log_tail: str) -> bool:
    """Judge a build command that failed, by its exit code and by what the tools printed last."""
    return exit_code > 0 and exit_code not in _NOT_THE_COMPILERS and not _SITE_TROUBLE.search(log_tail)
