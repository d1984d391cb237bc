"""The report for a terminal. No number is ever cut or wrapped to make it fit."""

from rich.cells import cell_len

from rcclab_analysis.grid import GAP, Column, Table, grid, join_blocks, titled, wrap
from rcclab_analysis.render.document import Document, Headline
from rcclab_analysis.render.sections import Section
from rcclab_analysis.report.build import Report
from rcclab_analysis.wording import printable

_BULLET = f"{GAP}- "
_COLOURS = {"slower": "1;31", "faster": "1;32", "undecided": "33", "invalid": "1;35"}
_COLOURS |= {"regression": _COLOURS["slower"], "broken": _COLOURS["slower"]}


def render(report: Report, width: int | None = None, colour: bool = False) -> str:
    """Without a `width`, as for a pipe, each row and each note is one line."""
    page = Document(report)
    blocks = [
        [printable(page.title), *wrap([page.label], width)],
        *(block for answer in page.answers for block in _answer(answer, width, colour)),
        [line for name, text in page.facts for line in wrap([text], width, f"{name:<8}")],
        _deltas(page, width, colour) if page.marks else [],
        [line for number, note in enumerate(page.footnotes, 1) for line in wrap([note], width, f"[{number}] ")],
        ["Every row", *wrap(page.shared_notes, width, _BULLET)] if page.shared_notes else [],
        wrap([page.legend, *page.warnings], width),
        *(_section(section, width) for section in page.sections),
        *map(titled, page.sizes),
        _differences(page.differences) if page.differences else [],
        _proof(page, width) if page.proof else [],
    ]
    return join_blocks(blocks)


def _answer(answer: Headline, width: int | None, colour: bool) -> list[list[str]]:
    sentence = [f"\x1b[1m{line}\x1b[0m" if colour else line for line in wrap([answer.sentence], width)]
    return [[*sentence, *wrap(answer.details, width)], [GAP + line for line in (*answer.paste, *answer.stacks)]]


def _section(section: Section, width: int | None) -> list[str]:
    lines = [*titled(section), *wrap(section.items, width, _BULLET)]
    if section.rest:
        lines.append(f"... and {section.rest.title}, which the page and the JSON list.")
    return [*lines, *wrap([section.remark], width)]


def _deltas(page: Document, width: int | None, colour: bool) -> list[str]:
    *columns, verdicts = page.deltas.columns
    marked = [
        f"{word} {marks}".replace(", ", ",") if marks else word
        for word, marks in zip(verdicts.cells, page.marks, strict=True)
    ]
    columns.append(Column(verdicts.heading, marked))
    heading, rule, *lines = grid(columns)
    names: list[str] = []
    if width and cell_len(rule) > width:
        # The table is too wide, so each row's name goes on its own line, above its numbers.
        split = max(index for index, column in enumerate(columns) if column.heading == "Delta" and column.numeric) - 2
        medians = [column for column in columns if column.heading == "Medians"]
        names = ["\n".join(wrap([_name(columns[:split] + medians, index)], width)) for index in range(len(lines))]
        # The Failed column can go, because the footnotes also count the failed runs.
        numbers = [
            column
            for column in columns[split + 2 :]
            if any(column.cells) and column.heading not in ("Failed", "Medians")
        ]
        heading, rule, *lines = grid([*columns[split : split + 2], *numbers])
        rule = rule[:width]
    if colour:
        lines = [_paint(line, word) for line, word in zip(lines, verdicts.cells, strict=True)]
    if names:
        lines = [line for both in zip(names, lines, strict=True) for line in both]
    return [heading, rule, *lines]


def _name(columns: list[Column], index: int) -> str:
    rest = [f"{column.heading.lower()}: {column.cells[index]}" for column in columns[1:] if column.cells[index]]
    return columns[0].cells[index] + (f" ({'; '.join(rest)})" if rest else "")


def _paint(line: str, verdict: str) -> str:
    before, word, after = line.rpartition(verdict)
    return f"{before}\x1b[{_COLOURS[verdict]}m{word}\x1b[0m{after}" if verdict in _COLOURS else line


def _differences(table: Table) -> list[str]:
    _headings, *lines = grid([Column("", column.cells) for column in table.columns], rule=False)
    return [table.title, *(GAP + line for line in lines)]


def _proof(page: Document, width: int | None) -> list[str]:
    lines = ["What was proved"]
    for names, claims in page.proof:
        lines += [*wrap([names], width, GAP), *wrap(claims, width, _BULLET)]
    return lines
