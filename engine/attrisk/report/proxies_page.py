"""Show the search for proxies: as a page, as a section of the audit's report, and on the terminal."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from markupsafe import Markup

from attrisk.core.text import plain_table, printable, shortened
from attrisk.formats.proxies import Filter, Link, Pair, Proxies
from attrisk.report.html import render
from attrisk.spec.sections import Status

TONES: dict[Status, str] = {
    "private": "bad",
    "potentially-private": "warn",
    "review": "info",
    "not-flagged": "",
}

_FILTERS: dict[Filter, str] = {"chi-square": "chi-square", "cfs": "CFS", "fcbf": "FCBF"}
_HEADS = ("column", "status", "stands in for", "strength", "distance", "found by")
_MOST_IN_HEAT_MAP = 40

GRAPH_STATUSES: tuple[Status, ...] = ("private", "potentially-private", "review")

_BOX_WIDTH, _BOX_HEIGHT = 136, 26
_COLUMN_STEP, _ROW_STEP = 216, 38
_MARGIN = 32  # room for the titles, and for pairs within one status
_MOST_IN_COLUMN = 20


@dataclass(frozen=True)
class StatusRow:
    """A column whose status needs explaining."""

    column: str
    status: Status
    links: tuple[Link, ...]
    override: str | None


def proxies_page(proxies: Proxies) -> str:
    return str(render("proxies_page.html", proxies=proxies, section=proxies_section(proxies, level=2)))


def proxies_section(proxies: Proxies, level: int = 3) -> Markup:
    """Render the headline, table, graph, heat map and checks, under headings of this level."""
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
    """Render the search as plain lines."""
    cells = []
    for row in _rows(proxies):
        lead = (shortened(row.column, 40), row.status + " (overridden)" * bool(row.override))
        for link in row.links:
            figures = f"{link.strength:.2f}", str(link.distance)
            cells.append((*lead, shortened(link.column, 40), *figures, found_by(link)))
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
    """Say in one sentence which columns were flagged."""
    flagged = proxies.flagged
    if not flagged:
        return f"No single column was flagged as standing in for {_in_words(proxies.private, 'or')}."
    subject = "1 column is" if len(flagged) == 1 else f"{len(flagged)} columns are"
    return f"{subject} potentially private: {_in_words(flagged, 'and')}."


def found_by(link: Link) -> str:
    return ", ".join(_FILTERS[name] for name in link.filters) or "strength alone"


def _rows(proxies: Proxies) -> list[StatusRow]:
    overrides = proxies.options.overrides
    rows = [
        StatusRow(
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


@dataclass(frozen=True)
class ColumnBox:
    """One column's box in the graph."""

    column: str
    status: Status
    x: float
    y: float
    """The middle of the box's left side."""


@dataclass(frozen=True)
class Edge:
    """One relevant pair's line in the graph."""

    pair: Pair
    path: str
    spreads: bool
    """Whether the pair joins two statuses, and so passes a status on."""


@dataclass(frozen=True)
class Graph:
    """The graph of pairs, laid out."""

    nodes: tuple[ColumnBox, ...]
    edges: tuple[Edge, ...]
    titles: dict[Status, float]
    """The middle of each status's column."""
    width: float
    height: float
    omitted: int
    box: tuple[int, int] = (_BOX_WIDTH, _BOX_HEIGHT)


def lay_out(proxies: Proxies, columns: Sequence[str]) -> Graph:
    """Lay out the graph: private columns on the left, and their stand-ins beside them.

    `columns` come the most important first, since those that do not fit are dropped.
    """
    columns_by_status = {
        status: [name for name in columns if proxies.status[name] == status] for status in GRAPH_STATUSES
    }
    columns_by_status = {status: names for status, names in columns_by_status.items() if names}
    rows = min(_MOST_IN_COLUMN, max(map(len, columns_by_status.values()), default=0))
    nodes: dict[str, ColumnBox] = {}

    def mean_height(name: str) -> float:
        """Find the mean height of the placed neighbours. Sorting by it keeps crossings few."""
        links = proxies.stands_in_for.get(name, ())
        return fmean([nodes[link.column].y for link in links if link.column in nodes] or [0])

    for place, (status, names) in enumerate(columns_by_status.items()):
        shown = sorted(names[:rows], key=mean_height)
        for row, name in enumerate(shown):
            y = _MARGIN + (row + 0.5) * _ROW_STEP * rows / len(shown)
            nodes[name] = ColumnBox(name, status, _MARGIN + place * _COLUMN_STEP, round(y, 1))
    return Graph(
        nodes=tuple(nodes.values()),
        edges=tuple(_edge(pair, nodes) for pair in proxies.pairs if set(pair.columns) <= nodes.keys()),
        titles={
            status: _MARGIN + place * _COLUMN_STEP + _BOX_WIDTH / 2
            for place, status in enumerate(columns_by_status)
        },
        width=2 * _MARGIN + _BOX_WIDTH + (len(columns_by_status) - 1) * _COLUMN_STEP,
        height=_MARGIN + rows * _ROW_STEP,
        omitted=sum(map(len, columns_by_status.values())) - len(nodes),
    )


def _edge(pair: Pair, nodes: dict[str, ColumnBox]) -> Edge:
    start, end = sorted((nodes[name] for name in pair.columns), key=lambda node: node.x)
    if start.x == end.x:
        bulge = min(_MARGIN, 12 + abs(start.y - end.y) / 6)
        x, bulge = (start.x, -bulge) if start.status == "private" else (start.x + _BOX_WIDTH, bulge)
        left, middle, right = x, round(x + bulge), x
    else:
        left, right = start.x + _BOX_WIDTH, end.x
        middle = round((left + right) / 2)
    path = f"M{left} {start.y}C{middle} {start.y} {middle} {end.y} {right} {end.y}"
    return Edge(pair, path, spreads=start.x != end.x)
