"""posterior, on people whose true prior and likelihood are known, through scores spoilt in known ways."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import expit, softmax
from sklearn.metrics import matthews_corrcoef

from attrisk.analyses.attribute.attacks import bayes as prior
from attrisk.learners.encoding import fit_design_matrix
from attrisk.learners.known import Attribute, AuxiliaryKnowledge, KnownRecords
from attrisk.queries.tallies import ClassTallies
from tests.analyses.attacks.populations import fit, population
from tests.analyses.attacks.scenes import Scene, random_scene, scene_of

SIZE = 12_000


def planted(spoil=lambda odds, x: odds, tie=1.5):
    """A scene, and the MCC of an attacker who is told the true prior and likelihood."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3, SIZE))
    chance = expit(tie * x[0])
    truth = (rng.random(SIZE) < chance).astype(int)
    odds = (x[1] - 1.5)[:, None] + [0, 1.2]
    labels = (rng.random(SIZE) < expit(odds[np.arange(SIZE), truth])).astype(int)
    joint = np.column_stack([1 - chance, chance]) * expit(odds * (2 * labels - 1)[:, None])

    scores = expit(spoil(odds, x)[..., None] * [-1, 1])
    share = np.eye(2)[scores.argmax(axis=-1)]
    known = tuple(Attribute(f"x{place}", None, values) for place, values in enumerate(x))
    records = KnownRecords(known, labels, 2, np.arange(2), ClassTallies(share, share * scores, scores))
    return Scene(records, AuxiliaryKnowledge(0), truth), matthews_corrcoef(truth, joint.argmax(axis=1))


def test_it_nears_the_best_possible_guess_through_a_calibrated_model():
    scene, best = planted()
    assert scene.mcc("posterior") > best - 0.03 > scene.mcc("csmia") + 0.2


def test_it_undoes_class_weights():
    scene, best = planted(lambda odds, x: odds + 1.5)
    assert scene.mcc("posterior") > best - 0.03


def test_noisy_scores_do_not_cost_it_the_prior():
    noise = np.random.default_rng(1).normal(0, 0.7, (SIZE, 2))
    scene, _ = planted(lambda odds, x: odds + noise)
    assert scene.mcc("posterior") > scene.mcc("csmia") + 0.2


@pytest.mark.parametrize(
    "spoil",
    [lambda odds, x: 2.5 * odds, lambda odds, x: odds + 1.5 * x[2][:, None], lambda odds, x: odds / 5],
    ids=["overconfident", "wrong about an attribute", "timid"],
)
def test_a_models_faults_are_not_taken_for_a_prior(spoil):
    scene, _ = planted(spoil, tie=0)
    assert scene.mcc("posterior") > scene.mcc("csmia") - 0.04 > 0.15


def test_it_keeps_up_with_csmia_on_a_memorising_model():
    frame = population("correlated", 2000, 1)
    scene = scene_of(fit("forest", frame), frame, "y", "s")
    assert scene.mcc("posterior") > scene.mcc("csmia") - 0.03 > 0.6


def test_it_makes_no_choice_when_the_model_ignores_the_secret():
    scene, _ = planted(lambda odds, x: odds[:, [0, 0]] + [0, 1e-16])
    assert scene.guess("posterior").tied.all()


def test_a_value_split_into_equal_candidates_is_guessed_as_before():
    scene, _ = planted()
    copies, tallies = np.array([0, 0, 1, 0]), scene.records.tallies
    split = ClassTallies(
        tallies.share[:, copies], tallies.confidence[:, copies], tallies.probability[:, copies]
    )
    merged = scene.changed(value_of=copies, tallies=split)
    assert np.mean(merged.guess("posterior").values == scene.guess("posterior").values) > 0.98


def test_the_fitted_prior_is_a_maximum_of_its_definition():
    records = random_scene(0, 400, value_of=(0, 1, 2, 1), classes=3, attributes=2)[0].records
    matrix, likelihood = (
        fit_design_matrix(records).matrix(records),
        records.at_label(records.tallies.probability),
    )
    fitted = prior.fit_prior(matrix, likelihood, records.value_of)
    features = matrix.toarray()
    means = features.mean(axis=0)

    def merit(point):
        weights, intercepts = point[:-4].reshape(-1, 3), point[-4:]
        logits = ((features - means) @ weights)[:, records.value_of] + intercepts - np.log([1, 2, 1, 2])
        penalty = prior.PENALTY * np.sum(weights**2) + prior.INTERCEPT_PENALTY * np.sum(intercepts**2)
        return np.log((softmax(logits, axis=1) * likelihood).sum(axis=1)).sum() - penalty / 2

    point = np.append(fitted.weights, fitted.intercepts + (means @ fitted.weights)[records.value_of])
    assert (
        np.abs(approx_fprime(point, merit)).max() < 0.15 < np.abs(approx_fprime(0 * point, merit)).max() / 10
    )
