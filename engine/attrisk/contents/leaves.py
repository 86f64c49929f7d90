"""A leaf's value is an equation over the training records that reach it. Find those, and blur them.

A forest's leaf is their mean label, and a booster's their mean error so far. Which holds, with which link
and which learning rate, is told by how well the members fit it, so this knows nothing of any library.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import sparse

from attrisk.contents.views import Features, quietly
from attrisk.core.arrays import Bools, Floats, Ints
from attrisk.data.records import Records
from attrisk.models.insides import Splits
from attrisk.models.task import Task
from attrisk.models.trees import Tree, Trees, as_they_are

MOST_CELLS = 1 << 22
"""Records times trees, in one set of equations."""
_BLUR = 2.5  # standard errors of a leaf's value
_MOST_BLUR = 0.08  # of the spread of the model's own sums
_SHARED = 4  # trees. Noise that more have in common is taken out.
_STEPS = 15
_ROUNDS_TO_TELL = 20
_FEWEST_RECORDS, _FEWEST_TREES = 2_000, 10
_MONOTONE = 10  # splits on one feature, which all go one way

_Link = Callable[[Floats], tuple[Floats, Floats]]
"""From sums, with the outputs last, to the answers and their slopes."""


@dataclass(frozen=True)
class Outcomes:
    """What a model was fitted to."""

    values: Floats
    """Of (record, output): a number, or 1 for the record's class. Two classes are one output."""
    weights: Floats
    is_class: bool

    @staticmethod
    def of(task: Task, records: Records, label: str, weights: Floats | None) -> "Outcomes":
        numbers, classes = (
            task.numbers(records[label]),
            np.eye(len(task.names))[task.of_labels(records[label])],
        )
        values = classes[:, int(len(task.names) == 2) :] if numbers is None else numbers[:, None]
        return Outcomes(values, np.ones(len(values)) if weights is None else weights, numbers is None)


@dataclass(frozen=True)
class Equations:
    """The terms of the members in each cell add up to what is wanted there. A cell is one value of a leaf."""

    cells: Ints
    """Of (record, round, output)."""
    terms: Floats
    wanted: Floats
    slopes: Floats
    """How far each cell's sum moves with its value."""
    misfit: float
    """How far the members miss, as a share of what chance would give."""
    is_boosted: bool


def descent(trees: Trees, features: Features, among: Ints) -> Iterator[tuple[Ints, Ints, Ints, Floats]]:
    """Follow some records down some trees. Yields, at each depth, those who have not left a leaf behind.

    That is their places in (tree, record), the records, their nodes, and their values of its feature.
    """
    nodes, records = trees.nodes, np.tile(among, len(trees.roots))
    places, node = np.arange(len(records)), np.repeat(trees.roots, len(among))
    children = np.column_stack([nodes.right, nodes.left]).ravel()
    while len(places):
        values = features.at(records, nodes.feature[node])
        yield places, records, node, values
        node = children[2 * node + trees.goes_left(node, values[:, None])[:, 0]]
        if not (going := node >= 0).all():
            places, records, node = places[going], records[going], node[going]


def matrix_of(cells: Ints, terms: Floats, size: int) -> sparse.csr_matrix:
    """Make the matrix of (cell, record)."""
    starts = np.arange(len(cells) + 1) * cells[0].size
    return sparse.csr_matrix((terms.ravel(), cells.ravel(), starts), (len(cells), size)).T


def joined(trees: Sequence[Tree]) -> Trees:
    return Trees.of(trees, np.zeros(1), as_they_are, 0)


def leaves_of(splits: Splits, features: Features, among: Ints, count: int) -> Ints:
    """Find the leaves of (record, tree), for some records in the first trees."""
    if splits.leaves:
        given = features.view.given
        with quietly():
            return splits.leaves(getattr(given, "iloc", given)[among])[:, :count].astype(np.intp)
    trees = joined(splits.trees[:count])
    reached = np.zeros(len(trees.roots) * len(among), np.intp)
    for places, _, node, _ in descent(trees, features, among):
        reached[places] = node
    return np.asarray(reached.reshape(-1, len(among)).T - trees.roots)


def equations_of(splits: Splits, leaves: Ints, outcomes: Outcomes, is_member: Bools) -> Equations | None:
    """Set up the equations of the trees that `leaves` covers. The members settle a few constants."""
    own, outputs = splits.values[: leaves.shape[1]], outcomes.values.shape[1]
    if not own or own[0].shape[1] not in (1, outputs) or len(own) * own[0].shape[1] < outputs:
        return None
    width, starts = own[0].shape[1], np.cumsum([0, *(one.size for one in own[:-1])])
    cells = ((starts + leaves * width)[:, :, None] + np.arange(width)).reshape(len(leaves), -1)
    cells = cells[:, : cells.shape[1] // outputs * outputs].reshape(len(leaves), -1, outputs)
    values = np.concatenate([one.ravel() for one in own])
    sums = values[cells].sum(axis=1)

    links: list[_Link | None] = [None, _identity]
    if outcomes.is_class:
        links = [None, _logistic]
    elif outcomes.values.min() >= 0:
        links.append(_exponential)
    weightings = [outcomes.weights]
    if outcomes.is_class:  # as `class_weight="balanced"` has it
        classes = outcomes.values.argmax(axis=1) if outputs > 1 else outcomes.values[:, 0].astype(int)
        weightings.append(len(classes) / np.bincount(classes)[classes])

    def fitted(link: _Link | None, weights: Floats, rounds: int | None) -> Equations:
        with np.errstate(all="ignore"):
            return _fitted(cells[:, :rounds], values, sums, outcomes, weights, is_member, link)

    link, weights = min(
        product(links, weightings), key=lambda one: fitted(one[0], one[1], _ROUNDS_TO_TELL).misfit
    )
    return found if np.isfinite((found := fitted(link, weights, None)).misfit) else None


def _fitted(
    cells: Ints,
    values: Floats,
    sums: Floats,
    outcomes: Outcomes,
    weights: Floats,
    is_member: Bools,
    link: _Link | None,
) -> Equations:
    """Take the trees to be averaged, or with a link, each to mend the errors of those before it."""
    own, labels = values[cells], outcomes.values
    answers: Floats = np.zeros(own.shape)
    slopes: Floats = np.ones(own.shape)
    if link:
        base, counted = np.zeros(labels.shape[1]), (weights * is_member)[:, None]
        for _ in range(25):  # the base at which the whole model is right on average
            answer, slope = link(sums + base)
            step = (counted * (labels - answer)).sum(axis=0) / (counted * slope).sum(axis=0)
            base += step if link is _identity else step.clip(-1, 1) / min(labels.shape[1], 2)
        answers, slopes = link(base + own.cumsum(axis=1) - own)
    errors, slopes = (one * weights[:, None, None] for one in (labels[:, None] - answers, slopes))
    if link:  # the first tree may hold the base
        errors[:, 0] = slopes[:, 0] = 0

    of_members = cells[is_member].ravel()

    def summed(each: Floats) -> Floats:
        return np.asarray(np.bincount(of_members, each[is_member].ravel(), len(values)), float)

    total, weight = summed(errors), summed(slopes)
    if not (np.isfinite([total, weight * values]).all() and (is_used := weight > 0).any()):
        return Equations(cells, errors, total, weight, np.inf, False)
    # A leaf's errors are its weight times its value over the learning rate, and some more for a penalty.
    factors = (
        np.column_stack([weight * values, values * is_used * bool(link)])
        / np.sqrt(weight.clip(1e-12))[:, None]
    )
    rate, penalty = np.linalg.lstsq(factors, total / np.sqrt(weight.clip(1e-12)), rcond=None)[0]
    terms, wanted = errors - rate * slopes * own, penalty * values * is_used
    misfit = np.sum((summed(terms) - wanted) ** 2) / (np.sum(summed(terms**2)) + 1e-300)
    return Equations(
        cells, terms, wanted, rate * weight + penalty.clip(0), misfit if rate > 0 else np.inf, bool(link)
    )


def _identity(sums: Floats) -> tuple[Floats, Floats]:
    return sums, np.ones(sums.shape)


def _exponential(sums: Floats) -> tuple[Floats, Floats]:
    return (answers := np.exp(sums)), answers


def _logistic(sums: Floats) -> tuple[Floats, Floats]:
    raised = np.exp(sums.clip(-50, 50))
    answers = raised / (raised.sum(axis=-1, keepdims=True) + (sums.shape[-1] == 1))
    return answers, answers * (1 - answers)


def blur(splits: Splits, features: Features, outcomes: Outcomes, random: np.random.Generator) -> list[Floats]:
    """Draw what to add to each leaf's values, so that they are no exact equations any more.

    It is a few standard errors of each, which mostly cancel over many trees, and less if they would not.
    """
    records, none = len(features.view), [0 * one for one in splits.values]
    if len(none) < _FEWEST_TREES or splits.is_monotone:
        return none
    most = max(MOST_CELLS // 4 // (len(none) * none[0].shape[1]), _FEWEST_RECORDS)
    among = np.arange(0, records, -(-records // most))
    sample = Outcomes(outcomes.values[among], outcomes.weights[among], outcomes.is_class)
    leaves = leaves_of(splits, features, among, len(none))
    if (found := equations_of(splits, leaves, sample, np.ones(len(among), bool))) is None:
        return none

    values, cells = np.concatenate([one.ravel() for one in splits.values]), found.cells
    squares, slopes = np.bincount(cells.ravel(), found.terms.ravel() ** 2, len(values)), found.slopes
    if found.is_boosted:  # a leaf that nobody reached must not stand out
        squares, slopes = squares + squares.sum() / cells.size, slopes + slopes.sum() / cells.size
        squares[: cells[:, 1:].min(initial=len(values))] = 0  # the first round has no equations
    noise = (
        _cancelling(random.normal(size=len(values)), cells)
        * np.sqrt(squares * len(among) / records)
        / slopes.clip(1e-300)
    )
    added, spread = (
        np.sqrt(np.square(noise[cells].sum(axis=1)).mean()),
        values[cells].sum(axis=1).std(axis=0).mean(),
    )
    noise *= min(_BLUR, _MOST_BLUR * spread / added) if added > 0 else 0
    if is_shares := outcomes.is_class and not found.is_boosted:
        room = np.minimum(values, values.max() - values).clip(0)
        noise = noise.clip(-room, room)
    each = np.split(noise, np.cumsum([one.size for one in none[:-1]]))
    each = [own.reshape(one.shape) for own, one in zip(each, none, strict=True)]
    for own, shares in zip(each, splits.values, strict=True) if is_shares and none[0].shape[1] > 1 else ():
        own[np.arange(len(own)), shares.argmax(axis=1)] -= own.sum(axis=1)  # they must still add up
        own[(shares + own < 0).any(axis=1)] = 0
    return _keeping_order(splits, each) if splits.trees else each


def _cancelling(noise: Floats, cells: Ints) -> Floats:
    """Take out of some noise what many trees would add up: that costs most, and hides few equations."""
    from scipy.sparse.linalg import lsqr

    sizes = np.bincount(cells.ravel(), minlength=len(noise)).clip(1)
    by_output = cells.transpose(0, 2, 1).reshape(-1, cells.shape[1])
    adding = matrix_of(by_output, sizes[by_output] ** -0.5, len(noise)).T
    return np.asarray(noise - lsqr(adding, adding @ noise, _SHARED**0.5, iter_lim=_STEPS)[0])


def _keeping_order(splits: Splits, noise: list[Floats]) -> list[Floats]:
    """Lessen the noise in the trees where it would undo a rise or a fall that all splits on a feature show.

    They may have been held to that, and not every file says so.
    """
    trees = joined(splits.trees)
    nodes, own = trees.nodes, np.concatenate([np.zeros(0, int), *trees.levels])
    left, right, feature = nodes.left[own], nodes.right[own], nodes.feature[own]

    def ways(added: Sequence[Floats]) -> Bools:
        """Tell of (rising or falling, split) whether all leaves on one side lie beyond the other's."""
        low = np.concatenate([(one + more)[:, -1] for one, more in zip(splits.values, added, strict=True)])
        high = low.copy()
        for level in reversed(trees.levels):
            low[level] = np.minimum(low[nodes.left[level]], low[nodes.right[level]])
            high[level] = np.maximum(high[nodes.left[level]], high[nodes.right[level]])
        return np.array([high[left] <= low[right], high[right] <= low[left]])

    counts = np.bincount(feature)
    before = ways([0 * one for one in noise])
    is_held = np.array([(np.bincount(feature, one) == counts) & (counts >= _MONOTONE) for one in before])
    for share in (0.5, 0.5, 0) if is_held.any() else ():
        is_undone = (is_held[:, feature] & ~ways(noise)).any(axis=0)
        for tree in np.unique(trees.roots.searchsorted(own[is_undone], "right") - 1).tolist():
            noise[tree] = noise[tree] * share
    return noise
