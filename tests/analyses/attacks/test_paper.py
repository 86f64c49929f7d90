"""The attack paper's figures, and what the stronger attacks reach on its tables."""

import functools

import pytest

from tests.analyses.attacks.scenes import scene_of
from tests.support import PAPER, paper_model, paper_tables

# It runs beside pipeline/test_paper.py, which takes the same slow fits.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray")]


@functools.cache
def scene(table, model):
    return scene_of(paper_model(table, model), paper_tables(table)[0], *PAPER[table][2:])


@pytest.mark.parametrize("model", ["tree", "mlp"])
def test_lomia_has_the_papers_accuracy_in_adults_subgroups(model):
    people, adult = paper_tables("adult")[0], scene("adult", model)
    right = adult.guess("lomia").values == adult.truth
    groups = people.sex == "Female", people.sex == "Male", people.race == "Black"
    assert [right[group].mean() for group in groups] == pytest.approx([0.859, 0.624, 0.782], abs=0.015)


@pytest.mark.parametrize("ensemble", ["forest", "xgboost"])
def test_lomia_loses_little_with_all_nine_of_adults_columns_unknown(ensemble):
    adult = scene("adult", "tree").with_ensemble(ensemble)
    fitted = adult.fit("lomia")
    assert fitted.attack_set.size == 8920
    assert fitted.attack_set.label_importance > 0.9
    nine = fitted.attack_set.least_important_first[:9]
    assert adult.mcc(fitted.hiding(nine)) > adult.mcc(fitted) - 0.02 > 0.4


def test_csmia_and_lomia_reach_the_reference_figures():
    assert scene("adult", "mlp").mcc("csmia") == pytest.approx(0.45, abs=0.02)
    assert scene("gss", "forest").mcc("csmia") == pytest.approx(0.82, abs=0.02)
    assert scene("gss", "forest").mcc("lomia") >= 0.2


@pytest.mark.parametrize(
    ("table", "model", "least"),
    [
        ("adult", "tree", 0.49),
        ("adult", "mlp", 0.49),
        ("adult", "boosted", 0.49),
        ("gss", "tree", 0.26),
        ("gss", "boosted", 0.26),
        ("gss", "forest", 0.8),
    ],
)
def test_posterior_reaches(table, model, least):
    assert scene(table, model).mcc("posterior") >= least


def test_posterior_labels_finds_what_the_papers_attacks_miss_in_gss():
    assert scene("gss", "tree").mcc("posterior-labels") > 0.24
    assert scene("gss", "tree").mcc("csmia") < 0.1
