"""Write the manual's reference tables from the code."""

import ast
import inspect
import re
from itertools import groupby, pairwise
from types import NoneType
from typing import Literal, get_args, get_origin

from msgspec import Struct
from msgspec.structs import fields

from rcclab.cell.inspection import LiveView
from rcclab.control.status import CellStatus
from rcclab.sweep.checks import ALLOWANCES, CHECKS
from rcclab.sweep.schema import ANY, SWEEP, Key
from rcclab.workloads import KINDS
from rcclab_analysis.history.records import Night
from rcclab_analysis.render.history_tables import CHANGE_COLUMNS, NIGHT_COLUMNS
from rcclab_analysis.report.build import RunRow
from rcclab_analysis.report.race import Best, Ranked
from rcclab_analysis.report.rows import Row
from rcclab_analysis.report.variables import ValueEffect
from rcclab_analysis.results.causes import CAUSES
from rcclab_analysis.results.hang import Hang
from rcclab_analysis.runs.diagnosing import Diagnosis
from rcclab_analysis.runs.summary import Summary
from rcclab_analysis.traces.explanation import ArmTime, ExplainedRow
from rcclab_analysis.verdict.notes import Note

TITLES = {
    Row: "A row",
    RunRow: "A run",
    Hang: "A hang",
    Best: "A winner",
    Ranked: "A place in a race",
    ValueEffect: "A variable in a race",
    CellStatus: "A cell's status",
    LiveView: "A live run",
    Summary: "Steps",
    Diagnosis: "A diagnosis",
    ExplainedRow: "An explanation",
    ArmTime: "A profiled arm",
    Night: "A night",
}
"""The records that get a table of their own. One that is not here is described in the row of the key that holds it."""
NOT_PRINTED = {(Row, "judged"), (Row, "traced"), (Diagnosis, "fatal"), (ArmTime, "notes")}


def names(words):
    return ", ".join(f"`{word}`" for word in words)


def table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def sweep_keys():
    sections = [("Top level", SWEEP)]
    sections += [(name, keys.get(ANY, keys)) for name, keys in SWEEP.items() if isinstance(keys, dict)]
    parts = []
    for title, keys in sections:
        own = {name: key for name, key in keys.items() if isinstance(key, Key)}
        shared = [name for name, key in keys.items() if keys is not SWEEP and key is SWEEP.get(name)]
        of_slurm = [name for name in keys if title == "build" and name in SWEEP["slurm"]]
        rows = [
            (names(group), f"`{key.default}`" if key.default else "", key.meaning + kinds)
            for (key, kinds), group in groupby(
                (name for name in own if name not in shared + of_slurm),
                lambda name, own=own, title=title: (own[name], _kinds(name) if title == "workload" else ""),
            )
        ]
        parts += [f"### {title}", table(("Key", "Default", "Meaning"), rows)]
        parts += [f"It also takes these top-level keys: {names(shared)}."] if shared else []
        parts += ["It also takes every key of `slurm`."] if of_slurm else []
    return "\n\n".join(parts)


def _kinds(key):
    takers = [name for name, kind in KINDS.items() if key in kind.keys]
    others = [name for name in KINDS if name not in takers]
    return "" if not takers else f" Not for {names(others)}." if len(others) == 1 else f" Only for {names(takers)}."


def json_keys():
    parts = []
    for record, title in TITLES.items():
        described = [(field.encode_name, _meaning(record, field)) for field in _printed(record)]
        rows = [(f"`{name}`", meaning) for name, meaning in described if meaning]
        plain = [name for name, meaning in described if not meaning]
        parts += [f"### {title}", *([f"It has the keys {names(plain)}, and these:"] if plain else [])]
        parts.append(table(("Key", "Meaning"), rows))
    return "\n\n".join(parts)


def _printed(record):
    return [field for field in fields(record) if (record, field.name) not in NOT_PRINTED]


def _meaning(record, field):
    return " ".join(filter(None, (_docstrings(record).get(field.name), _shape(field.type))))


def _docstrings(record):
    found = {}
    for base in reversed(record.__mro__[: record.__mro__.index(Struct)]):
        for field, after in pairwise(ast.parse(inspect.getsource(base)).body[0].body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                found[field.target.id] = re.sub(r"\bNone\b", "`null`", " ".join(after.value.value.split()))
    return found


def _shape(kind, many=False):
    """Say which values or keys a type has, where its name would not tell a reader."""
    if get_origin(kind) is Literal:
        return f"It is {'one of' if len(get_args(kind)) > 1 else 'always'} {names(get_args(kind))}."
    if inner := [one for one in get_args(kind) if one not in (NoneType, ...)]:
        return _shape(inner[0], many or get_origin(kind) is tuple)
    if kind in TITLES:
        anchor = re.sub(r"[^\w -]", "", TITLES[kind].lower()).replace(" ", "-")
        return f"{'Each' if many else 'It'} is [{TITLES[kind].lower()}](#{anchor})."
    if issubclass(kind, Struct) and kind is not Note:  # A note is printed as its text.
        return f"{'Each' if many else 'It'} has {_keys_of(kind)}."
    return ""


def _keys_of(record):
    return ", ".join(
        f"`{field.encode_name}`"
        + (f" (with {_keys_of(field.type)})" if inspect.isclass(field.type) and issubclass(field.type, Struct) else "")
        for field in _printed(record)
    )


def history_keys():
    return table(("List", "Keys"), [("`nights`", names(NIGHT_COLUMNS)), ("`changes`", names(CHANGE_COLUMNS))])


def causes():
    rows = [
        (f"`{name}`{' †' if cause.recurs else ''}", re.match(r".*?\.(?= |$)", cause.advice)[0])
        for name, cause in CAUSES.items()
    ]
    return table(("Cause", "Meaning"), rows)


def checks():
    return f"{names(sorted({*CHECKS, *ALLOWANCES}))}."


WRITERS = {writer.__name__: writer for writer in (sweep_keys, json_keys, history_keys, causes, checks)}


def rewritten(text):
    """Return a page's text with each part between `<!-- generated: NAME -->` and `<!-- end -->` written anew."""
    return re.sub(
        r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)",
        lambda part: f"{part[1]}\n{WRITERS[part[2]]()}\n\n{part[3]}",
        text,
        flags=re.DOTALL,
    )
