"""How one scenario is answered: plain data, from which each worker builds the same tallier."""

from dataclasses import dataclass

from attrisk.data.secret import Secret
from attrisk.queries.asking import PlainAsker
from attrisk.queries.enumerating import Enumeration
from attrisk.queries.grid import Axis, Grid
from attrisk.queries.tallier import Tallier
from attrisk.targets.target import Target


@dataclass(frozen=True)
class Recipe:
    """What to ask, and by which path."""

    secret: Secret
    hidden: tuple[str, ...]
    """The secret's columns that the model takes; there may be none."""
    known: tuple[str, ...]
    """The model's inputs that keep each record's own values."""
    grid: Grid
    logs_each: bool = False

    @property
    def candidates(self) -> Axis:
        return Axis({name: self.secret.candidates[name] for name in self.hidden})

    def tallier(self, target: Target) -> Tallier:
        asker = PlainAsker(target, (self.candidates, *self.grid.axes))
        shape = len(self.candidates), len(target.classes), target.has_scores
        enumeration = Enumeration(asker, self.grid, *shape)
        return Tallier(self.known, enumeration, enumeration)
