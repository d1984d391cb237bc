"""The report as people read it: sentences and tables of text, for the terminal, Markdown and HTML alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from rcclab_analysis.hangs.view import group_lines
from rcclab_analysis.render import answer, health, savings, sections
from rcclab_analysis.render.alone import alone_answer
from rcclab_analysis.render.deltas import delta_table, legend, shown_rows
from rcclab_analysis.render.paste import to_paste
from rcclab_analysis.render.provenance import what_ran
from rcclab_analysis.report.build import Report, RunRow
from rcclab_analysis.report.rows import Row
from rcclab_analysis.results.hang import Hang
from rcclab_analysis.verdict.notes import Note
from rcclab_analysis.wording import counted

_MOST_HANGS = 2


@dataclass(frozen=True)
class Headline:
    sentence: str
    details: list[str] = field(default_factory=list)
    paste: list[str] = field(default_factory=list)
    """A winner's settings, as lines for a shell."""
    stacks: list[str] = field(default_factory=list)
    """For a hang: where each group of ranks was."""


class Document:
    def __init__(self, report: Report) -> None:
        plan, rows, shared = report.recorded.plan, shown_rows(report), _shared_notes(report.rows)
        self.title, self.label = plan.name, plan.label
        answers, hangs = _answers(report), _hangs(report)
        measured = report.races or any(row.delta_percent is not None for row in rows)
        self.answers = [*answers, *hangs] if measured else [*hangs, *answers]
        """One, or under `goal: best` one for each cell, and the hangs. With no delta to give, the hangs come first."""
        self.facts = what_ran(report)
        self.deltas = delta_table(report)
        """Its last column is each row's outcome. It has no lines while a race is on."""
        footnotes = dict.fromkeys(note for row in rows for note in row.notes if note not in shared)
        numbers = {note: number for number, note in enumerate(footnotes, 1)}
        self.marks = [sorted(numbers[note] for note in row.notes if note in numbers) for row in rows]
        """The numbers of each row's footnotes."""
        self.footnotes = [note.text for note in footnotes]
        self.shared_notes = [note.text for note in shared]
        """The notes that each of several rows has. They get no marks."""
        self.legend = legend(report)
        self.warnings = report.warnings
        self.savings = savings.section(report, rows)
        """Where several rows are decided, so that the opening cannot give the cost of each."""
        self.counters = health.section(report)
        self.race = [one for race in report.races for one in sections.race_sections(race, len(plan.cells) > 1)]
        self.sections = [*filter(None, (self.savings, sections.reason_section(report), self.counters)), *self.race]
        self.sizes = [sections.size_table(report, row) for row in report.rows if row.sizes]
        self.differences = sections.differences_table(report)
        self.proof = list(sections.proof_groups(report))
        """Groups of rows: their names, and the sentences on what was proved for them."""


def _shared_notes(rows: Sequence[Row]) -> list[Note]:
    return [note for note in rows[0].notes if all(note in row.notes for row in rows)] if len(rows) > 1 else []


def _answers(report: Report) -> Iterator[Headline]:
    plan = report.recorded.plan
    for results in report.recorded.cells if len(plan.arms) == 1 else ():
        sentence, details = alone_answer(results)
        yield Headline(f"{results.cell.name}: {sentence}" if len(plan.cells) > 1 else sentence, details)
    for race in report.races:
        best = race.best
        winner = [row for row in report.rows if (row.cell, row.candidate) == (best.cell, best.arm)]
        yield Headline(
            (f"{best.cell}: " if len(plan.cells) > 1 else "") + answer.race_answer(report, race),
            [
                *_saving(report, winner),
                *(note.text for note in race.notes),
                *(row.explanation for row in winner if row.explanation),
            ],
            [line for row in winner for line in to_paste(plan.arms[0], row.judged.candidate)],
        )
    if not report.races and (sentence := answer.comparison_answer(report)):
        yield Headline(sentence, [*answer.crashes(report), *_saving(report, report.rows), *_main_reason(report)])


def _hangs(report: Report) -> Iterator[Headline]:
    """The first run of each kind of hang stands for the others."""
    alike: dict[object, list[tuple[RunRow, Hang]]] = {}
    for run in report.runs:
        if hang := run.hang:
            alike.setdefault((hang.kind, hang.collective, hang.groups[0].where), []).append((run, hang))
    for (run, hang), *others in list(alike.values())[:_MOST_HANGS]:
        likewise = f" {counted(len(others), 'other run')} ended in the same way." if others else ""
        cause = run.cause or run.late_cause
        why = run.detail if cause == "unknown" else cause if run.rank is not None else f"{cause}: {run.detail}"
        which = f"That was run {run.number} of {run.cell}, in arm {run.arm} ({why}).{likewise}"
        yield Headline(hang.summary, [f"{which} {run.advice or ''}"], stacks=group_lines(hang))


def _saving(report: Report, rows: Sequence[Row]) -> list[str]:
    """Give the cost of the decided row that changed most."""
    ordered = sorted(rows, key=lambda row: (row.verdict == "same", -abs(row.delta_percent or 0)))
    return [text for row in ordered if (text := savings.sentence(report, row))][:1]


def _main_reason(report: Report) -> list[str]:
    """Give what the traces say of the row that changed most."""
    explained = [row for row in report.rows if row.explanation]
    if not explained:
        return []
    row = max(explained, key=lambda row: abs(row.delta_percent or 0))
    where = f"{sections.row_name(report, row)}: " if len(report.rows) > 1 else ""
    return [f"{where}{row.explanation}"]
