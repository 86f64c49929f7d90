"""Render HTML pages: one file each, with no script and nothing fetched, in which users' text stays text."""

import contextlib
import functools
import io
import re
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import jinja2
from markupsafe import Markup, escape

from attrisk import __version__
from attrisk.core import seeds
from attrisk.core.text import amount, printable, shortened
from attrisk.formats.summary import AnyVerdict, Outcome

if TYPE_CHECKING:
    from matplotlib.figure import Figure


# Draw with these. Each becomes the variable of the same name in base.html.
INK, MUTED, LINE, PAPER = "#1b1f24", "#57606a", "#d0d7de", "#fffffe"
SERIES = ("#0b62c4", "#b35900", "#1a7f5a", "#8250df", "#c4254a")

_VARIABLES = {INK: "ink", MUTED: "muted", LINE: "line", PAPER: "paper"} | {
    colour: f"series-{number}" for number, colour in enumerate(SERIES, 1)
}
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # text stays text: the browser draws it, in any script
    "svg.hashsalt": "attrisk",
    "text.parse_math": False,  # or a name with two dollar signs would be read as a formula
    "text.usetex": False,
    "font.size": 10,
    "legend.frameon": False,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
    **dict.fromkeys(("axes.edgecolor", "grid.color", "xtick.color", "ytick.color"), LINE),
}


TONES: dict[AnyVerdict | Outcome, str] = {
    **dict.fromkeys(("identifiable", "memorised", "breached"), "bad"),
    **dict.fromkeys(("inferable", "accepted"), "warn"),
    **dict.fromkeys(("not-assessed", "inconclusive", "undecided"), "info"),
    **dict.fromkeys(("none-detected", "met"), "good"),
}


def _shown(value: object) -> object:
    """Spell out control characters, which could otherwise hide or reorder the text around them."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _prose(sentence: str) -> Markup:
    """Escape a sentence of ours, and set the spec keys that it puts in backticks as code."""
    parts = [escape(part) for part in printable(sentence).split("`")]
    if len(parts) % 2 == 0:
        return escape(printable(sentence))
    return Markup("").join(
        Markup("<code>%s</code>") % part if index % 2 else part for index, part in enumerate(parts)
    )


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
    environment.globals["prose"] = _prose
    environment.filters["thousands"] = "{:,}".format
    environment.filters["decimal"] = "{:.2f}".format
    environment.filters["percent"] = "{:.1%}".format
    environment.filters["amount"] = amount
    environment.filters["shortened"] = shortened
    return environment


def render(template: str, /, **context: object) -> Markup:
    """Fill a file of `templates/`. A whole page extends `base.html`; any other can go inside one."""
    return Markup(_templates().get_template(template).render(context))


def notebook_view(page: str, height: int = 640) -> str:
    """Put a page in a frame, so that neither its styles nor the notebook's reach the other."""
    frame = f'sandbox title="attrisk" style="width:100%;height:{height}px;border:0;resize:vertical"'
    return f'<iframe {frame} srcdoc="{escape(str(page))}"></iframe>'


@contextlib.contextmanager
def figure(width: float, height: float) -> Iterator["Figure"]:
    """Open a figure of this size in inches. Call `svg` inside the block, where the page's style holds."""
    from matplotlib import rcsetup, style
    from matplotlib.figure import Figure

    colours = {"axes.prop_cycle": rcsetup.cycler(color=SERIES)}
    with style.context(["default", _STYLE, colours]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(Glyph .* missing|Matplotlib currently does not support)")
        yield Figure(figsize=(width, height), layout="constrained")


def legend(drawn: "Figure") -> None:
    drawn.legend(loc="outside upper center", ncols=3, handletextpad=0.4, columnspacing=1.2, fontsize=9)


def svg(drawn: "Figure", label: str) -> Markup:
    """Render a figure as inline SVG in the page's colours. `label` says what it shows."""
    buffer = io.StringIO()
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    drawn.savefig(buffer, format="svg", transparent=True, metadata=metadata)
    head, _, body = buffer.getvalue().partition("<svg ")[2].partition(">")
    (box,) = re.findall(r'viewBox="([^"]*)"', head)
    prefix = f"plot-{seeds.digest(label, body)[:8]}-"

    def rewrite(tag: re.Match[str]) -> str:
        # Ids are shared by the whole page, and every figure numbers its own from 1.
        text = re.sub(r'( id="|href="#|url\(#)', rf"\1{prefix}", tag[0]).replace("xlink:href", "href")
        for colour, name in _VARIABLES.items():
            text = text.replace(f": {colour}", f": var(--{name})")
        return text

    # Matplotlib's own style sheet selects `*`, which would reach the rest of the page.
    body = re.sub(r"<[^>]*>", rewrite, re.sub(r"<style.*?</style>", "", body, flags=re.DOTALL))
    size = f'viewBox="{box}" style="max-width:{drawn.get_figwidth() * 96:.0f}px"'
    return Markup(f'<svg class="plot" role="img" aria-label="{escape(printable(label))}" {size}>{body}')
