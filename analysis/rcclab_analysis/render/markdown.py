"""The report as GitHub-flavoured Markdown, for a pull request. What few readers need is folded."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence

from rcclab_analysis.grid import Column, Table
from rcclab_analysis.render.document import Document, Headline
from rcclab_analysis.render.sections import Section
from rcclab_analysis.report.build import Report
from rcclab_analysis.wording import CODE, printable

# An underscore inside a word does not start emphasis, and variables such as NCCL_DEBUG read better unescaped.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
_BLOCK_START = re.compile(r"^(\d*)([-+#.)=])")


def render(report: Report) -> str:
    page = Document(report)
    blocks = [
        f"## {_text(page.title)}",
        f"> {paragraph(page.label)}" if page.label else "",
        *(block for answer in page.answers for block in _answer(answer)),
        "\n".join(f"- {name}: {_text(text)}" for name, text in page.facts),
        _deltas(page) if page.marks else "",
        "\n".join(f"{number}. {paragraph(note)}" for number, note in enumerate(page.footnotes, 1)),
        f"Every row:\n\n{_items(page.shared_notes)}" if page.shared_notes else "",
        *map(paragraph, (page.legend, *page.warnings)),
        *(block for section in page.sections for block in _section(section)),
        *(_folded(table) for table in (*page.sizes, page.differences) if table),
    ]
    if page.proof:
        groups = (f"- {paragraph(names)}\n{_items(claims, '  ')}" for names, claims in page.proof)
        blocks += ["### What was proved", "\n".join(groups)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _answer(answer: Headline) -> Iterator[str]:
    yield f"**{_text(answer.sentence).strip()}**"
    yield from map(paragraph, answer.details)
    if answer.paste:  # No line starts with a backtick, so none can close the fence.
        yield "\n".join(["```sh", *answer.paste, "```"])
    if answer.stacks:
        yield "\n".join(["```", *answer.stacks, "```"])


def _deltas(page: Document) -> str:
    *columns, verdicts = page.deltas.columns
    marked = [
        f"{word} ({', '.join(map(str, marks))})" if marks else word
        for word, marks in zip(verdicts.cells, page.marks, strict=True)
    ]
    return _table([*columns, Column(verdicts.heading, marked)])


def _section(section: Section) -> Iterator[str]:
    yield f"### {_text(section.title)}"
    yield _table(section.columns) if section.columns else _items(section.items)
    if section.rest:
        yield _folded(section.rest)
    yield paragraph(section.remark)


def _folded(table: Table) -> str:
    title = html.escape(printable(table.title), quote=False)
    return f"<details><summary>{title}</summary>\n\n{_table(table.columns)}\n\n</details>"


def _items(texts: Iterable[str], indent: str = "") -> str:
    return "\n".join(f"{indent}- {paragraph(text)}" for text in texts)


def _table(columns: Sequence[Column]) -> str:
    cells = ([_text(one.heading), "---:" if one.numeric else "---", *map(_text, one.cells)] for one in columns)
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*cells, strict=True))


def _text(text: str) -> str:
    return html.escape(_MARKUP.sub(r"\\\g<0>", printable(text)), quote=False)


def paragraph(text: str) -> str:
    """Escape a sentence. A command between backticks stays code."""
    parts = CODE.split(printable(text).strip())
    escaped = "".join(part if index % 2 else _text(part) for index, part in enumerate(parts))
    return _BLOCK_START.sub(r"\1\\\2", escaped)
