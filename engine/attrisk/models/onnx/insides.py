"""Look into an ONNX graph, and scrub it."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from google.protobuf.message import Message

from attrisk.core.arrays import Array, Floats
from attrisk.models.insides import (
    Inside,
    Rounding,
    Splits,
    are_rare,
    forgotten,
    rounded,
)
from attrisk.models.trees import InputFormat, Nodes, Tree

Run: TypeAlias = Callable[[Any, Sequence[str], Any], list[Any]]
"""Gives some of a graph's inner values for a frame."""

_OF_TREES = ("nodes_", "class_", "target_", "leaf_", "tree_roots")
_VOCABULARIES = ("cats_strings", "keys_strings", "cats_int64s", "keys_int64s")
_FORGOTTEN = -(2**62)  # and the numbers after it
_TAKE_TABLES = ("SVMClassifier", "SVMRegressor", "Scan", "CDist", "MatMul", "Gemm", "Scaler", "Sub")
_SCRUBBED = "scrubbed"


def look_into(model: Any, run: Run) -> Inside:
    graph = model.graph
    constants = {tensor.name for tensor in graph.initializer}
    taken = [name for node in graph.node if node.op_type in _TAKE_TABLES for name in node.input]
    stages = [name for name in dict.fromkeys(taken) if name not in constants]
    return Inside(
        {"graph": list(_plain(model))},
        [_splits(model, node, run) for node in graph.node if node.op_type.startswith("TreeEnsemble")],
        "trees inside a subgraph" if any(map(_has_inner_trees, graph.node)) else None,
        (lambda frame: run(model, stages, frame)) if stages else None,
        functools.partial(_forget, model, run),
        any(one.key == _SCRUBBED for one in model.metadata_props),
    )


def _plain(message: Any) -> Iterator[Any]:
    """Give all the numbers and texts in a message, but for the trees' own."""
    if isinstance(message, onnx.TensorProto):
        yield onnx.numpy_helper.to_array(message)
    elif isinstance(message, onnx.NodeProto) and len(vectors := _read(message, "support_vectors")):
        yield vectors.reshape(_read(message, "vectors_per_class", "n_supports").sum(), -1)
    elif not (isinstance(message, onnx.AttributeProto) and message.name.startswith(_OF_TREES)):
        for _, value in message.ListFields():
            each = [value] if isinstance(value, Message | str | bytes | int | float) else list(value)
            if isinstance(each[0], Message):
                yield from (inner for one in each for inner in _plain(one))
            else:
                yield each


def _has_inner_trees(node: Any) -> bool:
    inner = (one for attribute in node.attribute for one in attribute.g.node)
    return any(one.op_type.startswith("TreeEnsemble") or _has_inner_trees(one) for one in inner)


def _read(node: Any, *names: str) -> Array:
    """Read the first of some attributes that a node has."""
    found = (one for one in node.attribute if one.name.removesuffix("_as_tensor") in names)
    value = next(map(onnx.helper.get_attribute_value, found), ())
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.array(value)


def _write(node: Any, values: Array, *names: str) -> None:
    for one in (one for one in node.attribute if one.name.removesuffix("_as_tensor") in names):
        if one.HasField("t"):
            one.t.CopyFrom(onnx.numpy_helper.from_array(values.astype(_read(node, *names).dtype), one.t.name))
        else:
            one.floats[:] = values.tolist()


def _splits(model: Any, node: Any, run: Run) -> Splits:
    features, modes = _read(node, "nodes_featureids"), _read(node, "nodes_modes")
    values = _read(node, "nodes_values", "nodes_splits").astype(float)
    if node.op_type == "TreeEnsemble":
        modes = np.array([b"BRANCH_LEQ", b"BRANCH_LT", b"BRANCH_GTE", b"BRANCH_GT", b""])[modes.clip(max=4)]
    is_strict, is_turned = (
        np.isin(modes, [b"BRANCH_LT", b"BRANCH_GTE"]),
        np.isin(modes, [b"BRANCH_GT", b"BRANCH_GTE"]),
    )
    is_numeric = is_strict | is_turned | (modes == b"BRANCH_LEQ")
    thresholds = np.where(is_strict, np.nextafter(values.astype(np.float32), np.float32(-np.inf)), values)

    trees, cuts, cells = [], {}, list[tuple[Any, ...]]()
    kind = "class" if node.op_type.endswith("Classifier") else "target"
    of_tree, at, outputs, weights = (
        _read(node, f"{kind}_{key}") for key in ("treeids", "nodeids", "ids", "weights")
    )
    if node.op_type != "TreeEnsemble" and (is_numeric | (modes == b"LEAF")).all():
        numbers, ids = _read(node, "nodes_treeids"), _read(node, "nodes_nodeids")
        true, false = _read(node, "nodes_truenodeids"), _read(node, "nodes_falsenodeids")
        tracks = np.resize(_read(node, "nodes_missing_value_tracks_true"), len(ids)) > 0
        for own in np.split(np.arange(len(ids)), np.flatnonzero(np.diff(numbers)) + 1):
            places = np.zeros(ids[own].max() + 1, int)
            places[ids[own]] = np.arange(len(own))
            left, right = (
                np.where(is_numeric[own], places[np.where(is_turned[own], other[own], one[own])], -1)
                for one, other in ((true, false), (false, true))
            )
            never, missing_left = np.zeros(len(own), bool), tracks[own] ^ is_turned[own]
            entries = np.flatnonzero(of_tree == numbers[own[0]])
            columns = np.unique(outputs[entries], return_inverse=True)[1]  # a booster's tree has one class
            cells.append((entries, places[at[entries]], columns))
            added = np.zeros((len(own), columns.max(initial=0) + 1))
            added[places[at[entries]], columns] = weights[entries]
            trees.append(
                Tree(Nodes(left, right, features[own], thresholds[own], missing_left, added, never, never))
            )
    else:
        cuts = {
            one: thresholds[is_numeric & (features == one)]
            for one in np.unique(features[is_numeric]).tolist()
        }

    def scrub(rounding: Rounding, noise: Sequence[Floats]) -> None:
        moved, blurred = rounded(rounding, features, thresholds, is_numeric), weights.astype(float)
        for (entries, *place), added in zip(cells, noise, strict=False):
            blurred[entries] += added[tuple(place)]
        _write(node, np.where(moved == thresholds, values, moved), "nodes_values", "nodes_splits")
        _write(node, np.ones(len(_read(node, "nodes_hitrates"))), "nodes_hitrates")
        _write(node, blurred, f"{kind}_weights")
        _mark(model)

    return Splits(
        0,
        scrub,
        trees,
        cuts,
        values=[tree.nodes.value for tree in trees],
        features=lambda frame: run(model, [node.input[0]], frame)[0],
        input_format=InputFormat(np.float32),
    )


def _forget(model: Any, run: Run, frame: Any) -> bool:
    """Make the encoders' rare categories unseen ones."""
    lists = [(node, one) for node in model.graph.node for one in node.attribute if one.name in _VOCABULARIES]
    given, is_changed = run(model, [node.input[0] for node, _ in lists], frame) if lists else [], False
    for (node, words), cells in zip(lists, given, strict=True):
        if len(cells) != len(frame) or not _reads_inputs(model, node):
            continue
        listed = list(words.ints) or [word.decode() for word in words.strings]
        for place in np.flatnonzero(are_rare(listed, cells)).tolist():
            if words.ints:
                words.ints[place] = _FORGOTTEN + place
            else:
                words.strings[place] = forgotten(place).encode()
            is_changed = True
            for strictness in (one for one in node.attribute if one.name == "zeros"):
                strictness.i = 1
    if is_changed:
        _mark(model)
    return is_changed


def _reads_inputs(model: Any, node: Any) -> bool:
    """Tell whether an encoder comes before the learner. One after it spells the classes."""
    earlier = list(model.graph.node)[: list(model.graph.node).index(node)]
    return not any(one.op_type.endswith("Classifier") or one.op_type == "ArgMax" for one in earlier)


def _mark(model: Any) -> None:
    onnx.helper.set_model_props(
        model, {one.key: one.value for one in model.metadata_props} | {_SCRUBBED: "yes"}
    )
