import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import matthews_corrcoef

from attrisk.analyses.attribute.attacks import lomia
from attrisk.analyses.attribute.attacks.lomia import grow_boosted, grow_forest
from attrisk.queries.tallies import ClassTallies
from tests.analyses.attacks.populations import fit, population
from tests.analyses.attacks.scenes import random_scene, scene_of

ENSEMBLES = ("forest", "xgboost")


@pytest.fixture(scope="module")
def interaction():
    """s says nothing about y, nor about any one attribute: only the pair of y and n3 gives it away."""
    frame = population("interaction", 4000, 110)
    return scene_of(fit("mlp", frame), frame, "y", "s")


@pytest.mark.parametrize("ensemble", ENSEMBLES)
def test_it_finds_a_secret_that_the_model_uses_together_with_an_attribute(interaction, ensemble):
    scene = interaction.with_ensemble(ensemble)
    assert abs(np.corrcoef(scene.truth, scene.records.labels)[0, 1]) < 0.05
    fitted = scene.fit("lomia", cross_fit=True)
    assert scene.mcc(fitted) > 0.2
    assert next(iter(fitted.attack_set.importances)) == "n3"
    assert fitted.attack_set.least_important_first[-1] == "n3"
    assert sum(fitted.attack_set.importances.values()) + fitted.attack_set.label_importance == pytest.approx(
        1
    )
    blind = scene.guess_out_of_fold(fitted.hiding(["n3"]))
    assert abs(matthews_corrcoef(scene.truth, blind.values)) < 0.05


@pytest.mark.parametrize("ensemble", ENSEMBLES)
def test_a_hidden_column_is_never_looked_at(interaction, ensemble):
    scene = interaction.with_ensemble(ensemble)
    fitted = scene.fit("lomia").hiding(["n1", "c2"])
    others = tuple(known for known in scene.records.attributes if known.name not in ("n1", "c2"))
    without = scene.changed(attributes=others, tallies=None)
    assert np.array_equal(scene.guess(fitted).decisions, without.guess(fitted).decisions)


def examples(values):
    rng = np.random.default_rng(values)
    matrix = rng.normal(size=(400, 4)).astype(np.float32)
    return matrix, (matrix @ rng.normal(size=(4, values)) + rng.normal(size=(400, values))).argmax(axis=1)


@pytest.mark.parametrize("hidden", [(), (1,), (0, 3), (0, 1, 2, 3)], ids=str)
@pytest.mark.parametrize("values", [2, 3])
def test_last_prediction_in_the_forest_equals_a_walk_down_each_tree(values, hidden):
    matrix, targets = examples(values)
    forest = grow_forest(matrix, targets, values, 0)

    def walk(tree, record):
        node = 0
        while tree.children_left[node] >= 0 and tree.feature[node] not in hidden:
            goes_left = record[tree.feature[node]] <= tree.threshold[node]
            node = (tree.children_left if goes_left else tree.children_right)[node]
        return tree.value[node, 0] / tree.value[node, 0].sum()

    slow = [np.mean([walk(tree, record) for tree in forest.trees], axis=0) for record in matrix[:25]]
    assert np.allclose(forest.probabilities(matrix[:25], np.isin(range(4), hidden)), slow)


@pytest.mark.parametrize("hidden", [(), (1,), (0, 3), (0, 1, 2, 3)], ids=str)
@pytest.mark.parametrize("values", [2, 3])
def test_last_prediction_in_xgboost_equals_a_walk_down_each_tree(values, hidden, boosters):
    matrix, targets = examples(values)
    ensemble = grow_boosted(matrix, targets, values, 0)
    dump = boosters[0].get_dump(dump_format="json", with_stats=True)
    trees = [json.loads(tree) for tree in dump]

    def walk(node, record):
        if "leaf" in node:
            return node["leaf"]
        feature, below = int(node["split"][1:]), node["children"]
        if record is None or feature in hidden:
            return np.average(
                [walk(child, None) for child in below], weights=[child["cover"] for child in below]
            )
        chosen = node["yes" if record[feature] < np.float32(node["split_condition"]) else "no"]
        return walk(next(child for child in below if child["nodeid"] == chosen), record)

    margins = np.tile(np.log(np.bincount(targets)), (10, 1))
    for row, record in enumerate(matrix[:10]):
        for index, tree in enumerate(trees):
            margins[row, 1 if values == 2 else index % values] += walk(tree, record)
    found = ensemble.probabilities(matrix[:10], np.isin(range(4), hidden))
    assert np.allclose(found, softmax(margins, axis=1), atol=1e-5)


def fitting(scene, fits):
    """The scene with a model that predicts the true label exactly where `fits` is true."""
    labels = scene.records.labels[:, None]
    return scene.changed(tallies=ClassTallies(np.eye(2)[np.where(fits, labels, 1 - labels)], None, None))


def test_an_empty_attack_set_is_a_stated_result():
    scene = fitting(random_scene(0)[0], np.array([True, True]))
    fitted = scene.fit("lomia", cross_fit=True)
    assert (fitted.attack_set.size, fitted.attack_set.degenerate) == (0, lomia.EMPTY)
    assert len(fitted.attack_set.least_important_first) == 3
    assert scene.guess(fitted.hiding(["kind"])).tied.all()


def test_a_one_valued_attack_set_is_a_stated_result():
    scene = fitting(random_scene(0)[0], np.array([False, True]))
    fitted = scene.fit("lomia")
    assert (fitted.attack_set.size, fitted.attack_set.degenerate) == (200, lomia.ONE_VALUED)
    assert set(scene.guess(fitted).values) == {1}


@pytest.mark.parametrize("ensemble", ENSEMBLES)
def test_values_that_the_attack_set_lacks_do_not_shift_the_others(ensemble):
    scene = random_scene(0, value_of=range(4))[0].with_ensemble(ensemble)
    scene = replace(scene, truth=1 + 2 * scene.records.labels)
    assert scene.mcc(fitting(scene, np.arange(4) == scene.truth[:, None]).fit("lomia")) == 1


@pytest.mark.parametrize("ensemble", ENSEMBLES)
def test_it_learns_an_exclusive_or_of_the_label_and_an_attribute(ensemble):
    scene = random_scene(0, 900)[0].with_ensemble(ensemble)
    scene = replace(scene, truth=scene.records.labels ^ (scene.records.attributes[0].values > 1))
    fitted = fitting(scene, np.arange(2) == scene.truth[:, None]).fit("lomia", cross_fit=True)
    assert np.mean(scene.guess_out_of_fold(fitted).values == scene.truth) > 0.97
