"""A hardened classifier flags about as many people as the original, and finds as many of each class."""

import copy
import subprocess
import sys

import catboost
import joblib
import lightgbm
import numpy as np
import pytest
import xgboost
from scipy.special import softmax
from sklearn.base import clone
from sklearn.calibration import calibration_curve
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import QuantileRegressor, Ridge
from sklearn.metrics import mean_pinball_loss, precision_score, recall_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import attrisk
from attrisk.hardening.operating_point import OperatingPoint
from attrisk.models.answers import ClassAnswers
from attrisk.models.kinds import adapt
from attrisk.policy.verdicts import basis, decide
from tests.hardening.support import CAT, LIGHT, MEMBERSHIP, SERVED, harden
from tests.references.trainings import population

INPUTS = [f"x{place}" for place in range(5)]
FOREST = make_pipeline(StandardScaler(), RandomForestClassifier(12, random_state=0))


def splits(task):
    people = population(np.random.default_rng(1), 3_400, task, 5).rename(columns={"y": "ill"})
    return people[:1_600], people[1_600:].reset_index(drop=True)


def hardened(model, task, settings, **more):
    train, holdout = splits(task)
    result = harden(model, train, holdout, **SERVED, budget=2, candidates=[{"settings": settings}], **more)
    return result, holdout[INPUTS], holdout.ill


def fitted(model, task, **params):
    train, _ = splits(task)
    return clone(model).fit(train[INPUTS], train.ill, **params)


def assert_flags_alike(before, after, truth):
    np.testing.assert_allclose(np.bincount(after), np.bincount(before), rtol=0.25)
    assert (
        recall_score(truth, after, average=None) >= 0.85 * recall_score(truth, before, average=None)
    ).all()


def pasted(result, model, task, **params):
    train, scope = splits(task)[0], {"model": clone(model)}
    exec("\n".join(result.summary.code), scope)
    scope["model"].fit(train[INPUTS], train.ill, **params)
    exec("\n".join(result.summary.code_after_fit), scope)
    return scope["model"]


@pytest.mark.parametrize("task", ["rare", "three"])
def test_the_thresholds_lie_inside_a_model_that_gives_labels(task, tmp_path):
    original = fitted(FOREST, task)
    result, inputs, truth = hardened(original, task, {"min_samples_leaf": 160}, out=tmp_path)
    saved = joblib.load(tmp_path / "model.joblib")
    before, after = original.predict(inputs), saved.predict(inputs)
    assert result.exit_status == 0
    assert_flags_alike(before, after, truth)
    rarest = np.bincount(truth).argmin()
    assert (saved.predict_proba(inputs).argmax(axis=1) == rarest).sum() < 0.7 * (before == rarest).sum()
    own = pasted(result, FOREST, task)
    np.testing.assert_array_equal(own.predict(inputs), after)
    np.testing.assert_allclose(own.predict_proba(inputs), saved.predict_proba(inputs))
    assert isinstance(saved[0], StandardScaler)
    joblib.dump(result.model, tmp_path / "again.joblib")

    shown = result.summary.last.classes[rarest]
    assert shown.before.recall == pytest.approx(recall_score(truth, before, average=None)[rarest])
    assert shown.after.precision == (
        pytest.approx(precision_score(truth, after, average=None)[rarest])
        if (after == rarest).sum() >= 20
        else None
    )
    observed, said = calibration_curve(
        truth == rarest, saved.predict_proba(inputs)[:, rarest], n_bins=10, strategy="quantile"
    )
    assert shown.after.calibration_error == pytest.approx(np.abs(observed - said).mean(), abs=0.005)
    assert all(word in result.to_html() for word in ("Recall", "Precision", "Calibration error"))


@pytest.mark.slow
@pytest.mark.parametrize("task", ["rare", "three"])
def test_such_a_file_loads_without_attrisk_and_passes_a_separate_audit(task, tmp_path):
    train, holdout = splits(task)
    params = {"randomforestclassifier__sample_weight": train.w}
    options = {"model_options": {"weight": "w"}}
    result, inputs, _ = hardened(
        fitted(FOREST, task, **params), task, {"min_samples_leaf": 160}, out=tmp_path, **options
    )
    np.testing.assert_array_equal(
        pasted(result, FOREST, task, **params).predict(inputs), result.model.predict(inputs)
    )
    script = (
        "import sys, joblib; sys.modules['attrisk'] = None; print(joblib.load(sys.argv[1]).predict([[0] * "
        "5]))"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "model.joblib"], check=True, capture_output=True)
    again = attrisk.audit(
        tmp_path / "model.joblib",
        train,
        holdout=holdout,
        label="ill",
        trust_pickle=True,
        executor="local",
        **SERVED,
        **options,
    )
    assert (bool(result.summary.last.thresholds), again.exit_status, again.summary.recipes[0].proof) == (
        True,
        0,
        "equal",
    )


def test_the_threshold_is_part_of_the_change_for_a_model_that_gives_only_scores():
    original = fitted(lightgbm.LGBMClassifier(**LIGHT, learning_rate=0.3), "rare").booster_
    result, inputs, truth = hardened(original, "rare", {"num_leaves": 2, "learning_rate": 0.03})
    scope = {}
    exec("\n".join(result.summary.code_after_fit), scope)
    assert_flags_alike(
        original.predict(inputs) > 0.5, result.model.predict(inputs) >= scope["threshold"], truth
    )
    assert f"a threshold of {scope['threshold']}" in result.summary.conditions[0]
    by_margin = result.model.predict(inputs, raw_score=True) >= scope["margin_threshold"]
    assert (by_margin == (result.model.predict(inputs) >= scope["threshold"])).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "task", "settings"),
    [
        (
            catboost.CatBoostClassifier(**CAT | {"iterations": 60, "scale_pos_weight": 5}),
            "rare",
            {"depth": 1, "learning_rate": 0.05},
        ),
        (
            catboost.CatBoostClassifier(**CAT | {"iterations": 60}),
            "three",
            {"depth": 1, "learning_rate": 0.03},
        ),
        (SVC(C=100, gamma=1, class_weight={1: 3}), "even", {"C": 0.1, "gamma": 0.02}),
    ],
)
def test_a_model_that_is_handed_back_flags_alike_whatever_its_kind(model, task, settings):
    original = fitted(model, task)
    result, inputs, truth = hardened(original, task, settings)
    assert result.exit_status == 0
    assert_flags_alike(original.predict(inputs).ravel(), result.model.predict(inputs).ravel(), truth)


@pytest.mark.slow
def test_a_model_that_cannot_keep_its_recall_is_not_handed_back_unless_that_is_allowed():
    train, holdout = (
        one.assign(ill=((one.x0 + one.o / 3 > 0.5) | (one.x2 > 1.2)).astype(int)) for one in splits("even")
    )
    model = (
        clone(FOREST).set_params(randomforestclassifier__min_samples_leaf=50).fit(train[INPUTS], train.ill)
    )
    options = {
        "sensitive": "x0",
        "policy": {"max_exposure": 0.1},
        "budget": 2,
        "candidates": [{"without": "x0"}],
    }
    refused = harden(model, train, holdout, **options)
    assert (refused.model, refused.exit_status, "harden.max_recall_loss" in repr(refused)) == (None, 3, True)
    allowed = harden(model, train, holdout, **options, max_recall_loss=1)
    assert (allowed.exit_status, allowed.summary.last.thresholds) == (0, None)


@pytest.mark.parametrize("seed", range(40))
def test_thresholds_undo_any_shrinking_and_tilting_of_the_scores(seed):
    random = np.random.default_rng(seed)
    width = int(random.integers(2, 6))
    logits = random.normal(0, 1.5, (4_000, width)) + random.uniform(-1, 1, width)
    truth = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    original = ClassAnswers(logits.argmax(axis=1), softmax(logits, axis=1))
    point = OperatingPoint(list("abcde")[:width], truth, original, None, 0.25)
    assert point.thresholds_for(original) is None
    scores = softmax(logits * random.uniform(0.1, 0.5) + np.arange(width), axis=1)
    shrunk = ClassAnswers(scores.argmax(axis=1), scores)
    labels = point.thresholds_for(shrunk).labels(scores)
    assert list(point.losses(shrunk, 0.25))
    assert not list(point.losses(ClassAnswers(labels, scores), 0.1))
    np.testing.assert_allclose(np.bincount(labels), np.bincount(original.labels), rtol=0.05)


def claims():
    random = np.random.default_rng(0)
    for people in splits("even"):
        days = random.uniform(30, 365, len(people))
        yield people.assign(o=np.log(days), ill=random.poisson(days / 600 * np.exp(0.4 * people.x0)))


@pytest.mark.slow
def test_a_regressor_keeps_its_mean_answer_or_is_not_handed_back():
    train, holdout = claims()
    model = xgboost.XGBRegressor(objective="count:poisson", max_depth=9, n_jobs=1)
    model.fit(train[INPUTS], train.ill, base_margin=train.o)
    slow = {"name": "slow", "settings": {"max_depth": 2, "learning_rate": 0.11}}
    result = harden(
        model, train, holdout, **MEMBERSHIP, model_options={"offset": "o"}, candidates=[slow], budget=4
    )
    assert {one.name: one.prospect for one in result.summary.candidates}["slow"] == "too-costly"
    answers = result.model.predict(holdout[INPUTS], base_margin=holdout.o)
    assert answers.mean() == pytest.approx(holdout.ill.mean(), rel=0.1)


@pytest.mark.slow
def test_a_quantiles_regressor_is_judged_by_the_pinball_loss():
    model = fitted(
        lightgbm.LGBMRegressor(**LIGHT, objective="quantile", min_child_samples=2, learning_rate=0.5),
        "amount",
    )
    result, inputs, truth = hardened(model, "amount", {"num_leaves": 2, "learning_rate": 0.1})
    assert result.summary.conditions == (
        *decide(result.audit.summary).conditions,
        *basis(result.audit.summary),
    )
    assert -result.summary.last.after.score.value == pytest.approx(
        mean_pinball_loss(truth, result.model.predict(inputs), alpha=0.9)
    )


@pytest.mark.parametrize(
    ("model", "quantile"),
    [
        (Ridge(alpha=0.3), None),
        (QuantileRegressor(quantile=0.2), 0.2),
        (GradientBoostingRegressor(n_estimators=2), None),
        (GradientBoostingRegressor(n_estimators=2, loss="quantile", alpha=0.3), 0.3),
        (HistGradientBoostingRegressor(max_iter=2, loss="quantile", quantile=0.7), 0.7),
        (HistGradientBoostingRegressor(max_iter=2, loss="absolute_error"), 0.5),
        (xgboost.XGBRegressor(max_depth=2, objective="reg:quantileerror", quantile_alpha=0.8), 0.8),
        (lightgbm.LGBMRegressor(**LIGHT, n_estimators=2, objective="l1"), 0.5),
        (lightgbm.LGBMRegressor(**LIGHT, n_estimators=2, objective="quantile", alpha=0.1), 0.1),
        (catboost.CatBoostRegressor(**CAT, loss_function="Quantile:alpha=0.95"), 0.95),
        (catboost.CatBoostRegressor(**CAT), None),
    ],
)
def test_the_quantile_that_a_regressor_aims_at_is_found(model, quantile):
    model = copy.deepcopy(model).fit(splits("amount")[0][INPUTS][:200], np.arange(200.0))
    forms = [model, *([model.get_booster()] if hasattr(model, "get_booster") else [])]
    for form in [*forms, *([model.booster_] if hasattr(model, "booster_") else [])]:
        assert adapt(form).recipe().quantile == pytest.approx(quantile)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(xgboost.Booster, "get_categories"), reason="it takes XGBoost 3.1")
def test_the_spec_of_a_live_booster_with_shifted_scores_proves_it(tmp_path):
    train, holdout = splits("three")
    tables = tmp_path / "train.csv", tmp_path / "holdout.csv"
    for table, file in zip((train, holdout), tables, strict=True):
        table.to_csv(file, index=False)
    params = {"objective": "multi:softmax", "num_class": 3, "max_depth": 9, "nthread": 1}
    model = xgboost.train(params, xgboost.DMatrix(train[INPUTS], train.ill), 30)
    strict = {"settings": {"max_depth": 2, "min_child_weight": 40, "learning_rate": 0.05}}
    harden(model, *tables, **MEMBERSHIP, budget=2, candidates=[strict], out=tmp_path / "out")
    assert "shifted_by" in (tmp_path / "out/audit.yaml").read_text()
    assert attrisk.run(tmp_path / "out/audit.yaml", executor="local").summary.recipes[0].proof == "equal"
