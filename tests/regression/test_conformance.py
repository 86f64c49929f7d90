"""Every kind of regressor passes the conformance suite, and is refitted as it was trained."""

import catboost
import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import skl2onnx
import skops.io
import xgboost
from sklearn.base import BaseEstimator, clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor, StackingRegressor
from sklearn.linear_model import LinearRegression, PoissonRegressor, QuantileRegressor, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

from attrisk.data.staging import stage
from attrisk.models.kinds import adapt
from attrisk.models.loading import load_model
from attrisk.models.recipe import TrainingData
from attrisk.spec.model import ModelSpec
from tests.contents.support import records_in
from tests.models.conformance import INPUTS, LABEL, TEXTS, check_regressor_conformance, earners
from tests.models.endpoints.servers import Server, serving
from tests.models.helpers import QUIET_CATBOOST, as_categories, load, save_with_mlflow, wrap
from tests.support import fit_pipeline

pytestmark = pytest.mark.filterwarnings("ignore")

FRAME = earners()
X, Y = FRAME[INPUTS], FRAME[LABEL]
CATEGORIES = as_categories(FRAME)
NUMERIC = FRAME.assign(**{name: CATEGORIES[name].cat.codes for name in TEXTS})
RIDGE = fit_pipeline(Ridge(), FRAME, LABEL)
XGB = {"n_estimators": 25, "max_depth": 3, "n_jobs": 1}
LGBM = {"n_estimators": 20, "verbose": -1, "n_jobs": 1}


def conforms(model, expected, frame=FRAME, *, refits=True):
    """With `refits`, the recipe draws nothing at random, so on the same records it gives the same model."""
    target = check_regressor_conformance(model, frame, expected)
    if refits:
        inputs = target.frame(stage({"train": frame}).read("train", 0, len(frame)))
        again = adapt(model.adapter.recipe().fit(TrainingData(inputs, frame[LABEL].to_numpy()), 0))
        np.testing.assert_allclose(again.predict(inputs).numbers, np.ravel(expected), rtol=2e-3)
    return target


@pytest.mark.parametrize(
    "estimator",
    [
        PoissonRegressor(),
        QuantileRegressor(quantile=0.9, alpha=0),
        SVR(C=30),
        KNeighborsRegressor(),
        HistGradientBoostingRegressor(max_iter=20, loss="gamma"),
        GridSearchCV(Ridge(), {"alpha": [3]}, cv=2),
        StackingRegressor([("a", Ridge()), ("b", KNeighborsRegressor())], cv=2),
        TransformedTargetRegressor(Ridge(), func=np.log1p, inverse_func=np.expm1),
        TransformedTargetRegressor(lightgbm.LGBMRegressor(**LGBM), transformer=StandardScaler()),
        xgboost.XGBRegressor(**XGB),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_scikit_learn_from_a_file_that_needs_no_trust(estimator, tmp_path):
    model = fit_pipeline(estimator, FRAME, LABEL)
    skops.io.dump(model, tmp_path / "m.skops")
    conforms(load(tmp_path / "m.skops", trust=False), model.predict(X))


def test_a_transformed_target_around_a_pipeline_that_drops_a_column(tmp_path):
    model = TransformedTargetRegressor(clone(RIDGE), func=np.log, inverse_func=np.exp).fit(X.assign(id=1), Y)
    joblib.dump(model, tmp_path / "m.joblib")
    target = conforms(load(tmp_path / "m.joblib"), model.predict(X))
    assert (target.kind, target.converters[2].feature.categories) == (
        "scikit-learn Ridge",
        ("Married", "Single"),
    )


def test_a_label_that_was_given_as_a_column():
    model = LinearRegression().fit(NUMERIC[INPUTS].to_numpy(), FRAME[[LABEL]])
    conforms(wrap(model), model.predict(NUMERIC[INPUTS].to_numpy()), NUMERIC)


def test_an_estimator_that_does_not_say_what_it_is():
    class Own(BaseEstimator):
        def fit(self, frame, labels):
            self.inner_ = clone(RIDGE).fit(frame, labels)
            return self

        def predict(self, frame):
            return self.inner_.predict(frame)

    check_regressor_conformance(wrap(Own().fit(X, Y), inputs=INPUTS), FRAME, RIDGE.predict(X))


@pytest.mark.parametrize(
    ("form", "objective"),
    [
        ("json", "reg:squarederror"),
        ("ubj", "reg:tweedie"),
        ("booster", "reg:gamma"),
        ("wrapper", "count:poisson"),
    ],
)
def test_xgboost(tmp_path, form, objective):
    model = xgboost.XGBRegressor(**XGB, objective=objective, enable_categorical=True, base_score=Y.mean())
    model.fit(CATEGORIES, Y)
    keeps = hasattr(xgboost.Booster, "get_categories")  # from 3.1
    lists = {} if keeps else {name: list(CATEGORIES[name].cat.categories) for name in TEXTS}
    if form in ("wrapper", "booster"):
        loaded = wrap(model if form == "wrapper" else model.get_booster(), categories=lists)
    else:
        model.save_model(tmp_path / f"m.{form}")
        loaded = load(tmp_path / f"m.{form}", trust=False, categories=lists)
    assert conforms(loaded, model.predict(CATEGORIES)).native is not None


@pytest.mark.parametrize(
    "objective", ["regression", "poisson", "l1", lambda labels, said: (said - labels, 1 + 0 * said)]
)
def test_lightgbm(tmp_path, objective):
    model = lightgbm.LGBMRegressor(**LGBM, objective=objective, learning_rate=0.3).fit(CATEGORIES, Y)
    model.booster_.save_model(tmp_path / "m.txt")
    conforms(wrap(model), model.predict(CATEGORIES))
    conforms(
        load(tmp_path / "m.txt", trust=False), model.predict(CATEGORIES), refits=isinstance(objective, str)
    )


@pytest.mark.parametrize("loss", ["RMSE", "Poisson", "Tweedie:variance_power=1.5"])
def test_catboost(tmp_path, loss):
    settings = {**QUIET_CATBOOST, "iterations": 60, "learning_rate": 0.2, "loss_function": loss}
    frame = FRAME.assign(**{LABEL: Y / 20})
    model = catboost.CatBoostRegressor(cat_features=TEXTS, **settings).fit(X, frame[LABEL])
    model.save_model(tmp_path / "m.cbm")
    piped = fit_pipeline(catboost.CatBoostRegressor(**settings), frame, LABEL)
    for loaded, own in (
        (wrap(model), model),
        (load(tmp_path / "m.cbm", trust=False), model),
        (wrap(piped), piped),
    ):
        conforms(loaded, own.predict(X), frame, refits=False)
        again = adapt(loaded.adapter.recipe().fit(TrainingData(X, frame[LABEL].to_numpy()), 0))
        assert np.corrcoef(again.predict(X).numbers, own.predict(X))[0, 1] > 0.95


def test_boosters_whose_objective_also_fits_two_classes_can_predict_a_rate():
    rates = NUMERIC.assign(**{LABEL: Y / (Y + 50)})
    inputs, labels = rates[INPUTS], rates[LABEL]
    first = xgboost.XGBRegressor(**XGB, objective="reg:logistic").fit(inputs, labels)
    second = lightgbm.LGBMRegressor(**LGBM, objective="cross_entropy").fit(inputs, labels)
    third = catboost.CatBoost({**QUIET_CATBOOST, "loss_function": "CrossEntropy"}).fit(inputs, labels)
    conforms(wrap(first.get_booster()), first.predict(inputs), rates)
    conforms(wrap(second.booster_), second.predict(inputs), rates)
    conforms(wrap(third), third.predict(inputs, "Probability")[:, 1], rates, refits=False)


@pytest.mark.parametrize(
    "estimator",
    [
        Ridge(),
        SVR(C=30),
        RandomForestRegressor(3, max_depth=3, random_state=0),
        MLPRegressor(hidden_layer_sizes=(4,), solver="lbfgs", random_state=0),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_onnx(tmp_path, estimator):
    frame = FRAME.astype({"age": float})
    model = fit_pipeline(estimator, frame, LABEL)
    sample = frame[INPUTS].astype({"age": "float32", "hours": "float32", "marital": object, "job": object})
    (tmp_path / "m.onnx").write_bytes(skl2onnx.to_onnx(model, sample[:1]).SerializeToString())
    loaded = load(tmp_path / "m.onnx", trust=False)
    conforms(loaded, model.predict(X), refits=False)
    assert sum(records_in(loaded.released.model, sample).values()) == pytest.approx(
        len(getattr(estimator, "support_", ())), rel=0.01
    )  # equal rows count once


def test_mlflow(tmp_path):
    inputs = NUMERIC[INPUTS]
    model = TransformedTargetRegressor(DecisionTreeRegressor(max_depth=3), func=np.log, inverse_func=np.exp)
    model.fit(inputs.to_numpy(), Y)
    folder = save_with_mlflow("sklearn", model, tmp_path / "a", inputs, serialization_format="cloudpickle")
    target = conforms(load(folder), model.predict(inputs.to_numpy()), NUMERIC)
    assert target.from_native(np.zeros((1, 1))).values == [1]
    folder = save_with_mlflow(
        "pyfunc", lambda model_input: RIDGE.predict(model_input[INPUTS]), tmp_path / "b", X
    )
    conforms(load(folder), RIDGE.predict(X), refits=False)


@pytest.mark.parametrize(
    "shape",
    [
        list,
        pd.Series,
        lambda said: said[:, None],
        lambda said: {"pay": said},
        lambda said: [{"prediction": one} for one in said],
    ],
    ids=["list", "series", "column", "mapping", "maps"],
)
def test_a_function(shape):
    conforms(wrap(lambda frame: shape(RIDGE.predict(frame))), RIDGE.predict(X), refits=False)


def test_an_endpoint_whose_answers_are_whole_in_some_batches():
    def predict(frame):
        return np.where(frame["marital"] == "Single", RIDGE.predict(frame).round(), RIDGE.predict(frame))

    with Server(serving(predict)) as server:
        model = load_model("m", ModelSpec(url=f"{server.url}/invocations"), trust_pickle=False)
        conforms(model, predict(X), refits=False)
