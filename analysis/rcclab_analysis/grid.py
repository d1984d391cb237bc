"""Text for a terminal: the table that every command prints, and paragraphs. No cell is ever cut or wrapped."""

import textwrap
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from rcclab_analysis.wording import printable

GAP = "  "


@dataclass(frozen=True)
class Column:
    """One column of a table. A numeric column is aligned to the right."""

    heading: str
    cells: list[str]
    numeric: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[Column]

    @property
    def lines(self) -> list[tuple[str, ...]]:
        return list(zip(*(column.cells for column in self.columns), strict=True))


def columns_of(headings: Sequence[str], rows: Iterable[Sequence[str]], numeric: Collection[str] = ()) -> list[Column]:
    """Turn rows of cells into columns. `numeric` holds the headings of those that are."""
    lines = list(rows)
    return [Column(name, [line[index] for line in lines], name in numeric) for index, name in enumerate(headings)]


def grid(columns: Sequence[Column], rule: bool = True) -> list[str]:
    """Return the table's lines: the headings, a rule under them if asked for, and the rows.

    Control characters are replaced, and wide characters are measured as a terminal shows them.
    """
    padded = []
    for column in columns:
        heading, *cells = (printable(text) for text in (column.heading, *column.cells))
        width = max(map(cell_len, (heading, *cells)))
        texts = [heading, "-" * width, *cells] if rule else [heading, *cells]
        padded.append([_pad(text, width, column.numeric) for text in texts])
    return [GAP.join(line).rstrip() for line in zip(*padded, strict=True)]


def titled(table: Table) -> list[str]:
    return [printable(table.title), *grid(table.columns)]


def wrap(texts: Iterable[str], width: int | None = None, lead: str = "") -> list[str]:
    """Return the lines of some paragraphs, each begun by `lead`. Without a `width`, as for a pipe, each is one line."""
    paragraphs = [printable(text) for text in texts if text]
    if not width:
        return [lead + text for text in paragraphs]
    wrapper = textwrap.TextWrapper(width, lead, " " * len(lead), break_long_words=False, break_on_hyphens=False)
    return [line for text in paragraphs for line in wrapper.wrap(text)]


def join_blocks(blocks: Iterable[Sequence[str]]) -> str:
    """Return the text of some blocks of lines, with an empty line between them."""
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def _pad(text: str, width: int, right: bool) -> str:
    space = " " * (width - cell_len(text))
    return space + text if right else text + space
