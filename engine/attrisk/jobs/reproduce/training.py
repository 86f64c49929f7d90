"""The targets of the attack paper's experiments: scikit-learn's nearest to the BigML models that it used."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import skops.io
from sklearn.compose import make_column_transformer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from attrisk.data.names import find
from attrisk.locations import Location

_NOT_INPUTS = ["response_id", "steak"]  # the steak survey's identifier, and an answer that never varies


def _tree(leaf: int = 20) -> Any:
    return DecisionTreeClassifier(min_samples_leaf=leaf, random_state=0)


def _mlp() -> Any:
    return MLPClassifier((64, 32, 16), learning_rate_init=0.005, early_stopping=True, random_state=0)


_ESTIMATORS: dict[str, Callable[[], Any]] = {
    "adult-tree": _tree,
    "adult-mlp": _mlp,
    "gss-tree": _tree,
    "gss-mlp": _mlp,
    "steak-tree": lambda: _tree(leaf=5),
}


def train(model: Path, table: Path, label: str) -> None:
    """Fit the estimator that the file's name stands for, behind one-hot encoding and scaling, and save it."""
    inputs = pd.read_csv(table).drop(columns=_NOT_INPUTS, errors="ignore")
    labels = inputs.pop(find(label, inputs, table.name))
    numbers = list(inputs.select_dtypes("number"))
    texts = [name for name in inputs if name not in numbers]
    encode = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), texts), (StandardScaler(), numbers)
    )
    pipeline = make_pipeline(encode, _ESTIMATORS[model.stem]()).fit(inputs, labels)
    Location.of(model).write_bytes(skops.io.dumps(pipeline))
