"""What holds for every attack: its grants, its folds, any batch, and any shape of table."""

import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from attrisk.attacks.attack import Attack, Attribute, Grant
from attrisk.attacks.constant import Constant
from attrisk.attacks.preparing import fold_of, prepare
from attrisk.attacks.table import ATTACKS, EXPOSURE
from attrisk.queries.tallies import Tallies
from attrisk.targets.target import Answers
from tests.attacks.scenes import random_scene
from tests.support import ROOT

pytestmark = pytest.mark.filterwarnings("error")

SUPERVISED = ("imputation", "informed", "observed")


def runnable(**model):
    return [name for name, attack in ATTACKS.items() if attack.obstacle(**model) is None]


def test_which_attacks_a_model_allows():
    assert EXPOSURE == ("fjrmia", "csmia", "lomia", "posterior", "posterior-labels")
    assert runnable(has_scores=True, is_input=True) == ["naive", "random", *EXPOSURE, *SUPERVISED]
    assert set(ATTACKS) - set(runnable(has_scores=False, is_input=True)) == {"csmia", "posterior"}
    assert runnable(has_scores=True, is_input=False) == ["naive", "random", *SUPERVISED]


@pytest.mark.parametrize("grant", [None, *Grant])
def test_an_attack_is_handed_only_what_it_declares(grant):
    handed = []

    class Spy(Constant):
        def strengths(self, victims):
            handed.append((victims, handed[0][1]))
            return super().strengths(victims)

    def spy(victims, background):
        handed.append((victims, background))
        return Spy(np.ones(2))

    scene, _ = random_scene(0)
    attack = Attack("spy", "", frozenset({grant} - {None}), spy, learns=True)
    scene.guess(prepare(attack, scene.victims, scene.rows, scene.background, scene.truth))
    assert len(handed) >= 2
    for victims, background in handed:
        present = {
            Grant.LABELS: victims.tallies,
            Grant.SCORES: victims.tallies and victims.tallies.probability,
            Grant.OBSERVED: victims.observed,
            Grant.PRIOR: background.candidate_prior,
            Grant.CONFUSION: background.confusion,
            Grant.EXAMPLES: background.examples,
        }
        allowed = {Grant.SCORES, Grant.LABELS} if grant is Grant.SCORES else {grant} - {None}
        assert {name for name, held in present.items() if held is not None} == allowed


@pytest.mark.parametrize("name", ATTACKS)
def test_shuffled_true_values_change_only_the_attacks_granted_them(name):
    scene, _ = random_scene(0, 600, value_of=(0, 1, 2))
    order = np.random.default_rng(1).permutation(600)
    shuffled = replace(scene.changed(observed=scene.victims.observed[order]), truth=scene.truth[order])
    same = np.array_equal(scene.guess(name).strengths, shuffled.guess(name).strengths)
    assert same == (name not in SUPERVISED)


@pytest.mark.parametrize("name", SUPERVISED)
def test_no_guess_depends_on_the_true_values_of_its_own_fold(name):
    scene, _ = random_scene(0, 600)
    own = fold_of(scene.background.seed, "train", scene.rows) == 1
    before = scene.guess(name).strengths
    after = replace(scene, truth=np.where(own, 1 - scene.truth, scene.truth)).guess(name).strengths
    assert np.array_equal(before[own], after[own])
    assert not np.array_equal(before[~own], after[~own])


@pytest.mark.parametrize("name", ["lomia", "posterior", "posterior-labels"])
def test_a_cross_fitted_guess_comes_from_the_other_folds_alone(name):
    scene, _ = random_scene(0, 300)
    folds = fold_of(scene.background.seed, "train", scene.rows)
    others = np.flatnonzero(folds != 2)
    without = prepare(
        ATTACKS[name], scene.victims.take(others), others, scene.background, scene.truth[others]
    )
    assert without.guess_apart(scene.victims, scene.rows, "train") is None
    crossed = scene.prepare(name, cross_fit=True)
    for split in ("train", "holdout"):
        own = fold_of(scene.background.seed, split, scene.rows) == 2
        apart = crossed.guess_apart(scene.victims, scene.rows, split)
        assert np.array_equal(apart.strengths[own], scene.guess(without).strengths[own])


@pytest.mark.parametrize(
    ("name", "ensemble"), [*((name, "forest") for name in ATTACKS), ("lomia", "xgboost")]
)
def test_a_guess_has_the_same_bits_in_any_batch_and_after_pickling(name, ensemble):
    scene = random_scene(0, 500, value_of=(0, 1, 2, 1), classes=9, grid=3)[0].with_ensemble(ensemble)
    prepared = scene.prepare(name)
    whole, copy = scene.guess(prepared), pickle.loads(pickle.dumps(prepared))
    for rows in np.split(np.random.default_rng(0).permutation(500), [0, 1, 2, 5, 22, 150]):
        part = copy.guess(scene.victims.take(rows), rows, "train")
        assert np.array_equal(part.strengths, whole.strengths[rows])
        assert np.array_equal(part.values, whole.values[rows])


def test_the_thread_count_changes_no_bit():
    scene, _ = random_scene(0, 30_000)
    found = []
    for threads in (1, 3):
        with threadpool_limits(threads):
            found.append(scene.guess("posterior").strengths)
    assert np.array_equal(*found)


def test_learners_see_a_sample_of_the_stated_size():
    sizes = []

    def count(victims, background):
        sizes.append(len(victims))
        return Constant(np.ones(2))

    scene, _ = random_scene(0, 300)
    attack = Attack("count", "", frozenset(), count, learns=True)
    prepare(attack, scene.victims, scene.rows, scene.background, scene.truth, cross_fit=True, most=50)
    assert sizes == [50] * 4


def odd_numbers():
    scene, _ = random_scene(0, 90)
    columns = {
        "empty": np.full(90, np.nan),
        "constant": np.ones(90),
        "extreme": np.resize([np.inf, -np.inf, 1e308, -1e308, 1e-320, 0], 90),
        "infinite": np.resize([np.inf, -np.inf], 90),
    }
    known = [Attribute(name, None, held) for name, held in columns.items()]
    return scene.changed(attributes=(*known, Attribute("blank", 0, np.full(90, -1, np.int32))))


def label_only():
    scene, _ = random_scene(0, 90, classes=3)
    real = Answers(scene.victims.observed.argmax(axis=1), None).scores(3)
    return scene.changed(tallies=scene.victims.tallies.labels_only(), observed=real)


def certain():
    scene, _ = random_scene(0, 90)
    return scene.changed(tallies=Tallies(*[scene.victims.tallies.share] * 3))


AWKWARD = {
    "one record": lambda: random_scene(0, 1)[0],
    "five records": lambda: random_scene(0, 5, value_of=(0, 1, 2), classes=7)[0],
    "no attributes": lambda: random_scene(0, 90, attributes=0)[0],
    "many values": lambda: random_scene(0, 90, value_of=range(100), classes=100)[0],
    "odd numbers": odd_numbers,
    "one label": lambda: random_scene(0, 90)[0].changed(labels=np.zeros(90, int)),
    "one true value": lambda: replace(random_scene(0, 90)[0], truth=np.ones(90, int)),
    "scores of 0 and 1": certain,
    "label-only model": label_only,
    "secret is no input": lambda: random_scene(0, 90)[0].changed(tallies=None),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_every_attack_guesses_in_awkward_cases(case):
    scene = AWKWARD[case]()
    tallies = scene.victims.tallies
    for name in runnable(has_scores=case != "label-only model", is_input=tallies is not None):
        guesses = scene.guess(name)
        assert guesses.strengths.shape == (len(scene.truth), scene.victims.values)
        assert np.isfinite(guesses.strengths).all()
        assert guesses.strengths[scene.rows, guesses.values] == pytest.approx(guesses.strengths.max(axis=1))


def test_attacks_that_learn_nothing_load_no_learning_library():
    program = (
        "import sys, attrisk.attacks.curve, attrisk.attacks.whatifs;"
        "print(*{'sklearn', 'xgboost', 'scipy'} & set(sys.modules))"
    )
    loaded = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, check=True).stdout
    assert not loaded.strip()
