"""Generate the demo's people with a planted leak, and two models, of which one overfits."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import skops.io
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from attrisk.core.locations import DRAFT_SUFFIX
from attrisk.spec.loading import ready_spec
from attrisk.store.run_folder import DEMO_INPUTS, RunFolder

_LABEL = "decision"
_SPEC = "audit.yaml"
SEED = 3


def generate_people(count: int, seed: int = 0) -> pd.DataFrame:
    """Generate applicants for insurance. The planted leak: `diabetes` sways the decision."""
    random = np.random.default_rng(seed)
    age = random.integers(18, 80, count)
    job = random.choice(["care", "manual", "office", "retail", "transport"], count)
    smoker = random.random(count) < 0.22
    income = np.round(np.exp(random.normal(10.3, 0.45, count) + 0.3 * (job == "office")), -2)
    diabetes = random.random(count) < expit(-1.4 + 0.025 * (age - 50))
    log_odds = 1.3 + 0.9 * (np.log(income) - 10.4) - 0.015 * (age - 50) - 0.9 * smoker - 1.7 * diabetes
    return pd.DataFrame(
        {
            "age": age,
            "sex": random.choice(["female", "male"], count),
            "region": random.choice(["east", "north", "south", "west"], count, p=[0.3, 0.15, 0.35, 0.2]),
            "job": job,
            "income": income.astype(int),
            "smoker": np.where(smoker, "yes", "no"),
            "diabetes": np.where(diabetes, "yes", "no"),
            # The models do not take this column. It stands in for the sensitive one.
            "diet_plan": np.where(random.random(count) < np.where(diabetes, 0.7, 0.06), "yes", "no"),
            _LABEL: np.where(random.random(count) < expit(log_odds), "accept", "refer"),
        }
    )


def write_inputs(folder: Path, count: int = 6_000, seed: int = 0) -> Path:
    """Write two tables, two models and their spec, and return the spec's path."""
    people = generate_people(count + count // 2, seed)
    train = people[:count]
    train.to_csv(folder / "train.csv", index=False)
    people[count:].to_csv(folder / "holdout.csv", index=False)
    inputs, numbers = train.drop(columns=[_LABEL, "diet_plan"]), ["age", "income"]
    texts = [name for name in inputs if name not in numbers]
    for name, estimator in {
        "forest": RandomForestClassifier(15, random_state=0),
        "logistic": LogisticRegression(),
    }.items():
        encode = make_column_transformer(
            (OneHotEncoder(sparse_output=False), texts), (StandardScaler(), numbers)
        )
        skops.io.dump(make_pipeline(encode, estimator).fit(inputs, train[_LABEL]), folder / f"{name}.skops")
    return Path(shutil.copyfile(ready_spec("demo.yaml"), folder / _SPEC))


def inputs_in(folder: RunFolder) -> Path:
    """Put the demo's inputs in the run folder, unless an earlier demo did, and say where they are."""
    inputs = Path((folder / DEMO_INPUTS).path)
    with folder.claimed():
        if not inputs.exists():
            with tempfile.TemporaryDirectory(DRAFT_SUFFIX, f".{DEMO_INPUTS}.", inputs.parent) as draft:
                (Path(draft) / DEMO_INPUTS).mkdir()
                write_inputs(Path(draft) / DEMO_INPUTS, seed=SEED).parent.rename(inputs)
    return inputs
