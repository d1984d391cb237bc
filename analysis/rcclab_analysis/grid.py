"""The text table that every command prints. No cell is ever cut or wrapped."""

from collections.abc import Iterable, Sequence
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


def columns_of(headings: Sequence[str], rows: Iterable[Sequence[str]], numeric: bool = False) -> list[Column]:
    """Turn rows of cells into columns."""
    lines = list(rows)
    return [Column(heading, [line[index] for line in lines], numeric) for index, heading in enumerate(headings)]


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


def _pad(text: str, width: int, right: bool) -> str:
    space = " " * (width - cell_len(text))
    return space + text if right else text + space
