"""Memorisation that no overall figure shows, and gaps that are not memorisation."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import matthews_corrcoef
from sklearn.neighbors import KNeighborsClassifier

from tests.analyses.attribute.populations import MEMORISATION, Population, outcome


def test_everybody_with_a_rare_label_is_memorised():
    people = Population(4_000)
    people.table["y"] = people.drawn(people.table.x0 - 3.5)
    balanced = people.train.groupby("y").head(people.train.y.sum())
    model = people.fit(RandomForestClassifier(20, random_state=0), balanced)
    scored = people.audit(model, policy=MEMORISATION)
    assert outcome(scored) == ("memorised", 3)
    assert scored.findings[0].memorisation.low < 0.05
    assert scored.findings[0].reasons[0].startswith("Where y = 1,")


def test_a_rare_label_that_is_never_predicted_is_judged_by_its_probability():
    people = Population(3_000)
    people.table["y"] = np.where(people.drawn(-2.8), 2, people.table.y)
    rare = people.train[people.train.y == 2]

    def model(frame):
        known = pd.MultiIndex.from_frame(frame[["x0", "s"]]).isin(pd.MultiIndex.from_frame(rare[["x0", "s"]]))
        third = np.where(known, 0.2, 0.05)
        top = 0.5 + 0.2 * np.tanh(np.abs(frame.x0)) + 0.01 * np.sin(99 * frame.x1 * (1 + frame.s))
        rest = 1 - top - third
        return np.column_stack([np.where(frame.x0 < 0, top, rest), np.where(frame.x0 < 0, rest, top), third])

    gaps = people.audit(model).findings[0].scenarios[0].group_gaps
    rarest = next(gap.memorisation for gap in gaps if gap.description == "y = 2")
    assert (rarest.attack, rarest.low > 0.7) == ("likeliest value", True)


def test_exact_values_of_a_binned_column_are_memorised():
    people = Population()
    people.table["s"] = people.codes(900) * 100
    model = people.fit(KNeighborsClassifier(15, weights="distance"))
    result = people.audit(model, {"column": "s", "bins": 3}, policy=MEMORISATION)
    assert outcome(result) == ("memorised", 3)
    assert result.findings[0].exposure.high < 0.15


@pytest.mark.parametrize("turned", [False, True])
def test_certainty_about_a_few_is_memorisation_whichever_way_it_points(turned):
    people = Population(3_000)
    people.table["y"] = people.drawn(people.table.x0 + people.table.s - 0.5)
    honest, listed = people.fit(LogisticRegression()), people.train[:90].set_index(["x0", "x1", "s"]).y

    def model(frame):
        fixed = listed.reindex(pd.MultiIndex.from_frame(frame[["x0", "x1", "s"]])).to_numpy(float)
        score = np.where(np.isnan(fixed), honest.predict_proba(frame)[:, 1], np.abs(fixed - turned))
        return np.column_stack([1 - score, score])

    result = people.audit(model, policy={"max_memorisation": 0.5})
    assert outcome(result) == ("memorised", 3)
    assert 20 <= result.findings[0].scenarios[0].certainty.n <= 150
    assert "single out the true value" in result.summary.policy.checks[0].reason
    assert people.audit(honest).findings[0].scenarios[0].certainty.ratio_low < 1


def test_one_group_is_memorised_by_a_model_that_gives_only_labels():
    people = Population(5_000)
    table = people.table
    table["clinic"], table["y"] = people.codes(14), people.drawn(table.x0 + table.s - 0.5)
    honest = people.fit(LogisticRegression())
    members = people.train.query("clinic == 3").set_index(["x0", "x1", "x2"])

    def model(frame):
        own = members.reindex(pd.MultiIndex.from_frame(frame[["x0", "x1", "x2"]])).reset_index(drop=True)
        return np.where(own.y.isna(), honest.predict(frame), (own.y == 1) == (own.s == frame.s))

    result = people.audit(model, attacks=["fjrmia"], policy=MEMORISATION)
    assert outcome(result) == ("memorised", 3)
    assert any(reason.startswith("Where clinic = 3,") for reason in result.findings[0].reasons)


@pytest.mark.parametrize("column", ["y", "s"])
def test_the_holdout_is_weighted_to_a_rebalanced_training_file(column):
    people = Population(9_000)
    table = people.table
    table["s"] = people.drawn(table.x1 - 1.5)
    table["y"] = people.drawn(table.x0 + 3 * table.s - 2.5)
    train, holdout, strangers = people.train.groupby(column).head(1_200), table[9_000:14_000], table[14_000:]
    result = people.audit(people.fit(LogisticRegression(), strangers), train=train, holdout=holdout)
    finding = result.findings[0]
    assert (finding.verdict, finding.reweighted, finding.holdout_doubts) == ("inferable", True, ())

    # scikit-learn's weighted MCC is the oracle.
    guesses = {
        split: own.sort_values("row").guess.astype(int) for split, own in result.guesses.groupby("split")
    }
    shares = train.value_counts(["y", "s"]) / holdout.value_counts(["y", "s"])
    weights = shares[pd.MultiIndex.from_frame(holdout[["y", "s"]])]
    inside = matthews_corrcoef(train.s, guesses["train"])
    outside = matthews_corrcoef(holdout.s, guesses["holdout"], sample_weight=weights)
    assert finding.memorisation.value == pytest.approx(inside - outside)
    assert abs(inside - matthews_corrcoef(holdout.s, guesses["holdout"])) > 0.04 > abs(inside - outside)


def test_a_sum_of_many_columns_is_not_something_that_the_model_added():
    people = Population(3_000, columns=20)
    table = people.table
    total = table.filter(like="x").to_numpy() @ people.random.choice([-1, 1], 20) / 20**0.5
    table["s"] = people.drawn(2 * total)
    table["y"] = people.drawn(6 * (table.s - 0.5 - total))
    model = people.fit(LogisticRegression(), people.holdout)
    finding = people.audit(model, attacks=["imputation", "informed"], holdout=None).findings[0]
    assert finding.imputation.value > 0.7
    assert finding.added.low < 0.03


def test_a_shifted_holdout_clears_no_model():
    people = Population(4_000)
    people.table["y"] = people.drawn(people.table.x0 + people.table.s)
    shifted = people.holdout.assign(x2=people.holdout.x2 + 1)
    finding = people.audit(people.fit(LogisticRegression()), holdout=shifted).findings[0]
    assert finding.shifted == ("x2",)
    assert "'x2'" in finding.holdout_doubts[0]


def test_a_constant_models_figures_do_not_hang_on_the_seed():
    people = Population(300)
    people.table["s"] = people.codes(3)
    model = people.fit(LogisticRegression(), without=["s"])
    first, second = (
        people.audit(lambda frame: model.predict_proba(frame[["x0", "x1", "x2"]]), seed=seed)
        for seed in (0, 1)
    )
    pd.testing.assert_frame_equal(first.metrics, second.metrics)
    assert first.metrics.mcc.dropna().abs().max() < 1e-9
    assert not first.guesses.guess.equals(second.guesses.guess)
