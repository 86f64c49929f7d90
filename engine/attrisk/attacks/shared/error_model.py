"""How a regressor errs. It plays the part of a classifier's confusion matrix (Fredrikson et al., 2014).

The published attacks take the errors to be normal, with one sigma for everybody. With a skewed label, such as
income, a few records then set sigma, and all others seem to be fitted perfectly by every candidate. So the
stronger attacks go by the errors that are usual for answers of each size.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from attrisk.arrays import Floats, Ints, normalised

MOST_RECORDS = 20_000

_KNOTS = 48
_RESOLUTION = 2e-7  # of the labels' size: single precision calls anything nearer an exact answer
_FROM_ROOTS = 1.479  # a normal error's sigma, over the square of the mean root of its size
_FREEDOM = 4  # of Student's t, whose tails still tell a far answer from a farther one


@dataclass(frozen=True)
class ErrorModel:
    """A regressor's errors on some records: overall, and along the range of its answers."""

    sigma: float
    """The root mean squared error."""
    spread: float
    """A robust standard deviation of the labels."""
    knots: Floats
    """Some answers in ascending order, between which the next two are interpolated."""
    scales: Floats
    """The usual size of an error there. It equals sigma for normal errors, and outliers hardly move it."""
    label_shares: Floats
    """Of (knot, label group): how the labels of records with such an answer are spread."""

    @staticmethod
    def of(
        answers: Floats, labels: Floats, groups: Ints, count: int, sigma: float | None = None
    ) -> "ErrorModel":
        """Smooth the errors of some answers. `groups` has each label's group, among `count`.

        `sigma` is the error on all records, where these are a sample.
        """
        from scipy.special import ndtri

        errors, least = np.abs(answers - labels), _RESOLUTION * (_trimmed(np.abs(labels)).mean() or 1)
        sigma = float(np.sqrt(np.mean(errors**2))) if sigma is None else sigma
        step = -(-len(answers) // MOST_RECORDS)
        answers, labels, groups, errors = answers[::step], labels[::step], groups[::step], errors[::step]
        # Normal scores spread the answers out evenly, whatever their skew.
        places = ndtri((pd.Series(answers).rank().to_numpy() - 0.5) / len(answers))
        order, wanted = np.argsort(places), np.linspace(places.min(), places.max(), _KNOTS)
        knots = np.unique(answers[order[places[order].searchsorted(wanted).clip(max=len(order) - 1)]])
        centres = places[order[answers[order].searchsorted(knots)]]
        weights = normalised(
            np.exp(-np.square((places - centres[:, None]) / (1.5 * len(answers) ** -0.2)) / 2)
        )
        scales = _FROM_ROOTS * (weights * np.sqrt(_trimmed(errors))).sum(axis=1) ** 2
        shares = np.array([np.bincount(groups, own, count) for own in weights], float)
        spread = float(_trimmed(np.abs(labels - np.median(labels))).mean() * 1.25)
        return ErrorModel(max(sigma, least), max(spread, least), knots, scales.clip(least), shares)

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


def _trimmed(sizes: Floats) -> Floats:
    """Cap the largest hundredth of the sizes that are not 0."""
    return np.minimum(sizes, np.quantile(sizes[sizes > 0], 0.99, method="lower")) if sizes.any() else sizes
