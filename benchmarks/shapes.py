"""How an audit's cost grows with the secret's values and the table's columns, and what `plan` expects."""

import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import yaml
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import attrisk
from attrisk.core.progress import Progress
from attrisk.pipeline.run import forecast_audit
from attrisk.spec.loading import load_spec
from benchmarks.support import LABEL, SECRET, Figure, Target, adult_shaped, at_most, seconds
from tests.support import fit_pipeline

RECORDS = 30_000


def with_values(records: int, values: int, seed: int) -> pd.DataFrame:
    """Adult-shaped people whose secret has so many values, follows from three columns and sways the label."""
    people, random, effects = (
        adult_shaped(records, seed),
        np.random.default_rng(seed),
        np.random.default_rng(0),
    )
    logits = random.gumbel(size=(records, values)) - np.log(np.arange(values) + 2)
    for name in ("occupation", "education", "sex"):
        codes = pd.factorize(people[name], sort=True)[0]
        logits += effects.normal(size=(14, values))[codes]
    secret = logits.argmax(axis=1)
    odds = 2 * np.cos(2.4 * secret) + np.where(people[LABEL] == ">50K", 1.5, -1.5)
    label = np.where(random.logistic(size=records) < odds, ">50K", "<=50K")
    return people.assign(**{SECRET: np.char.add("value-", secret.astype(str)), LABEL: label})


def with_columns(records: int, columns: int, seed: int) -> pd.DataFrame:
    """People with so many numeric columns. The secret follows from 10, and the label from 20 and it."""
    random = np.random.default_rng(seed)
    numbers = random.normal(size=(columns, records)).round(2)
    secret = random.logistic(size=records) < 0.4 * numbers[:: columns // 10].sum(axis=0)
    label = random.logistic(size=records) < 2 * secret - 1 + 0.3 * numbers[1 :: columns // 20].sum(axis=0)
    people = pd.DataFrame(numbers.T).add_prefix("x")
    return people.assign(**{SECRET: np.where(secret, "yes", "no"), LABEL: np.where(label, "high", "low")})


def write_audit(folder: Path, train: pd.DataFrame, holdout: pd.DataFrame, model: object, **keys) -> Path:
    train.to_parquet(folder / "train.parquet")
    holdout.to_parquet(folder / "holdout.parquet")
    joblib.dump(fit_pipeline(model, train[:RECORDS], LABEL), folder / "model.joblib")
    spec = {
        "data": {"train": "train.parquet", "holdout": "holdout.parquet", "label": LABEL},
        "models": {"model": "model.joblib"},
        "trust_pickle": True,
        "sensitive": [SECRET],
    }
    (folder / "audit.yaml").write_text(yaml.safe_dump(spec | keys))
    return folder / "audit.yaml"


def cost(make, records: int, size: int, model: object, **keys) -> tuple[float, float]:
    """The CPU seconds of an audit in process, and those that `plan` expects."""
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        spec = write_audit(Path(folder), make(records, size, 1), make(records // 3, size, 2), model, **keys)
        taken = seconds(lambda: attrisk.run(spec, f"{folder}/run", executor="local"), clock=time.process_time)
        return taken, forecast_audit(load_spec(spec), Progress(quiet=True)).seconds


def measure(scale: float) -> Iterable[Figure]:
    records = max(int(RECORDS * scale), 3_000)
    cost(with_values, 3_000, 2, "tree")  # so that no shape pays for the imports
    shapes = {
        "2 values": cost(with_values, records, 2, "tree"),
        "10 values": cost(with_values, records, 10, "tree"),
        "50 values": cost(with_values, records, 50, "tree"),
        "250 values": cost(with_values, records, 250, "tree"),
        "300 columns": cost(with_columns, records, 300, LogisticRegression()),
        "3,000 columns": cost(with_columns, records, 3_000, LogisticRegression()),
        "3,000 records": cost(with_values, 3_000, 2, "tree"),
        "1M records": cost(with_values, int(1_000_000 * scale), 2, "tree"),
        "a forest": cost(with_values, records, 2, "forest"),
        "two scenarios": cost(with_values, records, 2, "tree", unknown=[["sex"], ["occupation", "race"]]),
        "csmia alone": cost(with_values, records, 2, "tree", attacks=["csmia"]),
    }
    for more, fewer, most in (("50 values", "2 values", 4), ("3,000 columns", "300 columns", 10)):
        yield Figure(f"{more} over {fewer}", shapes[more][0] / shapes[fewer][0], at_most(most), "times")
    for name, (taken, expected) in shapes.items():
        yield Figure(f"{name}: CPU", taken, unit="s")
        yield Figure(f"{name}: plan's estimate over that", expected / taken, Target(1 / 3, 3))
