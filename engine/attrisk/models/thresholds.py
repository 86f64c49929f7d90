"""Thresholds: where a classifier draws the lines between its labels."""

import math
from dataclasses import dataclass

import numpy as np

from attrisk.core.arrays import Floats, Ints


@dataclass(frozen=True)
class Thresholds:
    """The label is the class whose probability is highest, as a multiple of its threshold.

    Those of two classes add up to 1, so the second is the usual threshold on the second probability.
    """

    by_class: tuple[float, ...]

    @property
    def is_binary(self) -> bool:
        return len(self.by_class) == 2

    def labels(self, probabilities: Floats) -> Ints:
        return np.asarray((probabilities / self.by_class).argmax(axis=1))

    def __str__(self) -> str:
        return f"a threshold of {self.by_class[1]:g}" if self.is_binary else "a threshold for each class"

    def lines_on_scores(self) -> list[str]:
        """Write them as Python, for a model that gives only scores."""
        if self.is_binary:
            margin = math.log(self.by_class[1] / self.by_class[0])
            return [
                f"threshold = {self.by_class[1]!r}  # flag those whose probability is at least this",
                f"margin_threshold = {margin:.6g}  # the same, if you read the model's log-odds",
            ]
        return [f"thresholds = {list(self.by_class)!r}  # label: (probabilities / thresholds).argmax(axis=1)"]
