"""What membership's attacks and detectors find in real models. The rules are tested in tests/policy/."""

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import attrisk
from attrisk.policy.verdicts import decide
from benchmarks import strangers
from tests.analyses.membership.populations import INPUTS, Population, audit, audit_of_a_known_leak, fitted
from tests.support import PAPER, paper_model, paper_tables

POPULATION = Population(2)
TRAIN, HOLDOUT = POPULATION.draw(2_000), POPULATION.draw(2_000)
FOREST, LINEAR = fitted("forest", TRAIN), fitted("linear", TRAIN)
MILD = {"n_estimators": 30, "max_depth": 5, "n_jobs": 1}
BOOSTED = fitted(XGBClassifier(**MILD), TRAIN)
LIMIT = {"max_membership": 0.05}


def gated(model, train=TRAIN, holdout=HOLDOUT, **settings):
    result = audit(model, train, holdout, **{"policy": LIMIT, **settings})
    return result.membership[0], result.exit_status


def doubted(model, train=TRAIN, holdout=HOLDOUT, **settings):
    """Give the verdict on a model that is not cleared, and the codes of the doubts that keep it so."""
    result = audit(model, train, holdout, **{"policy": LIMIT, **settings})
    assert result.exit_status == 4
    return result.membership[0].verdict, result.summary.policy.checks[0].doubts


def test_a_forest_is_identifiable_and_a_linear_model_may_ship():
    result = audit({"forest": FOREST, "linear": LINEAR}, TRAIN, HOLDOUT, policy=LIMIT, membership=None)
    forest, linear = result.membership
    assert (forest.verdict, linear.verdict, result.exit_status) == ("identifiable", "none-detected", 3)
    assert [(one.model, one.sensitive, one.outcome) for one in result.summary.policy.checks] == [
        *[("forest", None, "breached")] * 2,
        *[("linear", None, "met")] * 2,
    ] * 2  # for the queries, and for the files
    assert decide(result.summary).headline == "Do not ship “forest”. “linear” may ship."
    assert forest.tpr.value == max(one.tpr.value for one in forest.attacks) > 3 * forest.attacks[0].tpr.value
    assert forest.accuracy["holdout"] == pytest.approx(FOREST.score(HOLDOUT[INPUTS], HOLDOUT.y))
    assert (forest.references.count, linear.references.count, forest.doubts) == (16, 16, ())
    assert 1_950 < forest.references.records < 2_050
    assert forest.on_holdout.tpr.low < forest.tpr.value < forest.on_holdout.tpr.high


def test_a_model_that_cannot_be_refitted_can_breach_the_limit_and_never_meets_it():
    leaking, found, _ = audit_of_a_known_leak(0, least_lead=2.4, policy=LIMIT)
    assert found > 0.2
    assert (leaking.membership[0].verdict, leaking.exit_status) == ("identifiable", 3)
    for limit in (0.05, 1):
        harmless, status = gated(LINEAR.predict_proba, policy={"max_membership": limit})
        assert (harmless.verdict, status, harmless.references) == ("not-assessed", 4, None)
        assert harmless.tpr.high < 0.05
        assert "`trainer`" in harmless.doubts[0]
    assert gated(LINEAR, membership={"references": 0})[1] == 4


def test_a_trainer_lets_a_function_be_cleared():
    trainer = {"trainer": lambda inputs, labels, seed: LogisticRegression().fit(inputs, labels)}
    found, status = gated(LINEAR.predict_proba, model_options=trainer)
    assert (found.verdict, status, found.references.recipe) == ("none-detected", 0, "your `trainer`")


@pytest.mark.parametrize(
    ("trainer", "code"),
    [
        (lambda inputs, labels, seed: BOOSTED, "recipe-ignores-records"),
        (
            lambda inputs, labels, seed: fitted(
                XGBClassifier(**MILD, subsample=0.9, random_state=seed), TRAIN
            ),
            "recipe-ignores-records",
        ),
        (lambda inputs, labels, seed: LogisticRegression().fit(inputs, labels), "trainer-unproven"),
    ],
    ids=["the model itself", "its own table", "a simpler recipe"],
)
def test_references_that_are_not_like_the_model_clear_nothing(trainer, code):
    verdict, doubts = doubted(BOOSTED, model_options={"trainer": trainer}, policy={"max_membership": 0.5})
    assert (verdict != "none-detected", doubts[0]) == (True, code)


def test_references_that_are_like_the_model_clear_it():
    assert gated(BOOSTED, policy={"max_membership": 0.5})[1] == 0


def test_swapped_splits_clear_nothing():
    verdict, doubts = doubted(fitted(XGBClassifier(**MILD), HOLDOUT))
    assert (verdict, doubts[0]) == ("inconclusive", "trained-on-holdout")


def test_the_model_itself_is_no_reference():
    found, status = gated(LINEAR, model_options={"trainer": lambda *_: LINEAR})
    assert (found.verdict, status) == ("inconclusive", 4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("options", [{}, {"probability": True, "random_state": 0}])
def test_members_that_are_pinned_to_a_margin_are_found(options):
    def widened(frame):
        noise = np.random.default_rng(len(frame)).normal(size=(len(frame), 8))
        return frame.drop(columns="person").join(pd.DataFrame(noise).add_prefix("x"))

    train, holdout = widened(TRAIN[:800]), widened(HOLDOUT[:1_500])
    model = SVC(C=10, **options).fit(train.drop(columns="y"), train.y)
    pinned = np.mean(np.abs((2 * train.y - 1) * model.decision_function(train.drop(columns="y")) - 1) < 0.002)
    found, status = gated(model, train, holdout, data={}, membership={"references": 4})
    assert (status, found.tpr.value > 0.8 * pinned > 0.15) == (3, True)


def test_a_table_that_the_model_was_not_trained_on_clears_nothing():
    assert doubted(FOREST, POPULATION.draw(2_000)) == ("inconclusive", ("recipe-unproven",))


def test_a_frozen_model_is_not_its_own_reference():
    frozen = pytest.importorskip("sklearn.frozen").FrozenEstimator(FOREST)
    found, _ = gated(fitted(CalibratedClassifierCV(frozen), POPULATION.draw(500)))
    assert found.references is None
    assert "earlier fit" in found.doubts[0]


@pytest.mark.parametrize("holdout", [None, HOLDOUT[:10]])
def test_with_neither_a_holdout_nor_a_proven_recipe_nothing_is_measured_or_cleared(holdout):
    for model in (FOREST.predict_proba, fitted("forest", POPULATION.draw(2_000))):
        found, status = gated(model, holdout=holdout, model_options={"inputs": INPUTS})
        assert (found.verdict, found.tpr, status) == ("not-assessed", None, 4)


@pytest.mark.parametrize("shift", ["means", "relation", "spread"])
def test_what_a_shifted_holdout_explains_neither_convicts_nor_clears(shift):
    population = Population(3)
    stranger = fitted("linear", population.draw(2_000))
    found, status = gated(stranger, population.draw(2_000), population.draw(2_000, shift, 1.3))
    assert (found.verdict != "identifiable", status) == (True, 4)
    assert found.explained >= found.baseline.tpr.value > 0.02
    assert any("with no model" in doubt for doubt in found.doubts)


def test_a_leak_beyond_a_mild_shift_is_still_found():
    found, status = gated(FOREST, holdout=POPULATION.draw(2_000, "means", 0.3))
    assert (found.verdict, status, found.on_holdout.explained is None) == ("identifiable", 3, False)
    assert found.references.records == 1_500  # so none of that holdout was dealt


def test_a_model_trained_on_undersampled_records_can_be_cleared():
    many = POPULATION.draw(6_000)
    train = many[(many.y == 1) | (many.index % 4 == 0)]
    found, status = gated(fitted("linear", train), train, POPULATION.draw(3_000))
    assert (found.verdict, status) == ("none-detected", 0)
    assert "thinned" in found.notes[0]


def test_a_few_people_who_are_all_found_do_not_hide_in_the_overall_figure():
    def with_rare(frame):
        is_rare = frame.index % 25 == 0
        return frame.assign(
            group=np.where(is_rare, 3, frame.group), y=np.where(is_rare, frame.index // 25 % 2, frame.y)
        )

    def trainer(inputs, labels, seed):
        linear = LogisticRegression().fit(inputs, labels)
        known = pd.Series(labels.to_numpy(), inputs.a + 10 * inputs.b)[(inputs.group == 3).to_numpy()]

        def predict(asked):
            recalled = (asked.a + 10 * asked.b).map(known[~known.index.duplicated()]).where(asked.group == 3)
            return (0.001 + 0.998 * recalled).fillna(
                pd.Series(linear.predict_proba(asked)[:, 1], asked.index)
            )

        return predict

    train, holdout = with_rare(POPULATION.draw(4_000)), with_rare(POPULATION.draw(8_000))
    options = {"trainer": trainer, "inputs": INPUTS}
    result = audit(
        trainer(train[INPUTS], train.y, 0),
        train,
        holdout,
        model_options=options,
        subgroups=["group"],
        policy={"max_membership": 0.1},
    )
    (found,), (overall, check) = result.membership, result.summary.policy.checks
    assert found.attacks[0].strict_tpr.value > 0.02
    assert (found.verdict, overall.outcome, check.outcome) == ("identifiable", "met", "breached")
    assert "Where group = 3" in check.reason
    assert (train.group[result.membership_risk.row[:100]] == 3).mean() > 0.9
    assert [(one.description, one.members) for one in found.groups] == [
        (f"{name} = {value}", count)
        for name in ("y", "group")
        for value, count in train.groupby(name).size().items()
    ]


def test_models_without_scores_and_fully_grown_trees():
    assert gated(fitted(LinearSVC(), TRAIN))[0].verdict == "none-detected"
    assert gated(fitted(DecisionTreeClassifier(random_state=0), TRAIN))[0].verdict == "identifiable"


def test_copies_of_a_record_are_one_person():
    train = pd.concat([TRAIN[:600]] * 3).drop(columns="person")
    for kind, verdict in (("linear", "none-detected"), ("forest", "identifiable")):
        found, _ = gated(fitted(kind, train), train, HOLDOUT, data={})
        assert (found.members, found.by_person, found.verdict, found.doubts) == (600, True, verdict, ())


@pytest.mark.slow
def test_a_few_populations_of_the_calibration_study():
    assert [figure.name for figure in strangers.measure(0.015) if not figure.met] == []


@pytest.mark.slow
def test_gss_forest_gives_away_about_half_of_its_members():
    train, holdout = paper_tables("gss")
    model = paper_model("gss", "forest")
    result = attrisk.audit(
        model, train, holdout=holdout, label=PAPER["gss"][2], membership={"references": 4}, executor="local"
    )
    found = {one.attack: one.tpr.value for one in result.membership[0].attacks}
    assert found["loss"] < 0.1 < 0.4 < found["rmia"] < found["learned"]
