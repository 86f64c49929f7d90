"""imputation, informed and observed, on leaks whose size is known."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import matthews_corrcoef

from attrisk.attacks import ATTACKS
from attrisk.attacks.shared import Attribute
from attrisk.attacks.shared.fit_and_guess import TrainingSet
from attrisk.queries.tallies import Tallies
from tests.attacks.scenes import random_scene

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
    tallies = Tallies(share, 0.8 * share, 0.2 + 0.6 * share)
    scene = scene.changed(tallies=tallies if has_scores else tallies.coarsened(None))
    assert scene.mcc("informed") == 1
    assert abs(scene.mcc("imputation")) < 0.1


def test_observed_matches_the_real_score_with_a_candidates():
    scene, _ = random_scene(0, 900, value_of=(0, 1, 2), classes=4)
    assert scene.mcc("observed") > 0.97
    assert scene.mcc("informed") < 0.3


def test_informed_reads_the_one_answer_of_a_model_that_does_not_take_the_secret():
    scene, _ = random_scene(0, 900)
    scene = scene.changed(tallies=None, observed=0.3 + 0.4 * np.eye(2)[scene.truth])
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
