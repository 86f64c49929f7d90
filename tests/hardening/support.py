"""Generated patients, and models that have memorised them."""

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from scipy.special import expit
from sklearn.tree import DecisionTreeClassifier

import attrisk
from tests.support import fit_pipeline

MEMBERSHIP = {"policy": {"max_membership": 0.08}, "membership": {"references": 4}}
"""The quickest audit that can clear a model."""
SERVED = MEMBERSHIP | {"release": "service"}
"""The same for a model that is not scrubbed, and so equals one that is fitted by hand."""


def patients(count, seed):
    random = np.random.default_rng(seed)
    age, weight, smoker = (
        random.normal(50, 12, count),
        random.normal(80, 9, count),
        random.random(count) < 0.4,
    )
    return pd.DataFrame(
        {
            "age": age.round(1),
            "smoker": np.where(smoker, "yes", "no"),
            "ward": random.choice(["east", "north", "west"], count),
            "weight": weight.round(1),
            "ill": (random.random(count) < expit((age - 50) / 12 + smoker - 0.4)).astype(int),
        }
    )


TRAIN, HOLDOUT = patients(1_500, 0), patients(1_200, 1)
TREE = fit_pipeline(DecisionTreeClassifier(random_state=7), TRAIN, "ill")


def harden(model, train=TRAIN, holdout=HOLDOUT, **settings):
    return attrisk.harden(model, train, holdout=holdout, **{"label": "ill", "executor": "local"} | settings)


RANDOM = np.random.default_rng(0)
PEOPLE = TRAIN[:300]
INPUTS = PEOPLE.drop(columns="ill")
CATEGORIES = INPUTS.astype({"smoker": "category", "ward": "category"})
CODES = INPUTS.assign(smoker=CATEGORIES.smoker.cat.codes, ward=CATEGORIES.ward.cat.codes).astype(float)
NOISE = INPUTS[[]].assign(**{f"x{place}": RANDOM.normal(size=300) for place in range(12)})
LIGHT = {"verbose": -1, "n_jobs": 1}
CAT = {
    "verbose": False,
    "allow_writing_files": False,
    "thread_count": 1,
    "iterations": 20,
    "learning_rate": 0.5,
}


def booster(records=NOISE):
    return xgboost.train(
        {"objective": "binary:logistic", "nthread": 1}, xgboost.DMatrix(records, PEOPLE.ill), 40
    )


def light_booster(records=NOISE):
    return lightgbm.train({"objective": "binary", **LIGHT}, lightgbm.Dataset(records, PEOPLE.ill), 40)
