"""The query stage under full knowledge, with planning and log writing, on one core."""

import tempfile
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from attrisk.core.locations import Location
from attrisk.core.progress import Progress
from attrisk.data.secret_building import build_secret
from attrisk.data.staging import stage
from attrisk.feed.binding import bind
from attrisk.models.loading import wrap_model
from attrisk.queries.log import read_shard
from attrisk.queries.planner import QueryPlan, plan_queries
from attrisk.runtime.executor import IN_PROCESS
from attrisk.spec.audit import SensitiveSpec
from attrisk.spec.model import ModelSpec
from attrisk.spec.sections import QuerySpec
from attrisk.store.run_folder import RunFolder
from benchmarks.support import LABEL, SECRET, Figure, adult_shaped, at_least, at_most, seconds
from tests.support import fit_pipeline, run_queries

BATCH = 65_536
TRAINING_RECORDS = 35_222


class Stage:
    """A model bound to a staged table."""

    def __init__(self, pipeline: Any, people: pd.DataFrame) -> None:
        self.table = stage({"train": people})
        self.target = bind(wrap_model("model", pipeline, ModelSpec()), self.table, LABEL)
        self.secret = build_secret(SensitiveSpec(column=SECRET), self.table)

    def query(self, folder: str, *unknown: str) -> QueryPlan:
        plan = plan_queries(self.target, self.table, self.secret, unknown, QuerySpec())
        targets = {"model": self.target}
        run_queries(
            [plan], self.table, targets, RunFolder(Location.of(folder)), IN_PROCESS, Progress(quiet=True)
        )
        return plan

    def timed(self, *unknown: str, repeats: int = 1) -> tuple[QueryPlan, float]:
        plans = []
        with tempfile.TemporaryDirectory() as top:
            best = seconds(lambda: plans.append(self.query(f"{top}/{len(plans)}", *unknown)), repeats)
        return plans[0], best


def pipeline_loop(pipeline: Any, inputs: pd.DataFrame) -> None:
    """What a careful user would write: each candidate in turn, in large batches, keeping nothing."""
    for candidate in inputs[SECRET].unique():
        for start in range(0, len(inputs), BATCH):
            pipeline.predict_proba(inputs[start : start + BATCH].assign(**{SECRET: candidate}))


def _tree(training: pd.DataFrame, people: pd.DataFrame) -> Iterator[Figure]:
    pipeline = fit_pipeline("tree", training, LABEL)
    ours, inputs = Stage(pipeline, people), people.drop(columns=LABEL)
    plan, taken = ours.timed(repeats=4)
    yield Figure(f"tree, {len(people):,} records: query stage", plan.logical / taken, unit="queries/s")
    loop = seconds(lambda: pipeline_loop(pipeline, inputs), 4)
    yield Figure("tree: against a batched Pipeline.predict_proba loop", loop / taken, at_least(5), "times")
    # From pandas 3 on, the encoder spends part of that loop turning text into Python objects.
    objects = inputs.astype(dict.fromkeys(inputs.select_dtypes(exclude="number"), object))
    loop = seconds(lambda: pipeline_loop(pipeline, objects), 2)
    yield Figure("tree: against that loop with text converted beforehand", loop / taken, at_least(3), "times")
    with tempfile.TemporaryDirectory() as folder:
        ours.query(folder)
        reading = seconds(
            lambda: [len(read_shard(Location.of(folder), plan.log, b).rows) for b in plan.shards]
        )
    yield Figure("tree: reading the log back", plan.logical / reading, unit="queries/s")


def _ensemble(name: str, training: pd.DataFrame, people: pd.DataFrame) -> Figure:
    pipeline = fit_pipeline(name, training, LABEL)
    dtype = np.float32 if name == "forest" else np.float64  # what each would cast to
    inputs = people.drop(columns=LABEL)
    encoded = [
        np.ascontiguousarray(
            pipeline[0].transform(inputs[start : start + BATCH].assign(**{SECRET: value})), dtype
        )
        for value in inputs[SECRET].unique()
        for start in range(0, len(inputs), BATCH)
    ]
    ours = Stage(pipeline, people)
    # Taken in turns, so that a busy spell on the machine slows both.
    turns = [
        (seconds(lambda: [*map(pipeline[-1].predict_proba, encoded)]), ours.timed()[1]) for _ in range(3)
    ]
    bare, taken = np.min(turns, axis=0)
    return Figure(
        f"{name}: against the bare estimator on encoded arrays", bare / taken, at_least(0.8), "times"
    )


def postcodes(scale: float) -> Iterator[Figure]:
    """Time the query stage beside a plain loop, for models that take a column of 20,000 postcodes."""
    from lightgbm import LGBMClassifier
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler, TargetEncoder
    from xgboost import XGBClassifier

    people = adult_shaped(max(2_000, int(100_000 * scale)))
    codes = np.random.default_rng(0).permutation(len(people)) % (len(people) // 5)
    people = people.assign(postcode=[f"P{code:05}" for code in codes], **{LABEL: people[LABEL] == ">50K"})
    texts = list(people.select_dtypes(exclude=["number", bool]))
    for encoder in (OneHotEncoder(), OrdinalEncoder(), TargetEncoder()):
        columns = make_column_transformer((encoder, texts), remainder=StandardScaler())
        model = make_pipeline(columns, LogisticRegression(tol=0.01, max_iter=1_000))
        yield _beside_a_loop(type(encoder).__name__, model, people)
    for booster in (XGBClassifier(enable_categorical=True, n_jobs=1), LGBMClassifier(n_jobs=1, verbose=-1)):
        yield _beside_a_loop(type(booster).__name__, booster, people.astype(dict.fromkeys(texts, "category")))


def _beside_a_loop(name: str, model: Any, people: pd.DataFrame) -> Figure:
    inputs = people.drop(columns=LABEL)
    ours = Stage(model.fit(inputs, people[LABEL]), people)

    def loop() -> None:
        for candidate in inputs[SECRET].unique():
            tried = pd.Series(candidate, inputs.index, inputs[SECRET].dtype)
            model.predict_proba(inputs.assign(**{SECRET: tried}))

    # Both spend most of their time in the model itself, so it takes many turns to tell them apart.
    turns = [[seconds(work, clock=time.process_time) for work in (loop, ours.timed)] for _ in range(9)]
    theirs, taken = np.min(turns, axis=0)
    title = f"{people['postcode'].nunique():,} postcodes, {name}: CPU time over a predict_proba loop's"
    return Figure(title, taken / theirs, at_most(1))


def measure(scale: float) -> Iterator[Figure]:
    training, people = adult_shaped(TRAINING_RECORDS, seed=1), adult_shaped(max(1000, int(1_000_000 * scale)))
    with threadpool_limits(1):
        yield from _tree(training, people)
        for name in ("forest", "boosted"):
            yield _ensemble(name, training, people[: len(people) // 4])
        yield from postcodes(scale)
