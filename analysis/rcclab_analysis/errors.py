"""Errors that a user can act on. Each message names the cause and the fix, and is shown without a traceback."""


class RcclabError(Exception):
    """The base of every error that rcclab raises on purpose."""

    exit_code = 2


class InputError(RcclabError, ValueError):
    """Bad usage or input."""


class CheckError(RcclabError):
    """A check failed: a swap, a build, a probe of the cluster."""

    exit_code = 1
