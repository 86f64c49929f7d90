"""skops files. They load without `trust_pickle` as long as they hold nothing but models' own parts."""

import importlib
from typing import Any

import numpy as np
import skops.io

from attrisk.arrays import Array
from attrisk.errors import InputError, listing
from attrisk.targets.adapter import Adapter
from attrisk.targets.kinds.pickles import same_scikit_version
from attrisk.targets.kinds.table import adapt, type_names
from attrisk.targets.parts import parts_of
from attrisk.targets.stored import Stored

# Beyond what skops trusts by itself. Nothing defined here opens a file, a socket or a process.
_SAFE_MODULES = tuple(
    f"sklearn.{module}."
    for module in (
        "_loss", "calibration", "ensemble", "feature_selection", "gaussian_process", "linear_model",
        "metrics._classification", "metrics._dist_metrics", "metrics._ranking", "metrics._scorer",
        "model_selection._split", "neighbors", "neural_network", "tree._tree",
    )
)  # fmt: skip
_SAFE_TYPES = frozenset(
    {
        "collections.OrderedDict",
        "collections.defaultdict",
        "functools.partial",
        "numpy.dtype",
        "scipy.interpolate._interpolate.interp1d",
        "sklearn.compose._column_transformer._RemainderColsList",
        "sklearn.compose._column_transformer.make_column_selector",
        "sklearn.utils._bunch.Bunch",
        "sklearn.utils.validation.check_array",
    }
)
# Their constructors read files, so a file may hold them but may not hand them to something that calls them.
_SAFE_INSTANCES = frozenset(
    {
        "lightgbm.basic.Booster",
        "lightgbm.sklearn.LGBMClassifier",
        "xgboost.core.Booster",
        "xgboost.sklearn.XGBClassifier",
        "xgboost.sklearn.XGBRFClassifier",
    }
)


def load(stored: Stored) -> Adapter:
    unlisted = skops.io.get_untrusted_types(data=stored.content)
    if unsafe := [name for name in unlisted if not _is_safe(name)]:
        stored.need_trust(f"holds {listing(unsafe, 3)}, beyond the parts of a plain model")
    with same_scikit_version(stored):
        model = skops.io.loads(stored.content, trusted=unlisted)
    for part in parts_of(model):
        _check_tree(part)
    return adapt(model)


def _is_safe(name: str) -> bool:
    if name in _SAFE_TYPES or name in _SAFE_INSTANCES:
        return True
    if not name.startswith(_SAFE_MODULES) or ".tests." in name:
        return False
    # A name can reach anything that its module happens to import, so look at where it was defined.
    module, _, symbol = name.rpartition(".")
    try:
        return bool(getattr(importlib.import_module(module), symbol).__module__ == module)
    except (ImportError, AttributeError):
        return False


def _check_tree(part: Any) -> None:
    """scikit-learn follows a tree's links unchecked, which is why skops does not trust trees by itself."""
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
