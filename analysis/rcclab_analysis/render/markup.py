"""The HTML templates. Every value that goes into one is escaped."""

import functools

import jinja2
from markupsafe import Markup

from rcclab_analysis.wording import CODE, printable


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
    environment.filters["prose"] = _prose
    return environment.get_template(name)


def _prose(text: str) -> Markup:
    """Escape a sentence, and show what it has between backticks as code."""
    parts = enumerate(CODE.split(printable(text)))
    return Markup().join(Markup("<code>{}</code>").format(part[1:-1]) if index % 2 else part for index, part in parts)
