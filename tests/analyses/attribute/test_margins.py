"""Models that pin their members on a margin."""

import numpy as np
import pytest
import skl2onnx
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import matthews_corrcoef
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, NuSVC

from attrisk.core.errors import InputError
from tests.analyses.attribute.populations import MEMORISATION, Population, outcome

PEOPLE = Population(600, columns=15)
INPUTS = PEOPLE.train.drop(columns="y")


def margin_mcc(result, split="train"):
    (found,) = (one for one in result.findings[0].scenarios[0].attacks if one.attack == "margin")
    return getattr(found, split).mcc.value


def oracle(machine, table, miss):
    """The MCC of the value whose answer misses the true margin least."""
    misses = [np.abs(miss(machine, INPUTS.assign(s=value), table.y)) for value in (0, 1)]
    return matthews_corrcoef(table.s, np.argmin(misses, axis=0))


def off_the_margin(machine, inputs, labels):
    return machine.decision_function(inputs) * (2 * labels - 1) - 1


def as_is(machine):
    return machine


def hidden(machine):
    return lambda frame: expit(3 * machine.decision_function(frame[INPUTS.columns]) + 0.2)


def as_onnx(machine):
    return skl2onnx.to_onnx(machine, INPUTS.to_numpy(np.float32)[:1])


@pytest.mark.filterwarnings("ignore:.*prob")
@pytest.mark.parametrize(
    ("estimator", "form"),
    [
        (SVC(C=8), as_is),
        (SVC(C=8), hidden),
        (make_pipeline(StandardScaler(), NuSVC(nu=0.4)), as_is),
        (SVC(C=8, probability=True, random_state=0), as_onnx),
    ],
    ids=["svc", "function", "nu in a pipeline", "onnx with probabilities"],
)
def test_the_attack_finds_the_margin_unaided(estimator, form):
    machine = PEOPLE.fit(estimator)
    result = PEOPLE.audit(form(machine), attacks=["margin"], policy=MEMORISATION)
    assert margin_mcc(result) == pytest.approx(oracle(machine, PEOPLE.train, off_the_margin), abs=0.03)
    assert margin_mcc(result) > 0.4 > 0.12 > abs(margin_mcc(result, "holdout"))
    assert outcome(result) == ("memorised", 3)


def test_a_regressors_members_lie_on_either_side_of_their_labels():
    table = PEOPLE.table.assign(y=PEOPLE.table.x0 + np.random.default_rng(0).normal(size=1_200))
    machine = SVR(C=8, epsilon=0.3).fit(INPUTS, table.y[:600])
    result = PEOPLE.audit(machine, attacks=["margin"], train=table[:600], holdout=table[600:])
    wanted = oracle(machine, table[:600], lambda model, inputs, y: np.abs(model.predict(inputs) - y) - 0.3)
    assert margin_mcc(result) == pytest.approx(wanted, abs=0.03)
    assert wanted > 0.5


def saturating(frame):
    """Crowds its answers at both ends, for members and others alike."""
    return expit(np.tanh(6 * frame.x0 + frame.x1 + frame.s))


@pytest.mark.parametrize(
    "model",
    [PEOPLE.fit(LogisticRegression()), PEOPLE.fit(RandomForestClassifier(9, random_state=0)), saturating],
)
def test_other_models_never_hear_of_it(model):
    (finding,) = PEOPLE.audit(model, attacks=["csmia", "margin"]).findings
    full = finding.scenarios[0]
    assert [one.attack for one in full.attacks] == ["csmia"]
    assert "margin" not in (*full.skipped, *full.attacks_left_out)


def test_a_spec_that_leaves_it_out_is_told():
    assert "margin" in PEOPLE.audit(PEOPLE.fit(SVC())).findings[0].scenarios[0].attacks_left_out


@pytest.mark.slow
def test_rounded_scores_are_not_taken_for_a_cure():
    (finding,) = PEOPLE.audit(PEOPLE.fit(SVC(C=8)), attacks=None).findings
    assert finding.exposure.attack == finding.what_ifs[0].exposure.attack == "margin"
    assert finding.what_ifs[0].exposure.value > finding.exposure.value - 0.15


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_margins_of_any_size_raise_no_doubt(scale):
    model = PEOPLE.fit(RidgeClassifier())
    model.coef_, model.intercept_ = model.coef_ * scale, model.intercept_ * scale
    assert PEOPLE.audit(model).summary.feeds[0].doubts == ()


@pytest.mark.parametrize("method", ["predict", "decision_function"])
def test_saved_labels_or_margins_prove_the_feed(method):
    model = PEOPLE.fit(SVC())
    table = PEOPLE.train.assign(saved=getattr(model, method)(INPUTS).round(3))
    options = {"model_options": {"saved_answers": "saved"}}
    assert PEOPLE.audit(model, train=table, **options).summary.feeds[0].proof == "saved-answers"
    with pytest.raises(InputError, match="differ from those saved"):
        PEOPLE.audit(model, train=table.assign(x0=table.x0 + 0.3), **options)
