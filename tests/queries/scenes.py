"""Small tables and models to query, and a brute force that shares no code with the query stage."""

import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xgboost
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from attrisk.core.locations import Location
from attrisk.core.progress import Progress
from attrisk.data.records import Shard
from attrisk.data.secret_building import build_secret
from attrisk.data.staging import stage
from attrisk.feed.binding import bind
from attrisk.models.loading import wrap_model
from attrisk.queries.log import read_shard
from attrisk.queries.planner import plan_queries
from attrisk.runtime.executor import IN_PROCESS
from attrisk.spec.audit import SensitiveSpec
from attrisk.spec.model import ModelSpec
from attrisk.spec.sections import QuerySpec
from attrisk.store.run_folder import RunFolder
from tests.support import run_queries

TEXTS, NUMBERS = ["secret", "job", "town"], ["age", "gain"]


def people(seed=0, records=300, classes=2, candidates=2, missing=False):
    """Every column bears on the label. With `missing`, some jobs, ages and gains are blank."""
    random = np.random.default_rng(seed)
    secret, job, town = (random.integers(size, size=records) for size in (candidates, 6, 3))
    age, gain = random.integers(-3, 4, records), random.choice([0, 0, 0.1, 0.7, 2.3, 50], records)
    odds = secret * (job % 2 - 0.3) + np.sin(3 * job) + age * (town - 1) / 2 + np.sqrt(gain) / 3
    frame = pd.DataFrame(
        {
            "job": pd.Series([f"job{code}" for code in job], dtype=object),
            "age": age,
            "secret": pd.Series([f"s{code}" for code in secret], dtype=object),
            "gain": gain,
            "town": pd.Series([f"town{code}" for code in town], dtype=object),
        }
    )
    for name in ("job", "age", "gain") if missing else ():
        blank = random.random(records) < 0.15
        frame[name] = frame[name].mask(blank)
        odds = odds + blank * random.normal(0, 2)
    frame["label"] = pd.qcut(odds + random.normal(0, 0.5, records), classes, labels=False)
    return frame


def with_categories(frame):
    return frame.astype(dict.fromkeys(TEXTS, "category"))


def one_hot(estimator, sparse=False):
    parts = [("numbers", StandardScaler(), NUMBERS), ("texts", OneHotEncoder(), TEXTS)]
    return make_pipeline(ColumnTransformer(parts, sparse_threshold=float(sparse)), estimator)


def raw_numbers(estimator, sparse=False):
    parts = [("texts", OneHotEncoder(), TEXTS)]
    return make_pipeline(
        ColumnTransformer(parts, remainder="passthrough", sparse_threshold=float(sparse)), estimator
    )


def xgb(**options):
    return xgboost.XGBClassifier(n_estimators=6, max_depth=4, n_jobs=1, **options)


def fitted(model, frame):
    seeds = {name: 0 for name in model.get_params() if name.endswith("random_state")}
    return model.set_params(**seeds).fit(frame.drop(columns="label"), frame["label"])


@dataclass
class Scene:
    """A model bound to a table, by the same steps as in an audit."""

    model: object
    frame: pd.DataFrame
    sensitive: dict | None = None
    holdout: pd.DataFrame | None = None
    name: str = "model"

    def __post_init__(self):
        self.table = stage(
            {"train": self.frame} | ({} if self.holdout is None else {"holdout": self.holdout})
        )
        self.target = bind(wrap_model(self.name, self.model, ModelSpec()), self.table, "label")
        self.secret = build_secret(SensitiveSpec(**self.sensitive or {"column": "secret"}), self.table)

    def plan(self, *unknown, shard_rows=65_536, **options):
        return plan_queries(self.target, self.table, self.secret, unknown, QuerySpec(**options), shard_rows)

    def records(self, count=None):
        return self.table.read("train", 0, count or len(self.frame))

    def run(self, folder, *plans, executor=None, progress=None, finish=False):
        progress, targets = progress or Progress(quiet=True), {self.name: self.target}
        counts = run_queries(
            plans,
            self.table,
            targets,
            RunFolder(Location.of(folder)),
            executor or IN_PROCESS,
            progress,
            finish,
        )
        return [counts[plan.hash] for plan in plans]

    def read(self, folder, plan, split="train"):
        return read_shard(Location.of(folder), plan.log, Shard(split, 0, self.table.sizes[split]))


def every_answer(predict, frame, unknown=(), secret="secret", records=None):
    """Probabilities of (record, candidate, point, class), from a frame that spells out every query."""
    inputs = frame.drop(columns="label")
    names = [secret, *sorted(unknown)]
    values = [
        inputs[name].drop_duplicates().sort_values(na_position=_blank_at(inputs[name])) for name in names
    ]
    values[0] = values[0].dropna()
    variants = pd.DataFrame(itertools.product(*values), columns=names).astype(inputs.dtypes[names].to_dict())
    queries = inputs.head(records or len(inputs)).drop(columns=names).merge(variants, how="cross")
    answers = np.asarray(predict(queries[inputs.columns]), np.float64)
    answers = np.column_stack([1 - answers, answers]) if answers.ndim == 1 else answers
    return answers.reshape(-1, len(values[0]), len(variants) // len(values[0]), answers.shape[1])


def _blank_at(column):
    return "last" if pd.api.types.is_numeric_dtype(column) else "first"


def assert_tallies(tallies, answers, tolerance=1e-9):
    """The tallies are those of `every_answer`, by their definition."""
    predicted = answers.argmax(axis=3)[..., None] == np.arange(answers.shape[3])
    np.testing.assert_allclose(tallies.share, predicted.mean(axis=2), rtol=0, atol=1e-12)
    assert np.array_equal(tallies.share == 0, ~predicted.any(axis=2))
    np.testing.assert_allclose(tallies.confidence, (predicted * answers).mean(axis=2), rtol=0, atol=tolerance)
    np.testing.assert_allclose(tallies.probability, answers.mean(axis=2), rtol=0, atol=tolerance)
