"""Test whether a model is certain about a few of its training records, which no overall figure shows.

A record's lift is the likelihood of its label with its true value, less the mean with the other values. A
model that has memorised somebody gives them a high lift, so training records crowd the top of the ranking.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from attrisk.core import limits
from attrisk.core.arrays import Floats, Ints, sum_last
from attrisk.formats.summary import Certainty
from attrisk.learners.known import KnownRecords

MEMORISED_ABOVE = 2.0
"""How many times as often training records must surely have a high lift as the holdout's."""
_BINS = 256
_SMALLEST_LIFT = 1e-6  # single precision
_MOST_CELLS = 1 << 19
_TOP_SHARES = (0.5, 0.25, 0.1, 0.01, 0.001, 0.0001, 0.00001)


def lifts_of(records: KnownRecords, truth: Ints) -> Floats:
    """Compute each record's lift. Its real answer stands for its true value, which may be no candidate."""
    is_other = records.value_of != truth[:, None]
    others = sum_last(records.fit.likelihood * is_other) / sum_last(is_other)
    return np.asarray(records.real_fit.likelihood[:, 0] - others)


def lift_histogram(
    lifts: Floats, labels: Ints, truth: Ints, weights: Floats | None, classes: int, values: int
) -> Floats:
    """Count the people in each (tail, label, value, bin): first by their lift, and then by its opposite.

    A value whose answer is unusually low stands out too. Bin 0 has all that are not in that tail.
    """
    if classes * values * _BINS > _MOST_CELLS:
        truth, values = np.zeros_like(truth), 1
    sizes = np.abs(lifts).clip(max=1)
    bins = np.where(sizes > _SMALLEST_LIFT, np.sqrt(sizes) * (_BINS - 2) + 1, 0).astype(np.intp)
    cells = (((lifts < 0) * classes + labels) * values + truth) * _BINS + bins
    counts = np.bincount(cells, weights, 2 * classes * values * _BINS).astype(float)
    counts = counts.reshape(2, classes, values, _BINS)
    counts[..., 0] += counts.sum(axis=-1)[::-1]
    return counts


def certainty_about_a_few(train: Floats, holdout: Floats, descriptions: Sequence[str]) -> Certainty | None:
    """Find the cut at which training records most surely outnumber the holdout's, in any label or in all.

    The cuts depend on the pooled lifts alone. So without memorisation, a record above a cut is a training
    record as often as any other with its label and value. The bounds hold together over all the cuts.
    """
    from scipy.special import betaincinv

    groups: list[tuple[str | None, slice]] = [(None, slice(None))]
    groups += [(description, slice(at, at + 1)) for at, description in enumerate(descriptions)]
    cuts = [
        (name, *cut)
        for name, labels in groups
        for tail in (0, 1)
        for cut in _cuts(train[tail, labels], holdout[tail, labels])
    ]
    found = []
    for name, inside, outside, usual in cuts:
        if inside >= limits.SMALLEST_GROUP:
            low = betaincinv(inside, outside + 1, 0.025 / len(cuts))  # Clopper and Pearson's bound
            ratio = low / (1 - low) * (1 - usual) / usual
            found.append(Certainty(description=name, n=int(inside), ratio_low=ratio))
    return max(found, key=lambda one: one.ratio_low, default=None)


def _cuts(train: Floats, holdout: Floats) -> Iterator[tuple[float, float, float]]:
    """Yield each cut's training and holdout people, and the share that would be training ones by chance."""
    inside, outside = (part.reshape(-1, _BINS)[:, ::-1].cumsum(axis=1) for part in (train, holdout))
    in_both = (inside[:, -1] > 0) & (outside[:, -1] > 0)
    inside, outside = inside[in_both], outside[in_both]
    pooled = inside + outside
    above = pooled.sum(axis=0)
    by_chance = (inside[:, -1] / pooled[:, -1]) @ pooled
    wanted = np.array(_TOP_SHARES) * above[-1]
    # Many records may tie at a cut, so try it both with them and without. Bin 0 is never above one.
    places = above.searchsorted(np.unique(np.maximum(wanted, 1.5 * limits.SMALLEST_GROUP)))
    crowded = places[above[np.minimum(places, _BINS - 1)] > 2 * above[places - 1]]
    places = np.minimum([*places, *(crowded[crowded > 0] - 1)], _BINS - 2)
    for at in places[np.unique(above[places], return_index=True)[1]]:
        if above[at] >= limits.SMALLEST_GROUP:
            yield inside[:, at].sum(), outside[:, at].sum(), by_chance[at] / above[at]
