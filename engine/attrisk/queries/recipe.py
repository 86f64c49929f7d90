"""How one scenario is answered: plain data, from which each worker builds the same tallier."""

from dataclasses import dataclass
from enum import Enum

from attrisk.data.secret import Secret
from attrisk.queries.asking import Asker, PlainAsker
from attrisk.queries.encoder import Domain
from attrisk.queries.enumerating import Enumeration
from attrisk.queries.grid import Axis, Grid
from attrisk.queries.look_up import LookUpAsker, is_single_tree
from attrisk.queries.tallier import Summation, Tallier
from attrisk.queries.trees.descent import Descent
from attrisk.queries.trees.ensemble import LeafProducts
from attrisk.queries.trees.libraries import read_trees
from attrisk.queries.trees.single import LeafShares
from attrisk.targets.target import Target


class Path(Enum):
    """The ways to get a scenario's answers. All give the same ones."""

    PLAIN = "batched queries"
    LOOK_UP = "queries assembled by look-up"
    TREES = "sums over the leaves"


@dataclass(frozen=True)
class Recipe:
    """What to ask, and by which path."""

    secret: Secret
    hidden: tuple[str, ...]
    """The secret's columns that the model takes; there may be none."""
    known: tuple[str, ...]
    """The model's inputs that keep each record's own values."""
    grid: Grid
    domain: Domain
    path: Path = Path.PLAIN
    logs_each: bool = False

    @property
    def axes(self) -> tuple[Axis, ...]:
        """The candidates, then the axes of the grid."""
        return Axis({name: self.secret.candidates[name] for name in self.hidden}), *self.grid.axes

    def descent(self, target: Target) -> Descent:
        return Descent(*read_trees(target, self.domain, self.axes))

    def tallier(self, target: Target) -> Tallier:
        looks_up = self.path is Path.LOOK_UP
        asker: Asker = (
            LookUpAsker(target, self.domain, self.axes) if looks_up else PlainAsker(target, self.axes)
        )
        enumeration = Enumeration(asker, self.grid, len(self.axes[0]), len(target.classes), target.has_scores)
        summation: Summation = enumeration
        if self.path is Path.TREES and is_single_tree(target):
            summation = LeafShares(self.descent(target))
        elif self.path is Path.TREES:
            summation = LeafProducts(self.descent(target), target, self.axes[0], self.grid)
        is_cheap = looks_up and self.grid.size == 1 and is_single_tree(target)
        return Tallier(self.known, enumeration, summation, shares_queries=not is_cheap)
