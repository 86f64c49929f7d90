"""report.html. It is drawn from the summary alone, which holds no group under 20 records."""

from markupsafe import Markup, escape

from attrisk import limits
from attrisk.proxies.model import Proxies
from attrisk.report import advice, audit_plots
from attrisk.report.page import render
from attrisk.report.proxies import proxies_section
from attrisk.report.text import count, printable
from attrisk.scoring.summary import Summary


def audit_page(summary: Summary, proxies: Proxies | None = None) -> str:
    page = render(
        "audit.html",
        summary=summary,
        proxies=proxies and proxies_section(proxies),
        advice=advice,
        plots=audit_plots,
        count=count,
        prose=_prose,
        smallest=limits.SMALLEST_GROUP,
    )
    return str(page)


def _prose(sentence: str) -> Markup:
    """A sentence of ours, with the spec keys that it puts in backticks set as code."""
    parts = [escape(part) for part in printable(sentence).split("`")]
    if len(parts) % 2 == 0:
        return escape(printable(sentence))
    return Markup("").join(
        Markup("<code>%s</code>") % part if index % 2 else part for index, part in enumerate(parts)
    )
