"""ONNX models, with one input for each column or one matrix for all."""

import copy
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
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
from attrisk.models.recipe import NoRecipe, Recipe, run_lines
from attrisk.models.sklearn import pipelines
from attrisk.models.sklearn.files import is_vote_of_one
from attrisk.models.sources import ModelFile
from attrisk.models.thresholds import Thresholds

_TAKES: dict[str, Takes] = {"f": "number", "i": "integer", "u": "integer", "b": "boolean", "O": "text"}
_REGRESSORS = ("LinearRegressor", "SVMRegressor", "TreeEnsembleRegressor")
_ML = "ai.onnx.ml"
_OPSET = 9  # for a graph that had no standard operator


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
        self.gives_labels = bool(_labels(graph))
        self.stored = _stored_records(graph)
        _skip_zipmap(graph)
        self.inputs = [(value.name, _dtype(value), _shape(value)) for value in _inputs(graph)]
        self.features = self._features(graph)
        self.content = model.SerializeToString()
        self.threads = 0
        self._session: Any = _session(self.content, self.threads)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_session": None}

    def predict(self, frame: pd.DataFrame) -> RawAnswers:
        self._session = self._session or _session(self.content, self.threads)
        parts = self.run(self._session, frame)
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

    def run(self, session: Any, frame: pd.DataFrame) -> list[Any]:
        """List a session's outputs for each batch of a frame."""
        # A model exported without a dynamic batch axis takes one record at a time.
        step = 1 if any(shape[:1] == (1,) for _, _, shape in self.inputs) else len(frame)
        batches = (frame.iloc[start : start + step] for start in range(0, len(frame), step))
        return [session.run(None, self.feed(batch)) for batch in batches]

    def feed(self, frame: pd.DataFrame) -> dict[str, Any]:
        """Deal a frame's columns out to the graph's inputs."""
        inputs, start = {}, 0
        for name, dtype, shape in self.inputs:
            width = _width(shape) or frame.shape[1]
            block = frame.iloc[:, start : start + width].to_numpy(dtype)
            inputs[name] = np.ascontiguousarray(block.ravel() if len(shape) == 1 else block)
            start += width
        return inputs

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
        return OnnxAdapter(_read(file))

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

    def save(self, model: Any, original: ModelFile, dropped: Collection[str]) -> bytes | None:
        """Write a graph, or convert an estimator, with the original's inputs, outputs and metadata."""
        old, types = onnx.load_model_from_string(original.content), type_names(model)
        inputs = [one for one in _inputs(old.graph) if one.name not in dropped]
        if types & {"onnx.ModelProto", "onnxruntime.InferenceSession"}:
            new = _copied(model)
        elif "sklearn.BaseEstimator" not in types or (new := _converted(model, old, inputs)) is None:
            return None
        _take_inputs(new.graph, inputs)
        label = copy.deepcopy([*_labels(old.graph), *_labels(new.graph)][:1])
        _give_outputs(new, label if is_vote_of_one(model) else old.graph.output)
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
        if not (isinstance(model, onnx.ModelProto) and _labels(model.graph) and _scores(model.graph)):
            return None
        by_class = thresholds.by_class
        return _labelling_lines(model, by_class[1] if thresholds.is_binary else by_class)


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
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def _labels(graph: Any) -> list[Any]:
    """List the outputs that hold classes. The first is the answer."""
    return [one for one in graph.output if one.type.HasField("tensor_type") and _dtype(one).kind != "f"]


def _scores(graph: Any) -> list[Any]:
    """List the tensors that hold a graph's numbers: those that it gives, and those that a ZipMap takes."""
    mapped = [node.input[0] for node in graph.node if node.op_type == "ZipMap"]
    shape = [None, len(_classes(graph) or ())]
    return [
        *(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in mapped),
        *(one for one in graph.output if one.type.HasField("tensor_type") and _dtype(one).kind == "f"),
    ]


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


def _converted(model: Any, old: Any, inputs: Sequence[Any]) -> Any | None:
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
            shape = [None, plain.n_features_in_ if len(inputs) == 1 else 1][: len(_shape(one)) or 2]
            kind = _dtype(one)
            ((_, declared),) = guess_data_type(np.zeros((1, 1), str if kind.kind == "O" else kind))
            types.append((one.name, type(declared)(shape)))
        options = {"zipmap": False, "output_class_labels": len(_labels(old.graph)) > 1}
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
        run_lines(_labelling_lines(new, threshold), model=new)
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
    if not pipelines.moves_thresholds(model) or getattr(model, "pos_label", None) is not None:
        return model, None, None
    threshold = model.thresholds if hasattr(model, "thresholds") else model.threshold
    return pipelines.thresholded(model), None if threshold == "auto" else threshold, None


def _labelling_lines(model: Any, threshold: float | Sequence[float]) -> list[str]:
    """Write Python that makes a graph's label anew: by a threshold on the second class, or one for each."""
    graph = model.graph
    label, scores, mark = _labels(graph)[0], _scores(graph)[0], len(graph.node)
    if isinstance(threshold, Sequence):
        weights, offsets = [round(1 / one, 6) for one in threshold], [0.0]
    else:  # the margin of support vectors stands first, and its negative second
        is_negated = _gives_margins(graph) and any(node.op_type == "SVMClassifier" for node in graph.node)
        weights, offsets = [0.0, -1.0 if is_negated else 1.0], [threshold, 0.0]
    constants = {
        "shape": ([0, -1], "int64"),
        "weights": (weights, _dtype(scores).name),
        "offsets": (offsets, _dtype(scores).name),
        "labels": (list(_classes(graph) or range(len(weights))), _dtype(label).name),
    }
    names = (*constants, "former", "table", "weighed", "moved", "place")
    own = {name: f"{name}_{mark}" for name in names} | {"scores": scores.name, "label": label.name}
    nodes = [
        ("Reshape", ["scores", "shape"], "table", ""),
        ("Mul", ["table", "weights"], "weighed", ""),
        ("Add", ["weighed", "offsets"], "moved", ""),
        ("ArgMax", ["moved"], "place", f", axis=1, keepdims={int(len(_shape(label)) == 2)}"),
        ("Gather", ["labels", "place"], "label", ""),
    ]
    has_operators = any(one.domain == "" for one in model.opset_import)
    return [
        "from numpy import array",
        "from onnx import helper, numpy_helper",
        "for names in [own for node in model.graph.node for own in (node.input, node.output)]:",
        f"    names[:] = [{own['former']!r} if name == {label.name!r} else name for name in names]",
        *([] if has_operators else [f"model.opset_import.append(helper.make_opsetid('', {_OPSET}))"]),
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
    name, dtype = output.name, _dtype(output)
    scale = _constant(model, np.array(10.0**decimals, dtype))
    name = _add(model, "Add", _add(model, "Mul", name, scale), _constant(model, np.array(0.5, dtype)))
    output.name = _add(model, "Div", _add(model, "Floor", name), scale)


def _take_inputs(graph: Any, inputs: Sequence[Any]) -> None:
    """Give a graph's inputs the names and the batch axis of the original's, or refuse other types."""
    own = _inputs(graph)
    forms = [[(_dtype(one), len(_shape(one)) or 2) for one in each] for each in (own, inputs)]
    if forms[0] != forms[1]:
        raise InputError(
            "The new ONNX graph differs from the original in the number, types or axes of its inputs.\n"
            "Have your `trainer` export it as the original was exported."
        )
    _rename(graph, {new.name: old.name for new, old in zip(own, inputs, strict=True)})
    for new, old in zip(own, inputs, strict=True):
        if _shape(new)[:1] == (0,) and _shape(old):
            new.type.tensor_type.shape.dim[0].CopyFrom(old.type.tensor_type.shape.dim[0])


def _give_outputs(model: Any, outputs: Sequence[Any]) -> None:
    """Give a graph these outputs of the original's, as far as it has labels and numbers for them."""
    graph, taken = model.graph, {one.name for one in outputs}
    if list(graph.output) == list(outputs):
        return
    _rename(graph, {name: f"{name}_{len(graph.node)}" for name in taken})
    classes, labels, scores = _classes(graph) or (), _labels(graph), _scores(graph)
    given = []
    for output in outputs:
        is_tensor = output.type.HasField("tensor_type")
        sources = labels if is_tensor and _dtype(output).kind != "f" else scores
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
    name, shape = source.name, _shape(output)
    if _shape(source)[1:] == (2,) and _width(shape) == 1:  # the second class's score alone
        name = _add(model, "Gather", name, _constant(model, np.array([1])), axis=1)
    if shape:
        name = _add(model, "Reshape", name, _constant(model, np.array([0, -1] if shape[1:] else [-1])))
    if _dtype(source) != _dtype(output):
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
        model.opset_import.append(onnx.helper.make_opsetid(domain, 1 if domain else _OPSET))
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
