"""A small population in which the secret is independent of everything but sways the label with `x`."""

import functools

import joblib
import numpy as np
import pandas as pd
import yaml
from sklearn.tree import DecisionTreeClassifier

from tests.support import fit_pipeline

QUICK = ["naive", "random", "fjrmia", "csmia"]


def people(count=900, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": random.choice(["p", "q"], count),
            "town": random.choice(["a", "b", "c", "d"], count),
            "age": random.integers(18, 70, count),
            "secret": random.choice(["no", "yes"], count, p=[0.6, 0.4]),
        }
    )
    rule = (frame.x == "p") ^ (frame.secret == "yes")
    return frame.assign(y=np.where(rule ^ (random.random(count) < 0.1), "good", "bad"))


def tree_of(frame, leaf=10):
    return fit_pipeline(DecisionTreeClassifier(min_samples_leaf=leaf, random_state=0), frame, "y")


@functools.cache
def tree():
    return tree_of(people())


def write_spec(folder, **changes):
    """The people, their tree and a spec in `folder`. Files that are there already are kept."""
    if not (folder / "train.csv").exists():
        people().to_csv(folder / "train.csv", index=False)
        people(400, 1).to_csv(folder / "holdout.csv", index=False)
        joblib.dump(tree(), folder / "tree.joblib")
    spec = {
        "data": {"train": "train.csv", "holdout": "holdout.csv", "label": "y"},
        "models": {"tree": "tree.joblib"},
        "trust_pickle": True,
        "sensitive": ["secret"],
        "attacks": QUICK,
        **changes,
    }
    (folder / "audit.yaml").write_text(
        yaml.safe_dump({key: one for key, one in spec.items() if one is not None})
    )
    return folder / "audit.yaml"


def in_order(guesses):
    keys = ["model", "sensitive", "unknown", "split", "attack", "row"]
    return guesses.sort_values(keys, ignore_index=True)


def overall(result, **where):
    """The metrics of all records, by attack."""
    metrics = result.metrics
    for column, value in {"split": "train", "unknown": "", "group_by": "", **where}.items():
        metrics = metrics[metrics[column] == value]
    return metrics.set_index("attack")
