"""The gradient-boosted learner. The supervised attacks share it, and so differ only in what they see."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from attrisk.arrays import Floats, Ints, softmax
from attrisk.attacks.shared import AttackModel, AuxiliaryKnowledge, Constant, KnownRecords, above_usual
from attrisk.attacks.shared.encoding import (
    Interaction,
    OrdinalEncoding,
    find_interactions,
    fit_ordinal_encoding,
)
from attrisk.attacks.shared.linear import LinearScores, fit_linear_scores
from attrisk.seeds import subsample

ROUNDS = 60
MOST_TREES = 240  # each round grows a tree for each value, so many values get fewer rounds

MOST_WORK = 2_000_000_000  # records times features times trees

AnswerFeatures = Callable[[KnownRecords], Floats]
"""Features beyond the known attributes and the label, as (record, feature)."""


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


@dataclass(frozen=True)
class Features:
    """A supervised attack's features: attributes, label, their interactions and sum, and any answers."""

    encoding: OrdinalEncoding
    interactions: tuple[Interaction, ...]
    linear: LinearScores | None
    evidence: AnswerFeatures | None

    def matrix(self, records: KnownRecords, linear_scores: Floats | None = None) -> Floats:
        """Build the (record, feature) matrix. In training, `linear_scores` are the out-of-fold ones."""
        extra = [interaction.feature(records) for interaction in self.interactions]
        if self.linear:
            extra += list((self.linear(records) if linear_scores is None else linear_scores).T)
        return self.encoding.matrix(records, [*extra, *(self.evidence(records).T if self.evidence else ())])


@dataclass(frozen=True)
class Supervised:
    """An attack model that was trained on other people's true values."""

    features: Features
    boosted: Boosted
    shares: Floats

    def decision_function(self, records: KnownRecords) -> Floats:
        return above_usual(self.boosted.probabilities(self.features.matrix(records)), self.shares)


def fit_supervised(
    records: KnownRecords, auxiliary: AuxiliaryKnowledge, evidence: AnswerFeatures | None
) -> AttackModel:
    """Train an attack model on the examples' true values, with any features from the model's answers."""
    assert auxiliary.examples is not None
    # The work is reckoned without looking at the evidence, so that all three attacks keep the same records.
    work = (len(records.attributes) + 3 * records.n_values) * records.n_values * rounds_for(records.n_values)
    kept = subsample(np.arange(len(records)), max(MOST_WORK // work, 10_000), auxiliary.seed)
    records, examples = records.take(kept), auxiliary.examples[kept].astype(int)

    counts = np.bincount(examples, minlength=records.n_values)
    if np.count_nonzero(counts) < 2:
        return Constant(1.0 * (counts > 0))
    linear, linear_scores = fit_linear_scores(records, examples) or (None, None)
    features = Features(
        fit_ordinal_encoding(records, examples), find_interactions(records, examples), linear, evidence
    )
    boosted = boost(features.matrix(records, linear_scores), examples, records.n_values, noisy=True)
    return Supervised(features, boosted, counts / len(examples))
