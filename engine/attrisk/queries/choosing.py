"""Choose a scenario's path, and sample its grid where the whole would pass the budget."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeVar

from attrisk.data.table import Records
from attrisk.errors import InputError, listing
from attrisk.queries.checking import checked, seconds_per_query
from attrisk.queries.look_up import gains_by_look_up, is_single_tree
from attrisk.queries.owners import NoShortcut
from attrisk.queries.recipe import Path, Recipe
from attrisk.queries.trees.cost import Cost, cost_of
from attrisk.queries.trees.libraries import has_trees
from attrisk.spec.queries import DEFAULT_BUDGET, QuerySpec
from attrisk.targets.target import Target

FEWEST_POINTS = 16
MOST_POINTS = 65_536

_SAMPLE_CELLS = 1 << 22  # points times axes
_SHARE_OF_BUDGET = 0.25  # of the time that the budget's queries would take, which an exact sum may spend
_REMOTE_SECONDS = 1e-3  # for an endpoint that nobody timed

Found = TypeVar("Found")


@dataclass(frozen=True)
class Choice:
    """A recipe, and what it will cost."""

    recipe: Recipe
    physical: int
    seconds: float
    weight: float
    """What one distinct (record, candidate) pair costs, in queries. It is never timed."""


@dataclass
class Chooser:
    """Weighs the paths for one scenario, and notes why a shortcut was passed over."""

    target: Target
    options: QuerySpec
    probe: Records
    records: int
    patterns: int
    plain_seconds: float | None
    notes: list[str] = field(default_factory=list)

    def choose(self, recipe: Recipe) -> Choice:
        pairs, size = self._pairs(recipe), recipe.grid.size
        if size == 1 and (pairs <= self.options.budget or self.options.budget >= DEFAULT_BUDGET):
            return self._enumerated(recipe)
        if size > 1 and pairs * size <= self.options.budget:
            return self._cheapest(recipe)
        cost = self._cost(recipe) if size > 1 else None
        if cost is not None:
            allowance = _SHARE_OF_BUDGET * self.options.budget * cost.query
            affordable = is_single_tree(self.target) or cost.of_structure(pairs) <= allowance
            if affordable and (choice := self._summed(recipe, cost)):
                return choice
        points = min(
            MOST_POINTS, _SAMPLE_CELLS // max(len(recipe.grid.axes), 1), self.options.budget // pairs
        )
        if points < min(size, FEWEST_POINTS):
            raise InputError(self._over_budget(recipe))
        return self._cheapest(replace(recipe, grid=recipe.grid.sampled(points)))

    def _pairs(self, recipe: Recipe) -> int:
        return self.patterns * len(recipe.secret.value_of) if recipe.hidden else self.records

    def _logs_each(self, recipe: Recipe) -> bool:
        queries = self.records * len(recipe.secret.value_of) * recipe.grid.size
        return recipe.grid.size > 1 and queries <= min(self.options.log_each_up_to, self.options.budget)

    def _cheapest(self, recipe: Recipe) -> Choice:
        """For a grid that the budget covers."""
        is_product = recipe.grid.sample is None
        if not self._logs_each(recipe) and (is_product or not is_single_tree(self.target)):
            cost, pairs = self._cost(recipe), self._pairs(recipe)
            is_cheaper = cost is not None and cost.of_structure(pairs) < pairs * recipe.grid.size * cost.query
            if cost is not None and is_cheaper and (choice := self._summed(recipe, cost)):
                return choice
        return self._enumerated(recipe)

    def _cost(self, recipe: Recipe) -> Cost | None:
        if not (self.options.shortcuts and has_trees(self.target)):
            return None
        pairs, is_single = self._pairs(recipe), is_single_tree(self.target)
        return self._attempt(
            lambda: cost_of(recipe.descent(self.target), recipe.grid, pairs, is_single=is_single)
        )

    def _summed(self, recipe: Recipe, cost: Cost) -> Choice | None:
        recipe = replace(recipe, path=Path.TREES)
        if self._attempt(lambda: checked(recipe, self.target, self.probe)) is None:
            return None
        return Choice(recipe, 0, cost.of_structure(self._pairs(recipe)), cost.pair / cost.query)

    def _enumerated(self, recipe: Recipe) -> Choice:
        recipe = replace(recipe, logs_each=self._logs_each(recipe))
        queries, seconds = self._pairs(recipe) * recipe.grid.size, self.plain_seconds
        if recipe.hidden and self.options.shortcuts and gains_by_look_up(self.target):
            fast = replace(recipe, path=Path.LOOK_UP)
            if tallier := self._attempt(lambda: checked(fast, self.target, self.probe)):
                recipe, seconds = fast, seconds_per_query(tallier, self.probe)
        if seconds is None and recipe.hidden and not self.target.is_remote:
            seconds = seconds_per_query(recipe.tallier(self.target), self.probe)
        seconds = seconds or (_REMOTE_SECONDS if self.target.is_remote else 0)
        return Choice(recipe, queries, queries * seconds, recipe.grid.size)

    def _attempt(self, shortcut: Callable[[], Found]) -> Found | None:
        """A shortcut reads other libraries' internals, so its own failure only means a slower path."""
        try:
            return shortcut()
        except NoShortcut as obstacle:
            reason = str(obstacle)
        except Exception as error:
            reason = f"a shortcut failed on it with {type(error).__name__}"
        note = f"Model {self.target.name!r} is queried by a slower path, because {reason}."
        self.notes += [] if note in self.notes else [note]
        return None

    def _over_budget(self, recipe: Recipe) -> str:
        needed = self._pairs(recipe) * min(recipe.grid.size, FEWEST_POINTS)
        unknown = f" with {listing(recipe.grid.columns)} unknown" if recipe.grid.axes else ""
        return (
            f"Model {self.target.name!r} on {recipe.secret.name!r}{unknown} takes at least {needed:,} "
            f"queries, and the budget is {self.options.budget:,}.\n"
            "Raise `queries.budget`, or audit fewer records or candidates."
        )
