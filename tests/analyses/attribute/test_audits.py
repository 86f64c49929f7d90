"""Verdicts of whole audits, on real models."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import matthews_corrcoef
from sklearn.tree import DecisionTreeClassifier

import attrisk
from attrisk.core.errors import ExitStatus
from benchmarks import calibration
from tests.support import PAPER, fit_pipeline, paper_model, paper_tables

POLICY = {"max_exposure": 0.3}


def audit_paper(name, model, train, holdout, **settings):
    label, secret = PAPER[name][2:]
    options = {"label": label, "sensitive": secret, "holdout": holdout, "executor": "local"}
    return attrisk.audit(model, train, **options, **settings)


def audit(model, train, holdout=None, **settings):
    return attrisk.audit(
        model, train, label="y", sensitive="s", holdout=holdout, executor="local", **settings
    )


def noise(n, seed=0, prior=(0.5, 0.5)):
    """People whose label follows x, and whose secret is independent of everything."""
    random = np.random.default_rng(seed)
    x = random.integers(0, 2, n)
    town = random.choice(3, n, p=(0.05, 0.45, 0.5))
    return pd.DataFrame(
        {"x": x, "town": town, "s": random.choice(len(prior), n, p=prior), "y": x ^ (random.random(n) < 0.2)}
    )


def fit(estimator, people):
    return estimator.fit(people.drop(columns="y"), people.y)


@pytest.mark.parametrize(
    ("name", "model", "attacks", "verdict"),
    [
        ("gss", "forest", None, "memorised"),
        ("adult", "forest", ["csmia"], "memorised"),
        ("adult", "boosted", None, "inferable"),
    ],
)
@pytest.mark.slow
def test_forests_memorise_and_a_boosted_model_does_not(name, model, attacks, verdict):
    settings = {"attacks": attacks, "policy": {"max_memorisation": 0.12}}
    result = audit_paper(name, paper_model(name, model), *paper_tables(name), **settings)
    assert result.findings[0].verdict == verdict
    assert result.exit_status == (ExitStatus.BREACHED if verdict == "memorised" else ExitStatus.DONE)


@pytest.mark.slow
def test_references_confirm_what_the_holdout_hints_at_in_a_rare_label():
    def gap(**settings):
        result = audit_paper("gss", paper_model("gss", "boosted"), *paper_tables("gss"), **settings)
        gaps = result.findings[0].scenarios[0].group_gaps
        return result, next(one.memorisation for one in gaps if one.group == "nottoohappy")

    (_, by_holdout), (result, paired) = gap(), gap(policy={"max_memorisation": 0.12})
    assert 0 < by_holdout.low < 0.12 < paired.low < paired.value < by_holdout.high
    assert (result.exit_status, result.findings[0].memorisation.high < 0.12) == (ExitStatus.BREACHED, True)


@pytest.mark.slow
def test_adult_with_its_secret_shuffled_is_none_detected():
    random = np.random.default_rng(0)
    train, holdout = (
        table.assign(marital=random.permutation(table.marital)) for table in paper_tables("adult")
    )
    model = fit_pipeline(HistGradientBoostingClassifier(random_state=0), train, "income")
    result = audit_paper("adult", model, train, holdout, subgroups=["sex", "race"], policy=POLICY)
    assert (result.findings[0].verdict, result.exit_status) == ("none-detected", ExitStatus.DONE)


def test_a_few_dozen_leak_free_records_are_inconclusive():
    people = noise(36)
    result = audit(fit(LogisticRegression(), people), people, noise(36, 1), policy=POLICY)
    assert (result.findings[0].verdict, result.exit_status) == ("inconclusive", ExitStatus.UNDECIDED)
    assert result.findings[0].more_records > 1_000


def test_leaving_attacks_out_clears_nothing():
    people = noise(6_000)
    result = audit(fit(LogisticRegression(), people), people, attacks=["csmia"], policy=POLICY)
    assert result.findings[0].exposure.abs_bound < 0.1
    assert (result.findings[0].verdict, result.exit_status) == ("not-assessed", ExitStatus.UNDECIDED)


def test_a_model_that_has_the_secret_backwards_is_not_cleared():
    people = noise(6_000)
    people["y"] = np.where(people.index % 3, people.x, people.s)
    backwards = fit(LogisticRegression(), people.assign(s=1 - people.s))
    result = audit(backwards, people, policy={"max_exposure": 0.15})
    assert result.metrics.query("attack == 'csmia' and group_by == ''").mcc.item() < -0.2
    assert result.findings[0].verdict != "none-detected"
    assert result.exit_status != ExitStatus.DONE


def test_a_fully_exposed_1_percent_value_is_not_cleared():
    people = noise(6_000, prior=(0.495, 0.495, 0.01))
    people["y"] = np.where(people.s == 2, 2, people.y)
    result = audit(fit(DecisionTreeClassifier(max_depth=3), people), people, policy=POLICY)
    finding = result.findings[0]
    assert finding.exposure.high < 0.3
    assert (finding.verdict, finding.hot_spots[0].name) == ("inferable", "2")
    assert result.exit_status == ExitStatus.UNDECIDED


@pytest.mark.parametrize("subgroups", [["town"], []])
def test_a_fully_exposed_5_percent_subgroup_is_not_cleared(subgroups):
    people = noise(6_000)
    people["y"] = np.where(people.town == 0, people.s, people.y)
    model = fit(DecisionTreeClassifier(min_samples_leaf=20), people)
    result = audit(model, people, subgroups=subgroups, policy=POLICY)
    finding = result.findings[0]
    assert finding.exposure.high < 0.3
    assert (finding.verdict, finding.hot_spots[0].name) == ("inferable", "town = 0")
    assert result.exit_status == ExitStatus.UNDECIDED


@pytest.mark.parametrize(
    ("kind", "with_label"), [("through the label", True), ("only together with x", False)]
)
def test_the_calibration_studys_populations_leak_as_much_as_it_says(kind, with_label):
    random = np.random.default_rng(1_000)
    population = calibration.population(kind, random)
    people = population.sample(200_000, random)
    posterior = people.groupby(["a", "b", "c", "y"]).s.transform("mean")
    best = max(np.corrcoef(people.s, posterior > cut)[0, 1] for cut in np.sort(posterior.unique())[:-1])
    assert best == pytest.approx(calibration.BAYES_MCC, abs=0.01)
    assert (abs(matthews_corrcoef(people.s, people.y)) > 0.01) == with_label
