"""A single classification tree, for the learners that use one as a part."""

import warnings
from typing import Any

from attrisk.arrays import Floats, Ints


def grow_tree(matrix: Floats, values: Ints, **settings: object) -> Any:
    """Fit scikit-learn's `DecisionTreeClassifier` on features that are finite and in single precision."""
    from sklearn.tree import DecisionTreeClassifier

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")  # few examples of many values
        return DecisionTreeClassifier(**settings).fit(matrix, values, check_input=False)
