"""The settings that a model is advised to be retrained with."""

import ast
from types import SimpleNamespace

import numpy as np
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC, NuSVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from attrisk.analyses.analysis import stricter
from attrisk.models.loading import wrap_model
from attrisk.spec.model import ModelSpec
from tests.hardening.support import CAT, LIGHT, NOISE, PEOPLE

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

LOWER_IS_STRICTER = {
    "max_depth",
    "depth",
    "num_leaves",
    "max_leaf_nodes",
    "learning_rate",
    "max_iter",
    "C",
    "max_samples",
    "subsample",
}


def advised(estimator, records):
    """Give the settings that are advised for a model of so many records; None if the advice names none."""
    model = wrap_model("model", clone(estimator).fit(NOISE, PEOPLE.ill), ModelSpec())
    step = stricter(SimpleNamespace(offset=None, model=model), records)
    if step.code == "regularise":
        return None
    pairs = (one.strip("`").split("=") for one in step.facts["settings"])
    return {name: ast.literal_eval(value) for name, value in pairs}


@pytest.mark.parametrize("records", [300, 5_000, 1_000_000])
@pytest.mark.parametrize(
    "estimator",
    [
        XGBClassifier(max_depth=2, n_estimators=5, learning_rate=0.05, min_child_weight=8, n_jobs=1),
        LGBMClassifier(max_depth=2, num_leaves=3, n_estimators=5, min_child_samples=30, **LIGHT),
        CatBoostClassifier(depth=2, l2_leaf_reg=50, **CAT),
        GradientBoostingClassifier(max_depth=2, n_estimators=5),
        HistGradientBoostingClassifier(max_depth=2, max_iter=5, min_samples_leaf=45),
        RandomForestClassifier(3, min_samples_leaf=25),
        DecisionTreeClassifier(max_depth=2),
        KNeighborsClassifier(45, weights="distance"),
        MLPClassifier((4,), alpha=3, max_iter=5),
        LogisticRegression(C=0.001),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_advice_is_never_looser_than_the_models_own_settings(estimator, records):
    settings, own = advised(estimator, records), estimator.get_params()
    assert settings
    clone(estimator).set_params(**settings).fit(np.tile(NOISE, (3, 1)), np.tile(PEOPLE.ill, 3))
    for name, value in settings.items():
        if isinstance(own.get(name), int | float):
            assert value < own[name] if name in LOWER_IS_STRICTER else value > own[name], name


@pytest.mark.parametrize(
    ("estimator", "names"),
    [
        (MLPClassifier((4,), max_iter=5), {"alpha", "max_iter"}),
        (SVC(), {"C"}),
        (Ridge(), {"alpha"}),
        (NuSVC(), None),
        (RidgeCV(), None),
    ],
    ids=lambda one: type(one).__name__,
)
def test_the_advice_names_only_a_setting_that_the_model_has(estimator, names):
    settings = advised(estimator, 1_000)
    assert (settings and set(settings)) == names


def test_a_model_above_the_last_rung_is_advised_no_setting():
    assert advised(RandomForestClassifier(3, min_samples_leaf=45), 300) is None


def test_a_model_whose_settings_are_not_known_is_advised_none():
    model = wrap_model("model", lambda frame: frame.x0 > 0, ModelSpec())
    assert (
        stricter(SimpleNamespace(offset=None, model=model), 1_000).code
        == stricter(None, 1_000).code
        == "regularise"
    )
