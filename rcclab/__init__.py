"""Launch A/B sweeps of a GPU collectives library on Slurm. `rcclab_analysis` reads their results."""

import importlib

from rcclab_analysis.errors import RcclabError

TYPE_CHECKING = False  # Importing `typing` for this would slow every command and every agent.
if TYPE_CHECKING:
    from rcclab.handle import SweepHandle, submit

__version__ = "0.1.0"
__all__ = ["RcclabError", "SweepHandle", "submit"]


def __getattr__(name: str) -> object:
    if name in __all__:
        return getattr(importlib.import_module("rcclab.handle"), name)
    raise AttributeError(f"module 'rcclab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
