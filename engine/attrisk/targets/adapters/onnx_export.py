"""Convert a scikit-learn model to an ONNX graph that is called just as another graph is."""

import warnings
from collections.abc import Collection
from typing import Any

import numpy as np


def export_like(model: Any, original: bytes, dropped: Collection[str]) -> bytes | None:
    """Convert a model that lacks the `dropped` inputs; None unless skl2onnx is installed and can do it."""
    try:
        import onnx
        from skl2onnx import convert_sklearn
        from skl2onnx.common.data_types import guess_data_type
    except ImportError:
        return None
    proto = onnx.load_model_from_string(original)
    constants = {one.name for one in proto.graph.initializer}
    inputs = [one for one in proto.graph.input if one.name not in constants]
    types = []
    for one in inputs if len(inputs) == 1 else (one for one in inputs if one.name not in dropped):
        tensor = one.type.tensor_type
        width = model.n_features_in_ if len(inputs) == 1 else 1
        kind = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        ((_, declared),) = guess_data_type(np.zeros((1, width), str if kind.kind == "O" else kind))
        types.append((one.name, type(declared)([None, width])))
    has_map = any(node.op_type == "ZipMap" for node in proto.graph.node)
    options = {"zipmap": has_map} if hasattr(model, "classes_") else None
    versions = {one.domain: one.version for one in proto.opset_import}
    try:
        with warnings.catch_warnings(action="ignore"):
            graph = convert_sklearn(model, proto.graph.name, types, target_opset=versions, options=options)
    except (RuntimeError, TypeError, ValueError, NameError):  # its ways of saying that it has no converter
        return None
    return bytes(graph.SerializeToString())
