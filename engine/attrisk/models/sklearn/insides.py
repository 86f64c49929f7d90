"""Look into scikit-learn's trees, bins and encoders, and scrub them."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from attrisk.core import limits
from attrisk.core.arrays import Array, Bools, Floats
from attrisk.models.adapter import type_names
from attrisk.models.insides import (
    Inside,
    Rounding,
    Splits,
    are_rare,
    averaged_up,
    coarse_counts,
    forgotten,
    increasing,
    mean_gains,
    rounded,
    summed_up,
)
from attrisk.models.sklearn.pipelines import HAS_FORGOTTEN
from attrisk.models.sklearn.trees import histogram_tree, recoding_of, single_tree
from attrisk.models.trees import InputFormat, Nodes


def look_into(part: Any) -> Inside | None:
    types, state = type_names(part), vars(part)
    if "sklearn.BaseDecisionTree" in types and "tree_" in state:
        return Inside(_without(state, "tree_"), [_tree_splits(part, [part])])
    if types & {"sklearn.BaseForest", "sklearn.BaseGradientBoosting"} and "estimators_" in state:
        members = [
            one for stage in part.estimators_ for one in (stage if isinstance(stage, np.ndarray) else [stage])
        ]
        return Inside(_without(state, "estimators_"), [_tree_splits(part, members)])
    if "sklearn.BaseHistGradientBoosting" in types and "_predictors" in state:
        return Inside(_without(state, "_predictors", "_bin_mapper"), [_histogram_splits(part)])
    if "sklearn.QuantileTransformer" in types and "quantiles_" in state:
        return Inside(_without(state, "quantiles_"), [_edges(list(part.quantiles_.T), part.references_)])
    if "sklearn.KBinsDiscretizer" in types and "bin_edges_" in state and part.strategy == "quantile":
        return Inside(_without(state, "bin_edges_"), [_edges(list(part.bin_edges_))])
    if "sklearn.IsotonicRegression" in types and "X_thresholds_" in state:
        return Inside({}, [_knots(part)])
    if "sklearn._BaseEncoder" in types and isinstance(part.categories, str) and "categories_" in state:
        return Inside(forget=functools.partial(_forget_categories, part), is_marked=HAS_FORGOTTEN in state)
    if "sklearn.CountVectorizer" in types and not part.vocabulary and "vocabulary_" in state:
        return Inside(forget=functools.partial(_forget_words, part), is_marked=HAS_FORGOTTEN in state)
    return None


def _without(state: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: own for name, own in state.items() if name not in names}


def _features(estimator: Any) -> Any:
    recoding = recoding_of(estimator) if getattr(estimator, "_preprocessor", None) is not None else None
    return recoding.transform if recoding else None


def _tree_splits(model: Any, members: Sequence[Any]) -> Splits:
    rate, own = getattr(model, "learning_rate", 1), [one.tree_ for one in members]
    trees = [single_tree(one, one.tree_.value[:, 0]) for one in members]
    is_shares = hasattr(members[0], "classes_")
    first = int(len(getattr(members[0], "classes_", ())) == 2)

    def scrub(rounding: Rounding, noise: Sequence[Floats]) -> None:
        impure = (tree.impurity * tree.weighted_n_node_samples for tree in own)
        gains = [
            each - each[one.children_left] - each[one.children_right]
            for each, one in zip(impure, own, strict=True)
        ]
        for one, tree, gain, added in zip(own, trees, mean_gains(trees, gains), noise, strict=True):
            values = one.value[:, 0] + np.hstack([-added] * first + [added / rate])
            if is_shares:
                values = values.clip(0) / values.clip(0).sum(axis=1, keepdims=True).clip(1e-300)
            _scrub_tree(one, tree.nodes, rounding, gain, values)

    return Splits(
        own[0].n_features,
        scrub,
        trees,
        is_binned=False,
        counts=[np.where(tree.children_left < 0, tree.n_node_samples, 0) for tree in own],
        values=[tree.value[:, 0, first:] * rate for tree in own],
        features=_features(model),
        input_format=InputFormat(np.float32),
    )


def _scrub_tree(tree: Any, read: Nodes, rounding: Rounding, gains: Floats, blurred: Floats) -> None:
    """Scrub a tree. Its impurities then only give the gains, by which `feature_importances_` goes."""
    state, sides = tree.__getstate__(), (read.left, read.right)
    nodes, values = state["nodes"].copy(), state["values"].copy()
    nodes["threshold"] = rounded(
        rounding, read.feature, read.threshold, (read.left >= 0) & ~read.is_categorical
    )
    nodes["n_node_samples"] = summed_up(*sides, coarse_counts(nodes["n_node_samples"]))
    weights = coarse_counts(nodes["weighted_n_node_samples"])
    nodes["weighted_n_node_samples"] = summed_up(*sides, weights)
    nodes["impurity"] = summed_up(*sides, gains, with_own=True) / nodes["weighted_n_node_samples"]
    values[:, 0] = averaged_up(*sides, blurred, weights)
    tree.__setstate__(state | {"nodes": nodes, "values": values})


def _histogram_splits(model: Any) -> Splits:
    predictors, mapper = [tree for stage in model._predictors for tree in stage], model._bin_mapper
    trees = [histogram_tree(tree, 0) for tree in predictors]
    numeric = np.flatnonzero(~mapper.is_categorical_.astype(bool)).tolist()

    def scrub(rounding: Rounding, noise: Sequence[Floats]) -> None:
        gains = mean_gains(trees, [one.nodes["gain"] for one in predictors])
        for feature in numeric:
            mapper.bin_thresholds_[feature] = rounding(feature, mapper.bin_thresholds_[feature])
        for predictor, read, gain, added in zip(
            predictors, (tree.nodes for tree in trees), gains, noise, strict=True
        ):
            nodes = predictor.nodes = predictor.nodes.copy()
            is_split = read.left >= 0
            nodes["num_threshold"] = rounded(
                rounding, read.feature, read.threshold, is_split & ~read.is_categorical
            )
            counts = coarse_counts(nodes["count"])
            nodes["count"], nodes["gain"] = summed_up(read.left, read.right, counts), gain
            nodes["value"] = averaged_up(read.left, read.right, nodes["value"] + added[:, 0], counts)

    return Splits(
        model.n_features_in_,
        scrub,
        trees,
        {feature: mapper.bin_thresholds_[feature] for feature in numeric},
        is_binned=True,
        counts=[np.where(tree.nodes["is_leaf"] > 0, tree.nodes["count"], 0) for tree in predictors],
        values=[tree.nodes.value for tree in trees],
        features=_features(model),
    )


def _edges(edges: list[Floats], levels: Floats | None = None) -> Splits:
    """Describe each feature's edges. One that is repeated is a value of many people, and stays."""

    def scrub(rounding: Rounding, noise: Sequence[Floats]) -> None:
        for feature, own in enumerate(edges):
            is_common = pd.Series(own).duplicated(keep=False).to_numpy()
            lowered = own if levels is not None else np.nextafter(own, -np.inf)  # a bin starts at its edge
            moved = np.where(is_common, own, rounding(feature, lowered))
            own[:] = np.sort(moved)

    return Splits(len(edges), scrub, cuts=dict(enumerate(edges)), quantiles=levels)


def _knots(isotonic: Any) -> Splits:
    """Describe the scores at which a calibration steps, which are members' own."""

    def scrub(rounding: Rounding, noise: Sequence[Floats]) -> None:
        knots = isotonic.X_thresholds_ = increasing(rounding(0, isotonic.X_thresholds_)).astype(
            isotonic.X_thresholds_.dtype
        )
        isotonic.X_min_, isotonic.X_max_, isotonic.out_of_bounds = knots[0], knots[-1], "clip"
        isotonic._build_f(knots, isotonic.y_thresholds_)

    return Splits(1, scrub, cuts={0: isotonic.X_thresholds_})


def _forget_categories(encoder: Any, given: Any) -> bool:
    """Make the rare categories unseen ones. Their places stay, since later steps count on those."""
    cells, types = pd.DataFrame(given), type_names(encoder)
    rare = [are_rare(own, cells.iloc[:, place]) for place, own in enumerate(encoder.categories_)]
    if not any(own.any() for own in rare):
        return False
    for place, is_rare in enumerate(rare):
        if is_rare.any():
            encoder.categories_[place] = _replaced(encoder.categories_[place], is_rare)
    if "sklearn.TargetEncoder" in types:
        means = np.ravel(encoder.target_mean_)
        for place, encoding in enumerate(encoder.encodings_):
            encoding[rare[place // len(means)]] = means[place % len(means)]
    elif "sklearn.OneHotEncoder" in types and encoder.handle_unknown == "error":
        encoder.handle_unknown = "infrequent_if_exist"
    elif encoder.handle_unknown == "error":
        encoder.handle_unknown, encoder.unknown_value = "use_encoded_value", -1
    setattr(encoder, HAS_FORGOTTEN, True)
    return True


def _replaced(categories: Array, is_rare: Bools) -> Array:
    """Put values that nobody has in the rare ones' places. Numbers must stay sorted."""
    if categories.dtype.kind == "M":
        seconds = np.where(np.isnat(categories), np.nan, categories.astype("M8[s]").astype(float))
        moved = pd.to_datetime(_replaced(seconds, is_rare), unit="s").to_numpy().astype("M8[us]")
        return np.where(is_rare, moved, categories)
    if categories.dtype.kind not in "iuf":
        names = [forgotten(place) for place in range(len(categories))]
        return np.where(is_rare, np.array(names, object), categories.astype(object))
    numbers = categories.astype(float)
    kept = np.flatnonzero(~is_rare & ~np.isnan(numbers))
    low, high = (numbers[kept[0]], numbers[kept[-1]]) if len(kept) else (0, 0)
    # The odd offset keeps them off whole numbers.
    places, ends = np.arange(len(numbers)) + 1 / np.pi, [-1, *kept, len(numbers)]
    return np.where(is_rare, np.interp(places, ends, [low - 1, *numbers[kept], high + 1]), numbers)


def _forget_words(vectoriser: Any, given: Any) -> bool:
    is_rare = np.ravel((vectoriser.transform(given) != 0).sum(axis=0)) < limits.SMALLEST_GROUP
    words = {
        forgotten(place) if is_rare[place] else word: place
        for word, place in sorted(vectoriser.vocabulary_.items(), key=lambda pair: pair[1])
    }
    if words == vectoriser.vocabulary_:
        return False
    vectoriser.vocabulary_ = words
    setattr(vectoriser, HAS_FORGOTTEN, True)
    return True
