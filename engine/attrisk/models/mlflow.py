"""MLflow model folders. The model inside is read directly where it can be, since that gives probabilities."""

import hashlib
import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd
import yaml

from attrisk.core.arrays import Floats
from attrisk.core.errors import InputError
from attrisk.data.column import Column
from attrisk.models.adapter import Adapter, Feature, StoredRecords, Takes
from attrisk.models.answers import RawAnswers, read_output
from attrisk.models.kinds import adapt, load_file
from attrisk.models.recipe import NoRecipe, Recipe
from attrisk.models.sources import ModelFile

_NATIVE = {
    "sklearn": "pickled_model",
    "xgboost": "data",
    "lightgbm": "data",
    "catboost": "data",
    "onnx": "data",
}
"""The flavours that hold a file which attrisk reads, and the key that names it."""

_TYPES: dict[str, tuple[Takes, str]] = {
    "boolean": ("boolean", "bool"),
    "integer": ("integer", "int32"),
    "long": ("integer", "int64"),
    "float": ("number", "float32"),
    "double": ("number", "float64"),
    "string": ("any", "object"),
}


class PyfuncAdapter(Adapter):
    """A model of any other flavour, run by MLflow itself. It carries its folder's files to the workers."""

    kind = "MLflow pyfunc"
    is_sealed = True

    def __init__(self, files: Mapping[str, bytes], signature: Sequence[Mapping[str, Any]], live: Any) -> None:
        self.files, self.live = files, live
        known = {column["name"]: _TYPES.get(column["type"]) for column in signature}
        self.dtypes = {name: types[1] for name, types in known.items() if types}
        features = tuple(Feature(name, types[0] if types else "any") for name, types in known.items())
        self.features = features or None
        self.start()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "live": None} if self.files else self.__dict__

    def start(self) -> Any:
        if self.live is None:
            if "DO_NOT_TRACK" not in os.environ:
                os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
            import mlflow.pyfunc

            folder = tempfile.mkdtemp(prefix="attrisk-model-")
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            for name, content in self.files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(content)
            self.live = mlflow.pyfunc.load_model(folder, suppress_warnings=True)
        return self.live

    def identity(self) -> Any:
        return self.start().metadata.model_uuid

    def predict(self, frame: pd.DataFrame) -> RawAnswers:
        return read_output(self.start().predict(frame.astype(self.dtypes)))

    def recipe(self) -> Recipe:
        raise NoRecipe("it is an MLflow pyfunc model, which does not say how it was trained")


class SignatureAdapter(Adapter):
    """A model without column names of its own, under those of its MLflow signature."""

    def __init__(self, inner: Adapter, names: Sequence[str]) -> None:
        self.inner, self.names = inner, names
        self.kind, self.classes, self.has_scores = inner.kind, inner.classes, inner.has_scores
        self.is_sealed, self.is_overconfident = inner.is_sealed, inner.is_overconfident
        self.native, self.features = inner.native, tuple(map(Feature, names))
        self.may_be_sparse = inner.may_be_sparse
        self.is_regressor, self.may_be_regressor = inner.is_regressor, inner.may_be_regressor

    def choose_trees(self, trees: str | None) -> list[str]:
        notes = self.inner.choose_trees(trees)
        self.native = self.inner.native
        return notes

    def features_for(self, columns: Sequence[Column | None]) -> tuple[Feature, ...] | None:
        return self.inner.features_for(columns) or self.features

    def predict(self, frame: pd.DataFrame) -> RawAnswers:
        return self.inner.predict(frame)

    def from_native(self, output: Floats) -> Floats:
        return self.inner.from_native(output)

    def with_margins(self) -> Adapter | None:
        inner = self.inner.with_margins()
        return inner and SignatureAdapter(inner, self.names)

    def recipe(self) -> Recipe:
        return self.inner.recipe()

    def fitted(self) -> Any:
        return self.inner.fitted()

    def stored_records(self) -> list[StoredRecords]:
        return self.inner.stored_records()

    def use_one_thread(self) -> None:
        self.inner.use_one_thread()


def load(file: ModelFile) -> Adapter:
    if not (file / "MLmodel").location.is_file():
        raise InputError(f"{file} is a folder without an MLmodel file. Give the model's own file or folder.")
    description = yaml.safe_load((file / "MLmodel").content)
    flavours, signature = description["flavors"], _signature(description)
    for flavour, key in _NATIVE.items():
        if name := flavours.get(flavour, {}).get(key):
            if code := flavours[flavour].get("code"):
                file.need_trust("holds Python code")
                file.code.add_folder(_inside(file, code).location.path)
            return _named(load_file(_inside(file, name)), description)
    file.need_trust("is an MLflow model that holds pickles or code")
    return PyfuncAdapter({name: (file / name).content for name in file.files()}, signature, None)


def wrap(live: Any) -> Adapter:
    description = live.metadata.to_dict()
    signature = _signature(description)
    if _NATIVE.keys() & description["flavors"].keys() - {"onnx"}:
        return _named(adapt(live.get_raw_model()), description)
    return PyfuncAdapter({}, signature, live)


def repackaged(
    file: ModelFile, content_like: Callable[[ModelFile], bytes | None], dropped: Collection[str]
) -> dict[str, bytes] | None:
    """Copy a folder's files with a new model inside, which lacks some inputs; None if it cannot."""
    description = yaml.safe_load((file / "MLmodel").content)
    inner = (description["flavors"].get(flavour, {}).get(key) for flavour, key in _NATIVE.items())
    name = next(filter(None, inner), None)
    if name is None or (content := content_like(_inside(file, name))) is None:
        return None
    # The examples are records, and the rest describes the original's own run.
    stale = ("saved_input_example_info", "run_id", "model_id", "model_size_bytes", "artifact_path")
    description = {key: value for key, value in description.items() if key not in stale}
    description["model_uuid"] = hashlib.sha256(content).hexdigest()[:32]
    if columns := _signature(description):
        description["signature"]["inputs"] = json.dumps(
            [one for one in columns if one["name"] not in dropped]
        )
    kept = (own for own in file.files() if "input_example" not in own and not own.startswith("metadata/"))
    copied = {own: (file / own).content for own in kept}
    return copied | {name: content, "MLmodel": yaml.safe_dump(description).encode()}


def _signature(description: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """List the signature's named columns; none if it describes tensors."""
    columns = json.loads((description.get("signature") or {}).get("inputs") or "[]")
    return columns if all("name" in column and column["type"] != "tensor" for column in columns) else []


def _named(adapter: Adapter, description: Mapping[str, Any]) -> Adapter:
    """Complete the adapter of the model inside with what MLflow says about it."""
    adapter.kind += " (MLflow)"
    if flavour := description["flavors"].get("xgboost"):
        adapter.served_trees = "all" if flavour.get("model_class", "Booster").endswith("Booster") else "best"
    names = [column["name"] for column in _signature(description)]
    own = adapter.features
    lacks_names = own is None or (len(own) == len(names) and isinstance(own[0].name, int))
    return SignatureAdapter(adapter, names) if names and lacks_names else adapter


def _inside(file: ModelFile, name: str) -> ModelFile:
    if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
        raise InputError(f"The MLmodel file in {file} points outside its folder. Log the model again.")
    return file / name
