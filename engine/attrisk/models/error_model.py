"""How a regressor errs. It plays the part of a classifier's confusion matrix (Fredrikson et al., 2014).

The published attacks take the errors to be normal, with one sigma for everybody. With a skewed label, such as
income, a few records then set sigma, and all others seem to be fitted perfectly by every candidate. So the
stronger attacks go by the errors that are usual for answers of each size.

They also recalibrate answers that lie to one side of the labels: a quantile's, or those in other units.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from attrisk.core.arrays import Floats, Ints, capped, normalised

MOST_RECORDS = 20_000

_KNOTS = 48
_BAND_EDGES = (0.005, 0.02, 0.05, 0.12, 0.25, 0.5, 0.75, 0.88, 0.95, 0.98, 0.995)
_BAND_RECORDS = 30  # the fewest in an outer band
_CLEARLY_LESS = 0.55  # of the squared error
_RESOLUTION = 2e-7  # of the labels' size: single precision calls anything nearer an exact answer
_FROM_ROOTS = 1.479  # a normal error's sigma, over the square of the mean root of its size
_FREEDOM = 4  # of Student's t, whose tails still tell a far answer from a farther one


@dataclass(frozen=True)
class Recalibration:
    """A map from a regressor's answers to the labels that they come with: lines between some points."""

    answers: Floats
    labels: Floats

    @staticmethod
    def of(answers: Floats, labels: Floats) -> "Recalibration | None":
        """Join the mean answer and mean label of each band of answers; None unless that clearly helps."""
        shares = [share for share in _BAND_EDGES if min(share, 1 - share) * len(answers) >= _BAND_RECORDS]
        bands = np.quantile(answers, shares)
        band = np.unique(bands.searchsorted(answers), return_inverse=True)[1]
        median, sizes = np.median(labels), np.bincount(band)
        tamed = median + np.sign(labels - median) * capped(np.abs(labels - median), 0.999)
        if len(sizes) < 2:
            return None
        found = Recalibration(np.bincount(band, answers) / sizes, np.bincount(band, tamed) / sizes)
        before, after = (np.mean(capped(np.abs(said - labels)) ** 2) for said in (answers, found(answers)))
        return found if after < _CLEARLY_LESS * before else None

    def __call__(self, answers: Floats) -> Floats:
        slopes = np.diff(self.labels) / np.diff(self.answers)
        line = (self.answers.searchsorted(answers) - 1).clip(0, len(slopes) - 1)
        return np.asarray(self.labels[line] + slopes[line] * (answers - self.answers[line]))


@dataclass(frozen=True)
class ErrorModel:
    """A regressor's errors on some records: overall, and along the range of its answers."""

    sigma: float
    """The root mean squared error."""
    unit: float
    """A robust standard deviation of the labels."""
    knots: Floats
    """Some answers in ascending order, between which the next two are interpolated."""
    scales: Floats
    """The usual size of an error there. It equals sigma for normal errors, and outliers hardly move it."""
    label_shares: Floats
    """Of (knot, label group): how the labels of records with such an answer are spread."""
    recalibration: Recalibration | None
    """`scales` are of the errors that remain after it."""

    @staticmethod
    def of(
        answers: Floats, labels: Floats, groups: Ints, count: int, sigma: float | None = None
    ) -> "ErrorModel":
        """Smooth the errors of some answers. `groups` has each label's group, among `count`.

        `sigma` is the error on all records, where these are a sample.
        """
        errors, least = np.abs(answers - labels), _RESOLUTION * (capped(np.abs(labels)).mean() or 1)
        sigma = float(np.sqrt(np.mean(errors**2))) if sigma is None else sigma
        step = -(-len(answers) // MOST_RECORDS)
        answers, labels, groups, errors = answers[::step], labels[::step], groups[::step], errors[::step]
        if recalibration := Recalibration.of(answers, labels):
            errors = np.abs(recalibration(answers) - labels)
        places = _normal_scores(answers)
        order, wanted = np.argsort(places), np.linspace(places.min(), places.max(), _KNOTS)
        knots = np.unique(answers[order[places[order].searchsorted(wanted).clip(max=len(order) - 1)]])
        centres = places[order[answers[order].searchsorted(knots)]]
        weights = normalised(
            np.exp(-np.square((places - centres[:, None]) / (1.5 * len(answers) ** -0.2)) / 2)
        )
        scales = _FROM_ROOTS * (weights * np.sqrt(capped(errors))).sum(axis=1) ** 2
        shares = _label_shares(centres, places, _normal_scores(labels), np.bincount(groups, minlength=count))
        unit = float(capped(np.abs(labels - np.median(labels))).mean() * 1.25)
        return ErrorModel(
            max(sigma, least), max(unit, least), knots, scales.clip(least), shares, recalibration
        )

    def likelihood(self, distances: Floats, answers: Floats) -> Floats:
        """Rate the distances of answers from their labels, from 1 for none down towards 0.

        `answers` sets the usual error for each: it has a number for each row of `distances`.
        """
        scales = np.interp(answers, self.knots, self.scales)[:, None]
        return np.asarray((1 + np.square(distances / scales) / _FREEDOM) ** (-(_FREEDOM + 1) / 2))

    def label_probabilities(self, answers: Floats) -> Floats:
        """Give the probability of each label group, on a new last axis, for records with these answers."""
        places = np.interp(answers, self.knots, np.arange(len(self.knots)))
        below = places.astype(np.intp)
        steps = np.diff(self.label_shares, axis=0, append=self.label_shares[-1:])
        return np.asarray(self.label_shares[below] + (places - below)[..., None] * steps[below])


def _normal_scores(numbers: Floats) -> Floats:
    """Replace numbers by normal ones in the same order, which takes out any skew."""
    from scipy.special import ndtri

    return np.asarray(ndtri((pd.Series(numbers).rank().to_numpy() - 0.5) / len(numbers)))


def _label_shares(wanted: Floats, answers: Floats, labels: Floats, sizes: Ints) -> Floats:
    """Give each label group's probability at the `wanted` answers. All are normal scores.

    This is a Gaussian copula, so only a correlation is fitted. A freer table would learn the very records
    that it is used on, and find a leak in a small sample that has none.
    """
    from scipy.special import ndtr, ndtri

    varies = np.ptp(answers) and np.ptp(labels)
    correlation = np.clip(np.corrcoef(answers, labels)[0, 1], -0.999, 0.999) if varies else 0.0
    edges = ndtri(np.append(0, sizes.cumsum()) / sizes.sum())
    return np.asarray(np.diff(ndtr((edges - correlation * wanted[:, None]) / np.sqrt(1 - correlation**2))))
