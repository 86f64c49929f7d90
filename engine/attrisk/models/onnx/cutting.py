"""Read an ONNX graph as a network: its cost, its last step, and where its inputs have become one matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from attrisk.models.network import WRITING
from attrisk.models.onnx.graphs import inputs_of

_PRODUCTS = ("MatMul", "Gemm")
_LEARNERS = (
    *_PRODUCTS, "LinearClassifier", "LinearRegressor", "SVMClassifier", "SVMRegressor", "TreeEnsemble",
    "TreeEnsembleClassifier", "TreeEnsembleRegressor",
)  # fmt: skip
_AFTER_A_PRODUCT = (
    "Add",
    "Sub",
    "Mul",
    "Div",
    "BatchNormalization",
    "LogSoftmax",
    "Cast",
    "Flatten",
    "Identity",
    "ReduceMean",
    "ReduceSum",
    "Reshape",
    "Concat",
    "Unsqueeze",
    "Squeeze",
)


def gives_log_odds(graph: Any) -> bool:
    """Tell whether a graph's first output is that of a linear layer, which nothing has squashed."""
    made_by = {name: node for node in graph.node for name in node.output}
    node = made_by.get(graph.output[0].name)
    while node is not None and node.op_type in _AFTER_A_PRODUCT:
        node = next(
            (made_by[name] for name in node.input if name in made_by and made_by[name].op_type != "Constant"),
            None,
        )
    return node is not None and node.op_type in _PRODUCTS


def work_of(graph: Any) -> int | None:
    """Count the multiply-adds of one answer, if the graph's only learners are linear layers."""
    shapes = {one.name: tuple(one.dims) for one in graph.initializer}
    learners = [node for node in graph.node if node.op_type in _LEARNERS]
    if not all(node.op_type in _PRODUCTS and len(shapes.get(node.input[1], ())) == 2 for node in learners):
        return None
    return sum(
        int(np.prod(shapes[node.input[1]])) + 2 * WRITING * min(shapes[node.input[1]]) for node in learners
    )


def first_matrix(graph: Any) -> str | None:
    """Name what the first learner takes, if all of the graph's answers follow from that alone."""
    first = next((node.input[0] for node in graph.node if node.op_type in _LEARNERS), None)
    read = {name for node in needed(graph, [one.name for one in graph.output], first) for name in node.input}
    return first if first and read.isdisjoint({one.name for one in inputs_of(graph)} - {first}) else None


def needed(graph: Any, outputs: Sequence[str], given: str | None = None) -> list[Any]:
    """List the nodes that some values come from, but for those behind one that is `given`."""
    wanted, nodes = set(outputs) - {given}, []
    for node in reversed(graph.node):
        if wanted.intersection(node.output):
            wanted |= set(node.input) - {given}
            nodes.append(node)
    return nodes[::-1]


def part_of(model: Any, inputs: Sequence[Any], outputs: Sequence[Any], given: str | None = None) -> bytes:
    """Write the part of a model that leads from some inputs to some outputs."""
    nodes = needed(model.graph, [one.name for one in outputs], given)
    read = {name for node in nodes for name in node.input}
    graph = onnx.helper.make_graph(
        nodes, "part", inputs, outputs, [one for one in model.graph.initializer if one.name in read]
    )
    part = onnx.helper.make_model(
        graph, opset_imports=model.opset_import, ir_version=model.ir_version, functions=model.functions
    )
    return bytes(part.SerializeToString())
