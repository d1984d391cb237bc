"""Turn step logs into verdicts.

The rank agent imports this package, so its exports are imported on first use: they need numpy, pandas and scipy.
"""

import importlib
from typing import TYPE_CHECKING

from rcclab_analysis.errors import InputError

if TYPE_CHECKING:
    from rcclab_analysis.notebook.explanation import Explanation, explain
    from rcclab_analysis.notebook.history import load_history
    from rcclab_analysis.notebook.results import Results, load
    from rcclab_analysis.stats.comparison import Comparison, compare

__all__ = ["Comparison", "Explanation", "InputError", "Results", "compare", "explain", "load", "load_history"]

_HOMES = {
    "Comparison": "stats.comparison",
    "compare": "stats.comparison",
    "Explanation": "notebook.explanation",
    "explain": "notebook.explanation",
    "Results": "notebook.results",
    "load": "notebook.results",
    "load_history": "notebook.history",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
