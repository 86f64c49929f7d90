"""A model's task is told rightly or asked for, and a regressor that is fed wrongly is refused."""

import catboost
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, QuantileRegressor, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import StandardScaler

from attrisk.core.errors import InputError
from attrisk.models.regression import Regression
from tests.models.conformance import INPUTS, LABEL, TEXTS, earners
from tests.models.helpers import QUIET_CATBOOST, Checked, as_categories
from tests.support import fit_pipeline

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
        (1 * (Y > 55), as_function(Y > 55)),
        (
            RATING // 4 + RATING // 3,
            as_function(RATING // 4 + RATING // 3, lambda answers: answers.clip(0, 1)),
        ),
    ],
    ids=["logits or a linear probability", "a probability or a count"],
)
def test_answers_that_could_be_either_need_the_setting(labels, function):
    with pytest.raises(InputError, match="`task: regression`"):
        Checked(function, labelled(labels))
    assert isinstance(Checked(function, labelled(labels), task="regression").target.task, Regression)


def test_many_whole_numbers_stay_classes_but_clear_no_model_until_the_setting_decides():
    function = as_function(WHOLE, lambda answers: answers.round().clip(0, 60))
    frame = labelled(WHOLE).assign(saved=function(X).astype(int))
    (doubt,) = Checked(function, frame, saved_answers="saved").preflight.feed.doubts
    assert "classifier of 61 classes, but its answers may be amounts" in doubt
    assert "`task: regression`" in doubt
    for task, groups in {"classification": 61, "regression": 5}.items():
        checked = Checked(function, labelled(WHOLE), task=task)
        assert (len(checked.target.task.names), checked.preflight.feed.doubts) == (groups, ())


def test_codes_for_many_classes_are_not_taken_for_amounts():
    with pytest.raises(InputError, match="under `classes`"):
        Checked(as_function(WHOLE, lambda answers: answers.round().clip(0, 60)), labelled(WHOLE + 100))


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
    "trained_on", [np.log(Y), np.sqrt(Y), (Y - Y.mean()) / Y.std(), Y / 1000, Y * 100], ids=range(5)
)
def test_answers_outside_the_labels_range_are_refused(trained_on):
    with pytest.raises(InputError, match=r"outside the range.*\n.*TransformedTargetRegressor"):
        Checked(fit_pipeline(Ridge(), labelled(trained_on), LABEL), FRAME)


def test_a_wrong_order_does_not_win_by_bringing_a_quantile_nearer():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"a": random.normal(5, 1, 600), "b": random.normal(0, 1, 600), "marital": NUMERIC["marital"]}
    )
    frame[LABEL] = frame.a + frame["marital"] + random.normal(0, 3, 600)
    model = QuantileRegressor(quantile=0.97, alpha=0).fit(frame.drop(columns=LABEL).to_numpy(), frame[LABEL])
    assert "lie to one side" in Checked(model, frame).warnings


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


@pytest.mark.parametrize(("size", "claiming"), [(60, 0.3), (1_500, 0.3), (4_000, 0.01)])
@pytest.mark.parametrize(
    "estimator",
    [
        DummyRegressor(),
        DummyRegressor(strategy="median"),
        Ridge(),
        HistGradientBoostingRegressor(max_iter=10, loss="absolute_error"),
        HistGradientBoostingRegressor(max_iter=10, loss="quantile", quantile=0.95),
        HistGradientBoostingRegressor(max_iter=10, loss="quantile", quantile=0.99),
        TransformedTargetRegressor(Ridge(), func=np.log1p, inverse_func=np.expm1),
        RandomForestRegressor(3, random_state=0),
    ],
    ids=range(8),
)
def test_weak_models_of_a_skewed_label_pass(estimator, size, claiming):
    random = np.random.default_rng(size)
    frame = labelled(random.lognormal(8, 1.5, size) * (random.random(size) < claiming), earners(size))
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


@pytest.mark.parametrize(
    "labels", [Y * 100 + 1.7e9, Y.mask(Y.index == 3, 1e9)], ids=["timestamps", "a sentinel"]
)
def test_a_huge_label_hides_no_wrong_feed_from_the_saved_answers(labels):
    model = fit_pipeline(Ridge(), labelled(labels.mask(labels == 1e9, 50)), LABEL)
    frame = labelled(labels).assign(saved=model.predict(X))
    assert Checked(model, frame, saved_answers="saved").preflight.feed.proof == "saved-answers"
    with pytest.raises(InputError, match="differ from those saved"):
        Checked(model, frame.assign(age=frame["age"] + 1), saved_answers="saved")


def test_a_forest_that_memorised_one_outlier_passes():
    frame = labelled(Y.mask(Y.index == 3, 1e6), NUMERIC).assign(noise=np.arange(600.0) % 7)
    model = RandomForestRegressor(5, random_state=0).fit(frame.drop(columns=LABEL), frame[LABEL])
    assert not Checked(model, frame).preflight.feed.doubts
