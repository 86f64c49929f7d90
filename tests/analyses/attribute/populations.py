"""Small invented tables, each cut into a training split and a holdout of the same size."""

import numpy as np
import pandas as pd
from scipy.special import expit

import attrisk
from attrisk.analyses.attribute.attacks import EXPOSURE

MEMORISATION, EXPOSURE_LIMIT = {"max_memorisation": 0.1}, {"max_exposure": 0.3}
WHOLE = (*EXPOSURE, "imputation", "informed")
"""All the attacks that a verdict rests on."""


class Population:
    """People with numbers x0, x1, ..., a secret `s` that is a coin toss, and a label `y` that follows x0."""

    def __init__(self, size=2_000, columns=3, seed=0):
        self.size, self.random = size, np.random.default_rng(seed)
        self.table = pd.DataFrame(self.random.normal(size=(2 * size, columns)).round(3)).add_prefix("x")
        self.table["s"] = self.codes(2)
        self.table["y"] = self.drawn(self.table.x0)

    def codes(self, count):
        return self.random.integers(0, count, len(self.table))

    def drawn(self, log_odds):
        return (self.random.random(len(self.table)) < expit(log_odds)).astype(int)

    @property
    def train(self):
        return self.table[: self.size]

    @property
    def holdout(self):
        return self.table[self.size :]

    def fit(self, estimator, records=None, without=()):
        records = self.train if records is None else records
        return estimator.fit(records.drop(columns=["y", *without]), records.y)

    def audit(self, model, sensitive="s", attacks=("csmia",), **settings):
        settings = {"train": self.train, "holdout": self.holdout, "executor": "local", **settings}
        return attrisk.audit(model, label="y", sensitive=[sensitive], attacks=attacks, **settings)


def as_function(model):
    """The model behind a function that is handed every column."""
    return lambda frame: model.predict_proba(frame[model.feature_names_in_])


def outcome(result):
    return result.findings[0].verdict, result.exit_status
