"""A model's task is told rightly or asked for, and a regressor that is fed wrongly is refused."""

import catboost
import numpy as np
import pytest
import xgboost
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import StandardScaler

from attrisk.errors import InputError
from attrisk.targets.regression import Regression
from tests.support import fit_pipeline
from tests.targets.conformance import INPUTS, LABEL, TEXTS, earners
from tests.targets.helpers import QUIET_CATBOOST, Checked, as_categories

FRAME = earners()
X, Y = FRAME[INPUTS], FRAME[LABEL]
NUMERIC = FRAME.assign(**{name: as_categories(FRAME)[name].cat.codes for name in TEXTS})
RIDGE = fit_pipeline(Ridge(), FRAME, LABEL)


def labelled(labels, frame=FRAME):
    return frame.assign(**{LABEL: labels})


def as_function(labels, change=lambda answers: answers):
    model = fit_pipeline(Ridge(), labelled(labels), LABEL)
    return lambda frame: change(model.predict(frame))


RATING, CODE = (Y.rank() // 121).astype(int), (Y.rank() // 21).astype(int) * 7 % 29


@pytest.mark.parametrize(
    ("labels", "function", "is_regressor"),
    [
        (Y / 1000, as_function(Y / 1000), True),
        (RATING, as_function(RATING), True),
        (Y, as_function(Y, np.round), True),
        (RATING, as_function(RATING, lambda answers: answers.round().clip(0, 4)), False),
        (CODE, as_function(Y.rank() // 21, lambda answers: answers.round().clip(0, 28) * 7 % 29), False),
        (1 * (Y > 55), as_function(Y > 55, lambda answers: answers.clip(0, 1)), False),
    ],
    ids=["rates", "fractions for a rating", "rounded", "a rating", "many codes", "one probability"],
)
def test_the_label_and_the_answers_tell_a_functions_task(labels, function, is_regressor):
    assert isinstance(Checked(function, labelled(labels)).target.task, Regression) == is_regressor


WHOLE = (Y.rank() // 10).astype(int)


@pytest.mark.parametrize(
    ("labels", "function"),
    [
        (WHOLE, as_function(WHOLE, lambda answers: answers.round().clip(0, 60))),
        (1 * (Y > 55), as_function(Y > 55)),
        (
            RATING // 4 + RATING // 3,
            as_function(RATING // 4 + RATING // 3, lambda answers: answers.clip(0, 1)),
        ),
    ],
    ids=["whole amounts", "logits or a linear probability", "a probability or a count"],
)
def test_answers_that_could_be_either_need_the_setting(labels, function):
    with pytest.raises(InputError, match="`task: regression`"):
        Checked(function, labelled(labels))
    assert isinstance(Checked(function, labelled(labels), task="regression").target.task, Regression)


def test_the_setting_makes_whole_amounts_classes():
    function = as_function(WHOLE, lambda answers: answers.round().clip(0, 60))
    assert len(Checked(function, labelled(WHOLE), task="classification").target.task.names) == 61


def test_a_boolean_label_counts_as_0_and_1():
    frame = labelled(Y > 55)
    checked = Checked(fit_pipeline(Ridge(), frame, LABEL), frame)
    assert list(checked.target.task.numbers(checked.records[LABEL])) == list(1.0 * (Y > 55))


@pytest.mark.parametrize(
    ("model", "frame", "options", "message"),
    [
        (RIDGE, FRAME, {"task": "classification"}, "is a regressor.*Remove `task: classification`"),
        (RIDGE, FRAME, {"classes": ["a", "b"]}, "is a regressor.*Remove `classes`"),
        (
            fit_pipeline(LogisticRegression(), labelled(Y > 55), LABEL),
            labelled(Y > 55),
            {"task": "regression"},
            "is a classifier",
        ),
        (RIDGE, labelled(Y.astype(str).mask(Y > 90, "N")), {}, r"holds text\.\n.*data\.missing"),
        (RIDGE, labelled(Y.mask(Y.index == 4, np.inf)), {}, "infinite in record 5 of the training split"),
        (RIDGE, labelled(3.5), {}, "has one value"),
        (lambda frame: RIDGE.predict(frame) / (frame["age"] > 20), FRAME, {}, "NaN or infinite"),
        (lambda frame: RIDGE.predict(frame)[1:], FRAME, {}, r"answered \d+ queries with \d+ numbers"),
        (lambda frame: frame["job"], FRAME, {"task": "regression"}, "are not numbers"),
    ],
    ids=range(9),
)
def test_what_does_not_fit_a_regressor_is_refused(model, frame, options, message):
    with pytest.raises(InputError, match=message):
        Checked(model, frame, **options)


@pytest.mark.parametrize(
    "train",
    [
        lambda inputs: Ridge().fit(inputs, np.c_[Y, Y]),
        lambda inputs: xgboost.XGBRegressor(n_estimators=1).fit(inputs, np.c_[Y, Y]).get_booster(),
        lambda inputs: catboost.CatBoostRegressor(**QUIET_CATBOOST, loss_function="RMSEWithUncertainty").fit(
            inputs, Y
        ),
        lambda inputs: lambda frame: {"low": frame["hours"] - 1.5, "high": frame["hours"] + 1.5},
    ],
    ids=["scikit-learn", "xgboost", "catboost", "function"],
)
def test_several_outputs_are_refused(train):
    with pytest.raises(InputError, match="several outputs at once"):
        Checked(train(NUMERIC[INPUTS]), NUMERIC)


@pytest.mark.parametrize(
    ("trained_on", "named"),
    [
        (np.log(Y), "logarithm"),
        (np.sqrt(Y), "square root"),
        ((Y - Y.mean()) / Y.std(), "standardised"),
        (Y / 1000, "1,000 times smaller"),
    ],
    ids=["log", "root", "standardised", "thousands"],
)
def test_a_model_of_a_transformed_label_is_refused(trained_on, named):
    with pytest.raises(InputError, match=f"not the label, but .*{named}.*\n.*TransformedTargetRegressor"):
        Checked(fit_pipeline(Ridge(), labelled(trained_on), LABEL), FRAME)


@pytest.mark.parametrize(
    "estimator", [Ridge(), KNeighborsRegressor(), RandomForestRegressor(5, random_state=0)], ids=str
)
def test_a_model_that_was_trained_on_scaled_columns_is_refused(estimator):
    scaled = StandardScaler().set_output(transform="pandas").fit_transform(NUMERIC[INPUTS])
    with pytest.raises(InputError, match="scales and encodes"):
        Checked(estimator.fit(scaled, Y), NUMERIC)


def test_exchanged_columns_and_another_label_are_refused():
    model = RandomForestRegressor(5, random_state=0).fit(NUMERIC[INPUTS].to_numpy(), Y)
    with pytest.raises(InputError, match="'job' and 'marital' exchanged"):
        Checked(model, NUMERIC[["age", "hours", "job", "marital", LABEL]], waive=["range"])
    with pytest.raises(InputError, match="bear no relation to the labels"):
        Checked(RIDGE, labelled(Y.to_numpy()[::-1]))


@pytest.mark.parametrize("size", [60, 1_500])
@pytest.mark.parametrize(
    "estimator",
    [
        DummyRegressor(),
        DummyRegressor(strategy="median"),
        Ridge(),
        HistGradientBoostingRegressor(max_iter=10, loss="absolute_error"),
        HistGradientBoostingRegressor(max_iter=10, loss="quantile", quantile=0.95),
    ],
    ids=range(5),
)
def test_weak_models_of_a_skewed_label_pass(estimator, size):
    random = np.random.default_rng(size)
    frame = labelled(random.lognormal(8, 1.5, size) * (random.random(size) < 0.3), earners(size))
    assert not Checked(fit_pipeline(estimator, frame, LABEL), frame).preflight.feed.doubts


@pytest.mark.parametrize(
    "rounded",
    [np.float32, lambda said: said.round(2), np.round, lambda said: [float(f"{one:.3g}") for one in said]],
    ids=range(4),
)
def test_saved_answers_prove_the_feed_however_they_were_rounded(rounded):
    frame = FRAME.assign(saved=rounded(RIDGE.predict(X)))
    assert Checked(RIDGE, frame, saved_answers="saved").preflight.feed.proof == "saved-answers"
    with pytest.raises(InputError, match=r"differ from those saved.*\nThe likely cause is 'hours'"):
        Checked(RIDGE, frame.assign(hours=frame["hours"] * 1.1), saved_answers="saved")
