"""Every way to query a regressor gives the guesses of a slow loop, with and without unknown columns."""

from dataclasses import replace

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    ExtraTreesRegressor,
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
)
from sklearn.linear_model import GammaRegressor, LogisticRegression, Ridge
from sklearn.preprocessing import PowerTransformer
from sklearn.tree import DecisionTreeRegressor

from attrisk.queries.method_choice import Method
from tests.queries.scenes import Scene
from tests.regression.support import assert_equals_slow_loop, audit, doses, slow_merits
from tests.support import fit_pipeline

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")

TRAIN, HOLDOUT = doses(), doses(100, seed=1)
UNKNOWN = [["age"], ["age", "ward", "weight"]]
XGB, LGBM = {"n_estimators": 8, "max_depth": 3, "n_jobs": 1}, {"n_estimators": 15, "verbose": -1, "n_jobs": 1}


def on_logarithms(model):
    return TransformedTargetRegressor(model, func=np.log, inverse_func=np.exp)


@pytest.mark.parametrize(
    ("estimator", "queries", "method"),
    [
        (Ridge(), {}, Method.LOOK_UP),
        (GammaRegressor(alpha=0.01), {"shortcuts": False, "log_each_up_to": 0}, Method.PLAIN),
        (
            DecisionTreeRegressor(min_samples_leaf=4, random_state=0),
            {"budget": 5_000, "log_each_up_to": 0},
            Method.TREES,
        ),
        (on_logarithms(RandomForestRegressor(5, random_state=0)), {"log_each_up_to": 0}, Method.LOOK_UP),
    ],
    ids=["ridge", "log link", "tree", "transformed forest"],
)
def test_csmia_and_fjrmia_equal_a_slow_loop(estimator, queries, method):
    model = fit_pipeline(estimator, TRAIN, "dose")
    result = audit(model, TRAIN, holdout=HOLDOUT, unknown=UNKNOWN, queries=queries, shard_rows=128)
    for unknown in ([], *UNKNOWN):
        assert_equals_slow_loop(result, model.predict, TRAIN, HOLDOUT, unknown)
    assert result.findings[0].scenarios[-1].querying.method == method.value
    assert not [warning for warning in result.summary.warnings if "slower path" in warning]


TREES = {
    "tree": DecisionTreeRegressor(max_depth=6, random_state=0),
    "transformed tree": TransformedTargetRegressor(
        DecisionTreeRegressor(max_depth=4), transformer=PowerTransformer()
    ),
    "forest": RandomForestRegressor(4, random_state=0),
    "extra trees": ExtraTreesRegressor(3, max_depth=4, random_state=0),
    "boosting": GradientBoostingRegressor(n_estimators=8, loss="huber", random_state=0),
    "histogram": HistGradientBoostingRegressor(max_iter=8),
    "histogram poisson": HistGradientBoostingRegressor(max_iter=8, loss="poisson"),
    "xgboost": xgboost.XGBRegressor(**XGB),
    "xgboost median": xgboost.XGBRegressor(**XGB, objective="reg:absoluteerror"),
    "xgboost tweedie": xgboost.XGBRegressor(**XGB, objective="reg:tweedie"),
    "transformed xgboost": on_logarithms(xgboost.XGBRegressor(**XGB)),
    "lightgbm": lightgbm.LGBMRegressor(**LGBM),
    "lightgbm gamma": lightgbm.LGBMRegressor(**LGBM, objective="gamma"),
    "lightgbm root": lightgbm.LGBMRegressor(**LGBM, reg_sqrt=True),
}


@pytest.mark.parametrize("name", [*TREES, "around a pipeline"])
def test_sums_over_the_leaves_are_exact(name):
    if name in TREES:
        model = fit_pipeline(TREES[name], TRAIN, "dose")
    else:
        model = on_logarithms(fit_pipeline(TREES["histogram"], TRAIN, "dose")).fit(
            TRAIN.drop(columns="dose"), TRAIN.dose
        )
    scene = Scene(model, TRAIN.rename(columns={"dose": "label"}), {"column": "gene"})
    strategy = replace(scene.plan("ward", "weight", log_each_up_to=0).strategy, method=Method.TREES)
    sigma = np.sqrt(np.mean((model.predict(TRAIN.drop(columns="dose")) - TRAIN.dose) ** 2))
    tallies, asked = strategy.tallier(scene.target).tally(scene.records(), sigma)
    merits, is_near = slow_merits(model.predict, TRAIN, TRAIN, ["ward", "weight"])
    np.testing.assert_allclose(
        -np.square(tallies.distance / sigma) / 2, merits["csmia"], rtol=1e-4, atol=1e-6
    )
    assert (asked, np.array_equal(tallies.share_near > 0, is_near)) == (0, True)


def test_records_with_other_labels_still_share_their_queries():
    asked, model = [], fit_pipeline(Ridge(), TRAIN, "dose")
    result = audit(lambda frame: asked.append(len(frame)) or model.predict(frame), TRAIN, unknown=UNKNOWN[1:])
    assert result.findings[0].scenarios[1].querying.physical == 3 * 7 * 3 * 4 in asked


def test_one_huge_label_blinds_no_attack():
    model = fit_pipeline(RandomForestRegressor(10, random_state=0), TRAIN, "dose")
    typo = TRAIN.assign(dose=TRAIN.dose.mask(TRAIN.index == 0, 1e12))
    clean, spoilt = (
        audit(model, table, attacks=["csmia", "posterior"]).metrics.query("group_by == ''")
        for table in (TRAIN, typo)
    )
    assert clean.mcc.min() > 0.5
    np.testing.assert_allclose(spoilt.mcc, clean.mcc, atol=0.03)


def test_a_regressors_and_a_classifiers_logs_read_as_one_table(tmp_path):
    table = TRAIN.assign(dose=(TRAIN.dose > 25).astype(int))
    models = {
        "number": fit_pipeline(Ridge(), table, "dose"),
        "class": fit_pipeline(LogisticRegression(), table, "dose"),
    }
    audit({"class": models["class"]}, table, out=tmp_path)
    result = audit(models, table, out=tmp_path)
    logged = pd.read_parquet(tmp_path / "queries").groupby(["model", "row"]).first()
    inputs = table.drop(columns="dose")
    np.testing.assert_allclose(logged.loc["number"].record_answer, models["number"].predict(inputs))
    np.testing.assert_allclose(
        logged.loc["class"].record_probability_1, models["class"].predict_proba(inputs)[:, 1]
    )
    assert [one.scenarios[0].querying.physical > 0 for one in result.findings] == [True, False]
    assert logged.loc["number"][["share_0", "distance"]].isna().all(axis=None)
