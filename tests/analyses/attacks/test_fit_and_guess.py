"""What holds for every attack: its capabilities, its folds, any batch, and any shape of table."""

import functools
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from attrisk.analyses.attribute.attacks import ATTACKS, EXPOSURE
from attrisk.analyses.attribute.attacks.declaration import Attack, Capability, Role
from attrisk.analyses.attribute.attacks.fitting import Batch, fold_of
from attrisk.analyses.attribute.coarsening import rounded_scores
from attrisk.core.seeds import in_sample
from attrisk.learners.known import Attribute, Constant
from attrisk.queries.tallies import ClassTallies
from attrisk.store.checkpoints import pickled, unpickled
from tests.analyses.attacks.scenes import fit_attack, random_scene
from tests.support import ROOT

pytestmark = pytest.mark.filterwarnings("error")

SUPERVISED = [name for name, attack in ATTACKS.items() if Capability.EXAMPLES in attack.capabilities]


def runnable(names=ATTACKS, **model):
    return [name for name in names if ATTACKS[name].obstacle(**model) is None]


def test_which_attacks_a_model_allows():
    exposure = ["fjrmia", "csmia", "lomia", "posterior", "posterior-labels"]
    supervised = ["imputation", "informed", "observed"]
    released = ["naive", "random", *exposure, *supervised]
    assert [name for name in released if name in EXPOSURE] == exposure
    assert runnable(released, has_scores=True, is_input=True) == released
    assert set(released) - set(runnable(released, has_scores=False, is_input=True)) == {"csmia", "posterior"}
    assert runnable(released, has_scores=True, is_input=False) == ["naive", "random", *supervised]


@pytest.mark.parametrize("field", ["needs", "uses"])
@pytest.mark.parametrize("capability", [Capability.EXAMPLES, Capability.OBSERVED])
def test_an_attack_that_is_given_true_values_cannot_count_as_exposure(field, capability):
    with pytest.raises(ValueError, match="cannot count as exposure"):
        replace(ATTACKS["csmia"], **{field: {capability}})


@pytest.mark.parametrize("grant", [None, *Capability])
def test_an_attack_is_handed_only_what_it_declares(grant):
    handed = []

    class Spy(Constant):
        def decision_function(self, records):
            handed.append((records, handed[0][1]))
            return super().decision_function(records)

    def spy(records, auxiliary):
        handed.append((records, auxiliary))
        return Spy(np.ones(2))

    scene, _ = random_scene(0)
    attack = Attack(
        name="spy", description="", role=Role.BASELINE, needs={grant} - {None}, fit=spy, learns=True
    )
    scene.guess(fit_attack(attack, scene.records, scene.rows, scene.auxiliary, scene.truth))
    assert len(handed) >= 2
    for records, auxiliary in handed:
        present = {
            Capability.LABELS: records.tallies,
            Capability.SCORES: records.tallies and records.tallies.probability,
            Capability.OBSERVED: records.observed,
            Capability.PRIOR: auxiliary.candidate_prior,
            Capability.CONFUSION: auxiliary.confusion,
            Capability.EXAMPLES: auxiliary.examples,
        }
        allowed = {Capability.SCORES, Capability.LABELS} if grant is Capability.SCORES else {grant} - {None}
        assert {name for name, values in present.items() if values is not None} == allowed


@pytest.mark.parametrize("name", ATTACKS)
def test_shuffled_true_values_change_only_the_attacks_granted_them(name):
    scene, _ = random_scene(0, 600, value_of=(0, 1, 2))
    order = np.random.default_rng(1).permutation(600)
    shuffled = replace(scene.changed(observed=scene.records.observed.take(order)), truth=scene.truth[order])
    same = np.array_equal(scene.guess(name).decisions, shuffled.guess(name).decisions)
    assert same == (name not in SUPERVISED)


@pytest.mark.parametrize("name", SUPERVISED)
def test_no_guess_depends_on_the_true_values_of_its_own_fold(name):
    scene, _ = random_scene(0, 600)
    own = fold_of(scene.auxiliary.seed, "train", scene.rows) == 1
    before = scene.guess(name).decisions
    after = replace(scene, truth=np.where(own, 1 - scene.truth, scene.truth)).guess(name).decisions
    assert np.array_equal(before[own], after[own])
    assert not np.array_equal(before[~own], after[~own])


@pytest.mark.parametrize("name", ["lomia", "posterior", "posterior-labels"])
def test_a_cross_fitted_guess_comes_from_the_other_folds_alone(name):
    scene, _ = random_scene(0, 300)
    folds = fold_of(scene.auxiliary.seed, "train", scene.rows)
    others = np.flatnonzero(folds != 2)
    without = fit_attack(
        ATTACKS[name], scene.records.take(others), others, scene.auxiliary, scene.truth[others]
    )
    assert scene.guess_out_of_fold(without) is None
    crossed = scene.fit(name, cross_fit=True)
    for split in ("train", "holdout"):
        own = fold_of(scene.auxiliary.seed, split, scene.rows) == 2
        out_of_fold = scene.guess_out_of_fold(crossed, split)
        assert np.array_equal(out_of_fold.decisions[own], scene.guess(without).decisions[own])


@pytest.mark.parametrize("split", ["train", "holdout"])
def test_only_the_records_that_may_have_taught_an_attack_are_guessed_again_out_of_fold(split):
    scene, _ = random_scene(0, 300)
    crossed, sampled = scene.fit("lomia", cross_fit=True), in_sample(scene.rows, 0.4, scene.auxiliary.seed)
    on_all, by_fold = scene.guess(crossed, split).decisions, scene.guess_out_of_fold(crossed, split).decisions
    assert not np.array_equal(on_all[~sampled], by_fold[~sampled])
    found = scene.guess_out_of_fold(crossed, split, sample_share=0.4).decisions
    assert np.array_equal(found, np.where(sampled[:, None], by_fold, on_all))

    people = scene.changed(people=scene.rows // 3)
    found = people.guess_out_of_fold(crossed, split, sample_share=0.4).decisions
    assert np.array_equal(found, people.guess_out_of_fold(crossed, split).decisions)


@pytest.mark.parametrize(
    ("name", "ensemble"), [*((name, "forest") for name in ATTACKS), ("lomia", "xgboost")]
)
def test_a_guess_has_the_same_bits_in_any_batch_and_after_pickling(name, ensemble):
    scene = random_scene(0, 500, value_of=(0, 1, 2, 1), classes=9, grid=3)[0].with_ensemble(ensemble)
    fitted = scene.fit(name)
    whole, copy = scene.guess(fitted), pickle.loads(pickle.dumps(fitted))
    for rows in np.split(np.random.default_rng(0).permutation(500), [0, 1, 2, 5, 22, 150]):
        part = copy.guess(Batch(scene.records.take(rows), rows, "train", scene.auxiliary.seed))
        assert np.array_equal(part.decisions, whole.decisions[rows])
        assert np.array_equal(part.values, whole.values[rows])


def test_the_thread_count_changes_no_bit():
    scene, _ = random_scene(0, 30_000)
    found = []
    for threads in (1, 3):
        with threadpool_limits(threads):
            found.append(scene.guess("posterior").decisions)
    assert np.array_equal(*found)


def test_learners_see_a_sample_of_the_stated_size():
    sizes = []

    def count(records, auxiliary):
        sizes.append(len(records))
        return Constant(np.ones(2))

    scene, _ = random_scene(0, 300)
    attack = Attack(name="count", description="", role=Role.BASELINE, fit=count, learns=True)
    fit_attack(
        attack, scene.records, scene.rows, scene.auxiliary, scene.truth, cross_fit=True, most_records=50
    )
    assert sizes == [50] * 4


def odd_numbers():
    scene, _ = random_scene(0, 90)
    columns = {
        "empty": np.full(90, np.nan),
        "constant": np.ones(90),
        "extreme": np.resize([np.inf, -np.inf, 1e308, -1e308, 1e-320, 0], 90),
        "infinite": np.resize([np.inf, -np.inf], 90),
    }
    known = [Attribute(name, None, values) for name, values in columns.items()]
    return scene.changed(attributes=(*known, Attribute("blank", 0, np.full(90, -1, np.int32))))


def label_only():
    scene, _ = random_scene(0, 90, classes=3)
    return replace(scene, records=rounded_scores(None).apply(scene.records))


def certain():
    scene, _ = random_scene(0, 90)
    return scene.changed(tallies=ClassTallies(*[scene.records.tallies.share] * 3))


LARGE = {"value_of": range(14), "attributes": 50}
"""A shape that takes the learners for many values and many columns."""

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


@pytest.mark.parametrize("shape", [{}, LARGE], ids=["small", "large"])
@pytest.mark.parametrize("case", AWKWARD)
def test_every_attack_guesses_in_awkward_cases(case, shape, monkeypatch):
    monkeypatch.setitem(globals(), "random_scene", functools.partial(random_scene, **shape))
    scene = AWKWARD[case]()
    tallies = scene.records.tallies
    for name in runnable(has_scores=case != "label-only model", is_input=tallies is not None):
        guesses = scene.guess(name)
        assert guesses.decisions.shape == (len(scene.truth), scene.records.n_values)
        assert np.isfinite(guesses.decisions).all()
        assert guesses.decisions[scene.rows, guesses.values] == pytest.approx(guesses.decisions.max(axis=1))


def test_listing_the_attacks_loads_no_learning_library():
    program = (
        "import sys, attrisk.analyses.attribute.attacks.fitting;"
        "print(*{'sklearn', 'xgboost', 'scipy'} & set(sys.modules))"
    )
    loaded = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, check=True).stdout
    assert not loaded.strip()


def test_with_many_values_and_columns_a_stored_attack_gives_the_same_bits_in_any_batch():
    scene = random_scene(0, 300, **LARGE)[0]
    few = np.array([7, 250, 8])
    for name in ATTACKS:
        fitted = scene.fit(name)
        on_all, folds = unpickled(pickled((fitted.on_all, fitted.out_of_fold)))
        stored = replace(fitted, on_all=on_all, out_of_fold=folds)
        alone = stored.guess(Batch(scene.records.take(few), few, "train", scene.auxiliary.seed)).decisions
        assert np.array_equal(alone, scene.guess(fitted).decisions[few]), name
