"""`proxies.json`: what the search for proxies found. It names columns, and never their values."""

from typing import Literal, TypeAlias

from attrisk.formats import Document
from attrisk.spec.sections import ProxySpec, Status

Filter: TypeAlias = Literal["chi-square", "cfs", "fcbf"]
Rankings: TypeAlias = dict[Filter, tuple[str, ...]]
"""Each filter's best predictors of one target, the best first."""


class Pair(Document):
    """Two columns that are relevant to one another."""

    columns: tuple[str, str]
    distance: int
    """The smaller of the two directions' distances."""
    filters: tuple[Filter, ...]
    """The filters that put either column in the other's top three. A strong pair may have none."""
    strength: float
    """Bias-corrected Cramer's V: 0 for independent columns, 1 when one determines the other."""
    p_value: float
    """Of independence, after Bonferroni's correction over all the pairs."""


class Link(Document):
    """Why a column has its status: the column that it stands in for, and how closely, as in `Pair`."""

    column: str
    distance: int
    filters: tuple[Filter, ...]
    strength: float


class Check(Document):
    """The 10-fold accuracy of an entropy tree that predicts one column."""

    neighbours: tuple[str, ...]
    records: int
    """How many records the trees were cross-validated on."""
    from_neighbours: float
    from_all: float
    from_none: float
    """The accuracy of guessing the commonest level."""


class Proxies(Document):
    """Which columns stand in for the private ones, and the evidence."""

    format_version: Literal[1] = 1
    records: int
    status: dict[str, Status]
    """Of each column that was compared, is private or was overridden."""
    stands_in_for: dict[str, tuple[Link, ...]]
    """The private columns that a column is paired with, or failing those the potentially private ones."""
    left_out: dict[str, str]
    """The columns that were not compared, and why."""
    distance: dict[str, dict[str, int]]
    """From target to predictor: 0 when all three filters rank it first, 9 when none ranks it."""
    rankings: dict[str, Rankings]
    pairs: tuple[Pair, ...]
    """Every relevant pair, the strongest first."""
    checks: dict[str, Check]
    """For each column that is private or has neighbours."""
    options: ProxySpec
    """The settings used, with the overrides and their reasons."""
    seed: int
    notes: tuple[str, ...] = ()

    def having(self, status: Status) -> tuple[str, ...]:
        return tuple(column for column, values in self.status.items() if values == status)

    @property
    def private(self) -> tuple[str, ...]:
        return self.having("private")

    @property
    def flagged(self) -> tuple[str, ...]:
        """The potentially private columns."""
        return self.having("potentially-private")
