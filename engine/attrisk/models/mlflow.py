"""MLflow model folders. The model inside is read directly where it can be, since that gives probabilities."""

import hashlib
import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd
import yaml

from attrisk.core.errors import InputError
from attrisk.models.adapter import Adapter, Feature, Takes
from attrisk.models.answers import RawAnswers, read_output
from attrisk.models.kinds import Library, adapt, kind_of, load_file
from attrisk.models.recipe import NoRecipe, Recipe
from attrisk.models.sources import ModelFile

_NATIVE = {
    "sklearn": "pickled_model",
    "xgboost": "data",
    "lightgbm": "data",
    "catboost": "data",
    "onnx": "data",
    "statsmodels": "data",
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


class MLflow(Library):
    def load(self, file: ModelFile) -> Adapter:
        if not (file / "MLmodel").location.is_file():
            raise InputError(
                f"{file} is a folder without an MLmodel file. Give the model's own file or folder."
            )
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

    def wrap(self, live: Any) -> Adapter:
        description = live.metadata.to_dict()
        signature = _signature(description)
        if _NATIVE.keys() & description["flavors"].keys() - {"onnx"}:
            return _named(adapt(live.get_raw_model()), description)
        return PyfuncAdapter({}, signature, live)

    def save(self, model: Any, original: ModelFile, dropped: Collection[str]) -> dict[str, bytes] | None:
        """Copy a folder's files with the new model inside."""
        description = yaml.safe_load((original / "MLmodel").content)
        inner = (description["flavors"].get(flavour, {}).get(key) for flavour, key in _NATIVE.items())
        name = next(filter(None, inner), None)
        if name is None:
            return None
        file = _inside(original, name)
        if not isinstance(content := kind_of(file).library().save(model, file, dropped), bytes):
            return None
        # The examples are records, and the rest describes the original's own run.
        stale = ("saved_input_example_info", "run_id", "model_id", "model_size_bytes", "artifact_path")
        description = {key: value for key, value in description.items() if key not in stale}
        description["model_uuid"] = hashlib.sha256(content).hexdigest()[:32]
        if columns := _signature(description):
            description["signature"]["inputs"] = json.dumps(
                [one for one in columns if one["name"] not in dropped]
            )
        kept = (
            own for own in original.files() if "input_example" not in own and not own.startswith("metadata/")
        )
        copied = {own: (original / own).content for own in kept}
        return copied | {name: content, "MLmodel": yaml.safe_dump(description).encode()}


LIBRARY = MLflow()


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
    if adapter.features is None:
        adapter.features = tuple(map(Feature, names)) or None
    elif len(adapter.features) == len(names) and isinstance(adapter.features[0].name, int):
        adapter.signature = names
    return adapter


def _inside(file: ModelFile, name: str) -> ModelFile:
    if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
        raise InputError(f"The MLmodel file in {file} points outside its folder. Log the model again.")
    return file / name
