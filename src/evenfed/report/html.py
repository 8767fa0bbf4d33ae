"""Filling the pages' templates. Everything that goes in is escaped."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from evenfed.errors import counted
from evenfed.report import svg
from evenfed.report.words import columns_by_role, data_line, printable


def fill(template: str, **values: Any) -> str:
    """The page that a file in `templates/` makes of `values`."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    helpers = svg.draw, svg.swatch, columns_by_role, counted, data_line
    environment.globals.update({helper.__name__: helper for helper in helpers})
    return environment.get_template(template).render(values)


def framed(page: str) -> str:
    """A page for a notebook, in a frame that keeps their styles and scripts apart."""
    frame = Markup('<iframe title="evenfed" sandbox="allow-scripts" srcdoc="{}" style="{}"></iframe>')
    return str(frame.format(page, "width:100%;height:720px;border:0;resize:vertical"))


def _shown(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
