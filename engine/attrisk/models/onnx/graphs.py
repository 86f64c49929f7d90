"""Read an ONNX graph's inputs, outputs and classes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx

from attrisk.core.errors import InputError


def label_outputs(graph: Any) -> list[Any]:
    """List the outputs that hold classes. The first is the answer."""
    return [one for one in graph.output if one.type.HasField("tensor_type") and dtype_of(one).kind != "f"]


def score_tensors(graph: Any) -> list[Any]:
    """List the tensors that hold a graph's numbers: those that it gives, and those that a ZipMap takes."""
    mapped = [node.input[0] for node in graph.node if node.op_type == "ZipMap"]
    shape = [None, len(classes_of(graph) or ())]
    return [
        *(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in mapped),
        *(one for one in graph.output if one.type.HasField("tensor_type") and dtype_of(one).kind == "f"),
    ]


def inputs_of(graph: Any) -> list[Any]:
    constants = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in constants]


def dtype_of(value: Any) -> np.dtype[Any]:
    if not value.type.HasField("tensor_type"):
        raise InputError("Its inputs are not tensors. Give it as a function instead.")
    dtype: np.dtype[Any] = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    return dtype


def shape_of(value: Any) -> tuple[int, ...]:
    """List an input's axes, with 0 for one of any length."""
    return tuple(axis.dim_value for axis in value.type.tensor_type.shape.dim)


def width_of(shape: tuple[int, ...]) -> int:
    return 1 if len(shape) == 1 else shape[1] if len(shape) == 2 else 0


def attribute_values(graph: Any, *names: str) -> Iterator[Any]:
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.name in names:
            yield from attribute.ints or [word.decode() for word in attribute.strings]


def classes_of(graph: Any) -> tuple[Any, ...] | None:
    names = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")
    maps = [node for node in graph.node if node.op_type == "ZipMap"]
    for tensor in graph.initializer:
        if tensor.name == "classes" and not maps:
            return tuple(onnx.numpy_helper.to_array(tensor).tolist())
    nodes = maps or [node for node in graph.node if node.op_type.endswith("Classifier")]
    return tuple(attribute_values(onnx.GraphProto(node=nodes[-1:]), *names)) or None


def gives_margins(graph: Any) -> bool:
    """Tell whether the graph's scores are margins and not probabilities.

    A classifier without probabilities, such as an SVM, exports its margins in their place.
    """
    if any(node.op_type in ("Sigmoid", "Softmax", "Normalizer", "Div") for node in graph.node):
        return False
    for node in graph.node:
        if node.op_type in ("SVMClassifier", "LinearClassifier"):
            given = {attribute.name: attribute.s for attribute in node.attribute}
            return "prob_a" not in given and given.get("post_transform", b"NONE") == b"NONE"
    return False
