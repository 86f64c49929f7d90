"""The gradient-boosted learner."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from attrisk.arrays import Floats, Ints, softmax

ROUNDS = 60
MOST_TREES = 240  # each round grows a tree for each value, so many values get fewer rounds


@dataclass(frozen=True)
class Boosted:
    """Gradient-boosted trees that predict the probability of each sensitive value."""

    booster: Any
    seen: Ints
    """The values that the booster learnt, in its own order. There are at least two."""
    start: Floats
    """Each seen value's margin before the first tree: the log of its share."""
    values: int

    def probabilities(self, matrix: Floats) -> Floats:
        """Predict (record, value) probabilities from a matrix of features."""
        margins = np.zeros((len(matrix), len(self.seen)))
        if len(matrix):
            outputs = len(self.seen) if len(self.seen) > 2 else 1
            zeros = np.zeros((len(matrix), outputs), np.float32)
            found = self.booster.inplace_predict(matrix, predict_type="margin", base_margin=zeros)
            margins[:, -outputs:] = found.reshape(len(matrix), outputs)
        return self.from_margins(margins)

    def from_margins(self, margins: Floats) -> Floats:
        """Compute the probabilities, given what the trees add to each (record, seen value)."""
        result = np.zeros((len(margins), self.values))
        result[:, self.seen] = softmax(margins + self.start)
        return result


def rounds_for(values: int) -> int:
    """Choose the number of boosting rounds. A round grows a tree for each value, so many values get fewer."""
    return max(min(MOST_TREES // values, ROUNDS), 8)


def boost(matrix: Floats, examples: Ints, values: int, *, noisy: bool) -> Boosted:
    """Train boosted trees on a matrix of features and each record's value.

    Nothing here is random. If the examples are `noisy`, then the fewer they are, the more a split must gain.
    """
    import xgboost

    seen, targets, counts = np.unique(examples, return_inverse=True, return_counts=True)
    start = np.log(counts / counts.sum())
    rounds, least_gain = rounds_for(len(seen)), min(6, 30_000 / len(matrix)) if noisy else 0
    settings: dict[str, object] = {
        "max_depth": 4 if len(matrix) < 10_000 else 6,
        "eta": min(9 / rounds, 0.6),
        "lambda": 5,
        "min_child_weight": 0.05,  # the default would need 100 records in a leaf to learn a 1% value
        "nthread": 1,
    }
    if len(seen) == 2:
        settings |= {"objective": "binary:logistic", "gamma": least_gain}
        margins = np.full(len(matrix), start[1] - start[0])
    else:  # XGBoost doubles this loss's curvature, which halves every gain
        settings |= {"objective": "multi:softprob", "num_class": len(seen), "gamma": least_gain / 2}
        margins = np.tile(start, (len(matrix), 1))
    data = xgboost.QuantileDMatrix(matrix, targets, base_margin=margins, nthread=1)
    return Boosted(xgboost.train(settings, data, rounds), seen, start, values)
