"""imputation, informed and observed, on leaks whose size is known."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import matthews_corrcoef

from attrisk.analyses.attribute.attacks import ATTACKS
from attrisk.analyses.attribute.attacks.fitting import TrainingSet
from attrisk.learners.conditional_logit import fit_conditional_logit
from attrisk.learners.known import Attribute, AuxiliaryKnowledge, KnownRecords
from attrisk.learners.screening import MOST_COLUMNS, screened
from attrisk.queries.tallies import ClassTallies
from tests.analyses.attacks.scenes import Scene, one_candidate, random_scene

SIZE = 4000


def planted(attribute, truth, flipped=0.0):
    """One telling attribute among noise. With some values flipped, the best MCC is 1 - 2 * flipped."""
    scene, _ = random_scene(0, SIZE)
    truth = truth(scene.records.labels) ^ (np.random.default_rng(7).random(SIZE) < flipped)
    return replace(scene.changed(attributes=(*scene.records.attributes, attribute)), truth=truth.astype(int))


@pytest.mark.parametrize("coded", [False, True])
def test_imputation_finds_what_only_an_attribute_and_the_label_say_together(coded):
    rng = np.random.default_rng(1)
    values = rng.integers(0, 10, SIZE) if coded else rng.normal(size=SIZE)
    side = values % 2 == 0 if coded else values > 0
    scene = planted(Attribute("a", 10 if coded else None, values), lambda labels: side ^ (labels == 1), 0.38)
    assert scene.mcc("imputation") > 0.24 - 0.05


@pytest.mark.parametrize(
    ("levels", "values", "truth"),
    [
        (5000, np.arange(SIZE) % 150 * 31, np.arange(SIZE) % 150 % 2 == 0),
        (None, np.where(np.arange(SIZE) % 3 == 0, np.nan, np.arange(SIZE) % 7 - 3), np.arange(SIZE) % 3 == 0),
        (2, np.arange(SIZE) % 3 - 1, np.arange(SIZE) % 3 == 0),
        (None, 1.7e12 + np.arange(SIZE), np.arange(SIZE) > 1500),
        (2, (np.arange(SIZE) % 100 == 0).astype(int), np.arange(SIZE) % 100 == 0),
    ],
    ids=["many categories", "a missing number", "a missing category", "timestamps", "a 1% value"],
)
def test_imputation_reads(levels, values, truth):
    assert planted(Attribute("a", levels, values), lambda labels: truth).mcc("imputation") > 0.97


def test_an_identifier_teaches_nothing():
    noise = np.random.default_rng(2).random(SIZE) < 0.5
    assert abs(planted(Attribute("id", SIZE, np.arange(SIZE)), lambda labels: noise).mcc("imputation")) < 0.05


@pytest.mark.parametrize("has_scores", [True, False])
def test_informed_sees_a_model_that_is_right_only_with_the_true_value(has_scores):
    scene, _ = random_scene(0, 900, value_of=(0, 1, 2, 1))
    labels = scene.records.labels[:, None]
    share = np.eye(2)[np.where(scene.records.value_of == scene.truth[:, None], labels, 1 - labels)]
    tallies = ClassTallies(share, 0.8 * share, 0.2 + 0.6 * share)
    scene = scene.changed(tallies=tallies if has_scores else tallies.without_probabilities())
    assert scene.mcc("informed") == 1
    assert abs(scene.mcc("imputation")) < 0.1


def test_observed_matches_the_real_score_with_a_candidates():
    scene, _ = random_scene(0, 900, value_of=(0, 1, 2), classes=4)
    assert scene.mcc("observed") > 0.97
    assert scene.mcc("informed") < 0.3


def test_informed_reads_the_one_answer_of_a_model_that_does_not_take_the_secret():
    scene, _ = random_scene(0, 900)
    scene = scene.changed(tallies=None, observed=one_candidate(0.3 + 0.4 * np.eye(2)[scene.truth]))
    assert scene.mcc("informed") == 1
    assert abs(scene.mcc("imputation")) < 0.1


def test_the_curve_rises_and_stops_where_the_records_run_out():
    values = np.random.default_rng(3).integers(0, 40, SIZE)
    scene = planted(Attribute("a", 40, values), lambda labels: values % 2 == 0, 0.1)
    training = TrainingSet(scene.records, scene.rows, scene.auxiliary, scene.truth)
    *curve, too_many = (training.guess_from_few(ATTACKS["imputation"], size) for size in (100, 500, 5_000))
    assert too_many is None
    few, more = (matthews_corrcoef(scene.truth, guesses.values) for guesses in curve)
    assert few + 0.1 < more == pytest.approx(0.8, abs=0.08)


def many_valued(values=30):
    """Two columns together mostly set the value. The model is right for it, and for a third of the rest."""
    random = np.random.default_rng(0)
    first, second, labels = random.integers(0, 6, SIZE), random.normal(size=SIZE), random.integers(0, 2, SIZE)
    rule = first * 5 + np.digitize(second, [-0.8, -0.25, 0.25, 0.8])
    truth = np.where(random.random(SIZE) < 0.6, rule, random.integers(0, values, SIZE))
    fits = (random.random((SIZE, values)) < 1 / 3) | (np.arange(values) == truth[:, None])
    likelihood = 0.2 + 0.6 * fits + random.uniform(0, 0.1, fits.shape)
    scores = np.where(np.arange(2) == labels[:, None, None], likelihood[..., None], 1 - likelihood[..., None])
    share = 1.0 * (scores > 0.5)
    attributes = Attribute("first", 6, first), Attribute("second", None, second)
    records = KnownRecords(
        attributes,
        labels,
        2,
        np.arange(values),
        ClassTallies(share, share * scores, scores),
        one_candidate(scores[np.arange(SIZE), truth]),
    )
    return Scene(records, AuxiliaryKnowledge(0), truth), matthews_corrcoef(truth, rule)


def test_with_many_values_each_attack_comes_near_the_best_that_its_knowledge_allows():
    scene, of_the_rule = many_valued()
    imputation, informed, observed = map(scene.mcc, ("imputation", "informed", "observed"))
    assert imputation == pytest.approx(of_the_rule, abs=0.06)
    assert informed > imputation + 0.02
    assert observed > 0.98


def test_with_many_values_a_persons_other_records_teach_nothing():
    """Only a number that is the person's own could tell their value."""
    random = np.random.default_rng(1)
    people = np.arange(SIZE) // 10
    marks, truth = random.normal(size=SIZE)[people], random.integers(0, 20, SIZE)[people]
    records = KnownRecords((Attribute("mark", None, marks),), people % 2, 2, np.arange(20), people=people)
    assert abs(fit_conditional_logit(records, truth, []).slopes[0]) < 0.2
    assert fit_conditional_logit(replace(records, people=None), truth, []).slopes[0] > 0.5


@pytest.mark.parametrize("seed", range(3))
def test_screening_keeps_what_copies_would_crowd_out_and_what_shows_only_beside_another(seed):
    random, size = np.random.default_rng(seed), 4_000
    strong, weak, with_label, with_strong = random.normal(size=(4, size))
    rare, labels = 1.0 * (random.random(size) < 0.02), random.integers(0, 2, size)
    odds = 2 * strong + 0.5 * weak + with_label * (labels - 0.5) + np.sign(strong) * with_strong + 4 * rare
    useful = {"weak": weak, "with label": with_label, "with strong": with_strong, "rare": rare}
    columns = {f"copy {n}": strong + random.normal(0, 0.1, size) for n in range(80)}
    columns |= {f"noise {n}": random.normal(size=size) for n in range(120)} | useful
    attributes = tuple(Attribute(name, None, values) for name, values in columns.items())
    kept = screened(
        KnownRecords(attributes, labels, 2, np.arange(2)), 1 * (random.logistic(size=size) < odds)
    )
    assert len(kept.attributes) == MOST_COLUMNS
    assert set(useful) <= {one.name for one in kept.attributes}
