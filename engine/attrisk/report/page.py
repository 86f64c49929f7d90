"""HTML pages: one file each, with no script and nothing fetched, in which users' text stays text."""

import functools

import jinja2
from markupsafe import Markup, escape

from attrisk.report.text import printable, shortened
from attrisk.version import __version__


def _shown(value: object) -> object:
    """Spell out control characters, which could otherwise hide or reorder the text around them."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("attrisk.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["version"] = __version__
    environment.filters["thousands"] = "{:,}".format
    environment.filters["decimal"] = "{:.2f}".format
    environment.filters["percent"] = "{:.1%}".format
    environment.filters["shortened"] = shortened
    return environment


def render(template: str, /, **context: object) -> Markup:
    """Fill a file of `templates/`. A whole page extends `base.html`; any other can go inside one."""
    return Markup(_templates().get_template(template).render(context))


def notebook_view(page: str, height: int = 640) -> str:
    """A page in a frame, so that neither its styles nor the notebook's reach the other."""
    frame = f'sandbox title="attrisk" style="width:100%;height:{height}px;border:0;resize:vertical"'
    return f'<iframe {frame} srcdoc="{escape(str(page))}"></iframe>'
