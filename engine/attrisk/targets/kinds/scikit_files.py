"""What is checked of any Python object that a file brings back, whether by pickle or by skops."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.exceptions import InconsistentVersionWarning

from attrisk.arrays import Array
from attrisk.errors import InputError
from attrisk.targets.adapter import Adapter
from attrisk.targets.kinds.table import adapt
from attrisk.targets.parts import parts_of, type_names
from attrisk.targets.stored import Stored


def restore(stored: Stored, read: Callable[[], Any]) -> Adapter:
    with _same_scikit_version(stored):
        model = read()
    for part in parts_of(model):
        _check_tree(part)
    return adapt(model)


@contextlib.contextmanager
def _same_scikit_version(stored: Stored) -> Iterator[None]:
    """Refuse what another scikit-learn release saved. It may load and then give wrong probabilities."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InconsistentVersionWarning)
        try:
            yield
        finally:
            for found in (warning.message for warning in caught):
                if isinstance(found, InconsistentVersionWarning):
                    _judge(stored, found.original_sklearn_version, found.current_sklearn_version)


def _judge(stored: Stored, saved: str, ours: str) -> None:
    problem = f"{stored} was saved by scikit-learn {saved}, and this is {ours}."
    if saved.split(".")[:2] == ours.split(".")[:2]:
        stored.doubts.warn(problem)
    else:
        stored.doubts.refuse("version", problem, f"Match it with: pip install scikit-learn=={saved}.")


def _check_tree(part: Any) -> None:
    """scikit-learn follows a tree's links unchecked, so a damaged one would crash the process."""
    types = type_names(part)
    if "sklearn.Tree" in types:
        if part.node_count != part.capacity:
            raise _damaged()
        is_split = part.children_left != -1
        _check_links(is_split, part.children_left, part.children_right, part.feature, part.n_features)
    elif "sklearn.BaseHistGradientBoosting" in types:
        for nodes in (tree.nodes for trees in getattr(part, "_predictors", ()) for tree in trees):
            is_split = nodes["is_leaf"] == 0
            _check_links(is_split, nodes["left"], nodes["right"], nodes["feature_idx"], part.n_features_in_)


def _check_links(is_split: Array, left: Array, right: Array, columns: Array, width: int) -> None:
    splits = np.flatnonzero(is_split)
    children = np.stack([left[splits], right[splits]])
    is_sound = (
        (children > splits) & (children < len(left)) & (columns[splits] >= 0) & (columns[splits] < width)
    )
    if len(left) == 0 or not is_sound.all():
        raise _damaged()


def _damaged() -> InputError:
    return InputError("One of its trees is damaged. Save it again from the trained model.")
