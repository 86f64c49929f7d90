"""Weights and offsets reach the step that learns, whatever is around it."""

import catboost
import lightgbm
import numpy as np
import pytest
import sklearn
import xgboost
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import VotingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from attrisk.models.kinds import adapt
from attrisk.models.recipe import NoRecipe, TrainingData
from tests.models.helpers import QUIET_CATBOOST
from tests.models.test_trainers import LGBM, NUMBERS, XGB, Y

pytestmark = pytest.mark.filterwarnings("ignore")

WEIGHT, OFFSET = np.where(Y, 5.0, 1.0), np.linspace(-1, 1, len(Y))


def piped(inner):
    return Pipeline([("scale", StandardScaler()), ("m", inner)])


AROUND = {
    "nested": (lambda inner: piped(piped(inner)), "m__m__"),
    "label": (lambda inner: TransformedTargetRegressor(piped(inner), transformer=StandardScaler()), "m__"),
    "search": (lambda inner: GridSearchCV(piped(inner), {}, cv=2), "m__"),
    "inner search": (lambda inner: piped(GridSearchCV(inner, {}, cv=2)), "m__"),
}
LEARNERS = {
    "base_margin": xgboost.XGBRegressor(**XGB),
    "init_score": lightgbm.LGBMRegressor(**LGBM),
    "baseline": catboost.CatBoostRegressor(**QUIET_CATBOOST),
}


@pytest.mark.parametrize("keyword", LEARNERS)
@pytest.mark.parametrize("name", AROUND)
def test_weights_and_offsets_reach_the_learner(name, keyword):
    around, route = AROUND[name]
    given = {f"{route}sample_weight": WEIGHT, route + keyword: OFFSET}
    adapter = adapt(model := around(clone(LEARNERS[keyword])).fit(NUMBERS, Y, **given))
    refit = adapter.recipe().with_own_seeds().fit(TrainingData(NUMBERS, Y, WEIGHT, OFFSET), 0)
    np.testing.assert_allclose(refit.predict(NUMBERS), model.predict(NUMBERS), atol=1e-6)
    low, high = (adapter.predict_from(NUMBERS, OFFSET + shift).labels for shift in (0, 1))
    np.testing.assert_allclose(high - low, Y.std() if name == "label" else 1, atol=1e-5)


@pytest.mark.parametrize("routes", [[], ["m__sample_weight"]], ids=["plain", "pipeline"])
def test_a_calibrator_and_its_learner_both_get_the_weights(routes):
    model = CalibratedClassifierCV(piped(LogisticRegression()) if routes else LogisticRegression(), cv=2)
    model.fit(NUMBERS, Y, sample_weight=WEIGHT, **dict.fromkeys(routes, WEIGHT))
    refit = adapt(model).recipe().fit(TrainingData(NUMBERS, Y, WEIGHT), 0)
    np.testing.assert_allclose(refit.predict_proba(NUMBERS), model.predict_proba(NUMBERS))


@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["without", "with"])
def test_requests_for_weights_are_no_earlier_fit_and_are_followed(weight):
    with sklearn.config_context(enable_metadata_routing=True):
        scaler, inner = (
            one.set_fit_request(sample_weight=True) for one in (StandardScaler(), LogisticRegression())
        )
        model = make_pipeline(scaler, OneVsRestClassifier(inner)).fit(NUMBERS, Y, sample_weight=weight)
    refit = adapt(model).recipe().fit(TrainingData(NUMBERS, Y, weight), 0)
    np.testing.assert_allclose(refit.predict_proba(NUMBERS), model.predict_proba(NUMBERS))


@pytest.mark.parametrize(
    ("model", "given", "reason"),
    [
        (piped(KNeighborsRegressor()), {"weight": WEIGHT}, "KNeighborsRegressor takes no sample weights"),
        (VotingRegressor([("a", piped(Ridge()))]), {"weight": WEIGHT}, "Pipeline takes no sample weights"),
        (piped(Ridge()), {"offset": OFFSET}, "Ridge takes no offset"),
    ],
)
def test_a_learner_that_cannot_take_them_says_so(model, given, reason):
    recipe = adapt(model.fit(NUMBERS, Y)).recipe()
    with pytest.raises(NoRecipe, match=reason):
        recipe.fit(TrainingData(NUMBERS, Y, **given), 0)
