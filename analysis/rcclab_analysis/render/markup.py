"""The HTML templates. Every value that goes into one is escaped."""

import functools

import jinja2

from rcclab_analysis.render.document import document
from rcclab_analysis.report.build import Report
from rcclab_analysis.wording import printable


def fragment(report: Report) -> str:
    """Return the verdicts alone, for a notebook's cell."""
    return template("fragment.html").render(page=document(report))


@functools.cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rcclab_analysis.render"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template(name)
