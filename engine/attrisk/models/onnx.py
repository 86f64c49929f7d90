"""ONNX models, with one input for each column or one matrix for all."""

import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pandas as pd
from google.protobuf.message import DecodeError

from attrisk.core.errors import InputError
from attrisk.models.adapter import Adapter, Feature, StoredRecords, Takes, type_names
from attrisk.models.answers import RawAnswers, read_output
from attrisk.models.kinds import Library
from attrisk.models.recipe import NoRecipe, Recipe
from attrisk.models.sources import ModelFile

_TAKES: dict[str, Takes] = {"f": "number", "i": "integer", "u": "integer", "b": "boolean", "O": "text"}
_REGRESSORS = ("LinearRegressor", "SVMRegressor", "TreeEnsembleRegressor")


class OnnxAdapter(Adapter):
    """An ONNX model, run by onnxruntime."""

    kind = "ONNX"
    libraries = ("onnxruntime",)

    def __init__(self, model: Any) -> None:
        graph = model.graph
        operators = {node.op_type for node in graph.node}
        self.classes = _classes(graph)
        # A converter may build a classifier from these too, and then squashes their sums.
        is_bare = self.classes is None and operators.isdisjoint({"Sigmoid", "Softmax", "ArgMax"})
        self.is_regressor = is_bare and len(graph.output) == 1 and not operators.isdisjoint(_REGRESSORS)
        self.gives_margins = _gives_margins(graph)
        self.stored = _stored_records(graph)
        _skip_zipmap(graph)
        self.inputs = [(value.name, _dtype(value), _shape(value)) for value in _inputs(graph)]
        self.features = self._features(graph)
        self.content = model.SerializeToString()
        self.threads = 0
        self._session: Any = self._start()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_session": None}

    def predict(self, frame: pd.DataFrame) -> RawAnswers:
        self._session = self._session or self._start()
        # A model exported without a dynamic batch axis takes one record at a time.
        step = 1 if any(shape[:1] == (1,) for _, _, shape in self.inputs) else len(frame)
        parts = [self._run(frame.iloc[start : start + step]) for start in range(0, len(frame), step)]
        outputs = [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]
        scores = [output for output in outputs if output.dtype.kind == "f"]
        labels = [output.ravel() for output in outputs if output.dtype.kind != "f"]
        if not scores or not labels:
            return read_output(outputs[0])
        return RawAnswers(labels[0], None if self.gives_margins else scores[0])

    def recipe(self) -> Recipe:
        raise NoRecipe("it is an ONNX graph, which does not say how it was trained")

    def stored_records(self) -> list[StoredRecords]:
        return self.stored

    def use_one_thread(self) -> None:
        self.threads, self._session = 1, None

    def _start(self) -> Any:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.log_severity_level = 4  # its log would repeat the errors, values included
        return onnxruntime.InferenceSession(self.content, options, providers=["CPUExecutionProvider"])

    def _run(self, frame: pd.DataFrame) -> list[Any]:
        inputs, start = {}, 0
        for name, dtype, shape in self.inputs:
            width = _width(shape) or frame.shape[1]
            block = frame.iloc[:, start : start + width].to_numpy(dtype)
            inputs[name] = np.ascontiguousarray(block.ravel() if len(shape) == 1 else block)
            start += width
        return [np.asarray(output) for output in self._session.run(None, inputs)]

    def _features(self, graph: Any) -> tuple[Feature, ...] | None:
        widths = [_width(shape) for _, _, shape in self.inputs]
        if not self.inputs or (len(widths) > 1 and not all(widths)):
            raise InputError("Its inputs are not the columns of a table. Give it as a function instead.")
        # Converters merge columns before they encode them, so all text inputs share one vocabulary.
        words = tuple(dict.fromkeys(_attribute(graph, "cats_strings", "keys_strings")))
        read = {name for node in graph.node for name in node.input}
        features: list[Feature] = []
        for (name, dtype, _), width in zip(self.inputs, widths, strict=True):
            takes = _TAKES[dtype.kind]
            known = words if takes == "text" and name in read and words else None
            start = len(features)
            names = [name] if set(widths) == {1} else range(start, start + width)
            features += [Feature(each, takes, known) for each in names]
        return tuple(features) or None


class Onnx(Library):
    def load(self, file: ModelFile) -> Adapter:
        """Read an `.onnx` file, with any weights that lie beside it."""
        model = onnx.load_model_from_string(file.content)
        if file.location.is_local:
            onnx.load_external_data_for_model(model, file.location.parent.path)
        return OnnxAdapter(model)

    def other_files(self, file: ModelFile) -> list[str]:
        """Name the files beside a model that hold its weights."""
        try:
            tensors = onnx.external_data_helper._get_all_tensors(onnx.load_model_from_string(file.content))
        except DecodeError:  # loading it will say so
            return []
        return sorted(
            {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
        )

    def wrap(self, live: Any) -> Adapter:
        is_graph = isinstance(live, onnx.ModelProto)
        content = (
            live.SerializeToString() if is_graph else live._model_bytes or Path(live._model_path).read_bytes()
        )
        return OnnxAdapter(onnx.load_model_from_string(content))

    def save(self, model: Any, original: ModelFile, dropped: Collection[str]) -> bytes | None:
        if "sklearn.BaseEstimator" in type_names(model):
            model = _converted(model, onnx.load_model_from_string(original.content), dropped)
        return bytes(model.SerializeToString()) if isinstance(model, onnx.ModelProto) else None


LIBRARY = Onnx()


def _inputs(graph: Any) -> list[Any]:
    constants = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in constants]


def _dtype(value: Any) -> np.dtype[Any]:
    if not value.type.HasField("tensor_type"):
        raise InputError("Its inputs are not tensors. Give it as a function instead.")
    dtype: np.dtype[Any] = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    return dtype


def _shape(value: Any) -> tuple[int, ...]:
    """List an input's axes, with 0 for one of any length."""
    return tuple(axis.dim_value for axis in value.type.tensor_type.shape.dim)


def _width(shape: tuple[int, ...]) -> int:
    return 1 if len(shape) == 1 else shape[1] if len(shape) == 2 else 0


def _attribute(graph: Any, *names: str) -> Iterator[Any]:
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.name in names:
            yield from attribute.ints or [word.decode() for word in attribute.strings]


def _classes(graph: Any) -> tuple[Any, ...] | None:
    names = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")
    maps = [node for node in graph.node if node.op_type == "ZipMap"]
    for tensor in graph.initializer:
        if tensor.name == "classes" and not maps:
            return tuple(onnx.numpy_helper.to_array(tensor).tolist())
    nodes = maps or [node for node in graph.node if node.op_type.endswith("Classifier")]
    return tuple(_attribute(onnx.GraphProto(node=nodes[-1:]), *names)) or None


def _gives_margins(graph: Any) -> bool:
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


def _stored_records(graph: Any) -> list[StoredRecords]:
    """Count support vectors, and the rows of a constant table among which the nearest are looked up."""
    tables = {tensor.name: tensor.dims[0] for tensor in graph.initializer if len(tensor.dims) == 2}
    has_ranking = any(node.op_type == "TopK" for node in graph.node)
    counts: dict[str, int] = {}
    for node in graph.node:
        if node.op_type == "SVMClassifier":
            part, count = node.op_type, sum(_attribute(onnx.GraphProto(node=[node]), "vectors_per_class"))
        elif node.op_type == "SVMRegressor":
            part, count = node.op_type, sum(one.i for one in node.attribute if one.name == "n_supports")
        elif node.op_type in ("Scan", "CDist") and has_ranking:
            part, count = "nearest neighbours", max(tables.get(name, 0) for name in node.input)
        else:
            continue
        counts[part] = max(count, counts.get(part, 0))  # an ensemble's members share records
    return [StoredRecords(part, "records", count) for part, count in counts.items() if count]


def _skip_zipmap(graph: Any) -> None:
    """Take the scores as a tensor, before they are turned into a dict for each record."""
    for node in [node for node in graph.node if node.op_type == "ZipMap"]:
        result = node.output[0]
        for passed in [other for other in graph.node if list(other.input) == [result]]:
            result = passed.output[0]
        node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output))
        for output in graph.output:
            if output.name == result:
                output.CopyFrom(onnx.helper.make_tensor_value_info(result, onnx.TensorProto.FLOAT, None))


def _converted(model: Any, proto: Any, dropped: Collection[str]) -> Any | None:
    """Convert a model that lacks the `dropped` inputs; None unless skl2onnx is installed and can do it."""
    try:
        from skl2onnx import convert_sklearn
        from skl2onnx.common.data_types import guess_data_type
    except ImportError:
        return None
    inputs, types = _inputs(proto.graph), []
    for one in inputs if len(inputs) == 1 else (one for one in inputs if one.name not in dropped):
        width = model.n_features_in_ if len(inputs) == 1 else 1
        kind = _dtype(one)
        ((_, declared),) = guess_data_type(np.zeros((1, width), str if kind.kind == "O" else kind))
        types.append((one.name, type(declared)([None, width])))
    has_map = any(node.op_type == "ZipMap" for node in proto.graph.node)
    options = {"zipmap": has_map} if hasattr(model, "classes_") else None
    versions = {one.domain: one.version for one in proto.opset_import}
    try:
        with warnings.catch_warnings(action="ignore"):
            return convert_sklearn(model, proto.graph.name, types, target_opset=versions, options=options)
    except (RuntimeError, TypeError, ValueError, NameError):  # its ways of saying that it has no converter
        return None
