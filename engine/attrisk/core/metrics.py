"""Compute the metrics of an attack: MCC and rates from confusion matrices, and AUC from rankings.

The last two axes of a confusion matrix are (value, guess). An undefined figure is NaN.
"""

from typing import NamedTuple

import numpy as np

from attrisk.core import limits
from attrisk.core.arrays import Array, Bools, Floats, Ints

Z_95 = 1.959963984540054

_MOST_RULES_TRIED = 4_096

_FEWEST_ERRING = 3  # people's worth, by the effective size of the squared errors
SHIFT_LEVEL = 0.001
_SMALLEST_SHIFT = 0.03
"""The share of records that would have to move. Large tables make far smaller shifts significant."""


class Bounded(NamedTuple):
    """Figures with their 95% intervals."""

    value: Floats
    low: Floats
    high: Floats


def mcc(tables: Array) -> Floats:
    """Compute Matthews' correlation. It is 0 for a constant guess, and undefined for a constant truth."""
    tables = np.asarray(tables, float)
    right = np.einsum("...ii->...", tables)
    return mcc_of_margins(right, np.einsum("...ij->...i", tables), np.einsum("...ij->...j", tables))


def mcc_of_margins(right: Array, truth: Array, guess: Array) -> Floats:
    """Compute the MCC from the number of right guesses, and the totals of each true and guessed value."""
    total = np.einsum("...i->...", truth)
    others = total[..., None]
    truth_varies, guess_varies = _dot(truth, others - truth), _dot(guess, others - guess)
    scale = np.sqrt(truth_varies * np.where(guess_varies > 0, guess_varies, 1))
    return np.asarray(np.clip(_ratio(right * total - _dot(truth, guess), scale), -1, 1) + 0.0)


def mcc_of_each_value(right: Array, holders: Array, guessed: Array) -> Floats:
    """Compute each value's MCC against all the others, from its right guesses, holders and guesses."""
    n = holders.sum()
    margins = (np.column_stack([counts, n - counts]) for counts in (holders, guessed))
    return mcc_of_margins(n - holders - guessed + 2 * right, *margins)


def advantage(tables: Array) -> Floats:
    """Compute recall minus false-positive rate of the first of two values."""
    recall, fpr = (_ratio(tables[..., row, 0], tables[..., row, 0] + tables[..., row, 1]) for row in (0, 1))
    return recall - fpr


def rates(tables: Array, positive: int | None) -> dict[str, Bounded]:
    """Compute accuracy, precision, recall, F1, false-positive rate and G-mean, each with its interval.

    With two values these refer to the positive one. With more they are means over the defined ones.
    """
    hits = np.einsum("...ii->...i", tables)
    truth, guess = tables.sum(axis=-1), tables.sum(axis=-2)
    total = truth.sum(axis=-1)
    chosen = slice(None) if positive is None else slice(positive, positive + 1)
    recalls = proportion(hits, truth)
    overlap = proportion(hits, truth + guess - hits)
    return {
        "accuracy": proportion(hits.sum(axis=-1), total),
        "precision": _mean(proportion(hits, guess), chosen),
        "recall": _mean(recalls, chosen),
        "f1": _mean(Bounded(*(2 * part / (1 + part) for part in overlap)), chosen),
        "fpr": _mean(proportion(guess - hits, total[..., None] - truth), chosen),
        "g_mean": _geometric_mean(recalls),
    }


def proportion(hits: Array, trials: Array) -> Bounded:
    """Compute a share with Wilson's interval, which stays finite and wide at 0 of n and n of n."""
    z, share = Z_95, _ratio(hits, trials)
    centre = (hits + z**2 / 2) / (trials + z**2)
    half = z * np.sqrt(share * (trials - hits) + z**2 / 4) / (trials + z**2)
    return Bounded(share, np.clip(centre - half, 0, share), np.clip(centre + half, share, 1))


def _mean(parts: Bounded, chosen: slice) -> Bounded:
    """Average independent figures. The distances to their bounds add in squares."""
    value, low, high = (part[..., chosen] for part in parts)
    defined = np.isfinite(value).sum(axis=-1)
    mean = _ratio(np.nansum(value, axis=-1), defined)
    below, above = (_ratio(np.sqrt(np.nansum((end - value) ** 2, axis=-1)), defined) for end in (low, high))
    return Bounded(mean, np.maximum(mean - below, 0), np.minimum(mean + above, 1))


def _geometric_mean(recalls: Bounded) -> Bounded:
    defined = np.isfinite(recalls.value).sum(axis=-1)
    power = np.where(defined > 1, 1 / np.maximum(defined, 1), np.nan)

    def of(parts: Floats) -> Floats:
        return np.where(defined > 1, np.nanprod(parts, axis=-1) ** power, np.nan)

    value = of(recalls.value)
    with np.errstate(divide="ignore", invalid="ignore"):
        below, above = (
            np.sqrt(np.nansum(np.log(end / recalls.value) ** 2, axis=-1)) * power
            for end in (recalls.low, recalls.high)
        )
        # A recall of 0 has no logarithm; `fmin` then takes the mean of the upper bounds.
        return Bounded(value, value * np.exp(-below), np.fmin(value * np.exp(above), of(recalls.high)))


def _dot(first: Array, second: Array) -> Floats:
    return np.asarray(np.einsum("...i,...i->...", first, second))


def _ratio(top: Array, bottom: Array) -> Floats:
    return np.asarray(top / np.where(bottom > 0, bottom, np.nan))


def label_rule(population: Array) -> Floats:
    """Find the best guess from the label alone, as a confusion matrix, from (label, value) counts."""
    counts = population[population.any(axis=1)].astype(float)
    classes, values = counts.shape
    if not classes:
        return np.zeros((values, values))
    rule = _best_of_all(counts) if values**classes <= _MOST_RULES_TRIED else _climbed(counts)
    return np.asarray(counts.T @ np.eye(values)[rule])


def _best_of_all(counts: Floats) -> Ints:
    classes, values = counts.shape
    rules = np.indices((values,) * classes).reshape(classes, -1).T
    right = counts[np.arange(classes), rules].sum(axis=1)
    guessed = counts.sum(axis=1) @ np.eye(values)[rules]
    return np.asarray(rules[mcc_of_margins(right, counts.sum(axis=0), guessed).argmax()])


def _climbed(counts: Floats) -> Ints:
    """Improve the rule with the highest covariance, one label's guess at a time."""
    sizes, truth = counts.sum(axis=1), counts.sum(axis=0)
    one_hot = np.eye(len(truth))
    rule = (counts * truth.sum() - np.outer(sizes, truth)).argmax(axis=1)
    right, guessed = counts[np.arange(len(rule)), rule].sum(), sizes @ one_hot[rule]
    improving = True
    while improving:
        improving = False
        for label, old in enumerate(rule):
            rights = right - counts[label, old] + counts[label]
            guesses = guessed + sizes[label] * (one_hot - one_hot[old])
            scores = mcc_of_margins(rights, truth, guesses)
            if scores.max() > scores[old] + 1e-12:
                new = rule[label] = scores.argmax()
                right, guessed, improving = rights[new], guesses[new], True
    return np.asarray(rule)


def binary_auc(ranks: Floats, wanted: Bools) -> float:
    """Compute how often a wanted record ranks above another, a tie counting half."""
    chosen, others = np.sort(ranks[wanted]), np.sort(ranks[~wanted])
    beaten = others.searchsorted(chosen, "left").sum() + others.searchsorted(chosen, "right").sum()
    return float(beaten / (2 * len(chosen) * len(others)))


def shown_error(squares: float, fourth_powers: float, people: float) -> float | None:
    """Compute the root mean squared error from two sums of the errors, to three digits.

    It is None where it would give a label away: in a small group, or where one or two people's errors make
    up most of it.
    """
    if people < limits.SMALLEST_GROUP or squares**2 < _FEWEST_ERRING * fourth_powers * (squares > 0):
        return None
    return float(f"{np.sqrt(squares / people):.3g}")


def differs(table: Array, level: float = SHIFT_LEVEL) -> bool:
    """Tell whether two rows of counts differ significantly, and by enough to matter."""
    sizes = table.sum(axis=1, keepdims=True)
    if not sizes.all():
        return False
    rare = table.sum(axis=0) * (sizes.min() / sizes.sum()) < 5
    table = np.column_stack([table[:, ~rare], table[:, rare].sum(axis=1)])
    table = table[:, table.any(axis=0)]
    if np.abs(np.diff(table / sizes, axis=0)).sum() / 2 < _SMALLEST_SHIFT:
        return False
    from scipy.special import chdtrc

    expected = sizes * (table.sum(axis=0) / sizes.sum())
    return bool(chdtrc(table.shape[1] - 1, ((table - expected) ** 2 / expected).sum()) < level)
