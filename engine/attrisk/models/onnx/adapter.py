"""ONNX models, with one input for each column or one matrix for all."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pandas as pd
from google.protobuf.message import DecodeError

from attrisk.core.arrays import Array
from attrisk.core.errors import InputError
from attrisk.core.threads import has_gpu
from attrisk.models.adapter import Adapter, Feature, Takes, type_names
from attrisk.models.answers import RawAnswers, read_output
from attrisk.models.insides import Inside
from attrisk.models.kinds import Library
from attrisk.models.network import Network, other_outputs, parts_of_input, side_by_side, wrong_width
from attrisk.models.onnx.cutting import first_matrix, gives_log_odds, part_of, work_of
from attrisk.models.onnx.editing import OPSET, converted, give_outputs, labelling_lines, take_inputs
from attrisk.models.onnx.graphs import (
    attribute_values,
    classes_of,
    dtype_of,
    gives_margins,
    inputs_of,
    label_outputs,
    score_tensors,
    shape_of,
    width_of,
)
from attrisk.models.onnx.insides import look_into
from attrisk.models.recipe import NoRecipe, Recipe
from attrisk.models.sklearn.files import is_vote_of_one
from attrisk.models.sources import ModelFile
from attrisk.models.thresholds import Thresholds
from attrisk.models.trees import NoShortcut

_TAKES: dict[str, Takes] = {"f": "number", "i": "integer", "u": "integer", "b": "boolean", "O": "text"}
_CUDA = "CUDAExecutionProvider"
_REGRESSORS = ("LinearRegressor", "SVMRegressor", "TreeEnsembleRegressor")


class OnnxAdapter(Adapter):
    """An ONNX model, run by onnxruntime."""

    kind = "ONNX"
    libraries = ("onnxruntime",)
    has_network = True

    def __init__(self, model: Any) -> None:
        graph = model.graph
        operators = {node.op_type for node in graph.node}
        self.classes = classes_of(graph)
        # A converter may build a classifier from these too, and then squashes their sums.
        is_bare = self.classes is None and operators.isdisjoint({"Sigmoid", "Softmax", "ArgMax"})
        self.is_regressor = is_bare and len(graph.output) == 1 and not operators.isdisjoint(_REGRESSORS)
        self.gives_margins = gives_margins(graph)
        self.gives_labels = bool(label_outputs(graph))
        self.gives_log_odds = gives_log_odds(graph) and not self.gives_labels
        _skip_zipmap(graph)
        self.inputs = [(value.name, dtype_of(value), shape_of(value)) for value in inputs_of(graph)]
        self.features = self._features(graph)
        self.content = model.SerializeToString()
        self.threads = 0
        self._sessions = {False: _session(self.content, self.threads)}
        """By whether they are for a unit with a GPU."""

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_sessions": {}}

    @property
    def session(self) -> Any:
        if has_gpu() not in self._sessions:
            self._sessions[has_gpu()] = _session(self.content, self.threads)
        return self._sessions[has_gpu()]

    def predict(self, frame: Any) -> RawAnswers:
        parts = self.run(self.session, frame)
        outputs = [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]
        if self.gives_labels or len(outputs) == 1:
            return self.read(outputs)
        scores, *others = (one.reshape(len(one), -1) for one in outputs)
        return replace(self.read(outputs), other_outputs=other_outputs(scores, others))

    def read(self, outputs: Sequence[Any]) -> RawAnswers:
        """Tell a session's labels from its scores."""
        scores = [output for output in outputs if output.dtype.kind == "f"]
        labels = [output.ravel() for output in outputs if output.dtype.kind != "f"]
        if self.gives_log_odds:
            return RawAnswers(
                probabilities=scores[0].reshape(len(scores[0]), -1).astype(float), are_log_odds=True
            )
        if not scores or not labels:
            return read_output(outputs[0])
        return RawAnswers(labels[0], None if self.gives_margins else scores[0])

    def network(self, example: Any) -> Network | None:
        """Give the whole graph if it takes one matrix, and else what follows its encoders."""
        if self.takes_single_records:
            raise NoShortcut(
                "it takes one record at a time. Export it with `dynamic_axes` or `dynamic_shapes`"
            )
        model = onnx.load_model_from_string(self.content)
        if len(self.inputs) == 1 and len(self.inputs[0][2]) == 2 and self.inputs[0][1].kind == "f":
            return _Graph(self, self.session, None, work_of(model.graph))
        if (cut := first_matrix(model.graph)) is None:
            return None
        front = _session(
            part_of(model, inputs_of(model.graph), [onnx.ValueInfoProto(name=cut)]), self.threads
        )
        (features,) = self.run(front, example)[0]
        if features.ndim != 2 or features.dtype.kind != "f":
            return None
        kind = onnx.helper.np_dtype_to_tensor_dtype(features.dtype)
        taken = onnx.helper.make_tensor_value_info(cut, kind, [None, features.shape[1]])
        rest = _session(part_of(model, [taken], model.graph.output, cut), self.threads)
        return _Graph(self, rest, front, work_of(model.graph))

    @property
    def takes_single_records(self) -> bool:
        """Whether it was exported without a dynamic batch axis."""
        return any(shape[:1] == (1,) for _, _, shape in self.inputs)

    def recipe(self) -> Recipe:
        raise NoRecipe("it is an ONNX graph, which does not say how it was trained")

    def use_threads(self, threads: int) -> None:
        self.threads, self._sessions = threads, {}

    def run(self, session: Any, given: Any) -> list[Any]:
        """List a session's outputs for each batch of a frame, or of what an encoder has made of one."""
        frame = given if isinstance(given, pd.DataFrame) else self._as_frame(given)
        if self.features and frame.shape[1] != len(self.features):
            raise wrong_width(len(self.features), frame.shape[1])
        step = 1 if self.takes_single_records else len(frame)
        batches = (frame.iloc[start : start + step] for start in range(0, len(frame), step))
        return [session.run(None, self.feed(batch)) for batch in batches]

    def _as_frame(self, encoded: Any) -> pd.DataFrame:
        parts, names = parts_of_input(encoded), [name for name, _, _ in self.inputs]
        return pd.DataFrame(
            side_by_side({name: parts[name] for name in names} if parts.keys() == set(names) else parts)
        )

    def feed(self, frame: pd.DataFrame) -> dict[str, Any]:
        """Deal a frame's columns out to the graph's inputs."""
        inputs, start = {}, 0
        for name, dtype, shape in self.inputs:
            width = width_of(shape) or frame.shape[1]
            block = frame.iloc[:, start : start + width].to_numpy(dtype)
            inputs[name] = np.ascontiguousarray(block.ravel() if len(shape) == 1 else block)
            start += width
        return inputs

    def _features(self, graph: Any) -> tuple[Feature, ...] | None:
        widths = [width_of(shape) for _, _, shape in self.inputs]
        if not self.inputs or (len(widths) > 1 and not all(widths)):
            raise InputError("Its inputs are not the columns of a table. Give it as a function instead.")
        # Converters merge columns before they encode them, so all text inputs share one vocabulary.
        words = tuple(dict.fromkeys(attribute_values(graph, "cats_strings", "keys_strings")))
        read = {name for node in graph.node for name in node.input}
        features: list[Feature] = []
        for (name, dtype, _), width in zip(self.inputs, widths, strict=True):
            takes = _TAKES[dtype.kind]
            known = words if takes == "text" and name in read and words else None
            start = len(features)
            names = [name] if set(widths) == {1} else range(start, start + width)
            features += [Feature(each, takes, known) for each in names]
        return tuple(features) or None


class _Graph(Network):
    """A session that takes one matrix, with the one that makes it of the inputs, if there is any."""

    def __init__(self, adapter: OnnxAdapter, session: Any, front: Any | None, work: int | None) -> None:
        self._adapter, self._session, self._front, self.work = adapter, session, front, work
        (self._input,), self.has_front = session.get_inputs(), front is not None
        self._dtype = {"tensor(double)": np.float64, "tensor(float16)": np.float16}.get(
            self._input.type, np.float32
        )

    def matrix(self, encoded: Any) -> Array:
        return super().matrix(self._adapter.run(self._front, encoded)[0][0] if self._front else encoded)

    def entered(self, features: Array, *, is_first: bool = True) -> Any:
        return features.astype(self._dtype)

    def run(self, rows: Any) -> RawAnswers:
        outputs = self._session.run(None, {self._input.name: rows})
        if len(outputs) == 1 and outputs[0].dtype.kind == "f":
            return RawAnswers(
                None, outputs[0].reshape(len(rows), -1), are_log_odds=self._adapter.gives_log_odds
            )
        return self._adapter.read(outputs)


class Onnx(Library):
    can_pool = False  # skl2onnx refuses such a OneHotEncoder, or makes it fail on an unseen value

    def load(self, file: ModelFile) -> Adapter:
        model = file.opened[str(file)] = _read(file)
        return OnnxAdapter(_copied(model))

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
        return OnnxAdapter(_copied(live))

    def as_saved(self, live: Any) -> Any:
        return live if isinstance(live, onnx.ModelProto) else _copied(live)

    def look_into(self, part: Any) -> Inside:
        return look_into(self.as_saved(part), _inner_values)

    def save(self, model: Any, original: ModelFile, dropped: Collection[str]) -> bytes | None:
        """Write a graph, or convert an estimator, with the original's inputs, outputs and metadata."""
        old, types = onnx.load_model_from_string(original.content), type_names(model)
        inputs = [one for one in inputs_of(old.graph) if one.name not in dropped]
        if types & {"onnx.ModelProto", "onnxruntime.InferenceSession"}:
            new = _copied(model)
        elif "sklearn.BaseEstimator" not in types or (new := converted(model, old, inputs)) is None:
            return None
        take_inputs(new.graph, inputs)
        label = copy.deepcopy([*label_outputs(old.graph), *label_outputs(new.graph)][:1])
        give_outputs(new, label if is_vote_of_one(model) else old.graph.output)
        new.doc_string, new.domain, new.model_version = old.doc_string, old.domain, old.model_version
        new.graph.name, new.graph.doc_string = old.graph.name, old.graph.doc_string
        properties = {one.key: one.value for one in (*old.metadata_props, *new.metadata_props)}
        onnx.helper.set_model_props(new, properties)
        return bytes(new.SerializeToString())

    def serve(self, file: ModelFile, frame: pd.DataFrame) -> Mapping[str, Any]:
        """Run the graph as it is, with any ZipMap."""
        model = _read(file)
        session = _session(model.SerializeToString(), 1)
        parts = zip(*OnnxAdapter(model).run(session, frame), strict=True)
        return {one.name: np.concatenate(own) for one, own in zip(session.get_outputs(), parts, strict=True)}

    def threshold_lines(self, model: Any, thresholds: Thresholds) -> list[str] | None:
        """Make the graph's label anew from its probabilities."""
        if not (
            isinstance(model, onnx.ModelProto) and label_outputs(model.graph) and score_tensors(model.graph)
        ):
            return None
        by_class = thresholds.by_class
        return labelling_lines(model, by_class[1] if thresholds.is_binary else by_class)


LIBRARY = Onnx()


def _read(file: ModelFile) -> Any:
    """Read an `.onnx` file, with any weights that lie beside it."""
    model = onnx.load_model_from_string(file.content)
    if file.location.is_local:
        onnx.load_external_data_for_model(model, file.location.parent.path)
    return model


def _copied(live: Any) -> Any:
    """Copy a graph, or that of a session."""
    is_graph = isinstance(live, onnx.ModelProto)
    content = (
        live.SerializeToString() if is_graph else live._model_bytes or Path(live._model_path).read_bytes()
    )
    return onnx.load_model_from_string(content)


def _session(content: bytes, threads: int) -> Any:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # its log would repeat the errors, values included
    providers = [_CUDA] * (has_gpu() and _CUDA in onnxruntime.get_available_providers())
    return onnxruntime.InferenceSession(content, options, providers=[*providers, "CPUExecutionProvider"])


def _inner_values(model: Any, names: Sequence[str], frame: Any) -> list[Any]:
    """Run a graph on a frame, and give some of the values that it makes on the way."""
    adapter, opened = OnnxAdapter(_copied(model)), _copied(model)
    outputs = [f"inner_{place}" for place in range(len(names))]
    del opened.graph.output[:]
    for name, output in zip(names, outputs, strict=True):
        opened.graph.node.append(onnx.helper.make_node("Identity", [name], [output]))
        opened.graph.output.append(onnx.ValueInfoProto(name=output))
    if all(one.domain for one in opened.opset_import):
        opened.opset_import.append(onnx.helper.make_opsetid("", OPSET))
    parts = adapter.run(_session(opened.SerializeToString(), 1), pd.DataFrame(frame))
    return [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]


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
