"""`harden` fits candidates as the original was really trained, or hands back nothing."""

import json

import joblib
import numpy as np
import pandas as pd
import pytest
import xgboost
import yaml
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import attrisk
from attrisk.core.errors import InputError
from attrisk.hardening import run
from tests.hardening.support import SERVED, harden
from tests.references.trainings import population
from tests.support import status_of

PEOPLE = population(np.random.default_rng(3), 2_600, "even", 5).rename(columns={"y": "ill"})
PEOPLE["w"] *= 1 + PEOPLE.ill
TRAIN, HOLDOUT = PEOPLE[:1_400], PEOPLE[1_400:].reset_index(drop=True)
INPUTS = [f"x{place}" for place in range(5)]
FOREST = RandomForestClassifier(25, min_samples_leaf=1, random_state=0)
WEIGHTED = clone(FOREST).fit(TRAIN[INPUTS], TRAIN.ill, sample_weight=TRAIN.w)
LARGE_LEAVES = [{"settings": {"min_samples_leaf": 150}}]


def hardened(model, holdout=HOLDOUT, candidates=LARGE_LEAVES, out=None, **options):
    return harden(
        model, TRAIN, holdout, **SERVED, budget=2, candidates=candidates, model_options=options, out=out
    )


def assert_is_weighted(result):
    own = clone(FOREST).set_params(min_samples_leaf=int(result.summary.last.candidate.rpartition("=")[2]))
    own.fit(TRAIN[INPUTS], TRAIN.ill, sample_weight=TRAIN.w)
    assert result.exit_status == 0
    np.testing.assert_allclose(*(one.predict_proba(HOLDOUT[INPUTS]) for one in (result.model, own)))


@pytest.fixture
def no_search(monkeypatch):
    monkeypatch.setattr(run, "find_shortlist", None)


@pytest.mark.usefixtures("no_search")
def test_an_unproven_recipe_hands_back_nothing_and_names_what_would_prove_it(tmp_path):
    result = hardened(WEIGHTED, out=tmp_path)
    assert (result.model, result.exit_status in (3, 4), list(tmp_path.glob("model*"))) == (None, True, [])
    for text in (repr(result), (tmp_path / "report.html").read_text()):
        assert all(word in text for word in ("not proven", "weight", "offset", "trainer"))


@pytest.mark.usefixtures("no_search")
def test_a_search_that_cannot_succeed_is_not_started():
    result = harden(WEIGHTED, TRAIN, HOLDOUT, policy={"max_membership": 0.01}, model_options={"weight": "w"})
    assert (result.model, result.exit_status in (3, 4)) == (None, True)
    assert pd.Series(result.summary.obstacles).str.contains("No model can meet .* Chance alone").any()


def test_a_weight_is_kept_in_the_new_model_and_in_its_usefulness():
    result = hardened(WEIGHTED, weight="w")
    assert_is_weighted(result)
    auc = roc_auc_score(
        HOLDOUT.ill, result.model.predict_proba(HOLDOUT[INPUTS])[:, 1], sample_weight=HOLDOUT.w
    )
    assert result.summary.last.after.score.value == pytest.approx(auc)
    assert "gives the same answers" in result.to_html()


def test_an_offset_is_kept_in_the_new_model_and_in_its_usefulness():
    people = population(np.random.default_rng(0), 2_600, "count", 5)
    train, holdout = people[:1_400], people[1_400:]
    model = xgboost.XGBRegressor(objective="count:poisson", n_estimators=40, learning_rate=0.8, n_jobs=1)
    model.fit(train[INPUTS], train.y, base_margin=train.o)
    listed = [{"settings": {"max_depth": 1}}]
    result = harden(
        model,
        train,
        holdout,
        label="y",
        **SERVED,
        budget=2,
        candidates=listed,
        model_options={"offset": "o"},
    )
    scope = {"model": clone(model)}
    exec("\n".join(result.summary.code), scope)
    own = scope["model"].fit(train[INPUTS], train.y, base_margin=train.o)
    ours, theirs = (one.predict(holdout[INPUTS], base_margin=holdout.o) for one in (result.model, own))
    np.testing.assert_allclose(ours, theirs)
    assert -result.summary.last.after.score.value == pytest.approx(root_mean_squared_error(holdout.y, ours))


def to_the_pipeline(X, y, seed, records, settings):
    model = make_pipeline(StandardScaler(), clone(FOREST)).set_params(**settings)
    return model.fit(X, y, randomforestclassifier__sample_weight=records.w)


def to_the_last_step(X, y, seed, records, settings):
    model = make_pipeline(StandardScaler(), clone(FOREST).set_params(**settings))
    return model.fit(X, y, randomforestclassifier__sample_weight=records.w)


def behind_a_function(X, y, seed, records, settings):
    return to_the_last_step(X, y, seed, records, settings).predict_proba


@pytest.mark.parametrize("trainer", [to_the_pipeline, to_the_last_step, behind_a_function])
def test_a_trainer_with_settings_fits_every_candidate(trainer):
    model = trainer(TRAIN[INPUTS], TRAIN.ill, 0, TRAIN, {})
    result = hardened(model, trainer=trainer)
    leaf = int(result.summary.last.candidate.rpartition("=")[2])
    own = behind_a_function(TRAIN[INPUTS], TRAIN.ill, 0, TRAIN, {"min_samples_leaf": leaf})
    np.testing.assert_allclose(
        getattr(result.model, "predict_proba", result.model)(HOLDOUT[INPUTS]), own(HOLDOUT[INPUTS])
    )
    has_ladder = any(one.rung for one in result.summary.candidates)
    assert has_ladder == (trainer is not behind_a_function)


@pytest.mark.parametrize(
    ("trainer", "words"),
    [
        (
            lambda X, y, seed, records: clone(FOREST).fit(X, y, sample_weight=records.w),
            "parameter `settings`",
        ),
        (
            lambda X, y, seed, records, settings: clone(FOREST).fit(X, y, sample_weight=records.w),
            "must set them on the model",
        ),
    ],
)
def test_no_setting_is_changed_behind_the_back_of_a_trainer(trainer, words):
    result = hardened(WEIGHTED, candidates=[], trainer=trainer)
    assert (result.model, bool(result.exit_status), words in " ".join(result.summary.obstacles)) == (
        None,
        True,
        True,
    )


@pytest.mark.slow
def test_the_written_spec_gives_the_trainer_the_new_settings(tmp_path):
    (tmp_path / "own_training.py").write_text(
        "from sklearn.ensemble import RandomForestClassifier\n"
        "def fit(X, y, seed, records, settings):\n"
        "    model = RandomForestClassifier(25, min_samples_leaf=1, random_state=0).set_params(**settings)\n"
        "    return model.fit(X, y, sample_weight=records.w)\n"
    )
    TRAIN.to_csv(tmp_path / "train.csv", index=False)
    HOLDOUT.to_csv(tmp_path / "holdout.csv", index=False)
    joblib.dump(WEIGHTED, tmp_path / "forest.joblib")
    spec = {
        "data": {"train": "train.csv", "holdout": "holdout.csv", "label": "ill"},
        "models": {"forest": {"path": "forest.joblib", "trainer": "own_training:fit"}},
        "trust_pickle": True,
        **SERVED,
    }
    (tmp_path / "audit.yaml").write_text(yaml.safe_dump(spec))
    assert status_of("harden", tmp_path / "audit.yaml", "--out", tmp_path / "out", "--executor", "local") == 0
    again = attrisk.run(tmp_path / "out/audit.yaml", executor="local")
    assert (again.exit_status, again.summary.recipes[0].proof) == (0, "equal")
    assert json.loads((tmp_path / "out/harden.json").read_text())["recipe"]["proof"] == "equal"


def test_a_monotone_constraint_that_a_file_has_lost_is_never_dropped_in_silence(tmp_path):
    settings = {"monotone_constraints": "(0,0,0,0,1)"}
    people = PEOPLE.assign(ill=(PEOPLE.ill | (PEOPLE.x4 + PEOPLE.o > 1)).astype(int))
    train, holdout = people[:1_400], people[1_400:]
    xgboost.XGBClassifier(n_jobs=1, **settings).fit(train[INPUTS], train.ill).save_model(tmp_path / "m.json")
    try:
        assert harden(tmp_path / "m.json", train, holdout, **SERVED, budget=2).model is None
    except InputError as error:
        assert "monotone in 'x4'" in str(error)  # noqa: PT017
    result = harden(
        tmp_path / "m.json", train, holdout, **SERVED, budget=3, model_options={"settings": settings}
    )
    grid = pd.concat([holdout[INPUTS][:50].assign(x4=value) for value in np.linspace(-2, 2, 30)])
    assert np.diff(result.model.inplace_predict(grid).reshape(30, 50), axis=0).min() >= 0


def test_weights_that_only_stricter_trees_would_heed_are_not_dropped_in_silence():
    model = ExtraTreesClassifier(20, random_state=0).fit(
        TRAIN[INPUTS], TRAIN.ill, sample_weight=1 + 4 * TRAIN.ill
    )
    with pytest.raises(InputError, match=r"weighted records.*`weight`"):
        hardened(model)
