"""The cross-validated entropy tree, against accuracies that are known and against scikit-learn's."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.tree import DecisionTreeClassifier

from attrisk.analyses.proxies.predictor_check import FOLDS, cross_validate
from tests.support import paper_tables


def accuracy(predictors, target):
    return cross_validate(
        np.array(predictors, np.uint8), np.array(target, np.uint8), np.arange(len(target)) % FOLDS
    )


def test_it_reaches_the_best_possible_accuracy_of_a_planted_rule():
    random = np.random.default_rng(0)
    columns = random.integers(0, 4, (6, 8_000))
    rule = np.where(columns[0] < 2, columns[1] % 3, columns[2] > 0)
    target = np.where(random.random(8_000) < 0.2, random.integers(0, 3, 8_000), rule)
    assert accuracy(columns, target) == pytest.approx(np.mean(target == rule), abs=0.005)


def test_it_never_learns_from_the_records_that_it_is_tested_on():
    random = np.random.default_rng(0)
    target = random.random(1_000) < 0.7
    assert accuracy(random.integers(0, 256, (20, 1_000)), target) == pytest.approx(target.mean(), abs=0.01)
    # The fold tells the target here, but no tree has seen its own fold's level.
    fold = np.arange(1_000) % FOLDS
    assert accuracy([fold], fold) == 0


def test_many_levels_that_determine_many_classes():
    postcode = np.random.default_rng(0).integers(0, 250, 5_000)
    assert accuracy([postcode], postcode // 2) > 0.99


def test_it_agrees_with_scikit_learns_entropy_tree_on_adult():
    frame = paper_tables("adult")[1][["work", "education", "marital", "occupation", "sex", "income"]]
    *predictors, target = (pd.factorize(frame[name])[0] for name in frame)
    theirs = cross_val_score(
        DecisionTreeClassifier(criterion="entropy", min_samples_leaf=20, random_state=0),
        pd.get_dummies(frame.drop(columns="income")).to_numpy(),
        target,
        cv=PredefinedSplit(np.arange(len(target)) % FOLDS),
    )
    assert accuracy(predictors, target) == pytest.approx(theirs.mean(), abs=0.01)
