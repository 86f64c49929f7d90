"""Verdicts and the gate, on guesses with a planted MCC."""

from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError

from attrisk.core.errors import ExitStatus
from attrisk.policy.gate import worst_outcome
from attrisk.policy.verdicts import policy_result
from attrisk.spec.policy import PolicySpec
from tests.analyses.attribute.support import (
    ATTACKS,
    EXPOSURE,
    codebook_of,
    evidence_of,
    finding_of,
    outcomes_of,
    planted,
)
from tests.policy.support import codes, ruling_of, ruling_on

N = 12_000
EVERY_LIMIT = ("max_exposure", "max_memorisation", "max_subgroup_exposure", "max_value_advantage")


def gate(finding, **limits):
    return worst_outcome(ruling_on(finding, **limits).checks)


def blocking(finding, **limit):
    """The codes of the doubts that leave one limit undecided."""
    (check,) = ruling_on(finding, **limit).checks
    assert check.outcome == "undecided"
    return check.doubts


def each_limit(finding, limit=0.3):
    return {gate(finding, **{name: limit}) for name in EVERY_LIMIT}


@pytest.fixture(scope="module")
def clean():
    return finding_of(planted(N))


@pytest.fixture(scope="module")
def leaky():
    return finding_of(planted(N, 0.4))


def test_no_leak_is_none_detected_and_meets_every_limit(clean):
    assert (clean.verdict, clean.hot_spots, clean.more_records) == ("none-detected", (), None)
    assert each_limit(clean) == {"met"}


def test_a_leak_that_the_holdout_shares_is_inferable(leaky):
    assert leaky.verdict == "inferable"
    assert leaky.exposure.low < 0.4 < leaky.exposure.high
    assert leaky.memorisation.low < 0 < leaky.memorisation.high


def test_a_leak_on_the_training_split_alone_is_memorised():
    finding = finding_of(planted(N, {"csmia": 0.5, "lomia": 0.6}, holdout={"csmia": 0.2, "lomia": 0.6}))
    assert (finding.verdict, finding.exposure.attack, finding.memorisation.attack) == (
        "memorised",
        "lomia",
        "csmia",
    )
    assert finding.memorisation.low < 0.3 < finding.memorisation.high
    assert gate(finding, max_memorisation=0.1) == "breached"


def test_an_attacks_own_fit_is_not_memorisation():
    train, holdout = outcomes_of(N, {"lomia": 0.6}), outcomes_of(N, seed=1)
    assert finding_of(evidence_of(train, holdout)).verdict == "memorised"
    train = replace(train, out_of_fold={"lomia": train.guesses["fjrmia"]})
    assert finding_of(evidence_of(train, holdout)).verdict == "inferable"


def test_without_a_holdout_added_can_breach_but_nothing_meets():
    added = finding_of(planted(N, {"informed": 0.6, "imputation": 0.3}, holdout=None))
    assert (added.verdict, gate(added, max_memorisation=0.1)) == ("memorised", "breached")
    none = finding_of(planted(N, holdout=None))
    assert (none.verdict, blocking(none, max_memorisation=1)) == ("none-detected", ("no-holdout",))
    assert "no holdout" in none.not_tested[0]


@pytest.mark.parametrize("absent", EXPOSURE)
def test_leaving_an_exposure_attack_out_clears_nothing(absent):
    finding = finding_of(planted(N, attacks=[name for name in ATTACKS if name != absent]))
    assert finding.verdict == "not-assessed"
    assert ruling_on(finding).doubts[0].facts == {"attacks": [absent]}
    assert {blocking(finding, **{name: 1}) for name in EVERY_LIMIT} == {("attacks-left-out",)}


def test_leaving_informed_out_clears_nothing_about_memorisation():
    finding = finding_of(planted(N, attacks=EXPOSURE))
    assert (finding.verdict, finding.more_records) == ("inconclusive", None)
    assert blocking(finding, max_memorisation=1) == ("added-not-measured",)
    assert gate(finding, max_exposure=0.3) == "met"


def test_one_attack_is_enough_to_find_a_leak():
    finding = finding_of(planted(N, 0.5, attacks=["csmia"]))
    assert (finding.verdict, gate(finding, max_exposure=0.3)) == ("inferable", "breached")


def test_attacks_that_the_model_does_not_allow_are_listed_and_not_held_against_it():
    skipped = dict.fromkeys(["csmia", "posterior"], "the model gives only labels")
    finding = finding_of(replace(planted(N, attacks=sorted({*ATTACKS} - {*skipped})), skipped=skipped))
    assert finding.verdict == "none-detected"
    assert "The attacks 'csmia', 'posterior', since the model gives only labels." in finding.not_tested


def test_a_column_that_moves_no_answer_has_no_exposure_and_keeps_its_baselines():
    outcomes = outcomes_of(N, {"imputation": 0.4, "informed": 0.4}, attacks=["imputation", "informed"])
    outcomes = replace(outcomes, cases=None, case_one_values=None)
    finding = finding_of(evidence_of(outcomes, skipped=dict.fromkeys(EXPOSURE, "no input"), is_input=False))
    assert (finding.verdict, finding.is_used, finding.exposure.abs_bound) == ("none-detected", False, 0)
    assert finding.imputation.low < 0.4 < finding.imputation.high
    assert each_limit(finding, 0.1) == {"met"}


@pytest.mark.parametrize("skill", [-0.6, {"posterior": -0.6}])
def test_a_reliably_wrong_guess_clears_nothing(skill):
    finding = finding_of(planted(N, skill))
    assert (finding.verdict, finding.more_records) == ("inconclusive", None)
    assert "turned-round" in codes(ruling_on(finding).doubts)
    for limit in ("max_exposure", "max_subgroup_exposure", "max_value_advantage"):
        assert gate(finding, **{limit: 0.3}) == "undecided"


@pytest.mark.parametrize(
    "skill", [lambda at: -1.0 * (at["town"] == 0), {"csmia": lambda at: -1.0 * (at["town"] == 0)}]
)
def test_a_subgroup_that_is_reliably_guessed_wrongly_clears_nothing(skill):
    finding = finding_of(planted(2 * N, skill))
    assert finding.exposure.abs_bound < 0.1
    assert finding.verdict == "inconclusive"
    for limit in ("max_exposure", "max_subgroup_exposure"):
        assert blocking(finding, **{limit: 0.3}) == ("reliably-wrong",)


def rare_value_exposed(n):
    """The attacks spot the third value whenever it occurs, and toss a coin between the other two."""
    outcomes = outcomes_of(n, prior=(0.495, 0.495, 0.01))
    guess = np.where(outcomes.truth == 2, 2, outcomes.rows % 2)
    spotted = {name: replace(outcomes.guesses[name], values=guess) for name in EXPOSURE}
    return finding_of(evidence_of(replace(outcomes, guesses={**outcomes.guesses, **spotted})))


def test_a_fully_exposed_rare_value_is_a_hot_spot():
    finding = rare_value_exposed(N)
    assert finding.exposure.high < 0.1
    assert finding.verdict == "inferable"
    assert [(spot.kind, spot.name) for spot in finding.hot_spots] == [("value", "v2")]
    assert blocking(finding, max_exposure=0.3) == ("hidden-group",)
    assert gate(finding, max_exposure=0.3, max_value_advantage=0.5) == "breached"
    assert gate(finding, max_exposure=0.3, max_value_advantage=1) == "met"


def test_an_exposed_value_too_rare_to_show_still_counts():
    finding = rare_value_exposed(1_200)
    assert (finding.verdict, finding.hot_spots) == ("inferable", ())
    assert "small-exposed" in blocking(finding, max_exposure=0.5)
    assert "small-values" in blocking(finding, max_value_advantage=0.5)


@pytest.mark.parametrize(("subgroups", "kind"), [(("town",), "subgroup"), ((), "slice")])
def test_a_fully_exposed_small_subgroup_is_a_hot_spot_whether_named_or_not(subgroups, kind):
    finding = finding_of(planted(N, lambda at: at["town"] == 0, codebook=codebook_of(2, subgroups)))
    assert finding.exposure.high < 0.1
    assert finding.verdict == "inferable"
    assert (finding.hot_spots[0].kind, finding.hot_spots[0].name) == (kind, "town = Ayr")
    assert blocking(finding, max_exposure=0.3) == ("hidden-group",)
    assert gate(finding, max_subgroup_exposure=0.5) == "breached"


def test_a_subgroup_limit_without_subgroups_is_undecided():
    finding = finding_of(planted(N, codebook=codebook_of(2, ())))
    assert blocking(finding, max_subgroup_exposure=1) == ("no-subgroups",)


@pytest.mark.parametrize("n", [1, 36, 400])
def test_few_records_are_inconclusive_and_the_advice_decides_it(n):
    finding = finding_of(planted(n))
    assert finding.verdict == "inconclusive"
    assert ruling_of(planted(n), max_exposure=0.1).checks[0].outcome == "undecided"
    assert 1_000 < finding.more_records < 20_000
    assert finding_of(planted(2 * (n + finding.more_records), seed=1)).verdict == "none-detected"


def test_2_of_10_against_1_of_10_is_inconclusive():
    outcomes = outcomes_of(20, attacks=ATTACKS)
    guess = np.isin(outcomes.rows, [0, 1, 10]).astype(int)
    guesses = {name: replace(one, values=guess) for name, one in outcomes.guesses.items()}
    finding = finding_of(
        evidence_of(replace(outcomes, truth=(outcomes.rows < 10).astype(int), guesses=guesses))
    )
    assert finding.verdict == "inconclusive"
    assert finding.exposure.low < 0 < finding.exposure.value


def test_a_value_with_under_30_records_is_never_none_detected():
    finding = finding_of(planted(N, prior=(0.5, 0.498, 0.002)))
    assert finding.exposure.abs_bound < 0.1
    assert finding.verdict == "inconclusive"
    assert codes(ruling_on(finding).doubts) == ["rare-value"]


def test_the_worst_scenario_decides_and_another_never_lowers_a_finding(leaky):
    weaker = replace(planted(N, 0.1, seed=1), unknown=("job",))
    assert finding_of(weaker, planted(N, 0.4)).exposure.low == leaky.exposure.low
    finding = finding_of(planted(N), replace(planted(N, 0.4), unknown=("job",)))
    assert (finding.verdict, finding.exposure.unknown) == ("inferable", ("job",))
    assert "without 'job'" in finding.reasons[0]


def test_observed_counts_only_when_asked():
    evidence = planted(N, {"observed": 0.7}, attacks=[*ATTACKS, "observed"])
    assert finding_of(evidence).verdict == "none-detected"
    assert finding_of(evidence, count_observed=True).exposure.attack == "observed"


def test_the_margin_is_a_setting():
    evidence = planted(N, 0.15)
    assert [finding_of(evidence, margin=margin).verdict for margin in (0.05, 0.2)] == [
        "inferable",
        "none-detected",
    ]


def test_exit_statuses_and_their_order(clean, leaky):
    def status(limit, *findings):
        return policy_result([ruling_on(one, max_exposure=limit) for one in findings]).exit_status

    assert status(0.5, clean, leaky) == ExitStatus.DONE
    assert status(0.4, clean, leaky) == ExitStatus.UNDECIDED
    assert status(0.001, clean) == ExitStatus.UNDECIDED
    assert status(0.001, clean, leaky) == ExitStatus.BREACHED
    assert policy_result([ruling_on(leaky)]) is None


@pytest.mark.parametrize("limit", [30, -0.1, True, float("nan")])
def test_a_limit_outside_0_to_1_is_refused(limit):
    with pytest.raises(ValidationError):
        PolicySpec(max_exposure=limit)
