"""LightGBM's trees, read from its text form."""

import functools
from typing import Any

import numpy as np

from attrisk.arrays import Array
from attrisk.queries.branches import Recoding
from attrisk.queries.encoder import Intake
from attrisk.queries.owners import NoShortcut
from attrisk.queries.trees.trees import Library, Nodes, Tree, Trees, category_codes, logistic

_ROUNDING = 1e-10
_CATEGORICAL, _DEFAULT_LEFT = 1, 2  # the low bits of a decision type
_NO_MISSING, _ZERO_MISSING = 0, 1  # the next two


def _booster(model: Any) -> Any:
    return getattr(model, "booster_", model)


def _entries(text: str) -> dict[str, str]:
    return {key: value for key, _, value in (line.partition("=") for line in text.splitlines())}


def _tree(entries: dict[str, str], output: int, scale: float) -> Tree:
    """The splits keep their numbers, and the leaves follow them."""
    if entries.get("is_linear") == "1":
        raise NoShortcut("its leaves hold linear models")

    def numbers(key: str, dtype: Any = np.int64) -> Array:
        return np.array(entries.get(key, "").split(), dtype)

    leaves, threshold = numbers("leaf_value", np.float64), numbers("threshold", np.float64)

    def with_leaves(splits: Array, leaf: Any) -> Array:
        return np.concatenate([splits, np.full(len(leaves), leaf, splits.dtype)])

    def children(key: str) -> Array:
        return with_leaves(np.where(numbers(key) < 0, len(threshold) + ~numbers(key), numbers(key)), -1)

    decision = numbers("decision_type")
    is_categorical, missing = (decision & _CATEGORICAL) > 0, decision >> 2 & 3
    missing_left = np.where(missing == _NO_MISSING, threshold >= 0, (decision & _DEFAULT_LEFT) > 0)
    bounds, words = numbers("cat_boundaries"), numbers("cat_threshold").astype("<u4")
    categories = {}
    for node in np.flatnonzero(is_categorical):
        start, stop = bounds[int(threshold[node]) :][:2]
        categories[int(node)] = np.flatnonzero(
            np.unpackbits(words[start:stop].view(np.uint8), bitorder="little")
        )
    nodes = Nodes(
        left=children("left_child"),
        right=children("right_child"),
        feature=with_leaves(numbers("split_feature"), 0),
        threshold=with_leaves(threshold, 0),
        missing_left=with_leaves(missing_left & ~is_categorical, False),
        value=np.concatenate([np.zeros(len(threshold)), leaves * scale])[:, None],
        zero_is_missing=with_leaves((missing == _ZERO_MISSING) & ~is_categorical, False),
        is_categorical=with_leaves(is_categorical, False),
    )
    return Tree(nodes, output, categories)


def _read(model: Any) -> Trees:
    """The text stops at the best iteration, as the answers do."""
    header, *texts = map(
        _entries, _booster(model).model_to_string().split("\nend of trees")[0].split("\nTree=")
    )
    objective, *settings = header.get("objective", "custom").split()
    if objective not in ("binary", "multiclass", "cross_entropy") or not texts:
        raise NoShortcut(f"its objective is {objective}" if texts else "it has no trees")
    outputs = int(header["num_tree_per_iteration"])
    scale = next((float(text.partition(":")[2]) for text in settings if text.startswith("sigmoid:")), 1.0)
    scale /= len(texts) // outputs if "average_output" in header else 1
    trees = [_tree(entries, index % outputs, scale) for index, entries in enumerate(texts)]
    return Trees.of(trees, np.zeros(outputs), logistic, _ROUNDING)


LIGHTGBM = Library(
    has=lambda model: type(model).__module__.startswith("lightgbm."),
    intake=lambda model: Intake(np.float64),
    recoding=lambda model: Recoding(
        functools.partial(category_codes, lists=_booster(model).pandas_categorical)
    ),
    read=_read,
)
