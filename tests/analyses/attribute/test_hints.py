"""Models that lack the secret, and take an input that hints at it below the bar for stand-ins."""

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import matthews_corrcoef

from tests.analyses.attribute.populations import MEMORISATION, WHOLE, Population, as_function, outcome
from tests.models.endpoints.servers import Server, serving

BOTH = MEMORISATION | {"max_exposure": 0.05}


def noisy(people, secret, chance):
    return np.where(people.random.random(len(secret)) < chance, people.random.permutation(secret), secret)


def hinting(kind="two values", size=1_500):
    people = Population(size, columns=8)
    shares = {"three values": (0.5, 0.3, 0.2), "rare": (0.92, 0.08)}.get(kind, (0.7, 0.3))
    secret = people.table["s"] = people.random.choice(len(shares), 2 * size, p=shares)
    if kind == "numeric":
        people.table["hint"] = (2 * secret + people.random.normal(size=2 * size)).round(2)
    elif kind == "rare":  # most of those with the hint lack the value, so the commonest guess finds nothing
        people.table["hint"] = 1 * (people.random.random(2 * size) < np.where(secret, 0.95, 0.1))
    else:
        people.table["hint"] = noisy(people, secret, 0.5 if kind == "weak" else 0.3)
    return people


def forest(people, without=("s",)):
    return people.fit(RandomForestClassifier(20, random_state=0), without=without)


def brute_force(model, table):
    """The MCC of taking the hint with which the model finds the label likelier for the secret."""
    asked = (table[model.feature_names_in_].assign(hint=value) for value in (0, 1))
    off, on = (model.predict_proba(one)[np.arange(len(table)), table.y] for one in asked)
    coins = np.random.default_rng(0).random(len(table)) < 0.5
    return matthews_corrcoef(table.s, np.where(on == off, coins, on > off))


@pytest.mark.parametrize("form", [lambda model: model, as_function], ids=["lacks it", "ignores it"])
def test_a_memorised_hint_counts_as_memorisation_and_nothing_else(form):
    people = hinting()
    model = forest(people)
    result = people.audit(form(model), policy=BOTH)
    (finding,) = result.findings
    wanted = brute_force(model, people.train) - brute_force(model, people.holdout)
    assert finding.memorisation.value == pytest.approx(wanted, abs=0.04)
    assert [(one.linked, one.through_hints) for one in finding.scenarios] == [((), False), (("hint",), True)]
    assert (finding.exposure.high, finding.hot_spots, finding.what_ifs) == (0, (), ())
    assert outcome(result) == ("memorised", 3)
    outcomes = {one.limit: one.outcome for one in result.summary.policy.checks}
    assert outcomes == {"max_memorisation": "breached", "max_exposure": "met"}
    assert "If that is not enough, retrain it without “hint”." in result.to_markdown()
    assert "without “s”" not in result.to_markdown()


@pytest.mark.parametrize("kind", ["weak", "numeric", "three values", "rare"])
def test_other_kinds_of_hint(kind):
    people = hinting(kind)
    (finding,) = people.audit(forest(people)).findings
    assert (finding.verdict, finding.memorisation.unknown) == ("memorised", ("hint",))


@pytest.mark.parametrize("has_holdout", [True, False])
def test_a_model_that_leans_on_the_hint_and_memorises_nothing_is_cleared(has_holdout):
    people = hinting(size=800)
    people.table["y"] = people.drawn(3 * people.table.hint - 1)
    model, holdout = people.fit(LogisticRegression(), without=["s"]), people.holdout if has_holdout else None
    assert brute_force(model, people.holdout) > 0.3
    result = people.audit(model, attacks=WHOLE, holdout=holdout, policy={"max_exposure": 0.05})
    (finding,) = result.findings
    assert (*outcome(result), finding.exposure.high) == ("none-detected", 0, 0)
    assert any("'hint' moved to test memorisation alone" in text for text in finding.not_tested)


def test_a_stronger_hint_that_the_model_ignores_is_passed_over():
    people = hinting("weak")
    people.table["unused"] = noisy(people, people.table.s, 0.3)
    model = as_function(forest(people, ["s", "unused"]))
    assert people.audit(model).findings[0].memorisation.unknown == ("hint",)


def test_a_model_that_takes_the_secret_or_no_hint_gets_no_such_scenario():
    people = hinting(size=500)
    for without in ([], ["s", "hint"]):
        assert len(people.audit(forest(people, without)).findings[0].scenarios) == 1


def test_a_cap_that_it_does_not_fit_blocks_nothing():
    people = hinting(size=500)
    model = people.fit(LogisticRegression(), without=["s"])
    options = {"inputs": list(model.feature_names_in_), "max_queries": 3_000}
    with Server(serving(model.predict_proba)) as server:
        result = people.audit(
            f"{server.url}/invocations", model_options=options, policy={"max_exposure": 0.1}
        )
    assert result.exit_status == 0
    assert any("was not attacked through 'hint'" in text for text in result.summary.warnings)
