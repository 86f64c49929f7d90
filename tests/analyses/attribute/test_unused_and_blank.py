"""Models that do not use the secret, those that only seem not to, and blanks as a secret."""

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import attrisk
from tests.analyses.attribute.populations import (
    EXPOSURE_LIMIT,
    MEMORISATION,
    WHOLE,
    Population,
    as_function,
    outcome,
)

EVERY_LIMIT = {**EXPOSURE_LIMIT, **MEMORISATION, "max_subgroup_exposure": 0.3, "max_value_advantage": 0.3}


def test_a_model_without_the_secret_has_one_verdict_however_it_is_handed_over():
    people = Population(3_000)
    people.table["s"] = np.where(people.codes(20), people.drawn(people.table.x1 + people.table.y), np.nan)
    model = people.fit(RandomForestClassifier(10, min_samples_leaf=40, random_state=0), without=["s"])
    absent, ignored = (
        people.audit(one, attacks=WHOLE, policy=EVERY_LIMIT) for one in (model, as_function(model))
    )
    assert outcome(absent) == outcome(ignored) == ("none-detected", 0)
    figures = [
        [(one.exposure, one.memorisation, one.imputation) for one in result.findings]
        for result in (absent, ignored)
    ]
    assert figures[0] == figures[1]
    assert absent.findings[0].exposure.high == 0 < absent.findings[0].imputation.low


def test_one_reaction_among_all_records_counts_as_use():
    people = Population(3_000)
    model, only = people.fit(LogisticRegression(), without=["s"]), people.holdout.x0.max()

    def nearly(frame):
        return as_function(model)(frame.assign(x1=frame.x1 + frame.s * (frame.x0 == only)))

    assert people.audit(nearly).findings[0].is_used


def test_a_score_that_holds_the_secret_is_not_cleared_by_its_exposure():
    people = Population(1_000)
    honest, inputs = people.fit(LogisticRegression(), without=["s"]), ["x0", "x1", "x2"]
    imputer = KNeighborsClassifier(1).fit(people.train[inputs], people.train.s)

    def model(frame):
        return 0.8 * honest.predict_proba(frame[inputs]) + 0.2 * imputer.predict_proba(frame[inputs])

    result = people.audit(model, attacks=["imputation", "informed"], policy=EXPOSURE_LIMIT)
    assert outcome(result) == ("memorised", 4)
    assert "let the column into its scores" in result.to_markdown()


@pytest.mark.parametrize(
    ("codes", "recoded", "handed_over", "message"),
    [
        (2, lambda s: s + 1, lambda model: model, "numbered 0, 1"),
        (2, lambda s: s + 1, as_function, "numbered 0, 1"),
        (2, lambda s: s / 100, lambda model: model, "100 times larger"),
        (3, lambda s: s + 1, lambda model: model, "codes of 's' are one lower"),
    ],
)
def test_a_secret_that_was_learnt_under_other_codes_is_refused(codes, recoded, handed_over, message):
    people = Population(1_000)
    table = people.table
    table["s"] = people.codes(codes)
    table["y"] = people.drawn(2 * table.x0 + 3 * (table.s == 0) - 1.5 + (table.s == 2))
    model = handed_over(people.fit(DecisionTreeClassifier(max_depth=3, random_state=0)))
    assert people.audit(model).findings[0].is_used
    table["s"] = recoded(table.s)
    with pytest.raises(attrisk.InputError, match=message):
        people.audit(model)


def with_blanks(share=0.25):
    people = Population(1_000)
    is_blank = people.random.random(2_000) < share
    people.table["s"] = np.where(is_blank, np.nan, people.table.s)
    people.table["y"] = people.drawn(people.table.x0 + 6 * is_blank - 3)
    return people


def test_who_left_it_blank_is_a_further_finding():
    people = with_blanks()
    model = people.fit(HistGradientBoostingClassifier(max_iter=30, max_depth=2))
    result = people.audit(model, {"column": "s", "policy": EXPOSURE_LIMIT})
    main, blank = result.findings
    assert (main.sensitive, main.left_out["train"]) == ("s", people.train.s.isna().sum())
    assert (blank.sensitive, blank.blank_of, blank.records["train"]) == ("s (blank)", "s", 1_000)
    assert (blank.exposure.low > 0.6, result.exit_status) == (True, 3)
    assert "who left “s” blank" in result.to_markdown()


def test_an_input_that_marks_the_blanks_gives_them_away():
    people = with_blanks()
    people.table["asked"] = people.table.s.notna()
    _, blank = people.audit(people.fit(LogisticRegression(), without=["s"])).findings
    assert (blank.linked, blank.exposure.low > 0.6) == (("asked",), True)


def test_blanks_are_no_finding_when_they_are_few_or_the_model_fails_on_them():
    few, many = with_blanks(0.02), with_blanks()
    assert len(few.audit(few.fit(HistGradientBoostingClassifier(max_iter=5))).findings) == 1
    assert len(many.audit(many.fit(LogisticRegression(), many.train.dropna())).findings) == 1


def test_blanks_that_recompute_cannot_take_keep_the_limits_from_being_met():
    def derive(frame):
        return frame.assign(total=frame.s.astype(int) + frame.others)

    people = with_blanks()
    people.table["others"] = people.codes(3)
    people.table["total"] = people.table.s + people.table.others
    entry, policy = {"column": "s", "recompute": derive}, {"max_exposure": 0.9}
    result = people.audit(
        people.fit(HistGradientBoostingClassifier(max_iter=5)), entry, policy=policy, attacks=WHOLE
    )
    (check,) = result.summary.policy.checks
    assert (result.exit_status, "`recompute` fails on a blank" in check.reason) == (4, True), check
    without_blanks = people.fit(LogisticRegression(), people.train.dropna())
    assert people.audit(without_blanks, entry, policy=policy, attacks=WHOLE).exit_status == 0


def test_a_limit_with_no_column_to_attack_is_refused_even_beside_membership():
    people = Population(300)
    settings = {"label": "y", "private": ["y"], "membership": True, "policy": {"max_exposure": 0.1}}
    with pytest.raises(attrisk.InputError, match="the label cannot be inferred"):
        attrisk.audit(people.fit(LogisticRegression()), people.train, holdout=people.holdout, **settings)
