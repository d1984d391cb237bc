"""The report as GitHub-flavoured Markdown, for a pull request."""

import re

from rcclab_analysis.grid import Column
from rcclab_analysis.render.document import Table, document
from rcclab_analysis.report.build import Report
from rcclab_analysis.wording import printable

# An underscore inside a word does not start emphasis, and variables such as NCCL_DEBUG read better unescaped.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
_BLOCK_START = re.compile(r"^(\d*)([-+#.)=])")


def render(report: Report) -> str:
    page = document(report)
    *columns, verdicts = page.deltas.columns
    marked = [
        f"{word} ({', '.join(map(str, marks))})" if marks else word
        for word, marks in zip(verdicts.cells, page.marks, strict=True)
    ]
    blocks = [
        f"## {_text(page.title)}",
        f"> {paragraph(page.label)}" if page.label else "",
        _table(Table("", [*columns, Column(verdicts.heading, marked)])),
        "\n".join(f"{number}. {paragraph(note)}" for number, note in enumerate(page.footnotes, 1)),
        *map(paragraph, (page.method, *page.warnings)),
        *(f"### {_text(table.title)}\n\n{_table(table)}" for table in page.sizes),
    ]
    if page.differences:
        keys, *arms = page.differences.columns
        items = (
            f"- {paragraph(key)}: " + "; ".join(f"{_text(arm.heading)} has {_text(arm.cells[index])}" for arm in arms)
            for index, key in enumerate(keys.cells)
        )
        blocks += [f"### {page.differences.title}", "\n".join(items)]
    if page.proof:
        blocks += ["### What was proved", "\n".join(_proof(names, claims) for names, claims in page.proof)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _proof(names: str, claims: tuple[str, ...]) -> str:
    return "\n".join([f"- {paragraph(names)}", *(f"  - {paragraph(claim)}" for claim in claims)])


def _table(table: Table) -> str:
    lines = [
        [_text(column.heading) for column in table.columns],
        ["---:" if column.numeric else "---" for column in table.columns],
        *([_text(cell) for cell in line] for line in table.lines),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _text(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def paragraph(text: str) -> str:
    return _BLOCK_START.sub(r"\1\\\2", _text(text).strip())
