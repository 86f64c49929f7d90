"""A fit or a query uses its unit's threads, and no model or recipe shows how many those were."""

import json
import pickle
import re

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from attrisk.core.threads import allowing
from attrisk.models.adapter import parts_of
from attrisk.models.loading import adapt
from attrisk.models.pickling import state_digest
from attrisk.models.recipe import TrainingData

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(3000, 5)), columns=list("abcde"))
Y = (X.a * X.b + RANDOM.normal(size=len(X)) > 0).to_numpy(int)
QUIET = {"verbose": 0, "allow_writing_files": False}

MODELS = {
    "forest": lambda: make_pipeline(StandardScaler(), RandomForestClassifier(8, n_jobs=-1)).fit(X, Y),
    "calibrated forest": lambda: CalibratedClassifierCV(RandomForestClassifier(4, max_depth=4), cv=2).fit(
        X, Y
    ),
    "histograms": lambda: HistGradientBoostingClassifier(max_iter=5).fit(X, Y),
    "XGBoost": lambda: xgboost.XGBClassifier(n_estimators=5, subsample=0.7, colsample_bynode=0.7).fit(X, Y),
    "calibrated XGBoost": lambda: CalibratedClassifierCV(xgboost.XGBClassifier(n_estimators=5), cv=2).fit(
        X, Y
    ),
    "XGBoost booster": lambda: xgboost.train({"objective": "binary:logistic"}, xgboost.DMatrix(X, Y), 5),
    "LightGBM": lambda: lightgbm.LGBMClassifier(
        n_estimators=5, subsample=0.7, subsample_freq=1, verbose=-1
    ).fit(X, Y),
    "LightGBM booster": lambda: lightgbm.train(
        {"objective": "binary", "verbose": -1}, lightgbm.Dataset(X, Y), 5
    ),
    "CatBoost": lambda: catboost.CatBoostClassifier(5, **QUIET).fit(X, Y),
}


def contents(model):
    """All that a model holds, with its libraries' own notes of their threads."""
    if isinstance(model, catboost.CatBoost):  # which also notes the time, and a random id
        threads = re.findall(rb"thread_count\W+\d+", pickle.dumps(model))
        return model.predict_proba(X, thread_count=1).tobytes(), model.get_params(), threads
    return state_digest(model), [
        one.save_config() for one in parts_of(model) if isinstance(one, xgboost.Booster)
    ]


@pytest.mark.parametrize("is_released", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_two_threads_fit_the_very_same_model_as_one(name, is_released):
    found = []
    with allowing(1):
        original = adapt(MODELS[name]())
    for threads in (1, 2):
        with allowing(threads):
            recipe = original.recipe().for_release() if is_released else original.recipe()
            found.append((contents(recipe.fit(TrainingData(X, Y), 7)), state_digest(recipe)))
    assert found[0] == found[1]


@pytest.mark.parametrize(
    ("name", "owner", "function", "threads_of"),
    [
        ("forest", RandomForestClassifier, "_validate_estimator", lambda own, *_: own.n_jobs),
        ("calibrated XGBoost", xgboost.sklearn, "train", lambda params, *_: params["n_jobs"]),
        ("XGBoost booster", xgboost, "train", lambda params, *_: params["nthread"]),
        ("LightGBM", lightgbm.sklearn, "train", lambda params, *_: params["num_threads"]),
        ("LightGBM booster", lightgbm, "train", lambda params, *_: params["num_threads"]),
        ("CatBoost", catboost.CatBoost, "_fit", lambda own, *_: own.get_params()["thread_count"]),
    ],
)
def test_the_library_is_given_the_threads(monkeypatch, name, owner, function, threads_of):
    recipe, real, seen = adapt(MODELS[name]()).recipe(), getattr(owner, function), set()

    def watched(*given, **named):
        seen.add(threads_of(*given or [named["params"]]))
        return real(*given, **named)

    monkeypatch.setattr(owner, function, watched)
    with allowing(2):
        recipe.fit(TrainingData(X, Y), 7)
    assert seen == {2}


def test_a_query_worker_gives_threads_to_learners_and_starts_no_processes():
    model = BaggingClassifier(RandomForestClassifier(2), 2).fit(X, Y).set_params(n_jobs=-1)
    adapt(model).use_threads(2)
    assert (model.n_jobs, model.estimators_[0].n_jobs) == (1, 2)
    adapter = adapt(MODELS["XGBoost booster"]())
    adapter.use_threads(2)
    assert json.loads(adapter.booster.save_config())["learner"]["generic_param"]["nthread"] == "2"
