"""MLflow model folders. The model inside is read directly where it can be, since that gives probabilities."""

import functools
import hashlib
import json
import os
import platform
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Collection, Mapping, Sequence
from importlib import metadata
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
import yaml

from attrisk.core.errors import InputError, listing
from attrisk.formats.manifest import installed_versions
from attrisk.models.adapter import Adapter, Feature, Takes, type_names
from attrisk.models.answers import RawAnswers, read_output
from attrisk.models.kinds import (
    FOLDERS_PICKLE,
    SKOPS,
    Library,
    adapt,
    files_of,
    kind_of,
    load_file,
    pickled_for_users,
)
from attrisk.models.pickling import packages_of
from attrisk.models.recipe import NoRecipe, Recipe
from attrisk.models.sklearn.files import is_vote_of_one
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

_XGBOOST_BOOSTER, _LIGHTGBM_BOOSTER = "xgboost.core.Booster", "lightgbm.basic.Booster"
_REQUIREMENTS, _CONDA, _PYTHON = "requirements.txt", "conda.yaml", "python_env.yaml"
_REQUIREMENT = re.compile(
    r"(?P<name>\w[\w.-]*)(?P<extras>\[.*])?(?P<versions>\s*[<>=!~][^;]*|)(?P<marker>;.*)?"
)
_OF_THE_ORIGINAL = re.compile(r"metadata/|registered_model_meta|.*input_example")
"""The examples are records, and the rest describes the original's own run."""
_STALE_KEYS = ("saved_input_example_info", "run_id", "model_id", "model_size_bytes", "artifact_path")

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
        if (flavour := _native_flavour(description)) is None:
            file.need_trust("is an MLflow model that holds pickles or code")
            return PyfuncAdapter(_contents(file), _signature(description), None)
        if code := description["flavors"][flavour].get("code"):
            file.need_trust("holds Python code")
            file.code.add_folder(_inside(file, code).location.path)
        return _named(load_file(_inside(file, _inner_name(description, flavour))), description)

    def wrap(self, live: Any) -> Adapter:
        description = live.metadata.to_dict()
        signature = _signature(description)
        if _NATIVE.keys() & description["flavors"].keys() - {"onnx"}:
            return _named(adapt(live.get_raw_model()), description)
        return PyfuncAdapter({}, signature, live)

    def save(self, model: Any, original: ModelFile, dropped: Collection[str]) -> dict[str, bytes] | None:
        """Copy a folder's files with the new model inside, and describe them anew."""
        description = yaml.safe_load((original / "MLmodel").content)
        if (flavour := _native_flavour(description)) is None:
            return None
        name = _inner_name(description, flavour)
        old = _inside(original, name)
        replaced = {str(PurePosixPath(name).with_name(own)) for own in files_of(old)}
        if not isinstance(content := kind_of(old).library().save(model, old, dropped), bytes):
            if not (
                _serves_an_estimator(description, flavour) and "sklearn.BaseEstimator" in type_names(model)
            ):
                return None
            content, flavour = pickled_for_users(model), _hold_a_pickle(description, flavour)
            original.diagnostics.warn(
                f"The folder's earlier format cannot hold the new model, so it now holds a pickle, in the "
                f"{flavour} flavour. Load it with mlflow.pyfunc or mlflow.{flavour}."
            )

        description = {key: value for key, value in description.items() if key not in _STALE_KEYS}
        description["model_uuid"] = hashlib.sha256(content).hexdigest()[:32]
        needed = _describe_file(description, flavour, model, content)
        _describe_calls(description, model, dropped)
        files = {
            own: kept
            for own, kept in _contents(original).items()
            if own not in {*replaced, "MLmodel"} and not _OF_THE_ORIGINAL.match(own)
        }
        environment = _environment(files, needed)
        if others := sorted(files.keys() - environment.keys()):
            original.diagnostics.warn(
                f"Copied from the original's folder, and not audited: {listing(others)}."
            )
        new = {_inner_name(description, flavour): content, "MLmodel": yaml.safe_dump(description).encode()}
        return files | environment | new

    def serve(self, file: ModelFile, frame: pd.DataFrame) -> Mapping[str, Any] | None:
        """Ask `mlflow.pyfunc`, which goes by the folder's description."""
        description = yaml.safe_load((file / "MLmodel").content)
        if (flavour := _native_flavour(description)) is None:
            return None
        inner = _inside(file, _inner_name(description, flavour))
        inside = self.load(file)
        if not _runs_only_libraries(description, flavour, inner):
            file.need_trust("tells MLflow to run other code than its flavour's")
        given = _as_signed(frame, description, inside)
        path = list(sys.path)
        try:
            output = PyfuncAdapter(_contents(file), (), None).start().predict(given)
        finally:
            sys.path[:] = path  # MLflow puts the folder's code there
        return dict(output.items()) if isinstance(output, Mapping | pd.DataFrame) else {"predict": output}


LIBRARY = MLflow()


def _contents(file: ModelFile) -> dict[str, bytes]:
    return {name: (file / name).content for name in file.files()}


def _native_flavour(description: Mapping[str, Any]) -> str | None:
    return next((one for one, key in _NATIVE.items() if description["flavors"].get(one, {}).get(key)), None)


def _inner_name(description: Mapping[str, Any], flavour: str) -> str:
    return str(description["flavors"][flavour][_NATIVE[flavour]])


def _inputs(description: Mapping[str, Any]) -> list[Any]:
    """List the signature's columns or tensors."""
    return list(json.loads((description.get("signature") or {}).get("inputs") or "[]"))


def _signature(description: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """List the signature's named columns; none if it describes tensors."""
    columns = _inputs(description)
    return columns if all("name" in column and column["type"] != "tensor" for column in columns) else []


def _serves_an_estimator(description: Mapping[str, Any], flavour: str) -> bool:
    """Tell whether MLflow loads a classifier or a regressor, and not a bare booster or a graph."""
    own = description["flavors"][flavour]
    loaded = own.get("model_class") or own.get("model_type") or "Booster"
    return flavour == "sklearn" or not loaded.endswith(("Booster", "CatBoost"))


def _named(adapter: Adapter, description: Mapping[str, Any]) -> Adapter:
    """Complete the adapter of the model inside with what MLflow says about it."""
    adapter.kind += " (MLflow)"
    flavour = _native_flavour(description)
    if flavour and _serves_an_estimator(description, flavour):
        method = description["flavors"].get("python_function", {}).get("predict_fn", "predict")
        adapter.gives_labels, adapter.served_trees = method == "predict", "best"
    elif flavour == "xgboost":
        adapter.served_trees = "all"
    elif flavour == "catboost":  # its base class answers with raw sums
        adapter.gives_labels = False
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


def _hold_a_pickle(description: dict[str, Any], flavour: str) -> str:
    """Point a description at a pickle, and give its flavour. Only two can load one."""
    flavours = description["flavors"]
    own = flavours.pop(flavour)
    if flavour not in ("sklearn", "lightgbm"):
        flavour, own = "sklearn", {"code": own.get("code"), "sklearn_version": None}
    flavours[flavour] = own | {_NATIVE[flavour]: FOLDERS_PICKLE, "serialization_format": "cloudpickle"}
    if pyfunc := flavours.get("python_function"):
        pyfunc.pop("data", None)
        key = "model_path" if flavour == "sklearn" else "data"
        pyfunc |= {"loader_module": f"mlflow.{flavour}", key: FOLDERS_PICKLE}
    return flavour


def _describe_file(description: dict[str, Any], flavour: str, model: Any, content: bytes) -> set[str]:
    """Bring a flavour up to date with its new file, and name the packages that it takes to load that."""
    own = description["flavors"][flavour]
    library = _distributions()[flavour][0]
    own |= {key: metadata.version(library) for key in own if key.endswith("_version")}
    if flavour not in ("sklearn", "lightgbm") or not _serves_an_estimator(description, flavour):
        return {flavour}
    if "model_class" in own:
        own["model_class"] = f"{type(model).__module__}.{type(model).__name__}"
    is_skops = own.get("serialization_format") == "skops"
    if is_skops:
        import skops.io

        own["skops_trusted_types"] = skops.io.get_untrusted_types(data=content)
    else:
        own.pop("skops_trusted_types", None)
    return {flavour, "skops" if is_skops else "cloudpickle", *(packages_of(model) or ())} - {"attrisk"}


def _describe_calls(description: dict[str, Any], model: Any, dropped: Collection[str]) -> None:
    """Take the `dropped` inputs out of the signature, and serve labels if the model gives nothing else."""
    signature, pyfunc = description.get("signature") or {}, description["flavors"].get("python_function", {})
    inputs = _inputs(description)
    if len(inputs) == 1 and inputs[0]["type"] == "tensor":
        if dropped and (features := adapt(model).features):
            inputs[0]["tensor-spec"]["shape"][-1] = len(features)
    else:
        names = [str(one.get("name")) for one in inputs]
        keys = names if set(names) & set(dropped) else map(str, range(len(inputs)))
        inputs = [one for key, one in zip(keys, inputs, strict=True) if key not in dropped]
    if inputs:
        signature["inputs"] = json.dumps(inputs)

    if is_vote_of_one(model):
        pyfunc |= {"predict_fn": "predict"} if "predict_fn" in pyfunc else {}
        if signature.get("outputs"):
            signature["outputs"] = json.dumps([_label_output(json.loads(signature["outputs"]), model)])


def _label_output(outputs: Sequence[Mapping[str, Any]], model: Any) -> Mapping[str, Any]:
    """Find the labels among a signature's outputs, or else describe a model's own."""
    for output in outputs:
        if not output.get("tensor-spec", {}).get("dtype", output["type"]).startswith(("float", "double")):
            return output
    dtype = np.dtype(model.classes_.dtype.type).name
    return {"type": "tensor", "tensor-spec": {"dtype": dtype, "shape": [-1]}}


def _environment(files: Mapping[str, bytes], packages: Collection[str]) -> dict[str, bytes]:
    """Rewrite the files that name a folder's environment, for the one in which the new model was saved."""
    known, python = _distributions(), platform.python_version()
    needed = {name for package in packages for name in known.get(package, ())}
    renewed = {}
    if _REQUIREMENTS in files:
        renewed[_REQUIREMENTS] = "\n".join(_pinned(files[_REQUIREMENTS].decode().splitlines(), needed))
    if _PYTHON in files:
        renewed[_PYTHON] = yaml.safe_dump(yaml.safe_load(files[_PYTHON]) | {"python": python})
    if _CONDA in files:
        conda = yaml.safe_load(files[_CONDA])
        conda["dependencies"] = [
            {"pip": _pinned(one.get("pip", ()), needed)}
            if isinstance(one, dict)
            else re.sub(r"^python=.*", f"python={python}", one)
            for one in conda["dependencies"]
        ]
        renewed[_CONDA] = yaml.safe_dump(conda)
    return {name: text.encode() for name, text in renewed.items()}


def _pinned(requirements: Sequence[str], needed: Collection[str]) -> list[str]:
    """Move each pinned version to the one that is installed, and pin what is `needed` besides."""
    unlisted, lines = {_normalised(name) for name in needed}, list(requirements)
    for place, line in enumerate(lines):
        if found := _REQUIREMENT.fullmatch(line.strip()):
            name = _normalised(found["name"])
            if (name in unlisted or "==" in found["versions"]) and installed_versions(name):
                lines[place] = found.expand(rf"\g<name>\g<extras>=={metadata.version(name)}\g<marker>")
            unlisted.discard(name)
    return [*lines, *(f"{name}=={metadata.version(name)}" for name in sorted(unlisted))]


@functools.cache
def _distributions() -> Mapping[str, list[str]]:
    """Name what installed each package."""
    return metadata.packages_distributions()


def _normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _runs_only_libraries(description: Mapping[str, Any], flavour: str, inner: ModelFile) -> bool:
    """Tell whether MLflow would read just the file that we read, and in the same way."""
    own, pyfunc = description["flavors"][flavour], description["flavors"].get("python_function", {})
    paths = {pyfunc.get("data"), pyfunc.get("model_path")} - {None}
    if pyfunc.get("loader_module") != f"mlflow.{flavour}" or pyfunc.get("code"):
        return False
    if paths != {_inner_name(description, flavour)}:
        return False
    if flavour == "xgboost":
        loaded = own.get("model_class", _XGBOOST_BOOSTER)
        return bool(loaded == _XGBOOST_BOOSTER or re.fullmatch(r"xgboost\.sklearn\.XGB\w+", loaded))
    if flavour == "sklearn" or own.get("model_class", _LIGHTGBM_BOOSTER) != _LIGHTGBM_BOOSTER:
        return own.get("serialization_format") == "skops" and kind_of(inner) is SKOPS
    return flavour in ("lightgbm", "catboost", "onnx")


def _as_signed(frame: pd.DataFrame, description: Mapping[str, Any], inside: Any) -> Any:
    """Give records the form that a folder's callers give them. `inside` is its model's adapter."""
    inputs = _inputs(description)
    if inputs and inputs[0]["type"] != "tensor":
        names = [one.get("name", place) for place, one in enumerate(inputs)]
        is_renamed = len(names) == frame.shape[1] and not set(frame.columns) <= set(names)
        # A signature also lists the columns that a pipeline drops unread.
        frame = frame.set_axis(names, axis=1) if is_renamed else frame.reindex(columns=names, fill_value=0)
        types = {name: _TYPES.get(one["type"]) for name, one in zip(names, inputs, strict=True)}
        return frame.astype({name: known[1] for name, known in types.items() if known})
    if "onnx" in description["flavors"] and all("name" in one for one in inputs):
        return inside.feed(frame)
    if inputs:
        return frame.to_numpy(inputs[0]["tensor-spec"]["dtype"])
    return frame.to_numpy() if isinstance(frame.columns[0], int | np.integer) else frame
