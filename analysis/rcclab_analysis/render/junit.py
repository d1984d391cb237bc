"""The report for a CI system: a test case for each row.

`slower` and a failing candidate are failures, `invalid` is an error, and `undecided` is skipped. In a nightly sweep the
gate's outcome decides, since a row can be `slower` and still pass. A race has a case for each cell, which passes
whether or not an arm beats the baseline.
"""

from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree

from rcclab_analysis import wording
from rcclab_analysis.render.alone import alone_answer
from rcclab_analysis.render.answer import race_answer
from rcclab_analysis.report.build import Report
from rcclab_analysis.report.rows import Row
from rcclab_analysis.results.reading import CellResults
from rcclab_analysis.wording import printable

_OUTCOMES = {
    "slower": "failure",
    "regression": "failure",
    "broken": "failure",
    "invalid": "error",
    "undecided": "skipped",
}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


class _Case(NamedTuple):
    name: str
    tag: str | None
    summary: str
    notes: list[str]


def render(report: Report) -> str:
    plan, cases = report.recorded.plan, list(_race_cases(report) if report.races else map(_row_case, report.rows))
    if len(plan.arms) == 1:
        cases = list(map(_alone_case, report.recorded.cells))
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=printable(plan.name), tests=str(len(cases)))
    if plan.label:
        properties = ElementTree.SubElement(suite, "properties")
        ElementTree.SubElement(properties, "property", name="label", value=printable(plan.label))
    for name, tag, summary, notes in cases:
        case = ElementTree.SubElement(suite, "testcase", classname=printable(plan.name), name=printable(name))
        text = "\n".join(printable(line) for line in (summary, *notes, *report.warnings, plan.label) if line)
        if tag:
            ElementTree.SubElement(case, tag, message=printable(summary)).text = text
        else:
            ElementTree.SubElement(case, "system-out").text = text
    for attribute, tag in _COUNTS.items():
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="us-ascii").decode()}\n'


def _row_case(row: Row) -> _Case:
    name = f"{row.cell}: {row.candidate} against {row.baseline}"
    tag = "failure" if row.has("candidate-fails") else _OUTCOMES.get(row.outcome)
    return _Case(name, tag, _summary(row), [row.explanation or "", *(note.text for note in row.notes)])


def _alone_case(results: CellResults) -> _Case:
    ran_well = results.record and results.record.state == "done" and not any(run.late_cause for run in results.runs)
    return _Case(results.cell.name, None if ran_well else "error", *alone_answer(results))


def _race_cases(report: Report) -> Iterator[_Case]:
    for race in report.races:
        cell, verdict = race.best.cell, race.best.verdict
        notes = [*race.notes, *(note for row in report.rows_of(cell).values() for note in row.notes)]
        tag = None if verdict == "slower" else _OUTCOMES.get(verdict)
        yield _Case(f"{cell}: the best arm", tag, race_answer(report, race), [note.text for note in notes])


def _summary(row: Row) -> str:
    parts = f"{row.delta_text} by the {row.statistic}" if row.statistic else "", row.interval_text
    return f"{row.outcome}: {', '.join(filter(None, (*parts, wording.counted(row.pairs, 'pair'))))}"
