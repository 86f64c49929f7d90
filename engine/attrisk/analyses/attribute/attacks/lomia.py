"""lomia (Mehnaz et al., 2022): the attacker has only the model's labels.

The Case 1 records, each labelled with its one fitting value, form an attack set. An ensemble learns that
value from the known attributes and the label, and then guesses every record. A regressor's answer fits if it
lies within sigma of the label.
"""

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from attrisk.analyses.attribute.attacks.declaration import Attack, AttackSetInfo, Capability, Reuse, Role
from attrisk.core import seeds
from attrisk.core.arrays import Bools, Floats, Ints, normalised
from attrisk.learners.boosting import Boosted, boost
from attrisk.learners.encoding import OrdinalEncoding, fit_ordinal_encoding
from attrisk.learners.known import AuxiliaryKnowledge, Constant, KnownRecords, Shape
from attrisk.learners.screening import screened, screening_seconds

EMPTY = "No record is in Case 1, so the attack set is empty and every guess is random."
ONE_VALUED = "Every Case 1 record points to the same value, so that value is always the guess."

TREES = 25
MOST_FEATURES = 32  # tried at each split
MOST_LEAVES = 1024
MOST_VOTES = 16_384  # leaves times values, which bounds a tree's size in memory
MOST_DRAWS = 30_000  # records in one tree's bootstrap sample


@dataclass(frozen=True)
class FittedEnsemble:
    """An ensemble with the encoding of its features."""

    encoding: OrdinalEncoding
    ensemble: "Ensemble"

    def decision_function(self, records: KnownRecords) -> Floats:
        """Predict each value's probability. Columns that the records lack are hidden from the ensemble."""
        known = {attribute.name for attribute in records.attributes}
        hidden = np.array([*(name not in known for name in self.encoding.columns), False])
        return self.ensemble.probabilities(self.encoding.matrix(records), hidden)


@dataclass(frozen=True)
class Lomia:
    """The attack model: an ensemble, or a constant guess if the attack set has fewer than two values."""

    attack_set: AttackSetInfo
    learnt: FittedEnsemble | Constant

    def decision_function(self, records: KnownRecords) -> Floats:
        return self.learnt.decision_function(records)


def fit(records: KnownRecords, auxiliary: AuxiliaryKnowledge) -> Lomia:
    """Train the ensemble on the attack set."""
    inferred = records.inferred
    assert inferred is not None
    case_1 = np.flatnonzero(inferred >= 0)
    members, values = records.take(case_1), inferred[case_1].astype(int)
    names = [attribute.name for attribute in records.attributes]

    counts = np.bincount(values, minlength=records.n_values)
    if np.count_nonzero(counts) < 2:
        why = ONE_VALUED if len(members) else EMPTY
        return Lomia(
            AttackSetInfo(len(members), dict.fromkeys(names, 0.0), degenerate=why),
            Constant(1.0 * (counts > 0)),
        )

    encoding = fit_ordinal_encoding(screened(members, values), values)
    grow = grow_forest if auxiliary.ensemble == "forest" else grow_boosted
    ensemble = grow(encoding.matrix(members), values, records.n_values, seeds.derive(auxiliary.seed, "lomia"))
    *shares, label_share = map(float, ensemble.importances)
    by_name = dict.fromkeys(names, 0.0) | dict(zip(encoding.columns, shares, strict=True))
    importances = dict(sorted(by_name.items(), key=lambda item: -item[1]))
    return Lomia(AttackSetInfo(len(members), importances, label_share), FittedEnsemble(encoding, ensemble))


def fit_seconds(shape: Shape) -> float:
    """Estimate how long `fit` takes on one core, if a quarter of the records are in Case 1."""
    members = replace(shape, records=shape.records // 4)
    growing = 2.5e-6 * min(members.records, MOST_DRAWS) * min(shape.columns + 1, MOST_FEATURES)
    return 0.03 + screening_seconds(members) + growing


LOMIA = Attack(
    name="lomia",
    description="Finds the people for whom only one value makes the model right, and learns to guess "
    "from them.",
    role=Role.EXPOSURE,
    fit=fit,
    needs={Capability.LABELS},
    learns=True,
    fit_seconds=fit_seconds,
    reuse=Reuse.FITTED_MODEL,
    builds_attack_set=True,
)


@dataclass(frozen=True)
class Forest:
    """A random forest, as an `Ensemble`."""

    trees: tuple[Any, ...]
    """scikit-learn's `Tree` objects."""
    seen: Ints
    n_values: int
    importances: Floats

    def probabilities(self, matrix: Floats, hidden: Bools) -> Floats:
        # Trees predict faster when neighbouring records take the same branches.
        order = self.trees[0].apply(matrix).astype(np.uint16).argsort(kind="stable")
        matrix, votes = matrix.take(order, axis=0), np.zeros((len(matrix), len(self.seen)))
        for tree in self.trees:
            last = _last_nodes(tree.children_left, tree.children_right, tree.feature, hidden)
            votes += tree.value[last, 0].take(tree.apply(matrix), axis=0)
        result = np.zeros((len(matrix), self.n_values), order="F")
        result[order[:, None], self.seen] = votes / len(self.trees)
        return result


def grow_forest(matrix: Floats, values: Ints, n_values: int, seed: int) -> Forest:
    """Train a random forest to predict the attack set's inferred values.

    Each split may choose among many features, so that the label is asked about early. A tree then still uses
    the label when the columns below it are hidden.
    """
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(
        TREES,
        max_features=min(matrix.shape[1], MOST_FEATURES),
        max_leaf_nodes=min(MOST_VOTES // n_values, MOST_LEAVES),
        max_samples=MOST_DRAWS if len(matrix) > MOST_DRAWS else None,
        random_state=seed,
    ).fit(matrix, values)
    trees = tuple(tree.tree_ for tree in forest.estimators_)
    return Forest(trees, forest.classes_, n_values, forest.feature_importances_)


@dataclass(frozen=True)
class BoostedTrees:
    """Gradient-boosted trees, as an `Ensemble`."""

    boosted: Boosted

    @property
    def importances(self) -> Floats:
        return normalised(self.boosted.trees.gains)

    def probabilities(self, matrix: Floats, hidden: Bools) -> Floats:
        return replace(self.boosted, trees=self.boosted.trees.stopping_at(hidden)).probabilities(matrix)


Ensemble: TypeAlias = Forest | BoostedTrees
"""Predicts (record, value) probabilities without the hidden features, by the "last prediction" rule.

Each tree is descended until it asks about a hidden feature, and that node's prediction counts. `importances`
holds each feature's share of what the splits gained.
"""


def grow_boosted(matrix: Floats, values: Ints, n_values: int, seed: int) -> BoostedTrees:
    """Train boosted trees to predict the attack set's inferred values.

    These hold no noise, so splits need no minimum gain: one that gains nothing may pay further down.
    """
    return BoostedTrees(boost(matrix, values, n_values, noisy=False))


def _last_nodes(left: Ints, right: Ints, feature: Ints, hidden: Bools) -> Ints:
    """Map each node to where the descent towards it stops: at a split on a hidden feature, or at itself."""
    last = np.arange(len(left))
    level = np.zeros(1 if hidden.any() else 0, int)
    while len(level := level[left[level] >= 0]):
        stopped = level[hidden[feature[level]] | (last[level] != level)]
        last[left[stopped]] = last[right[stopped]] = last[stopped]
        level = np.concatenate([left[level], right[level]])
    return last
