"""HTML pages. Each is one file that loads nothing, and in which every value is escaped.

A template extends `page.html`, which holds the style.
"""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from .bidi import written_in

_templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters["number"] = format  # {{ 1234.5 | number(",.0f") }}
_templates.filters["written_in"] = written_in


def render(template: str, **values: object) -> str:
    """Fill the named Jinja template with these values, and return the HTML."""
    return _templates.get_template(template).render(values)
