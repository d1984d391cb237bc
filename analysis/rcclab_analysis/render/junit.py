"""The report for a CI system: a test case for each row.

`slower` is a failure, `invalid` an error, and `undecided` is skipped. In a nightly sweep the gate's outcome
decides, since a row can be `slower` and still pass.
"""

from xml.etree import ElementTree

from rcclab_analysis import wording
from rcclab_analysis.report.build import Report
from rcclab_analysis.report.rows import Row
from rcclab_analysis.wording import printable

_OUTCOMES = {
    "slower": "failure",
    "regression": "failure",
    "broken": "failure",
    "invalid": "error",
    "undecided": "skipped",
}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def render(report: Report) -> str:
    plan = report.recorded.plan
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=printable(plan.name), tests=str(len(report.rows)))
    if plan.label:
        properties = ElementTree.SubElement(suite, "properties")
        ElementTree.SubElement(properties, "property", name="label", value=printable(plan.label))
    for row in report.rows:
        name = printable(f"{row.cell}: {row.candidate} against {row.baseline}")
        case = ElementTree.SubElement(suite, "testcase", classname=printable(plan.name), name=name)
        text = "\n".join(printable(line) for line in (_summary(row), *row.notes, *report.warnings, plan.label) if line)
        if tag := _OUTCOMES.get(row.gate or row.verdict):
            ElementTree.SubElement(case, tag, message=_summary(row)).text = text
        else:
            ElementTree.SubElement(case, "system-out").text = text
    for attribute, tag in _COUNTS.items():
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="us-ascii").decode()}\n'


def _summary(row: Row) -> str:
    parts = wording.percent(row.delta_percent), wording.interval(row.low_percent, row.high_percent)
    return f"{row.gate or row.verdict}: {', '.join(filter(None, (*parts, wording.counted(row.pairs, 'pair'))))}"
