"""Groups, slices, baselines and rankings."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import matthews_corrcoef, roc_auc_score

from attrisk.analyses.attribute.attacks.fitting import choose_guesses
from attrisk.analyses.attribute.counts import Cut
from attrisk.analyses.attribute.findings import auc, surest, top_precision
from attrisk.analyses.attribute.outcomes import risks_of
from attrisk.analyses.attribute.subgroups import exposed_slices
from attrisk.core.metrics import label_rule, mcc
from tests.analyses.attacks.scenes import scene_of
from tests.analyses.attribute.support import EXPOSURE, evidence_of, finding_of, outcomes_of, planted


def groups_of(evidence):
    return {group.description: group for group in finding_of(evidence).scenarios[0].groups}


def test_a_subgroup_stands_beside_its_own_baseline():
    def among_women(at):
        return 0.6 * (at["sex"] == 0)

    def by_sex(at):
        return np.where(at["sex"] == 0, 0.6, 0.3)

    groups = groups_of(planted(20_000, {"csmia": by_sex, "imputation": among_women}, holdout=None))
    women, men = groups["sex = Female"], groups["sex = Male"]
    assert women.excess.low < 0 < women.excess.high
    assert 0.2 < men.excess.low < 0.3 < men.excess.high
    assert 0.2 < women.disparity.low < 0.3 < women.disparity.high
    assert (women.accuracy, women.majority) == pytest.approx((0.8, 0.5), abs=0.02)
    assert groups["town = Bath"].disparity.low < 0 < groups["town = Bath"].disparity.high


def test_an_attack_that_only_repeats_the_label_has_no_exposure_within_one():
    outcomes = outcomes_of(5_000, 0.5, attacks=["lomia"])
    outcomes = replace(outcomes, labels=outcomes.guesses["lomia"].values)
    finding, groups = finding_of(evidence_of(outcomes)), groups_of(evidence_of(outcomes))
    wanted = matthews_corrcoef(outcomes.truth, outcomes.labels)
    assert (finding.label_rule.value, finding.exposure.value) == pytest.approx((wanted, wanted))
    assert groups["income = high"].exposure.value == groups["income = low"].exposure.value == 0
    assert groups["sex = Male"].excess.value == pytest.approx(0)


@pytest.mark.parametrize(
    ("classes", "values", "slack"), [(2, 2, 1e-9), (2, 5, 1e-9), (4, 2, 1e-9), (3, 3, 1e-9), (6, 5, 0.02)]
)
def test_the_label_rule_is_the_best_of_all_rules(classes, values, slack):
    """With too many rules to try, it comes close."""
    random = np.random.default_rng(classes * values)
    rules = np.eye(values)[list(product(range(values), repeat=classes))]
    for _ in range(20):
        population = random.multinomial(2_000, random.dirichlet(np.ones(classes * values)))
        population = population.reshape(classes, values)
        assert mcc(label_rule(population)) == pytest.approx(mcc(population.T @ rules).max(), abs=slack)


def test_the_search_finds_a_slice_of_two_conditions():
    evidence = planted(10_000, lambda at: (at["job"] == 3) & (at["sex"] == 1), holdout=None)
    best = exposed_slices(evidence, EXPOSURE, 0.05, 0)[0]
    assert set(best.description.split(" and ")) == {"job = d", "sex = Male"}
    assert best.exposure.value == 1
    assert best.n == pytest.approx(10_000 / 14 / 2, rel=0.2)


def test_slices_that_win_by_luck_are_not_confirmed():
    """Among 300 levels of noise some look exposed. A margin of 0 lets any that is significant through."""
    confirmed = 0
    for seed in range(20):
        random = np.random.default_rng(seed)
        noise = [Cut(f"c{at}", tuple("abcdefghij"), (random.integers(0, 10, 3_000),)) for at in range(30)]
        confirmed += bool(exposed_slices(replace(planted(3_000, seed=seed), cuts=noise), EXPOSURE, 0, seed))
    assert confirmed <= 2


@pytest.mark.parametrize("values", [2, 4])
def test_auc_equals_scikit_learns_with_ties(values):
    random = np.random.default_rng(0)
    truth = random.integers(0, values, 2_000)
    decisions = np.eye(values)[truth] + random.integers(0, 5, (2_000, values))
    guesses = choose_guesses(decisions, 0, "train", np.arange(2_000))
    wanted = np.mean([roc_auc_score(truth == value, guesses.favouring(value)) for value in range(values)])
    assert auc(guesses, truth) == pytest.approx(wanted)


@pytest.mark.parametrize("values", [2, 3])
def test_accuracy_among_the_surest_is_the_mean_over_random_ways_to_break_ties(values):
    random, rows = np.random.default_rng(0), np.arange(1_000)
    truth, copies = random.integers(values, size=1_000), random.choice([1, 2], 1_000)
    decisions = (np.eye(values)[truth] + random.normal(size=(1_000, values))).round() + 9
    curve = dict(surest(choose_guesses(decisions, 0, "train", rows), truth, copies / 2))
    assert list(curve) == [0.05, 0.1, 0.25, 0.5, 1]  # of 750 people, 2% are too few to show

    halves, lead = rows.repeat(copies), np.diff(np.sort(decisions))[:, -1]
    found = []
    for _ in range(300):
        right = (decisions + random.random(decisions.shape) / 9).argmax(axis=1) == truth
        picked = right[halves[np.argsort(random.random(len(halves)) / 9 - lead[halves])]]
        found.append([picked[: round(share * len(halves))].mean() for share in curve])
    assert list(curve.values()) == pytest.approx(np.mean(found, axis=0), abs=0.005)


@pytest.mark.parametrize("attack", ["imputation", "posterior"])
def test_an_attacker_who_chooses_takes_safe_guesses_before_bold_ones_of_a_rare_value(attack):
    random = np.random.default_rng(0)
    people = pd.DataFrame({"x": random.normal(size=6_000)})
    people["s"] = (random.random(6_000) < np.where(people.x > 0.5, 0.55, 0.02)) * 1
    people["y"] = (random.random(6_000) < 0.3 + 0.3 * people.s) * 1
    scene = scene_of(LogisticRegression().fit(people[["x", "s"]], people.y), people, "y", "s")
    curve = dict(surest(scene.guess(attack), scene.truth, None))
    assert curve[0.1] > 0.95 > curve[1]


def test_top_precision_shares_the_last_places_among_ties():
    rows = np.arange(3_000)
    favour = np.select([rows < 10, rows < 110], [2.0, 1.0], -1.0)
    guesses = choose_guesses(np.column_stack([np.zeros(3_000), favour]), 0, "train", rows)
    truth = (rows < 35).astype(int)
    assert top_precision(guesses, truth, 1) == pytest.approx((10 + 20 * 0.25) / 30)
    assert top_precision(guesses, truth[:1_999], 1) is None


def test_risk_ranks_by_how_many_attacks_are_right():
    outcomes = outcomes_of(500, 0.3)
    table = pd.DataFrame(vars(risks_of(outcomes)))
    wanted = sum(outcomes.guesses[name].values == outcomes.truth for name in EXPOSURE)
    assert table.attacks_right.tolist() == wanted.tolist()
    assert table.sort_values("risk").attacks_right.is_monotonic_increasing
    assert table.risk.between(0, 1).all()
