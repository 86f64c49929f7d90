"""The search's result for people: a page, a section of the audit's report, and a closing table."""

from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup

from attrisk.proxies.model import Filter, Link, Proxies
from attrisk.report.page import render
from attrisk.report.proxies_graph import lay_out
from attrisk.report.text import plain_table, printable, shortened
from attrisk.spec.proxies import Status

TONES: dict[Status, str] = {
    "private": "bad",
    "potentially-private": "warn",
    "review": "info",
    "not-flagged": "",
}

_FILTERS: dict[Filter, str] = {"chi-square": "chi-square", "cfs": "CFS", "fcbf": "FCBF"}
_HEADS = ("column", "status", "stands in for", "strength", "distance", "found by")
_MOST_IN_HEAT_MAP = 40


@dataclass(frozen=True)
class Row:
    """A column whose status needs explaining."""

    column: str
    status: Status
    links: tuple[Link, ...]
    override: str | None


def proxies_page(proxies: Proxies) -> str:
    return str(render("proxies_page.html", proxies=proxies, section=proxies_section(proxies, level=2)))


def proxies_section(proxies: Proxies, level: int = 3) -> Markup:
    """The finding, table, graph, heat map and checks, with their styles, under headings of this level."""
    rows = _rows(proxies)
    ordered = list(dict.fromkeys([*proxies.private, *(row.column for row in rows), *proxies.status]))
    compared = [name for name in ordered if name in proxies.distance]
    return render(
        "proxies_section.html",
        proxies=proxies,
        level=level,
        headline=headline(proxies),
        rows=rows,
        tones=TONES,
        found_by=found_by,
        graph=lay_out(proxies, compared),
        mapped=compared[:_MOST_IN_HEAT_MAP],
        relevant={both for pair in proxies.pairs for both in (pair.columns, pair.columns[::-1])},
        checked=[name for name in compared if name in proxies.checks],
    )


def proxies_text(proxies: Proxies) -> str:
    """The same finding as plain lines."""
    cells = []
    for row in _rows(proxies):
        lead = (shortened(row.column, 40), row.status + " (overridden)" * bool(row.override))
        for link in row.links:
            evidence = (
                shortened(link.column, 40),
                f"{link.strength:.2f}",
                str(link.distance),
                found_by(link),
            )
            cells.append((*lead, *evidence))
            lead = ("", "")
        if not row.links:
            cells.append((*lead, "", "", "", ""))
    lines = [headline(proxies)]
    if cells:
        lines += ["", *plain_table(_HEADS, cells).splitlines(), ""]
    if proxies.left_out:
        lines.append(f"Left out: {', '.join(f'{name} ({why})' for name, why in proxies.left_out.items())}.")
    return "\n".join(map(printable, [*lines, *proxies.notes])).rstrip()


def headline(proxies: Proxies) -> str:
    flagged = proxies.flagged
    if not flagged:
        return f"No single column was flagged as standing in for {_in_words(proxies.private, 'or')}."
    subject = "1 column is" if len(flagged) == 1 else f"{len(flagged)} columns are"
    return f"{subject} potentially private: {_in_words(flagged, 'and')}."


def found_by(link: Link) -> str:
    return ", ".join(_FILTERS[name] for name in link.filters) or "strength alone"


def _rows(proxies: Proxies) -> list[Row]:
    overrides = proxies.options.overrides
    rows = [
        Row(
            name,
            status,
            proxies.stands_in_for.get(name, ()),
            overrides[name].reason if name in overrides else None,
        )
        for name, status in proxies.status.items()
        if name in proxies.stands_in_for or name in overrides
    ]
    return sorted(
        rows, key=lambda row: (list(TONES).index(row.status), -row.links[0].strength if row.links else 0)
    )


def _in_words(names: Sequence[str], joint: str, most: int = 12) -> str:
    shown = [shortened(name, 60) for name in names[:most]]
    if len(names) > most:
        shown.append(f"{len(names) - most} more")
    return shown[0] if len(shown) == 1 else f"{', '.join(shown[:-1])} {joint} {shown[-1]}"
