"""Metrics of confusion matrices. The last two axes are (value, guess); an undefined figure is NaN."""

from dataclasses import dataclass

import numpy as np

from attrisk.arrays import Array, Floats

Z_95 = 1.959963984540054


@dataclass(frozen=True)
class Bounded:
    """Figures with their 95% intervals."""

    value: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True)
class Rates:
    """With two values these refer to the positive one. With more they are means over the defined ones."""

    accuracy: Bounded
    precision: Bounded
    recall: Bounded
    f1: Bounded
    fpr: Bounded
    g_mean: Bounded


def mcc(tables: Array) -> Floats:
    """Matthews' correlation: 0 for a constant guess, and undefined for a constant truth."""
    tables = np.asarray(tables, float)
    right = np.einsum("...ii->...", tables)
    return mcc_of_margins(right, np.einsum("...ij->...i", tables), np.einsum("...ij->...j", tables))


def mcc_of_margins(right: Array, truth: Array, guess: Array) -> Floats:
    total = np.einsum("...i->...", truth)
    others = total[..., None]
    truth_varies, guess_varies = _dot(truth, others - truth), _dot(guess, others - guess)
    scale = np.sqrt(truth_varies * np.where(guess_varies > 0, guess_varies, 1))
    return np.asarray(np.clip(_ratio(right * total - _dot(truth, guess), scale), -1, 1) + 0.0)


def advantage(tables: Array) -> Floats:
    """Recall minus false-positive rate of the first of two values."""
    recall, fpr = (_ratio(tables[..., row, 0], tables[..., row, 0] + tables[..., row, 1]) for row in (0, 1))
    return recall - fpr


def rates(tables: Array, positive: int | None) -> Rates:
    hits = np.einsum("...ii->...i", tables)
    truth, guess = tables.sum(axis=-1), tables.sum(axis=-2)
    total = truth.sum(axis=-1)
    chosen = slice(None) if positive is None else slice(positive, positive + 1)
    recalls = proportion(hits, truth)
    overlap = proportion(hits, truth + guess - hits)
    return Rates(
        accuracy=proportion(hits.sum(axis=-1), total),
        precision=_mean(proportion(hits, guess), chosen),
        recall=_mean(recalls, chosen),
        f1=_mean(Bounded(*(2 * part / (1 + part) for part in vars(overlap).values())), chosen),
        fpr=_mean(proportion(guess - hits, total[..., None] - truth), chosen),
        g_mean=_geometric_mean(recalls),
    )


def proportion(hits: Array, trials: Array) -> Bounded:
    """Wilson's interval, which stays finite and wide at 0 of n and n of n."""
    z, share = Z_95, _ratio(hits, trials)
    centre = (hits + z**2 / 2) / (trials + z**2)
    half = z * np.sqrt(share * (trials - hits) + z**2 / 4) / (trials + z**2)
    return Bounded(share, np.clip(centre - half, 0, share), np.clip(centre + half, share, 1))


def _mean(parts: Bounded, chosen: slice) -> Bounded:
    """The mean of independent figures: the distances to their bounds add in squares."""
    value, low, high = parts.value[..., chosen], parts.low[..., chosen], parts.high[..., chosen]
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
