"""Make the graph of a hardened model: convert it, move its thresholds, and give it the original's form."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from attrisk.core.errors import InputError
from attrisk.models.onnx.graphs import (
    classes_of,
    dtype_of,
    gives_margins,
    inputs_of,
    label_outputs,
    score_tensors,
    shape_of,
    width_of,
)
from attrisk.models.recipe import run_lines
from attrisk.models.sklearn import pipelines
from attrisk.models.sklearn.files import is_vote_of_one
from attrisk.models.sklearn.thresholds import without_thresholds

_ML = "ai.onnx.ml"
OPSET = 9  # for a graph that had no standard operator


def converted(model: Any, old: Any, inputs: Sequence[Any]) -> Any | None:
    """Convert a model that takes these inputs; None unless skl2onnx is installed and can do it.

    It knows none of the wrappers that harden a model, so what they do is added to the graph afterwards.
    """
    try:
        from skl2onnx import convert_sklearn
        from skl2onnx.common.data_types import guess_data_type
    except ImportError:
        return None
    try:
        plain, threshold, decimals = _unwrapped(model)
        types = []
        for one in inputs:
            shape = [None, plain.n_features_in_ if len(inputs) == 1 else 1][: len(shape_of(one)) or 2]
            kind = dtype_of(one)
            ((_, declared),) = guess_data_type(np.zeros((1, 1), str if kind.kind == "O" else kind))
            types.append((one.name, type(declared)(shape)))
        options = {"zipmap": False, "output_class_labels": len(label_outputs(old.graph)) > 1}
        is_linear_svc = (
            pipelines.sklearn_class(pipelines.last_step(plain)) == "LinearSVC"
        )  # it has no options
        with warnings.catch_warnings(action="ignore"):
            new = convert_sklearn(
                plain,
                old.graph.name,
                types,
                target_opset={one.domain: one.version for one in old.opset_import},
                options=options if hasattr(plain, "classes_") and not is_linear_svc else None,
            )
    except (RuntimeError, TypeError, ValueError, NameError, AttributeError):  # it has no converter
        return None
    if threshold is not None:
        run_lines(labelling_lines(new, threshold), model=new)
    if decimals is not None:
        _round(new, decimals)
    return new


def _unwrapped(model: Any) -> tuple[Any, float | Sequence[float] | None, int | None]:
    """Split a model into the estimator inside, any thresholds, and the decimals that it rounds to."""
    if pipelines.transforms_label(model) and getattr(model.inverse_func, "func", None) is np.round:
        return (model.regressor_, None, model.inverse_func.keywords["decimals"])
    if is_vote_of_one(model):
        model = copy.deepcopy(model)
        vote = pipelines.last_step(model)
        (voter,) = vote.estimators_
        pipelines.last_step(voter).classes_ = vote.classes_  # it was fitted on their numbers
        if model is not vote:
            model.steps[-1] = (model.steps[-1][0], voter)
        return _unwrapped(voter if model is vote else model)
    plain, wrapper = without_thresholds(model)
    if wrapper is None or getattr(wrapper, "pos_label", None) is not None:
        return model, None, None
    threshold = wrapper.thresholds if hasattr(wrapper, "thresholds") else wrapper.threshold
    return plain, None if threshold == "auto" else threshold, None


def labelling_lines(model: Any, threshold: float | Sequence[float]) -> list[str]:
    """Write Python that makes a graph's label anew: by a threshold on the second class, or one for each."""
    graph = model.graph
    label, scores, mark = label_outputs(graph)[0], score_tensors(graph)[0], len(graph.node)
    if isinstance(threshold, Sequence):
        weights, offsets = [round(1 / one, 6) for one in threshold], [0.0]
    else:  # the margin of support vectors stands first, and its negative second
        is_negated = gives_margins(graph) and any(node.op_type == "SVMClassifier" for node in graph.node)
        weights, offsets = [0.0, -1.0 if is_negated else 1.0], [threshold, 0.0]
    constants = {
        "shape": ([0, -1], "int64"),
        "weights": (weights, dtype_of(scores).name),
        "offsets": (offsets, dtype_of(scores).name),
        "labels": (list(classes_of(graph) or range(len(weights))), dtype_of(label).name),
    }
    names = (*constants, "former", "table", "weighed", "moved", "place")
    own = {name: f"{name}_{mark}" for name in names} | {"scores": scores.name, "label": label.name}
    nodes = [
        ("Reshape", ["scores", "shape"], "table", ""),
        ("Mul", ["table", "weights"], "weighed", ""),
        ("Add", ["weighed", "offsets"], "moved", ""),
        ("ArgMax", ["moved"], "place", f", axis=1, keepdims={int(len(shape_of(label)) == 2)}"),
        ("Gather", ["labels", "place"], "label", ""),
    ]
    has_operators = any(one.domain == "" for one in model.opset_import)
    return [
        "from numpy import array",
        "from onnx import helper, numpy_helper",
        "for names in [own for node in model.graph.node for own in (node.input, node.output)]:",
        f"    names[:] = [{own['former']!r} if name == {label.name!r} else name for name in names]",
        *([] if has_operators else [f"model.opset_import.append(helper.make_opsetid('', {OPSET}))"]),
        "model.graph.initializer.extend([",
        *(
            f"    numpy_helper.from_array(array({values!r}, {dtype!r}), {own[name]!r}),"
            for name, (values, dtype) in constants.items()
        ),
        "])",
        "model.graph.node.extend([",
        *(
            f"    helper.make_node({operator!r}, {[own[one] for one in taken]!r}, [{own[given]!r}]{more}),"
            for operator, taken, given, more in nodes
        ),
        "])",
    ]


def _round(model: Any, decimals: int) -> None:
    """Round a regressor's answer, by operators that every version has."""
    (output,) = model.graph.output
    name, dtype = output.name, dtype_of(output)
    scale = _constant(model, np.array(10.0**decimals, dtype))
    name = _add(model, "Add", _add(model, "Mul", name, scale), _constant(model, np.array(0.5, dtype)))
    output.name = _add(model, "Div", _add(model, "Floor", name), scale)


def take_inputs(graph: Any, inputs: Sequence[Any]) -> None:
    """Give a graph's inputs the names and the batch axis of the original's, or refuse other types."""
    own = inputs_of(graph)
    forms = [[(dtype_of(one), len(shape_of(one)) or 2) for one in each] for each in (own, inputs)]
    if forms[0] != forms[1]:
        raise InputError(
            "The new ONNX graph differs from the original in the number, types or axes of its inputs.\n"
            "Have your `trainer` export it as the original was exported."
        )
    _rename(graph, {new.name: old.name for new, old in zip(own, inputs, strict=True)})
    for new, old in zip(own, inputs, strict=True):
        if shape_of(new)[:1] == (0,) and shape_of(old):
            new.type.tensor_type.shape.dim[0].CopyFrom(old.type.tensor_type.shape.dim[0])


def give_outputs(model: Any, outputs: Sequence[Any]) -> None:
    """Give a graph these outputs of the original's, as far as it has labels and numbers for them."""
    graph, taken = model.graph, {one.name for one in outputs}
    if list(graph.output) == list(outputs):
        return
    _rename(graph, {name: f"{name}_{len(graph.node)}" for name in taken})
    classes, labels, scores = classes_of(graph) or (), label_outputs(graph), score_tensors(graph)
    given = []
    for output in outputs:
        is_tensor = output.type.HasField("tensor_type")
        sources = labels if is_tensor and dtype_of(output).kind != "f" else scores
        if not sources or not (is_tensor or classes):
            continue
        if is_tensor:
            _add_tensor(model, sources.pop(0), output)
        else:
            _add_map(model, sources.pop(0), classes)
        graph.node[-1].output[:] = [output.name]
        given.append(output)
    del graph.output[:]
    graph.output.extend(given)


def _add_tensor(model: Any, source: Any, output: Any) -> None:
    """Add nodes that give a tensor the type and the axes of an output."""
    name, shape = source.name, shape_of(output)
    if shape_of(source)[1:] == (2,) and width_of(shape) == 1:  # the second class's score alone
        name = _add(model, "Gather", name, _constant(model, np.array([1])), axis=1)
    if shape:
        name = _add(model, "Reshape", name, _constant(model, np.array([0, -1] if shape[1:] else [-1])))
    if dtype_of(source) != dtype_of(output):
        _add(model, "Cast", name, to=output.type.tensor_type.elem_type)
    else:
        _add(model, "Identity", name)


def _add_map(model: Any, scores: Any, classes: Sequence[Any]) -> None:
    """Add nodes that turn scores into a dict for each record."""
    keys = {"classlabels_strings" if isinstance(classes[0], str) else "classlabels_int64s": classes}
    name = _add(model, "Cast", scores.name, to=onnx.TensorProto.FLOAT)
    _add(model, "ZipMap", name, domain=_ML, **keys)


def _add(model: Any, operator: str, *inputs: str, domain: str = "", **attributes: Any) -> str:
    """Add a node to the end of a graph, and name its output."""
    if all(one.domain != domain for one in model.opset_import):
        model.opset_import.append(onnx.helper.make_opsetid(domain, 1 if domain else OPSET))
    name = f"added_{len(model.graph.node)}"
    model.graph.node.append(onnx.helper.make_node(operator, inputs, [name], domain=domain, **attributes))
    return name


def _constant(model: Any, values: Any) -> str:
    return _add(model, "Constant", value=onnx.numpy_helper.from_array(values))


def _rename(graph: Any, names: Mapping[str, str]) -> None:
    """Rename some of a graph's values, wherever they stand."""
    for value in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
        value.name = names.get(value.name, value.name)
    for node in graph.node:
        for own in (node.input, node.output):
            own[:] = [names.get(name, name) for name in own]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename(attribute.g, names)
