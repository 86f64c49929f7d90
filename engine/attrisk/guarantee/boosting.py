"""Newton boosting on trees of random shape, after Maddock et al. (CCS 2022).

Arrays with an entry for each record go nowhere but to the curator, and each entry follows from its own person
and from the curator's earlier answers. All that is returned is made of those answers and of coin flips.
The settings were fixed on other tables than those that the manual reports.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from attrisk.core.arrays import Array, Bools, Floats, Ints
from attrisk.guarantee.curator import Curator
from attrisk.guarantee.quantiles import quantiles, single

TREES, DEPTH = 500, 4
_FOR_COLUMNS, _FOR_LABEL, _FOR_LEVEL, _FOR_TREES = 0.16, 0.05, 0.01, 0.78  # of the budget
_CUTS_AT = np.linspace(0.001, 0.999, 25)
_RATE, _LONGEST_STEP = 0.3, 2
_DAMPING = 10  # standard deviations of the noise, which are added to each leaf's hessians
_IN_TURN = 0.4  # the part of the choice of columns that does not go by their gains
_REACH, _FAR = 0.4, 5
"""A regressor's unit, as a part of the range of 99% of the labels; and in units, how far its level looks."""


class Split(NamedTuple):
    """One level of a tree. All its nodes ask the same."""

    column: int
    goes_right: Bools
    """For each of the column's bins. Blanks have the last."""


@dataclass(frozen=True)
class Binning:
    """A column's bins: between `cuts`, or one for each of the `categories`."""

    name: str
    cuts: Sequence[float] = ()
    categories: Sequence[str] = ()

    @staticmethod
    def of(column: pd.Series, curator: Curator, share: float) -> "Binning":
        if not pd.api.types.is_numeric_dtype(column):
            listed = curator.common(column.astype(object), share)
            return Binning(column.name, categories=[str(one) for one in listed if isinstance(one, str)])
        points = quantiles(_numbers(column), _CUTS_AT, curator, share, for_cuts=True)
        return Binning(column.name, cuts=np.unique(points)[1:].tolist())

    def bins(self, column: pd.Series) -> Array:
        """Find each record's bin. Rare categories go with the blanks."""
        size = len(self.cuts) + 1 if self.cuts else len(self.categories)
        if self.cuts:
            numbers = _numbers(column)
            found = np.where(np.isnan(numbers), -1, single(self.cuts).searchsorted(numbers, "right"))
        else:
            found = pd.Index(self.categories, dtype=object).get_indexer(column.astype(object))
        return np.asarray(found % (size + 1), np.min_scalar_type(size))

    def random_sides(self, random: np.random.Generator) -> Bools:
        if self.cuts:
            cuts = len(self.cuts)
            return np.append(np.arange(cuts + 1) > random.integers(cuts), random.random() < 0.5)
        halves = random.permutation(len(self.categories) + 1) % 2
        return np.asarray(halves != halves[-1])


@dataclass(frozen=True)
class Tree:
    splits: Sequence[Split]
    values: Floats
    """By margin and leaf."""
    weights: Floats
    """The leaves' noisy sums of hessians, likewise."""


@dataclass(frozen=True)
class Boosted:
    """All that was learnt."""

    columns: Sequence[Binning]
    classes: Sequence[Any] | None
    start: float
    trees: Sequence[Tree]
    """Empty if there are too few people to tell two classes, or any column's values, apart."""


def boost(
    frame: pd.DataFrame, labels: pd.Series, weights: Floats | None, curator: Curator, *, is_regressor: bool
) -> Boosted:
    """Fit a model within the curator's budget."""
    share = _FOR_COLUMNS / (frame.shape[1] + (weights is not None))
    columns = [Binning.of(frame[name], curator, share) for name in frame.columns]
    columns = [one for one in columns if one.cuts or one.categories]
    parts: Array | float = 1
    if weights is not None:
        (high,) = quantiles(single(weights), [0.95], curator, share)
        parts = np.minimum(single(weights) / (high or 1), 1)
    loss = _Squares(labels, curator) if is_regressor else _LogLoss(labels, curator)
    if not columns or not loss.margins:
        return Boosted(columns, loss.classes, 0, [])

    bins = [one.bins(frame[one.name]) for one in columns]
    margins, random, trees = np.zeros((loss.margins, len(frame)), np.float32), np.random.default_rng(), []
    gains, uses = np.zeros(len(columns)), np.zeros(len(columns))
    for _ in range(TREES):
        main, other = _choose(gains, uses, random)
        splits = [Split(one, columns[one].random_sides(random)) for one in [main] * (DEPTH - 1) + [other]]
        by_main = sum(one.goes_right << (DEPTH - 1 - level) for level, one in enumerate(splits[:-1]))
        leaves = np.take(by_main, bins[main]) + splits[-1].goes_right.take(bins[other])

        noisy = curator.sums(leaves, 1 << DEPTH, _FOR_TREES / TREES, loss.terms(margins) * parts)
        gradients, hessians = np.split(noisy.sums, 2)
        hessians = np.maximum(hessians, 0) / loss.hessian + _DAMPING * noisy.noise
        values = _RATE * np.clip(gradients / hessians, -_LONGEST_STEP, _LONGEST_STEP)

        margins += values.astype(np.float32).take(leaves, axis=1)
        trees.append(Tree(splits, values * loss.unit, hessians))
        gains[main] += _gain(gradients, hessians, noisy.noise)
        uses[main] += 1
    start = loss.level(margins, parts, curator) if isinstance(loss, _Squares) else 0
    return Boosted(columns, loss.classes, start, trees)


def _choose(gains: Floats, uses: Floats, random: np.random.Generator) -> tuple[int, int]:
    """Draw a tree's two columns. Each has a turn first, and then those that gained most are likelier."""
    worth = np.sqrt(np.maximum(gains, 1e-9) / np.maximum(uses, 1))
    main, other = random.choice(len(gains), 2, p=_IN_TURN / len(gains) + (1 - _IN_TURN) * worth / worth.sum())
    return main if uses.min() else random.choice(np.flatnonzero(uses == 0)), other


def _gain(gradients: Floats, hessians: Floats, noise: float) -> float:
    """Estimate how much the splits on a tree's main column lower the loss, less what noise would show."""
    pulls, weights = (one[:, ::2] + one[:, 1::2] for one in (gradients, hessians))
    whole = pulls.sum(axis=1) ** 2 / weights.sum(axis=1)
    return float(((pulls**2 - 2 * noise**2) / weights).sum() - whole.sum())


class _LogLoss:
    """A classifier's loss. A record of a class that is not listed counts for nothing."""

    unit, hessian = 1.0, 1.0

    def __init__(self, labels: pd.Series, curator: Curator) -> None:
        self.classes: Sequence[Any] | None = (classes := curator.common(labels, _FOR_LABEL))
        self.margins = len(classes) if len(classes) > 2 else max(len(classes) - 1, 0)
        places: Ints = pd.Index(classes).get_indexer(labels)
        self._truth = places == np.arange(len(classes))[len(classes) - self.margins :, None]
        self._is_listed = places >= 0

    def terms(self, margins: Array) -> Array:
        """Give each record's gradients, and then its hessians.

        They are scaled so that the least likely label would give a length of 1, which costs no more noise.
        That weight does not depend on the record's own label, so the scores stay calibrated.
        """
        if self.margins > 1:
            chances = softmax(margins, axis=0)
            worst = 1 - 2 * chances.min(axis=0) + (chances**2).sum(axis=0)
        else:
            chances = np.tanh(margins / 2) / 2 + 0.5
            worst = np.maximum(chances[0], 1 - chances[0]) ** 2
        hessians = chances * (1 - chances)
        terms: Array = np.concatenate([self._truth - chances, hessians])
        terms *= self._is_listed / np.sqrt(worst + (hessians**2).sum(axis=0))
        return terms


class _Squares:
    """A regressor's loss, in a unit of the label's own. An error beyond that unit counts as one unit."""

    classes, margins, hessian = None, 1, 0.4

    def __init__(self, labels: pd.Series, curator: Curator) -> None:
        numbers = single(labels)
        low, self._middle, high = quantiles(numbers, [0.005, 0.5, 0.995], curator, _FOR_LABEL).tolist()
        self.unit = _REACH * (high - low) or 1.0
        self._truth = single((labels.to_numpy(float) - self._middle) / self.unit)

    def terms(self, margins: Array, reach: float = 1) -> Array:
        errors = np.clip((self._truth - margins) / reach, -1, 1)
        terms: Array = np.concatenate([errors, np.full_like(errors, self.hessian)])
        return terms / math.hypot(1, self.hessian)

    def level(self, margins: Array, weights: Array | float, curator: Curator) -> float:
        """Find the number that the trees add to. Cutting the errors has left out much of a long tail."""
        everybody = np.zeros(margins.shape[1], np.intp)
        noisy = curator.sums(everybody, 1, _FOR_LEVEL, self.terms(margins, _FAR) * weights)
        error, count = noisy.sums[:, 0].tolist()
        is_clear = min(abs(error), count) > 2 * noisy.noise
        return float(self._middle + (self.unit * _FAR * self.hessian * error / count if is_clear else 0))


def _numbers(column: pd.Series) -> Array:
    return single(column.to_numpy(float, na_value=np.nan))
