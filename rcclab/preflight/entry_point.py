"""Say what would keep Python from starting a script or a module, without running any of it.

The workload's own Python gets this file's text with `-c`, so it uses only the standard library of Python 3.8.
Its argument is `script:PATH` or `module:NAME`. It prints the fault, or nothing.
"""

import ast
import os
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec


def module_fault(name: str) -> str:
    """Look for a submodule by its file, since importing its package would run the user's code."""
    package, _, inner = name.partition(".")
    spec = find_spec(package)
    if not spec:
        return f"cannot see the Python module {package}"
    folders = list(spec.submodule_search_locations or ())
    if inner and folders and not PathFinder.find_spec(inner.partition(".")[0], folders):
        return f"cannot see the Python module {name}"
    return ""


def script_fault(path: str) -> str:
    """Only the imports at the top are certain. Other code, or a module of the user's own, may change `sys.path`."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            statements = ast.parse(file.read(), path).body
    except SyntaxError as error:
        return f"cannot compile {path}: {error}"
    sys.path[0] = folder = os.path.dirname(os.path.realpath(path))  # noqa: PTH120
    for statement in statements:
        if isinstance(statement, ast.Import):
            names = [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
            names = [statement.module]
        elif isinstance(statement, ast.Expr) and not isinstance(statement.value, ast.Call):
            continue
        else:
            break
        for package in (name.partition(".")[0] for name in names):
            if PathFinder.find_spec(package, [folder]):
                return ""
            if not find_spec(package):
                return f"cannot see the Python module {package}, which {path} imports"
    return ""


if __name__ == "__main__":
    kind, _, entry = sys.argv[1].partition(":")
    if fault := module_fault(entry) if kind == "module" else script_fault(entry):
        print(f"rcclab fault {sys.argv[1]}={fault}")
