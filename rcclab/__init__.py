"""Launch A/B sweeps of a GPU collectives library on Slurm. `rcclab_analysis` reads their results."""

import importlib

from rcclab.version import __version__ as __version__
from rcclab_analysis.errors import RcclabError

TYPE_CHECKING = False  # Importing `typing` for this would slow every command and every agent.
if TYPE_CHECKING:
    from rcclab.api import SweepHandle, submit

__all__ = ["RcclabError", "SweepHandle", "submit"]


def __getattr__(name: str) -> object:
    if name in __all__:
        return getattr(importlib.import_module("rcclab.api"), name)
    raise AttributeError(f"module 'rcclab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
