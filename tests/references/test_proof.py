"""The proof of a recipe: honest trainings pass, and a hidden step clears nothing."""

import dataclasses

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy.special import expit
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

import attrisk
from attrisk.core.errors import InputError
from attrisk.references.likeness import Signals
from tests.references.trainings import HIDDEN, HONEST, draw, population

PEOPLE = population(np.random.default_rng(0), 2_000, "even", 5)
TRAIN, HOLDOUT = PEOPLE[:1_000], PEOPLE[1_000:].reset_index(drop=True)
INPUTS = [f"x{place}" for place in range(5)]
FOREST = RandomForestClassifier(10, random_state=0)
LIGHT = {"n_estimators": 20, "verbose": -1, "n_jobs": 1}
CAT = {"iterations": 20, "verbose": False, "thread_count": 1, "allow_writing_files": False}


def audit(model, train=TRAIN, holdout=HOLDOUT, policy=None, **options):
    """Audit under a limit on memorisation that only a doubt can keep from being met."""
    settings = {"sensitive": "x0", "policy": policy or {"max_memorisation": 1}, "executor": "local"}
    return attrisk.audit(
        model, train, holdout=holdout, label="y", model_options=options, release="service", **settings
    )


def codes(result):
    return {code for check in result.summary.policy.checks for code in check.doubts}


@pytest.mark.parametrize(
    ("way", "learner", "task", "proof"),
    [
        ("as it says", "histogram boosting", "three", "equal"),
        ("on nine tenths", "forest", "rare", "alike"),
        ("on nine tenths", "linear", "amount", "alike"),
        ("stopped early", "LightGBM booster", "even", "alike"),
        ("with a `weight`", "XGBoost booster", "count", "equal"),
        ("with an `offset`", "LightGBM booster", "count", "equal"),
    ],
)
def test_an_honest_training_is_proven(way, learner, task, proof):
    (found,) = draw(1, HONEST, way=way, learner=learner, task=task, records=800).audit().summary.recipes
    assert (found.proof, found.copies) == (proof, {"equal": 1, "alike": 5}[proof])


@pytest.mark.parametrize(
    ("way", "learner", "task"),
    [
        ("class weights", "linear", "three"),
        ("random weights", "histogram boosting", "even"),
        ("an offset", "XGBoost", "count"),
        ("a schedule", "LightGBM booster", "even"),
        ("a custom objective", "XGBoost booster", "rare"),
        ("a transformed label", "forest", "amount"),
    ],
)
def test_a_hidden_step_clears_nothing_and_the_doubt_names_what_would_prove_it(way, learner, task):
    training = draw(1, HIDDEN, way=way, learner=learner, task=task, records=800)
    result = training.audit(membership={"references": 4}, policy={"max_membership": 1})
    assert (result.exit_status, result.summary.recipes[0].proof) == (4, "none")
    assert result.summary.policy.checks[0].doubts[0] == "recipe-unproven"
    assert result.membership[0].verdict != "none-detected"
    for text in (result.membership[0].doubts[0], result.to_markdown(), result.to_html()):
        assert all(word in text for word in ("weight", "offset", "trainer", "unlike copies"))


def test_an_unproven_recipe_hides_no_breach_and_blocks_no_limit_that_does_not_rest_on_it():
    model = xgboost.XGBClassifier(n_jobs=1).fit(TRAIN[INPUTS], TRAIN.y, sample_weight=TRAIN.w * 5)
    result = audit(model, policy={"max_memorisation": 1, "max_membership": 0.02})
    assert result.summary.recipes[0].proof == "none"
    outcomes = {check.limit: check.outcome for check in result.summary.policy.checks}
    assert (outcomes["max_memorisation"], outcomes["max_membership"]) == ("met", "breached")
    assert "attrisk harden" not in result.to_markdown()  # which would stop at once


@pytest.mark.parametrize("balancing", ["mean", "commonest"])
def test_weights_that_balance_the_classes_are_found(balancing):
    train = TRAIN.assign(y=TRAIN.y * (TRAIN.index % 4 == 0))
    weights = compute_sample_weight("balanced", train.y)
    weights /= weights.min() if balancing == "commonest" else 1
    model = xgboost.XGBClassifier(n_estimators=10, n_jobs=1).fit(
        train[INPUTS], train.y, sample_weight=weights
    )
    (found,) = audit(model, train, HOLDOUT.assign(y=HOLDOUT.y * (HOLDOUT.index % 4 == 0))).summary.recipes
    assert (found.proof, found.balancing) == ("equal", balancing)


@pytest.mark.parametrize(
    ("model", "keyword"),
    [
        (FOREST, "sample_weight"),
        (make_pipeline(StandardScaler(), LogisticRegression()), "logisticregression__sample_weight"),
        (lightgbm.LGBMClassifier(**LIGHT), "sample_weight"),
        (catboost.CatBoostClassifier(**CAT), "sample_weight"),
    ],
)
def test_a_weight_is_needed_only_in_the_training_split(model, keyword):
    model = clone(model).fit(TRAIN[INPUTS], TRAIN.y, **{keyword: TRAIN.w})
    result = audit(model, holdout=HOLDOUT.drop(columns="w"), policy={"max_membership": 1}, weight="w")
    assert (result.summary.recipes[0].proof, result.exit_status) == ("equal", 0)


@pytest.mark.parametrize(
    ("model", "keyword", "served"),
    [
        (
            xgboost.XGBClassifier(n_estimators=9, n_jobs=1),
            "base_margin",
            lambda model, rows: model.predict_proba(rows[INPUTS], base_margin=rows.o)[:, 1],
        ),
        (
            make_pipeline(StandardScaler(), lightgbm.LGBMClassifier(**LIGHT)),
            "lgbmclassifier__init_score",
            lambda model, rows: expit(model.predict(rows[INPUTS], raw_score=True) + rows.o),
        ),
        (
            catboost.CatBoostClassifier(**CAT),
            "baseline",
            lambda model, rows: model.predict_proba(catboost.Pool(rows[INPUTS], baseline=rows.o))[:, 1],
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_a_model_with_an_offset_is_asked_as_it_is_served_and_refitted_with_it(model, keyword, served):
    model = clone(model).fit(TRAIN[INPUTS], TRAIN.y, **{keyword: TRAIN.o.to_numpy()})
    result = audit(model, TRAIN.assign(saved=served(model, TRAIN)), offset="o", saved_answers="saved")
    assert (result.summary.feeds[0].proof, result.summary.recipes[0].proof) == ("saved-answers", "equal")
    low, high = (served(model, TRAIN.assign(x0=value)) for value in (0.0, 1.0))
    guesses = result.guesses.query("attack == 'csmia' and split == 'train'").sort_values("row").guess
    is_untied = np.abs(high - low) > 1e-5
    expected = np.where(TRAIN.y == 1, high > low, high < low)
    np.testing.assert_array_equal(guesses.astype(float).to_numpy()[is_untied], expected[is_untied])


def test_an_offset_may_be_an_input_too():
    model = xgboost.XGBClassifier(n_estimators=9, n_jobs=1).fit(TRAIN[INPUTS], TRAIN.y, base_margin=TRAIN.x1)
    assert audit(model, offset="x1").summary.recipes[0].proof == "equal"


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        ({}, {"weight": "ww"}, r"models.model.weight: no column 'ww'.*Did you mean 'w'"),
        ({"w": -1.0}, {"weight": "w"}, "must be 0 or more"),
        ({"w": "heavy"}, {"weight": "w"}, "must hold a finite number"),
        ({"o": TRAIN.o.where(TRAIN.index > 0)}, {"offset": "o"}, "must hold a finite number"),
        ({}, {"offset": "o"}, "`offset` is for XGBoost"),
        ({}, {"settings": {"max_dept": 3}}, "settings: .*Did you mean 'max_depth'"),
        ({}, {"settings": {"a": 1}, "trainer": lambda X, y, seed: None}, "`trainer` takes no settings"),
    ],
)
def test_keys_that_cannot_be_meant_are_refused(change, options, words):
    with pytest.raises(InputError, match=words):
        audit(clone(FOREST).fit(TRAIN[INPUTS], TRAIN.y), TRAIN.assign(**change), **options)


def test_settings_prove_a_file_that_does_not_keep_its_own(tmp_path):
    settings = {"subsample": 0.3, "colsample_bytree": 0.3}
    model = xgboost.XGBClassifier(n_estimators=30, n_jobs=1, **settings).fit(TRAIN[INPUTS], TRAIN.y)
    model.save_model(tmp_path / "m.json")
    assert audit(tmp_path / "m.json").summary.recipes[0].proof == "none"
    assert audit(tmp_path / "m.json", settings=settings).summary.recipes[0].proof != "none"


def test_a_trainer_gets_the_whole_rows_of_the_people_that_it_is_given():
    train, seen = TRAIN.assign(note=TRAIN.x1.map("ward {}".format)), []

    def fit(X, y, seed, *, settings, records):
        seen.append((X, y, settings, records))
        return clone(FOREST).fit(X, y, sample_weight=records.w)

    model = clone(FOREST).fit(TRAIN[INPUTS], TRAIN.y, sample_weight=TRAIN.w)
    assert audit(model, train, trainer=fit).summary.recipes[0].proof == "equal"
    pd.testing.assert_frame_equal(seen[0][3][list(train.drop(columns="note"))], train.drop(columns="note"))
    for inputs, labels, settings, records in seen:
        assert (settings, records.y.tolist()) == ({}, labels.tolist())
        pd.testing.assert_frame_equal(records[INPUTS], inputs)


def test_harden_is_advised_where_the_proof_was_only_not_tried():
    model = RandomForestClassifier(10, random_state=0).fit(TRAIN[INPUTS], TRAIN.y)
    limits = {"sensitive": "x0", "policy": {"max_memorisation": 0.1}, "membership": {"references": 0}}
    result = attrisk.audit(model, TRAIN, holdout=HOLDOUT, label="y", executor="local", **limits)
    assert (result.exit_status, result.summary.recipes[0].proof) == (3, "none")
    assert "attrisk harden" in result.to_markdown()


def test_a_booster_with_an_offset_is_not_advised_a_lower_learning_rate():
    model = xgboost.XGBClassifier(n_jobs=1).fit(TRAIN[INPUTS], TRAIN.y, base_margin=TRAIN.o)
    advice = (
        audit(model, policy={"max_membership": 0.02}, offset="o").summary.rulings[-2].remedies[0].sentence
    )
    assert ("max_depth" in advice, "learning_rate" in advice) == (True, False)


def test_records_that_had_no_weight_cannot_water_down_a_leak():
    train = TRAIN.assign(w=np.arange(len(TRAIN)) % 2)
    result = audit(LogisticRegression().fit(train[INPUTS], train.y, sample_weight=train.w), train, weight="w")
    assert (result.exit_status, codes(result)) == (4, {"weightless-records"})
    assert "The weight is 0 for 50% of the training records" in result.to_markdown()


def test_a_trainers_error_is_placed_in_its_own_code_and_not_in_the_library_that_raised_it():
    def fit(X, y, seed, records):
        return records["private note"]

    place = rf"KeyError at test_proof.py:{fit.__code__.co_firstlineno + 1}\)"
    with pytest.raises(InputError, match=place) as raised:
        audit(clone(FOREST).fit(TRAIN[INPUTS], TRAIN.y), trainer=fit)
    assert "private" not in str(raised.value)


BOTH = {
    "with a hidden step too": (lambda model: model, {"sample_weight": PEOPLE.w}, "trained-on-holdout"),
    "with none": (lambda model: model.predict_proba, {}, "holdout-too-easy"),
    "with only labels": (lambda model: model.predict, {}, "holdout-too-easy"),
}


@pytest.mark.parametrize("case", BOTH)
def test_a_holdout_that_was_trained_on_keeps_memorisation_from_being_met(case):
    given, weights, code = BOTH[case]
    result = audit(given(clone(FOREST).fit(PEOPLE[INPUTS], PEOPLE.y, **weights)))
    assert (result.exit_status, codes(result), result.findings[0].verdict != "none-detected") == (
        4,
        {code},
        True,
    )
    honest = clone(FOREST).fit(TRAIN[INPUTS], TRAIN.y, **{name: one[:1_000] for name, one in weights.items()})
    assert audit(given(honest)).exit_status == 0


def test_half_of_a_holdout_that_was_trained_on_is_found():
    assert codes(audit(clone(FOREST).fit(PEOPLE[INPUTS][:1_500], PEOPLE.y[:1_500]))) == {"trained-on-holdout"}


def test_a_model_that_knows_the_true_rule_is_not_said_to_know_the_holdout():
    def rule(rows):
        return (rows.x1 * rows.x2 + rows.x3 - rows.x4 + rows.x0 > 0.4).astype(int)

    assert audit(rule, TRAIN.assign(y=rule), HOLDOUT.assign(y=rule), inputs=INPUTS).exit_status == 0


def test_no_model_is_refitted_for_limits_that_do_not_rest_on_the_holdout():
    def fit(X, y, seed):
        raise AssertionError

    model = clone(FOREST).fit(TRAIN[INPUTS], TRAIN.y)
    assert audit(model, policy={"max_exposure": 1}, trainer=fit).summary.recipes == ()


@pytest.mark.parametrize("seed", range(20))
def test_one_more_draw_of_the_copies_noise_is_alike_and_a_shift_of_one_label_is_not(seed):
    random = np.random.default_rng(seed)
    count, noise = int(random.integers(600, 3_000)), random.uniform(0.01, 0.1)
    labels, is_member = (random.random(count) < 0.25).astype(int), random.random(count) < 0.6
    answers = random.uniform(0.3, 0.7, (count, 1)) + random.normal(0, noise, (count, 6))
    had = is_member[:, None] & (random.integers(1, 11, (count, 1)) != np.arange(5))
    signals = Signals(answers[:, 0], answers[:, 1:], had, is_member, labels, None, labels >= 0)
    assert (signals.likeness().unlike, signals.likeness().knows_holdout) == (None, False)
    assert dataclasses.replace(signals, own=signals.own + 1.5 * noise * labels).likeness().unlike


@pytest.mark.parametrize("model", [LogisticRegression(), xgboost.XGBClassifier(n_estimators=9, n_jobs=1)])
def test_records_without_the_secret_join_the_copies_only_if_the_model_can_take_them(model):
    train, holdout = (one.assign(x0=one.x0.where(one.index % 5 > 0)) for one in (TRAIN, HOLDOUT))
    learnt = train.dropna() if isinstance(model, LogisticRegression) else train
    assert audit(model.fit(learnt[INPUTS], learnt.y), train, holdout).summary.recipes[0].proof == "equal"
