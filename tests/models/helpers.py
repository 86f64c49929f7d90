"""Short ways from a model and a table to a checked target."""

import importlib
import os
import sys

import joblib

from attrisk.data.secret_building import build_secret
from attrisk.data.staging import Roles, header, stage
from attrisk.feed.binding import bind, stage_and_bind
from attrisk.feed.preflight import preflight
from attrisk.feed.sample_fit import measure_fit
from attrisk.models.loading import LoadedModel, load_model, wrap_model
from attrisk.spec.audit import SensitiveSpec
from attrisk.spec.model import ModelSpec
from attrisk.spec.sections import ReadOptions
from tests.models.conformance import LABEL, SECRET, TEXTS

QUIET_CATBOOST = {"iterations": 20, "depth": 3, "verbose": 0, "allow_writing_files": False, "thread_count": 1}


def load(path, trust=True, imports=(), folder=None, **options):
    spec = ModelSpec(path=str(path), **options)
    return load_model("m", spec, trust_pickle=trust, imports=imports, folder=folder and str(folder))


def wrap(live, **options):
    return wrap_model("m", live, ModelSpec(**options))


def dumped(model, folder):
    joblib.dump(model, folder / "model.joblib")
    return folder / "model.joblib"


def save_with_mlflow(flavour, model, folder, signed=None, **options):
    """`signed` is a frame of inputs to take the signature from."""
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    save = importlib.import_module(f"mlflow.{flavour}").save_model
    if signed is not None:
        options["signature"] = importlib.import_module("mlflow.models").infer_signature(signed)
    options.update(path=str(folder / "mlflow"), pip_requirements=[])
    if flavour == "pyfunc":
        save(python_model=model, **options)
    else:
        save(model, **options)
    return folder / "mlflow"


def as_categories(frame):
    """The inputs, with category columns in an order that sorting would not give."""
    inputs = frame.drop(columns=LABEL)
    for name in TEXTS:
        inputs[name] = inputs[name].astype("category")
        inputs[name] = inputs[name].cat.reorder_categories(inputs[name].cat.categories[::-1])
    return inputs


class Checked:
    """A model bound to a table (a DataFrame or a file) and passed by preflight, with its answers."""

    def __init__(self, model, train, holdout=None, label=LABEL, secret=SECRET, read=None, **options):
        model = model if isinstance(model, LoadedModel) else wrap(model, **options)
        sources = {"train": train} if holdout is None else {"train": train, "holdout": holdout}
        options = ReadOptions(**(read or {}))
        self.table, targets = stage_and_bind(
            lambda roles: stage(sources, options, roles=roles),
            Roles(inputs=set(header(train, options)) - {label}),
            lambda table: {"m": bind(model, table, label, options=options)},
            [secret if isinstance(secret, str) else secret["column"]],
        )
        self.target = targets["m"]
        self.secret = build_secret(SensitiveSpec.model_validate(secret), self.table)
        self.preflight = preflight(self.target, self.table, [self.secret])
        self.warnings = "\n".join(self.preflight.warnings)
        self.records = self.table.read("train", 0, self.table.sizes["train"])

    @property
    def accuracy(self):
        return measure_fit(self.target, self.records).accuracy

    @property
    def probabilities(self):
        return self.target.query(self.records).probabilities

    @property
    def labels(self):
        return [self.target.task.names[place] for place in self.target.query(self.records).labels]


def forget_modules(monkeypatch, package):
    """Have a package's modules imported afresh."""
    for name in [name for name in sys.modules if f"{name}.".startswith(f"{package}.")]:
        monkeypatch.delitem(sys.modules, name)
