"""The gradient-boosted learner."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from attrisk import seeds
from attrisk.arrays import Bools, Floats, Ints, softmax
from attrisk.attacks.shared.shallow_trees import ShallowTrees

ROUNDS = 60
MOST_TREES = 240  # each round grows a tree for each value, so many values get fewer rounds

FEWEST_TO_STOP_EARLY = 100_000  # with fewer examples, those set aside would be missed
SHARE_SET_ASIDE = 0.1
PATIENCE = 10  # rounds: an interaction may take several to find
LEAST_HELP = 2e-4  # nats of log-loss for each example


@dataclass(frozen=True)
class Boosted:
    """Gradient-boosted trees that predict the probability of each sensitive value."""

    trees: ShallowTrees
    seen: Ints
    """The values that the trees learnt, in their own order. There are at least two."""
    start: Floats
    """Each seen value's margin before the first tree: the log of its share."""
    values: int

    def probabilities(self, matrix: Floats) -> Floats:
        """Predict (record, value) probabilities from a matrix of features."""
        outputs = len(self.seen) if len(self.seen) > 2 else 1
        margins = np.zeros((len(matrix), len(self.seen)), order="F")
        margins[:, -outputs:] = self.trees.margins(matrix, outputs)
        result = np.zeros((len(matrix), self.values), order="F")
        result[:, self.seen] = softmax(margins + self.start)
        return result


def rounds_for(values: int) -> int:
    """Choose the number of boosting rounds. A round grows a tree for each value, so many values get fewer."""
    return max(min(MOST_TREES // values, ROUNDS), 8)


def boost(matrix: Floats, examples: Ints, values: int, *, noisy: bool) -> Boosted:
    """Train boosted trees on a matrix of features and each record's value.

    If the examples are `noisy`, then the fewer they are, the more a split must gain. Of very many, some are
    set aside, and the rounds end when they no longer help with those. Later trees would fit only noise, and
    every record of a large table would have to pass through them.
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

    def dataset(which: Bools | slice, **options: Any) -> Any:
        given = matrix[which], targets[which]
        return xgboost.QuantileDMatrix(*given, base_margin=margins[which], nthread=1, **options)

    if not noisy or len(matrix) < FEWEST_TO_STOP_EARLY:
        booster = xgboost.train(settings, dataset(slice(None)), rounds)
    else:
        is_aside = seeds.uniform(0, "early stopping", np.arange(len(matrix))) < SHARE_SET_ASIDE
        taught = dataset(~is_aside)
        booster = xgboost.train(
            settings,
            taught,
            rounds,
            evals=[(dataset(is_aside, ref=taught), "aside")],
            callbacks=[xgboost.callback.EarlyStopping(rounds=PATIENCE, min_delta=LEAST_HELP, save_best=True)],
            verbose_eval=False,
        )
    return Boosted(ShallowTrees.of(booster), seen, start, values)
