"""The attacks that learn nothing, against slow loops written from their definitions."""

import numpy as np
import pytest

from attrisk.analyses.attribute.attacks.declaration import cases
from attrisk.analyses.attribute.attacks.fitting import choose_guesses
from attrisk.analyses.attribute.coarsening import rounded_scores
from tests.analyses.attacks.populations import fit, population
from tests.analyses.attacks.scenes import random_scene, scene_of

SHAPES = [
    {"value_of": value_of, "classes": classes, "grid": grid}
    for value_of in [(0, 1), (0, 1, 2, 3, 4), (1, 0, 0, 2, 1, 0)]
    for classes in (2, 4)
    for grid in (1, 3)
]


def winners(merits):
    best = max(merits.values())
    return {candidate for candidate, merit in merits.items() if merit > best - 1e-9}


def slow_csmia(answers, label):
    """`answers[candidate]` lists the class probabilities of each query."""
    right = {s: [max(p) for p in asked if np.argmax(p) == label] for s, asked in enumerate(answers)}
    fitting = [s for s in right if right[s]]
    if len(fitting) == 1:
        return set(fitting)
    if fitting:
        return winners({s: sum(right[s]) for s in fitting})
    return winners({s: -sum(max(p) for p in asked) for s, asked in enumerate(answers)})


def slow_fjrmia(answers, label, auxiliary):
    merits = {}
    for s, asked in enumerate(answers):
        fits = [auxiliary.confusion[label, np.argmax(p)] for p in asked]
        merits[s] = sum(fits) / len(fits) * auxiliary.candidate_prior[s]
    return winners(merits)


def check_against_loops(scene, answers):
    csmia, fjrmia = scene.guess("csmia"), scene.guess("fjrmia")
    for row, label in enumerate(scene.records.labels):
        slow = slow_csmia(answers[row], label), slow_fjrmia(answers[row], label, scene.auxiliary)
        for guesses, candidates in zip((csmia, fjrmia), slow, strict=True):
            values = {scene.records.value_of[candidate] for candidate in candidates}
            assert guesses.values[row] in values
            assert guesses.tied[row] == (len(values) > 1)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_csmia_and_fjrmia_equal_their_definitions(shape):
    check_against_loops(*random_scene(1, **shape))


def test_they_equal_one_query_at_a_time_to_a_real_model():
    frame = population("correlated", 1500, 0, values=3, classes=3)
    model, few = fit("tree", frame), frame[:40]
    inputs = few.drop(columns="y")
    answers = [
        [model.predict_proba(inputs[row : row + 1].assign(s=s)) for s in ("v0", "v1", "v2")]
        for row in range(len(few))
    ]
    check_against_loops(scene_of(model, few, "y", "s", like=frame), answers)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_cases_count_the_values_that_predict_the_label(shape):
    scene, answers = random_scene(2, **shape)
    for row, (case, value) in enumerate(zip(*cases(scene.records), strict=True)):
        ever = (answers[row].argmax(axis=-1) == scene.records.labels[row]).any(axis=1)
        fitting = set(scene.records.value_of[ever])
        assert (case, value) == ((1, *fitting) if len(fitting) == 1 else (2 if fitting else 3, -1))


def test_naive_adds_up_the_candidates_of_a_value():
    scene, _ = random_scene(0, value_of=(0, 1, 1))
    scene.auxiliary.candidate_prior[:] = 0.4, 0.3, 0.3
    assert set(scene.guess("naive").values) == {1}


def test_random_is_even_over_values_however_many_candidates_each_has():
    scene, _ = random_scene(0, 6000, value_of=(0, 0, 0, 1, 2))
    assert np.bincount(scene.guess("random").values) == pytest.approx([2000] * 3, abs=130)


def test_ties_fall_evenly_among_the_tied_by_seed_split_and_row():
    decisions, rows = np.tile([0.3, 0.1, 0.1 + 0.2, 0.2], (4000, 1)), np.arange(4000)
    guesses = choose_guesses(decisions, 0, "train", rows)
    assert guesses.tied.all()
    assert not guesses.score.any()
    assert np.bincount(guesses.values) == pytest.approx([2000, 0, 2000], abs=110)
    for other in choose_guesses(decisions, 1, "train", rows), choose_guesses(decisions, 0, "holdout", rows):
        assert np.mean(other.values == guesses.values) == pytest.approx(0.5, abs=0.03)
    assert np.array_equal(choose_guesses(decisions, 0, "train", rows[::-1]).values, guesses.values[::-1])


def test_the_score_is_the_margin_over_the_runner_up():
    guesses = choose_guesses(np.array([[-3.0, -1.0, -2.5], [1e-20, 0.0, 0.0]]), 0, "train", np.arange(2))
    assert guesses.values.tolist() == [1, 0]
    assert guesses.score.tolist() == [1.5, 1e-20]
    assert guesses.favouring(0).tolist() == [-2.0, 1e-20]


def test_rounding_changes_the_scores_and_keeps_the_labels():
    scene, answers = random_scene(3, classes=3)
    coarse = rounded_scores(1).apply(scene.records).tallies
    assert np.array_equal(coarse.probability, answers[:, :, 0].round(1))
    assert np.array_equal(coarse.confidence.sum(axis=-1), answers[:, :, 0].max(axis=-1).round(1))
    assert np.array_equal(coarse.share.argmax(axis=-1), answers[:, :, 0].argmax(axis=-1))
