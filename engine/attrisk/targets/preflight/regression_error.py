"""Judge whether a regressor's answers on its training records look like those of a rightly fed model.

A large error alone proves nothing: a weak model stays near the mean, and one for a quantile lies off to one
side. A misfed one lies far off, or varies in ways that the labels do not follow.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from attrisk.arrays import Floats
from attrisk.targets.diagnostics import Diagnostics
from attrisk.targets.preflight.sample_fit import FEED_ADVICE, SampleFit

_FAR = 3.0  # standard deviations of the label
_CLEARLY_MORE = 0.05  # of the label's variance
_TRANSFORMS: dict[str, Callable[[Floats], Floats]] = {
    "its logarithm": np.log1p,
    "its natural logarithm": np.log,
    "its logarithm to base 10": lambda labels: np.log10(labels + (labels.min() <= 0)),
    "its square root": np.sqrt,
    "a standardised copy": lambda labels: (labels - labels.mean()) / labels.std(),
    "a copy scaled from 0 to 1": lambda labels: (labels - labels.min()) / np.ptp(labels),
    **{
        f"a copy that is {10**n:,} times smaller": functools.partial(np.multiply, 0.1**n) for n in range(2, 7)
    },
    **{f"a copy that is {10**n:,} times larger": functools.partial(np.multiply, 10**n) for n in range(2, 7)},
}
"""What people train on in place of the label, and then undo in their own code.

A factor of 10 is not among them, since a model for a quantile of a skewed label may lie that far off."""


@dataclass(frozen=True)
class SampleError(SampleFit):
    """A regressor's answers on a sample of its training split, set against the true labels."""

    answers: Floats
    labels: Floats

    def check(self, diagnostics: Diagnostics, doubt: Callable[[str], None]) -> None:
        if not (deviation := self.labels.std()):  # the sample missed the few other labels
            return
        errors, variance = self.answers - self.labels, deviation**2
        ratio = np.sqrt(np.mean(errors**2)) / deviation
        error = f"Its error on the training records is {ratio:.3g} times that of always answering the mean"
        if transform := self._better_transform():
            diagnostics.refuse(
                "accuracy",
                f"It seems to predict not the label, but {transform}.",
                "Name a column in the model's own units as data.label, or audit a model that undoes the "
                "transformation, such as a TransformedTargetRegressor.",
            )
        elif self._is_stuck:
            diagnostics.refuse(
                "accuracy", f"{error}, and it gives every record the same answer.", FEED_ADVICE
            )
        elif ratio > _FAR:
            diagnostics.refuse(
                "accuracy", f"{error}.", f"Is data.label the column that it predicts? {FEED_ADVICE}"
            )
        elif self.is_guessing:
            diagnostics.refuse(
                "accuracy", f"{error}, and its answers bear no relation to the labels.", FEED_ADVICE
            )
        elif errors.var() > (1.25 + self.margin) * variance or self._is_off_scale:
            doubt(f"{error}. Are these the records that it was trained on, in the same form and units?")
        elif _explained(self.answers, self.labels) < self.margin / 3:
            diagnostics.warn(f"{error}. If it should do better, it is not fed as it was trained.")

    def describe_noise(self, again: Floats) -> str:
        return (
            f"its answers move by {np.abs(self.scores - again).mean():.1%} of the label's spread on average"
        )

    @property
    def is_skilled(self) -> bool:
        return _explained(self.answers, self.labels) >= 0.25

    @property
    def is_guessing(self) -> bool:
        is_varied = self.answers.var() > (0.1 + self.margin) * self.labels.var()
        return bool(is_varied and max(self._rank_correlation, self.correlation(self.scores)) < self.margin)

    @property
    def agreement(self) -> float:
        """The variance that it explains. If it predicts in other units, the order still counts a little."""
        return max(_explained(self.answers, self.labels), max(self._rank_correlation, 0) ** 2 / 4)

    @property
    def _rank_correlation(self) -> float:
        if not (np.ptp(self.answers) and np.ptp(self.labels)):
            return 0.0
        return float(np.corrcoef(pd.Series(self.answers).rank(), pd.Series(self.labels).rank())[0, 1])

    @property
    def _is_stuck(self) -> bool:
        """It gives every record one answer, and not one that a model which learnt nothing would."""
        low, high = np.quantile(self.labels, (0.02, 0.98))
        slack = self.labels.std() / 10  # the mean of a skewed label may lie outside those
        return bool(np.ptp(self.scores) < 1e-9 and not low - slack <= self.answers[0] <= high + 2 * slack)

    @property
    def _is_off_scale(self) -> bool:
        """Its answers put the labels in order, and yet vary far too little to be in their units."""
        rank = self._rank_correlation
        is_flat = self.answers.std() < rank * np.subtract(*np.quantile(self.labels, (0.75, 0.25))) / 20
        return bool(
            rank > 2 * self.margin and is_flat and _explained(self.answers, self.labels) < -_CLEARLY_MORE
        )

    def _better_transform(self) -> str | None:
        """Name a transformation of the label that the answers clearly fit better than the label itself."""
        if self._rank_correlation < self.margin:
            return None
        with np.errstate(all="ignore"):
            fits = {
                name: _explained(self.answers, change(self.labels)) for name, change in _TRANSFORMS.items()
            }
        best, own = max(fits, key=fits.__getitem__), _explained(self.answers, self.labels)
        return best if fits[best] > max(0, own + _CLEARLY_MORE, 2 * own) else None


def _explained(answers: Floats, labels: Floats) -> float:
    """Compute R², the share of the labels' variance that the answers explain; minus infinity without any."""
    variance = labels.var()
    return float(1 - np.mean((answers - labels) ** 2) / variance) if 0 < variance < np.inf else -np.inf
