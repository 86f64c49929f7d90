"""What an experiment shows: our figures beside a paper's, and further tables of our own."""

import math
from dataclasses import dataclass

from attrisk.report.text import plain_table


@dataclass(frozen=True)
class Figure:
    name: str
    paper: str
    """As the paper prints it."""
    ours: float | str | None


@dataclass(frozen=True)
class Listing:
    title: str
    heads: tuple[str, ...]
    rows: list[tuple[float | str | None, ...]]

    def __str__(self) -> str:
        return f"{self.title}\n{plain_table(self.heads, [list(map(_cell, row)) for row in self.rows])}"


@dataclass(frozen=True)
class Comparison:
    title: str
    figures: list[Figure]
    listings: list[Listing]

    def __str__(self) -> str:
        rows = [(figure.name, figure.paper, figure.ours) for figure in self.figures]
        beside = Listing(f"{self.title}\n{'=' * len(self.title)}", ("figure", "paper", "attrisk"), list(rows))
        return "\n\n".join(map(str, [beside, *self.listings]))


def _cell(value: float | str | None) -> str:
    if isinstance(value, str):
        return value
    if value is None or math.isnan(value):
        return "-"
    return f"{value:z.3f}" if isinstance(value, float) else f"{value:,}"
