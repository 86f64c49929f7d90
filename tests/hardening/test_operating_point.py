"""A hardened classifier flags about as many people as the original, and finds as many of each class."""

import subprocess
import sys

import catboost
import joblib
import lightgbm
import numpy as np
import pytest
from scipy.special import softmax
from sklearn.base import clone
from sklearn.calibration import calibration_curve
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import precision_score, recall_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import attrisk
from attrisk.hardening.operating_point import OperatingPoint
from attrisk.models.answers import ClassAnswers
from tests.hardening.support import CAT, LIGHT, MEMBERSHIP, harden
from tests.references.trainings import population

INPUTS = [f"x{place}" for place in range(5)]
FOREST = make_pipeline(StandardScaler(), RandomForestClassifier(12, random_state=0))


def splits(task):
    people = population(np.random.default_rng(1), 3_400, task, 5).rename(columns={"y": "ill"})
    return people[:1_600], people[1_600:].reset_index(drop=True)


def hardened(model, task, settings, **more):
    train, holdout = splits(task)
    result = harden(
        model, train, holdout, **MEMBERSHIP, budget=2, candidates=[{"settings": settings}], **more
    )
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
        **MEMBERSHIP,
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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "task", "settings"),
    [
        (
            catboost.CatBoostClassifier(**CAT | {"iterations": 60}),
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
    assert list(point.losses(shrunk))
    assert not list(point.losses(ClassAnswers(labels, scores), 0.1))
    np.testing.assert_allclose(np.bincount(labels), np.bincount(original.labels), rtol=0.05)
