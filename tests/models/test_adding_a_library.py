"""A new library of models takes one new file, and one new line in `KINDS`."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import yaml

from tests.hardening.support import MEMBERSHIP, patients
from tests.support import ROOT

TOY = '''
"""A library whose model is the mean label in each bin of age. `least` records fill a bin."""
import json
import numpy as np

class Bins:
    def __init__(self, least=1):
        self.least = least
    def get_params(self, deep=True):
        return {"least": self.least}
    def set_params(self, **settings):
        vars(self).update(settings)
    def fit(self, frame, labels):
        self.edges_ = np.unique(np.sort(frame["age"])[self.least :: self.least])
        self.counts_ = np.bincount(self.bins(frame), minlength=len(self.edges_) + 1)
        self.means_ = np.bincount(self.bins(frame), labels, len(self.counts_)) / self.counts_.clip(1)
        return self
    def bins(self, frame):
        return np.searchsorted(self.edges_, frame["age"], "right")
    def predict(self, frame):
        return np.take(self.means_, self.bins(frame))
    def dumps(self):
        return b"BINS" + json.dumps(vars(self), default=np.ndarray.tolist).encode()

def loads(content):
    model = Bins()
    vars(model).update(json.loads(content[4:]))
    return model
'''

MODULE = """
import numpy as np
import toy

from attrisk.models.adapter import Adapter, Feature
from attrisk.models.answers import RawAnswers
from attrisk.models.kinds import Library
from attrisk.models.recipe import LEAF, Hyperparameter, records_at_least
from attrisk.models.sklearn.recipe import estimator_trainer

class ToyAdapter(Adapter):
    kind, is_regressor, features = "Toy", True, (Feature("age", "number"),)
    def __init__(self, model):
        self.model = model
    def predict(self, frame):
        return RawAnswers(self.model.predict(frame))
    def recipe(self):
        return estimator_trainer(self.model, self.features)
    def fitted(self):
        return self.model

class Toy(Library):
    ladders = {"toy.Bins": [Hyperparameter(("least",), LEAF, records_at_least)]}
    def load(self, file):
        return ToyAdapter(toy.loads(file.content))
    def wrap(self, live):
        return ToyAdapter(live)
    def save(self, model, original, dropped):
        return model.dumps()

LIBRARY = Toy()
"""


LINE = 'ModelKind("toy", "Toy", (".bins",), rb"BINS", ("toy.Bins",)),'


def weighed(seed):
    """People with distinct ages, who gain weight with age."""
    people = patients(1_500, seed)
    age = people.age + np.random.default_rng(seed).random(len(people)) / 10
    return people.assign(age=age, weight=people.weight + age)


@pytest.mark.slow
def test_a_saved_model_of_a_new_library_is_audited_and_hardened(tmp_path):
    models = shutil.copytree(ROOT / "engine/attrisk", tmp_path / "engine/attrisk") / "models"
    (models / "toy.py").write_text(MODULE)
    kinds = (models / "kinds.py").read_text()
    (models / "kinds.py").write_text(kinds.replace("\nKINDS = (", f"\nKINDS = (\n    {LINE}"))

    (tmp_path / "engine/toy.py").write_text(TOY)
    exec(TOY, toy := {})
    train = weighed(0)
    (tmp_path / "old.bins").write_bytes(toy["Bins"]().fit(train, train.weight).dumps())
    train.to_csv(tmp_path / "train.csv", index=False)
    weighed(1).to_csv(tmp_path / "holdout.csv", index=False)
    data = {"train": "train.csv", "holdout": "holdout.csv", "label": "weight"}
    spec = {"data": data, "models": {"bins": "old.bins"}, "sensitive": ["smoker"], **MEMBERSHIP}
    (tmp_path / "audit.yaml").write_text(yaml.safe_dump(spec))

    def attrisk(command, status):
        done = subprocess.run(
            [sys.executable, "-m", "attrisk", command, "audit.yaml", "--out", command, "--json"],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": str(tmp_path / "engine")},
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout)

    attrisk("run", 3)
    attrisk("harden", 0)
    assert toy["loads"]((tmp_path / "harden/model.bins").read_bytes()).least >= 5
