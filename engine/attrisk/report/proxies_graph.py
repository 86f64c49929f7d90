"""Where the graph of pairs puts each column: private ones in the first lane, their stand-ins beside them."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from attrisk.proxies.model import Pair, Proxies
from attrisk.spec.proxies import Status

LANES: tuple[Status, ...] = ("private", "potentially-private", "review")

_BOX_WIDTH, _BOX_HEIGHT = 136, 26
_LANE_STEP, _ROW_STEP = 216, 38
_MARGIN = 32  # room for the lanes' titles, and for pairs within a lane
_MOST_IN_LANE = 20


@dataclass(frozen=True)
class Node:
    column: str
    status: Status
    x: float
    y: float
    """The middle of the box's left side."""


@dataclass(frozen=True)
class Edge:
    pair: Pair
    path: str
    spreads: bool
    """Whether the pair joins two lanes, and so passes a status on."""


@dataclass(frozen=True)
class Graph:
    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...]
    titles: dict[Status, float]
    """The middle of each lane."""
    width: float
    height: float
    omitted: int
    box: tuple[int, int] = (_BOX_WIDTH, _BOX_HEIGHT)


def lay_out(proxies: Proxies, columns: Sequence[str]) -> Graph:
    """`columns` come the most important first, since a full lane drops the last."""
    lanes = {status: [name for name in columns if proxies.status[name] == status] for status in LANES}
    lanes = {status: names for status, names in lanes.items() if names}
    rows = min(_MOST_IN_LANE, max(map(len, lanes.values()), default=0))
    nodes: dict[str, Node] = {}

    def pull(name: str) -> float:
        """The mean height of the placed neighbours. Sorting by it keeps crossings few."""
        links = proxies.stands_in_for.get(name, ())
        return fmean([nodes[link.column].y for link in links if link.column in nodes] or [0])

    for lane, (status, names) in enumerate(lanes.items()):
        shown = sorted(names[:rows], key=pull)
        for row, name in enumerate(shown):
            y = _MARGIN + (row + 0.5) * _ROW_STEP * rows / len(shown)
            nodes[name] = Node(name, status, _MARGIN + lane * _LANE_STEP, round(y, 1))
    return Graph(
        nodes=tuple(nodes.values()),
        edges=tuple(_edge(pair, nodes) for pair in proxies.pairs if set(pair.columns) <= nodes.keys()),
        titles={status: _MARGIN + lane * _LANE_STEP + _BOX_WIDTH / 2 for lane, status in enumerate(lanes)},
        width=2 * _MARGIN + _BOX_WIDTH + (len(lanes) - 1) * _LANE_STEP,
        height=_MARGIN + rows * _ROW_STEP,
        omitted=sum(map(len, lanes.values())) - len(nodes),
    )


def _edge(pair: Pair, nodes: dict[str, Node]) -> Edge:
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
