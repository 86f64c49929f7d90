"""Choose how one scenario is answered: by plain queries or by a shortcut that has passed its self-check."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import TypeVar

import numpy as np

from attrisk.core.arrays import Array, Bools
from attrisk.core.errors import InputError, listing
from attrisk.data.column import MISSING
from attrisk.data.records import Records
from attrisk.data.secret import Secret
from attrisk.feed.target import Target
from attrisk.models.network import Network
from attrisk.models.trees import NoShortcut
from attrisk.queries.enumeration import (
    LABELS_PER_QUERY,
    PlainQuerier,
    Querier,
    Summation,
    Tallier,
)
from attrisk.queries.grid import Axis, Grid
from attrisk.queries.recompute import Recompute
from attrisk.queries.shortcuts.feature_look_up import (
    LookUpQuerier,
    gains_by_look_up,
    is_perceptron,
    is_single_tree,
)
from attrisk.queries.shortcuts.features import InputDomain
from attrisk.queries.shortcuts.tensors import TensorQuerier
from attrisk.queries.shortcuts.tree_sums import Cost, LeafProducts, LeafShares, cost_of
from attrisk.queries.shortcuts.tree_traversal import Traversal, has_trees, read_trees
from attrisk.spec.sections import DEFAULT_BUDGET, QuerySpec

FEWEST_POINTS = 16
MOST_POINTS = 65_536

_SAMPLE_CELLS = 1 << 22  # points times axes
_SHARE_OF_BUDGET = 0.25  # of the time that the budget's queries would take, which an exact sum may spend
_REMOTE_SECONDS = 1e-3  # for an endpoint that nobody timed
_QUERY_SECONDS, _QUERY_WORK = 1e-6, 40_000  # of an ordinary query, and the multiply-adds that take as long
_TALLYING_WORK = 800
_GPU_SPEED = 50  # against one CPU. It is a guess that a modest GPU should beat.

Found = TypeVar("Found")

_SPACED_RECORDS = 256
_EXTREME_COLUMNS = 64
_QUERIES = 2_048
_TIMED_VARIANTS = 8
_VARIED_AXES = 4
_CHECKED_CANDIDATES = 8


class Method(Enum):
    """The ways to get a scenario's answers. All give the same ones."""

    PLAIN = "batched queries"
    LOOK_UP = "queries assembled by look-up"
    TENSORS = "queries assembled by look-up, as tensors"
    TREES = "sums over the leaves"


@dataclass(frozen=True)
class Strategy:
    """How one scenario is answered. It is plain data, from which each worker builds the same tallier."""

    secret: Secret
    hidden: tuple[str, ...]
    """The secret's columns that the model takes, or that `recompute` does; there may be none."""
    known: tuple[str, ...]
    """The columns that keep each record's own values."""
    grid: Grid
    domain: InputDomain
    method: Method = Method.PLAIN
    logs_each: bool = False
    recompute: Recompute | None = None

    @property
    def axes(self) -> tuple[Axis, ...]:
        """The candidates, then the axes of the grid."""
        return Axis({name: self.secret.candidates[name] for name in self.hidden}), *self.grid.axes

    def traversal(self, target: Target) -> Traversal:
        """Read the target's trees, ready to be traversed for this scenario."""
        return Traversal(*read_trees(target, self.domain, self.axes))

    def tallier(self, target: Target) -> Tallier:
        if self.method is Method.TENSORS:
            own = TensorQuerier(target, self.domain, self.axes)
            given = self.known, target.label, target.task, own, self.grid, len(self.axes[0])
            return Tallier(*given, within_memory=own.network.within_memory)
        looks_up = self.method is Method.LOOK_UP
        querier: Querier = (
            LookUpQuerier(target, self.domain, self.axes)
            if looks_up
            else PlainQuerier(target, self.axes, self.recompute)
        )
        summation: Summation | None = None
        if self.method is Method.TREES and is_single_tree(target):
            summation = LeafShares(self.traversal(target), target)
        elif self.method is Method.TREES:
            summation = LeafProducts(self.traversal(target), target, self.axes[0], self.grid)
        is_cheap = looks_up and self.grid.size == 1 and is_single_tree(target)
        return Tallier(
            self.known,
            target.label,
            target.task,
            querier,
            self.grid,
            len(self.axes[0]),
            summation,
            not is_cheap,
        )


@dataclass(frozen=True)
class CostedStrategy:
    """A strategy, and what it will cost."""

    strategy: Strategy
    physical: int
    seconds: float
    weight: float
    """What one distinct (record, candidate) pair costs, in queries. It is never timed."""


@dataclass
class StrategyChooser:
    """Weighs the methods for one scenario, and notes why a shortcut was passed over."""

    target: Target
    options: QuerySpec
    probe: Records
    records: int
    distinct_rows: int
    plain_seconds: float | None
    notes: list[str] = field(default_factory=list)
    _tensors: Tallier | None = None
    """The look-up for a network, if that has passed its self-check."""

    def choose(self, strategy: Strategy) -> CostedStrategy:
        """Choose the cheapest method within the budget, and sample the grid if none can cover it."""
        pairs, size = self._pairs(strategy), strategy.grid.size
        if self._gains_by_tensors(strategy):
            fast = replace(strategy, method=Method.TENSORS)
            self._tensors = self._attempt(lambda: self_check(fast, self.target, self.probe))
        if size == 1 and (pairs <= self.options.budget or self.options.budget >= DEFAULT_BUDGET):
            return self._enumerated(strategy)
        if size > 1 and pairs * size <= self.options.budget / self._effort:
            return self._cheapest(strategy)
        cost = self._cost(strategy) if size > 1 else None
        if cost is not None and self._can_afford(cost, pairs) and (choice := self._summed(strategy, cost)):
            return choice
        budget = self.options.budget
        afforded = max(min(FEWEST_POINTS, budget // pairs), int(budget / self._effort) // pairs)
        if afforded >= size:
            return self._cheapest(strategy)
        points = min(MOST_POINTS, _SAMPLE_CELLS // max(len(strategy.grid.axes), 1), afforded)
        if points < min(size, FEWEST_POINTS):
            raise InputError(self._over_budget(strategy))
        return self._cheapest(replace(strategy, grid=strategy.grid.sampled(points)))

    @property
    def _labels(self) -> float:
        """Against how many records' labels each answer is set. A classifier's tallies need no label."""
        return self.records / max(self.distinct_rows, 1) if self.target.task.is_regressor else 0

    @property
    def _effort(self) -> float:
        """How many queries each one counts for: by a network's size, or by the records that share it."""
        return max(self._counted or 1, self._labels / LABELS_PER_QUERY) / self._speed

    @property
    def _counted(self) -> float | None:
        """What a network's answer costs on a CPU, in ordinary queries, if its work can be counted."""
        work = self._network.work if self._network else None
        return None if work is None else (work + _TALLYING_WORK) / _QUERY_WORK

    @property
    def _network(self) -> Network | None:
        querier = self._tensors and self._tensors.querier
        return querier.network if isinstance(querier, TensorQuerier) else None

    @property
    def _speed(self) -> float:
        """How much faster the workers' device is than the CPU on which this plan is made."""
        is_on_gpu = self._network and self._network.can_use_gpu and self.target.model.spec.resources.gpus
        return _GPU_SPEED if is_on_gpu else 1

    def _gains_by_tensors(self, strategy: Strategy) -> bool:
        """Tell whether to try that. Without a grid, scikit-learn's network is as quick, and more precise."""
        is_own_enough = strategy.grid.size == 1 and is_perceptron(self.target)
        return (
            self.target.has_network
            and bool(strategy.hidden)
            and self._allows_shortcuts(strategy)
            and not is_own_enough
        )

    def _can_afford(self, cost: Cost, pairs: int) -> bool:
        """Tell whether to sum exactly over a grid that the budget does not cover."""
        share = _SHARE_OF_BUDGET
        if is_single_tree(self.target):  # a sample of the grid would cost as much for each label
            share = LABELS_PER_QUERY * _SHARE_OF_BUDGET if self._labels else math.inf
        return cost.of_structure(pairs) <= share * self.options.budget * cost.query

    def _allows_shortcuts(self, strategy: Strategy) -> bool:
        return self.options.shortcuts and strategy.recompute is None

    def _pairs(self, strategy: Strategy) -> int:
        return self.distinct_rows * len(strategy.secret.value_of) if strategy.hidden else self.records

    def _logs_each(self, strategy: Strategy) -> bool:
        queries = self.records * len(strategy.secret.value_of) * strategy.grid.size
        return strategy.grid.size > 1 and queries <= min(self.options.log_each_up_to, self.options.budget)

    def _cheapest(self, strategy: Strategy) -> CostedStrategy:
        """Choose the cheapest method for a grid that the budget covers."""
        is_product = strategy.grid.sample is None
        if not self._logs_each(strategy) and (is_product or not is_single_tree(self.target)):
            cost, pairs = self._cost(strategy), self._pairs(strategy)
            is_cheaper = (
                cost is not None and cost.of_structure(pairs) < pairs * strategy.grid.size * cost.query
            )
            if cost is not None and is_cheaper and (choice := self._summed(strategy, cost)):
                return choice
        return self._enumerated(strategy)

    def _cost(self, strategy: Strategy) -> Cost | None:
        if not (self._allows_shortcuts(strategy) and has_trees(self.target)):
            return None
        pairs, is_single = self._pairs(strategy), is_single_tree(self.target)
        return self._attempt(
            lambda: cost_of(
                strategy.traversal(self.target), strategy.grid, pairs, self._labels, is_single=is_single
            )
        )

    def _summed(self, strategy: Strategy, cost: Cost) -> CostedStrategy | None:
        strategy = replace(strategy, method=Method.TREES)
        if self._attempt(lambda: self_check(strategy, self.target, self.probe)) is None:
            return None
        return CostedStrategy(strategy, 0, cost.of_structure(self._pairs(strategy)), cost.pair / cost.query)

    def _enumerated(self, strategy: Strategy) -> CostedStrategy:
        strategy = replace(strategy, logs_each=self._logs_each(strategy))
        queries, seconds = self._pairs(strategy) * strategy.grid.size, self.plain_seconds
        if self._tensors:
            strategy, counted = replace(strategy, method=Method.TENSORS), self._counted
            seconds = counted * _QUERY_SECONDS if counted else seconds_per_query(self._tensors, self.probe)
        elif strategy.hidden and self._allows_shortcuts(strategy) and gains_by_look_up(self.target):
            fast = replace(strategy, method=Method.LOOK_UP)
            if tallier := self._attempt(lambda: self_check(fast, self.target, self.probe)):
                strategy, seconds = fast, seconds_per_query(tallier, self.probe)
        if seconds is None and strategy.hidden and not self.target.is_remote:
            seconds = seconds_per_query(strategy.tallier(self.target), self.probe)
        seconds = seconds or (_REMOTE_SECONDS if self.target.is_remote else 0)
        effort = self._effort if strategy.grid.size > 1 else 1
        sharing = max(1, self._labels / LABELS_PER_QUERY) if strategy.grid.size > 1 else 1
        return CostedStrategy(
            strategy, queries, queries * seconds * sharing / self._speed, strategy.grid.size * effort
        )

    def _attempt(self, shortcut: Callable[[], Found]) -> Found | None:
        """Try a shortcut, and note why if it fails. It reads other libraries' internals, so it may."""
        try:
            return shortcut()
        except NoShortcut as obstacle:
            reason = str(obstacle)
        except Exception as error:
            reason = f"a shortcut failed on it with {type(error).__name__}"
        note = f"Model {self.target.name!r} is queried by a slower path, because {reason}."
        self.notes += [] if note in self.notes else [note]
        return None

    def _over_budget(self, strategy: Strategy) -> str:
        needed = self._pairs(strategy) * min(strategy.grid.size, FEWEST_POINTS)
        unknown = f" with {listing(strategy.grid.columns)} unknown" if strategy.grid.axes else ""
        return (
            f"Model {self.target.name!r} on {strategy.secret.name!r}{unknown} takes at least {needed:,} "
            f"queries, and the budget is {self.options.budget:,}.\n"
            "Raise `queries.budget`, or audit fewer records or candidates."
        )


def probe_records(records: Records, blanks: Records) -> Records:
    """Pick records for the self-check: each column's extremes, some spaced evenly, and `blanks`."""
    columns = [
        values for values in list(records.columns.values())[:_EXTREME_COLUMNS] if not np.isnan(values).all()
    ]
    extremes = [place for values in columns for place in (np.nanargmin(values), np.nanargmax(values))]
    spaced = np.linspace(0, len(records) - 1, min(len(records), _SPACED_RECORDS)).astype(int)
    places = dict.fromkeys([*extremes, *np.random.default_rng(0).permutation(spaced)])
    return Records.concat([records.take(np.array(list(places))), blanks])


def self_check(strategy: Strategy, target: Target, probe: Records) -> Tallier:
    """Compare a shortcut with the model on a corner of the grid, and raise `NoShortcut` if they differ.

    It takes every extreme record, and the whole probe if that has blanks: only some reach each split.
    """
    candidates = _ends_first(Axis(strategy.secret.candidates), _CHECKED_CANDIDATES)
    secret = replace(strategy.secret, candidates=candidates.columns)
    small = replace(strategy, secret=secret, grid=_corner(strategy.grid))
    count = max(
        2 * min(len(probe.columns), _EXTREME_COLUMNS), _QUERIES // (len(candidates) * small.grid.size)
    )
    has_blanks = any(_is_blank(values).any() for values in probe.columns.values())
    records, tallier = probe if has_blanks else probe.take(slice(count)), small.tallier(target)
    sigma = target.task.quartile_range  # any would do
    fast, _ = tallier.tally(records, sigma)
    own, _ = replace(small, method=Method.PLAIN).tallier(target).tally(records, sigma)
    if obstacle := getattr(tallier.querier, "obstacle", None):
        raise obstacle
    if not fast.is_close(own, through_layers=strategy.method is Method.TENSORS):
        raise NoShortcut("a shortcut's answers differed from its own on a sample")
    return tallier


def seconds_per_query(tallier: Tallier, probe: Records) -> float:
    """Time a small batch, and a larger one if a call's fixed cost may have been most of the first."""
    querier = tallier.querier
    records = probe.select(tallier.known).take(slice(min(_SPACED_RECORDS, querier.max_records)))
    query, axes = querier.for_records(records), 1 + len(tallier.grid.axes)

    def timed(count: int, variants: int) -> float:
        started = time.perf_counter()
        query(slice(count), [np.zeros(variants, int)] * axes)
        return time.perf_counter() - started

    small, fixed = timed(len(records), 1), timed(1, 1)
    if small > 0.02 and small > 4 * fixed:
        return small / len(records)
    # Work units are large, so the fixed cost, which is the same in both batches, is left out.
    large = timed(len(records), _TIMED_VARIANTS)
    repeated = max(large - small, large / 10) / ((_TIMED_VARIANTS - 1) * len(records))
    # Repeats find the model in the processor's cache, and a small batch does not. A work unit lies between.
    return math.sqrt(repeated * max(repeated, (small - fixed) / len(records)))


def _corner(grid: Grid) -> Grid:
    """Pick a few dozen points: several values on a few axes, and one on each of the others."""
    varied = np.random.default_rng(0).permutation(len(grid.axes))[:_VARIED_AXES]
    most = math.ceil(32 ** (1 / max(len(varied), 1)))
    return Grid(tuple(_ends_first(axis, most if at in varied else 1) for at, axis in enumerate(grid.axes)))


def _ends_first(axis: Axis, count: int) -> Axis:
    """Pick some of an axis's values: its blank, its lowest and highest, and then others at random."""
    is_blank = _is_blank(next(iter(axis.columns.values())))
    present = np.flatnonzero(~is_blank)
    ends = (*np.flatnonzero(is_blank), *present[:1], *present[-1:])
    others = np.random.default_rng(0).permutation(present)[:count]
    return axis.take(np.array(list(dict.fromkeys([*ends, *others]))[:count]))


def _is_blank(values: Array) -> Bools:
    return np.asarray(np.isnan(values) if values.dtype.kind == "f" else values == MISSING)
