"""The boosted learner: its own way of predicting against XGBoost's, and when it stops."""

import numpy as np
import pytest
import xgboost

from attrisk.learners import boosting
from attrisk.learners.boosting import ShallowTrees


def examples(records, values, seed):
    rng = np.random.default_rng(seed)
    matrix = np.column_stack([rng.normal(size=(records, 3)), rng.integers(0, 4, records), np.zeros(records)])
    logits = matrix @ rng.normal(size=(5, values)) + rng.gumbel(size=(records, values))
    return matrix.astype(np.float32), logits.argmax(axis=1)


@pytest.mark.parametrize(
    ("values", "depth", "gamma", "records"),
    [(2, 6, 0, 33_001), (2, 8, 0, 9), (3, 4, 8, 1), (5, 1, 0, 700), (2, 6, 1e9, 64), (3, 3, 0, 0)],
    ids=["several chunks", "deepest", "uneven trees", "stumps", "no split", "no record"],
)
def test_the_margins_are_xgboosts_to_the_bit(values, depth, gamma, records):
    matrix, targets = examples(2_000, values, depth)
    outputs = values if values > 2 else 1
    task = (
        {"objective": "multi:softprob", "num_class": values}
        if values > 2
        else {"objective": "binary:logistic"}
    )
    settings = {**task, "max_depth": depth, "gamma": gamma, "nthread": 1}
    booster = xgboost.train(settings, xgboost.DMatrix(matrix, targets), 12)
    asked = np.vstack([matrix, examples(records, values, 99)[0]])  # some lie exactly on a cut
    zeros = np.zeros((len(asked), outputs), np.float32)
    wanted = booster.inplace_predict(asked, predict_type="margin", base_margin=zeros).reshape(zeros.shape)
    trees = ShallowTrees.of(booster)
    assert np.array_equal(trees.margins(asked[:records], outputs), wanted[:records])
    gains = booster.get_score(importance_type="total_gain")
    assert trees.gains == pytest.approx([gains.get(f"f{place}", 0) for place in range(5)], rel=1e-4)


@pytest.mark.parametrize("values", [2, 3])
def test_with_many_examples_it_stops_early_and_predicts_no_worse(values, monkeypatch):
    matrix, targets = examples(32_000, values, 0)

    def loss_and_trees():
        boosted = boosting.boost(matrix[:12_000], targets[:12_000], values, noisy=True)
        likelihood = boosted.probabilities(matrix[12_000:])[np.arange(20_000), targets[12_000:]]
        return -np.log(likelihood).mean(), len(boosted.trees.leaves)

    whole, all_trees = loss_and_trees()
    monkeypatch.setattr(boosting, "FEWEST_TO_STOP_EARLY", 12_000)
    stopped, trees = loss_and_trees()
    assert trees < 0.8 * all_trees
    assert stopped < whole + 0.003
