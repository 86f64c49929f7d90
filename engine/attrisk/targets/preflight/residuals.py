"""Judge whether a regressor's answers on its training records look like those of a rightly fed model.

A large error alone proves nothing. A model for a quantile lies off to one side, and on a skewed label many
good models lose to the mean. A misfed one answers outside the labels' range, or varies in ways that the
labels do not follow.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from attrisk.arrays import Floats
from attrisk.targets.diagnostics import Diagnostics
from attrisk.targets.preflight.sample_fit import FEED_ADVICE, SampleFit, ranks
from attrisk.targets.regression import Regression

_UNITS_ADVICE = (
    "If it was trained on a transformed label, such as the logarithm, name a column in those units as "
    "data.label, or wrap it in a TransformedTargetRegressor."
)


@dataclass(frozen=True)
class SampleResiduals(SampleFit):
    """A regressor's answers on a sample of its training split, set against the true labels."""

    answers: Floats
    labels: Floats
    task: Regression

    def check(self, diagnostics: Diagnostics, doubt: Callable[[str], None]) -> None:
        if self._is_out_of_range:
            problem = "Its answers lie outside the range of the training records' labels."
            diagnostics.refuse("accuracy", problem, f"{_UNITS_ADVICE} {FEED_ADVICE}")
        elif self._is_stuck:
            diagnostics.refuse("accuracy", "It gives every record the same unusual answer.", FEED_ADVICE)
        elif self.is_guessing:
            problem = "Its answers vary widely, and bear no relation to the labels."
            diagnostics.refuse(
                "accuracy", problem, f"Is data.label the column that it predicts? {FEED_ADVICE}"
            )
        elif self._relation < self.margin:
            diagnostics.warn(
                "Its answers hardly follow the labels. If they should, it is not fed as it was trained."
            )
        elif self._lies_to_one_side:
            diagnostics.warn(
                "Its answers follow the labels but lie to one side of them, as those for a quantile do. The "
                f"stronger attacks allow for that. {_UNITS_ADVICE}"
            )

    def correlation(self, scores: Floats) -> float:
        """Correlate by value or by order, whichever gives more. One outlier can spoil the first."""
        if not (np.ptp(scores) and np.ptp(self.labels)):
            return 0.0
        return max(
            super().correlation(scores), float(np.corrcoef(ranks(scores[:, 0]), ranks(self.labels))[0, 1])
        )

    def describe_noise(self, again: Floats) -> str:
        return f"its answers move by {np.abs(self.scores - again).mean() * self.task.scale:.2g} on average"

    @property
    def is_skilled(self) -> bool:
        return self._explained >= 0.25

    @property
    def is_guessing(self) -> bool:
        is_varied = self.answers.var() > (0.1 + self.margin) * max(self.task.scale**2, self.labels.var())
        return bool(is_varied and np.ptp(self.labels) and self._relation < self.margin < 0.1)

    @property
    def agreement(self) -> float:
        """The variance that it explains. If it predicts in other units, the order still counts a little."""
        return max(self._explained, max(self._relation, 0) ** 2 / 4)

    @property
    def _explained(self) -> float:
        """R², the share of the labels' variance that the answers explain."""
        variance = self.labels.var()
        return float(1 - np.mean((self.answers - self.labels) ** 2) / variance) if variance else 0.0

    @property
    def _lies_to_one_side(self) -> bool:
        """It explains far less than its correlation allows, and not because of a few extreme labels."""
        above = np.mean(self.answers > self.labels)
        return bool(self._explained < super().correlation(self.scores) ** 2 - 0.5 and abs(above - 0.5) > 0.15)

    @property
    def _relation(self) -> float:
        return self.correlation(self.scores)

    @property
    def _is_out_of_range(self) -> bool:
        """Nearly all its answers lie outside the labels' range, or many lie far outside."""
        low, high = self.task.ends
        beyond = np.maximum(low - self.answers, self.answers - high)
        return bool(np.mean(beyond > self.task.scale / 10) > 0.9 or np.mean(beyond > high - low) > 0.2)

    @property
    def _is_stuck(self) -> bool:
        """It gives every record one answer, and not one that a model which learnt nothing would."""
        usual = [*np.quantile(self.labels, (0.005, 0.995)), self.task.mean]
        slack = self.task.scale / 4
        return bool(
            np.ptp(self.scores) < 1e-9 and not min(usual) - slack <= self.answers[0] <= max(usual) + slack
        )
