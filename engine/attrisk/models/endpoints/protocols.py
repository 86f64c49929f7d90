"""The requests and answers of MLflow's scoring protocol and of the Open Inference Protocol (KServe V2).

Columns become JSON and come back without rounding and without a change of type.
"""

import math
import re
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel, ValidationError

from attrisk.core import limits
from attrisk.core.arrays import Array
from attrisk.core.errors import InputError
from attrisk.models.adapter import Feature, Takes
from attrisk.models.answers import NamedOutput
from attrisk.models.endpoints.client import Client, Garbled, Rejected

SKLEARN_OUTPUTS = ("predict", "predict_proba")

_DATATYPES = {"f": "FP64", "i": "INT64", "b": "BOOL"}


class Codec(ABC):
    """One protocol's requests and answers."""

    kind: str
    features: tuple[Feature, ...] | None = None
    """The inputs that the server declares."""

    def __init__(self, client: Client, output: str | None) -> None:
        self._client, self._output = client, output

    @abstractmethod
    def request(self, frame: pd.DataFrame, no_number: float | None) -> object:
        """Build the JSON body that asks about a batch, with `no_number` for each missing number."""

    @abstractmethod
    def read(self, answer: Any, queries: int) -> dict[str, NamedOutput]:
        """Read the outputs by name, each with one row for each query, or raise `Garbled`."""

    def step_down(self) -> bool:
        """Ask for less from now on, since the server refused. False when there is no plainer request."""
        return False

    def _chosen(self, outputs: dict[str, Any], lack: str) -> dict[str, Any]:
        """Keep only the output that the spec names, if it names one."""
        if self._output is None:
            return outputs
        if self._output not in outputs:
            raise InputError(f"{self._client.name}: its {lack} {self._output!r}. Correct `output`.")
        return {self._output: outputs[self._output]}


class MLflow(Codec):
    """Sends a split frame, and reads predictions that are scalars, lists or objects."""

    kind = "MLflow endpoint"

    def request(self, frame: pd.DataFrame, no_number: float | None) -> object:
        rows = list(zip(*(to_json(column, no_number) for _, column in frame.items()), strict=True))
        return {"dataframe_split": {"columns": frame.columns.tolist(), "data": rows}}

    def read(self, answer: Any, queries: int) -> dict[str, NamedOutput]:
        predictions = answer.get("predictions") if isinstance(answer, dict) else answer
        if isinstance(predictions, dict) and predictions:
            columns = predictions
        elif not isinstance(predictions, list):
            raise Garbled("has no predictions")
        else:
            check_rows(len(predictions), queries)
            columns = (
                _columns(predictions) if isinstance(predictions[0], dict) else {"predictions": predictions}
            )
        columns = self._chosen(columns, "predictions have no")
        return {name: _mlflow_output(values, queries) for name, values in columns.items()}


def _columns(objects: list[Any]) -> dict[str, list[Any]]:
    names = objects[0].keys()
    if not names or not all(isinstance(each, dict) and each.keys() == names for each in objects):
        raise Garbled("holds objects with different keys")
    return {name: [each[name] for each in objects] for name in sorted(names, key=_naturally)}


def _naturally(name: str) -> str:
    """Make a sort key that puts p2 before p10. JSON objects have no order of their own."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def _mlflow_output(values: Any, queries: int) -> NamedOutput:
    if isinstance(values, list) and values and isinstance(values[0], dict):
        by_class = _columns(values)
        return NamedOutput(by_query(from_json(list(by_class.values())).T, queries), tuple(by_class))
    return NamedOutput(by_query(from_json(values), queries))


class Tensor(BaseModel):
    """An input or output, as metadata declares it or an answer holds it."""

    name: str
    datatype: str = ""
    shape: list[int] = []
    data: Any = None


class Message(BaseModel):
    """A model's metadata, or an answer."""

    inputs: list[Tensor] | None = None
    outputs: list[Tensor] | None = None


class OpenInference(Codec):
    """Sends one input for each column, or one matrix where the metadata asks for that."""

    kind = "Open Inference endpoint"

    def __init__(self, client: Client, metadata_url: str, output: str | None) -> None:
        try:
            metadata = Message.model_validate(client.get(metadata_url))
        except ValidationError:
            metadata = Message()
        inputs = metadata.inputs or []
        declared = tuple(tensor.name for tensor in metadata.outputs or [])
        super().__init__(client, output)
        self._datatypes = {tensor.name: tensor.datatype for tensor in inputs}
        self._inferred: dict[str, str] = {}
        self._flat = {tensor.name for tensor in inputs if len(tensor.shape) == 1}
        self._matrix = inputs[0] if len(inputs) == 1 and inputs[0].shape[1:] not in ([], [1]) else None
        self.features = self._features(inputs)
        if output is not None:
            self._outputs: list[tuple[str, ...]] = [(output,)]
        elif set(declared) <= set(SKLEARN_OUTPUTS):
            # MLServer gives probabilities only when asked by name, and other servers refuse that name.
            self._outputs = [SKLEARN_OUTPUTS, ()]
        else:
            self._outputs = [declared, ()]

    def _features(self, inputs: list[Tensor]) -> tuple[Feature, ...] | None:
        if self._matrix is None:
            return tuple(Feature(tensor.name, _takes(tensor.datatype)) for tensor in inputs) or None
        width = self._matrix.shape[-1]
        if len(self._matrix.shape) > 2 or width > limits.COLUMNS:
            raise InputError(
                f"{self._client.name} takes a tensor that is not a table's row. It cannot be audited."
            )
        return tuple(Feature(place, _takes(self._matrix.datatype)) for place in range(width)) or None

    def request(self, frame: pd.DataFrame, no_number: float | None) -> object:
        if self._matrix is None:
            inputs = [self._input(str(name), column, no_number) for name, column in frame.items()]
            request: dict[str, object] = {"inputs": inputs, "parameters": {"content_type": "pd"}}
        else:
            name, datatype = self._matrix.name, self._matrix.datatype
            columns = [to_json(_cast(column, datatype), no_number) for _, column in frame.items()]
            data = np.array(columns, dtype=object).T.ravel().tolist()
            request = {"inputs": [{"name": name, "shape": frame.shape, "datatype": datatype, "data": data}]}
        if self._outputs[0]:
            request["outputs"] = [{"name": name} for name in self._outputs[0]]
        return request

    def step_down(self) -> bool:
        if len(self._outputs) == 1:
            return False
        del self._outputs[0]
        return True

    def read(self, answer: Any, queries: int) -> dict[str, NamedOutput]:
        try:
            tensors = Message.model_validate(answer).outputs
        except ValidationError:
            tensors = None
        if not tensors:
            raise Garbled("has no outputs")
        chosen = self._chosen({tensor.name: tensor for tensor in tensors}, "answer has no")
        return {name: _tensor_output(tensor, queries) for name, tensor in chosen.items()}

    def _input(self, name: str, column: pd.Series, no_number: float | None) -> dict[str, object]:
        if column.notna().any():
            self._inferred[name] = _datatype(column)  # kept for batches that hold only blanks
        datatype = self._datatypes.get(name) or self._inferred.get(name) or _datatype(column)
        shape = [len(column)] if name in self._flat else [len(column), 1]
        tensor: dict[str, object] = {"name": name, "shape": shape, "datatype": datatype}
        if datatype == "BYTES":
            tensor["parameters"] = {"content_type": "str"}
        return {**tensor, "data": to_json(_cast(column, datatype), no_number)}


def _takes(datatype: str) -> Takes:
    if "INT" in datatype:
        return "integer"
    return "text" if datatype == "BYTES" else "boolean" if datatype == "BOOL" else "number"


def _datatype(column: pd.Series) -> str:
    """Choose a column's datatype. Booleans with blanks go as numbers, since only those can be null."""
    return _DATATYPES.get(column.dtype.kind) or ("BYTES" if _is_text(column) else "FP64")


def _is_text(column: pd.Series) -> bool:
    present = column.dropna()
    return bool(present.empty or pd.api.types.infer_dtype(present.to_numpy()) == "string")


def _cast(column: pd.Series, datatype: str) -> pd.Series:
    """Cast a column to a datatype, or refuse: a server would truncate or blank it without a word."""
    if datatype == "BYTES":
        if _is_text(column):
            return column.astype(object)
    elif column.isna().all() or not _is_text(column):
        if "INT" not in datatype and datatype != "BOOL":
            return column.astype(float)
        if not column.hasnans and ((cast := column.astype(datatype.lower())) == column).all():
            return cast
    raise Rejected(
        f"The endpoint takes {column.name!r} as {datatype}, which cannot hold all of that column's values "
        "or its blanks. Audit the table that the model was trained on, or correct the server's metadata."
    )


def _tensor_output(tensor: Tensor, queries: int) -> NamedOutput:
    values = from_json(tensor.data)
    shape = tensor.shape or list(values.shape)
    if min(shape) < 0 or math.prod(shape) != values.size:
        raise Garbled("holds more or fewer values than its shape says")
    return NamedOutput(by_query(values.reshape(shape[0], values.size // max(shape[0], 1)), queries))


def to_json(column: pd.Series, no_number: float | None = None) -> list[Any]:
    """Convert a column's values to what JSON holds. A missing one is null, or among floats `no_number`."""
    is_float = column.dtype.kind == "f"
    if is_float and np.isinf(column).any():
        raise Rejected(f"Column {column.name!r} holds an infinite number, which JSON cannot carry.")
    blank = no_number if is_float else None
    values: list[Any] = (
        column.astype(object).where(column.notna(), blank) if column.hasnans else column
    ).tolist()
    return values


def from_json(data: Any) -> Array:
    """Read a list, or nested lists, of finite numbers, of texts or of booleans."""
    if not isinstance(data, list):
        raise Garbled("has no list of values")
    try:
        values = np.array(data, dtype=object)
        types = set(map(type, values.ravel()))
        if types == {str}:
            return values
        if types == {bool}:
            return values.astype(bool)
        if types == {int}:
            return values.astype(np.int64)
        if types <= {int, float} and np.isfinite(numbers := values.astype(float)).all():
            return numbers
    except (ValueError, OverflowError):
        pass
    raise Garbled("holds missing, ragged or mixed values")


def check_rows(rows: int, queries: int) -> None:
    """Raise `Garbled` unless an answer has one row for each query."""
    if rows != queries:
        raise Garbled(f"has {rows:,} rows for {queries:,} queries")


def by_query(values: Array, queries: int) -> Array:
    """Reshape values of (query, ...) as one value, or one row, for each query."""
    check_rows(len(values), queries)
    rows = values.reshape(queries, -1)
    if rows.shape[1] == 0:
        raise Garbled("has empty rows")
    return rows[:, 0] if rows.shape[1] == 1 else rows
