"""MLflow model folders. The model inside is read directly where it can be, since that gives probabilities."""

import contextlib
import hashlib
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
import yaml

from attrisk.core.errors import InputError
from attrisk.models.adapter import Adapter, Feature, Takes, type_names
from attrisk.models.answers import RawAnswers, read_output
from attrisk.models.kinds import (
    SKOPS,
    Library,
    adapt,
    files_of,
    kind_of,
    library_of,
    load_file,
    pickled_for_users,
)
from attrisk.models.mlflow.description import (
    NATIVE,
    describe_calls,
    describe_file,
    hold_a_pickle,
    inner_name,
    native_flavour,
    serves_an_estimator,
    signed_columns,
    signed_inputs,
)
from attrisk.models.mlflow.environment import renewed_environment
from attrisk.models.mlflow.registry import import_mlflow
from attrisk.models.recipe import NoRecipe, Recipe
from attrisk.models.sources import ModelFile, unpacked

_XGBOOST_BOOSTER, _LIGHTGBM_BOOSTER = "xgboost.core.Booster", "lightgbm.basic.Booster"
_OF_THE_ORIGINAL = re.compile(r"metadata/|registered_model_meta|.*input_example")
"""The examples are records, and the rest describes the original's own run."""
_CODE: dict[str, bytes] = {}
"""The modules in the `code/` of the folders loaded so far."""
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
            pyfunc = import_mlflow("mlflow.pyfunc")
            self.live = pyfunc.load_model(unpacked(self.files, self), suppress_warnings=True)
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
        _refuse_other_code(file)
        if (flavour := native_flavour(description)) is None:
            file.need_trust("is an MLflow model that holds pickles or code")
            return PyfuncAdapter(_contents(file), signed_columns(description), None)
        if code := description["flavors"][flavour].get("code"):
            file.need_trust("holds Python code")
            file.code.add_folder((folder := _inside(file, code)).location.path)
            file.code.carried[folder.location.path] = _contents(folder)
        return _named(load_file(_inside(file, inner_name(description, flavour))), description)

    def wrap(self, live: Any) -> Adapter:
        description = live.metadata.to_dict()
        signature = signed_columns(description)
        if NATIVE.keys() & description["flavors"].keys() - {"onnx"}:
            return _named(adapt(live.get_raw_model()), description)
        return PyfuncAdapter({}, signature, live)

    def as_saved(self, live: Any) -> Any:
        with contextlib.suppress(NotImplementedError):
            return library_of(inner := live.get_raw_model()).as_saved(inner)
        return getattr(live._model_impl, "python_model", live._model_impl)

    def save(self, model: Any, original: ModelFile, dropped: Collection[str]) -> dict[str, bytes] | None:
        """Copy a folder's files with the new model inside, and describe them anew."""
        description = yaml.safe_load((original / "MLmodel").content)
        if (flavour := native_flavour(description)) is None:
            return None
        name = inner_name(description, flavour)
        old = _inside(original, name)
        replaced = {str(PurePosixPath(name).with_name(own)) for own in files_of(old)}
        if not isinstance(content := kind_of(old).library().save(model, old, dropped), bytes):
            if not (
                serves_an_estimator(description, flavour) and "sklearn.BaseEstimator" in type_names(model)
            ):
                return None
            content, flavour = pickled_for_users(model), hold_a_pickle(description, flavour)
            original.diagnostics.warn(
                f"The folder's earlier format cannot hold the new model, so it now holds a pickle, in the "
                f"{flavour} flavour. Load it with mlflow.pyfunc or mlflow.{flavour}."
            )

        description = {key: value for key, value in description.items() if key not in _STALE_KEYS}
        description["model_uuid"] = hashlib.sha256(content).hexdigest()[:32]
        needed = describe_file(description, flavour, model, content)
        describe_calls(description, model, dropped)
        files = {
            own: kept
            for own, kept in _contents(original).items()
            if own not in {*replaced, "MLmodel"} and not _OF_THE_ORIGINAL.match(own)
        }
        environment = renewed_environment(files, needed)
        new = {inner_name(description, flavour): content, "MLmodel": yaml.safe_dump(description).encode()}
        return files | environment | new

    def serve(self, file: ModelFile, frame: pd.DataFrame) -> Mapping[str, Any] | None:
        """Ask `mlflow.pyfunc`, which goes by the folder's description."""
        description = yaml.safe_load((file / "MLmodel").content)
        if (flavour := native_flavour(description)) is None:
            return None
        inner = _inside(file, inner_name(description, flavour))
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


def _refuse_other_code(file: ModelFile) -> None:
    """Refuse a model that would run another's code. Python keeps one module of a name."""
    for name in (name for name in file.files() if name.startswith("code/") and name.endswith(".py")):
        module = name[len("code/") : -len(".py")].removesuffix("/__init__").replace("/", ".")
        content = (file / name).content
        if _CODE.setdefault(module, content) != content and module in sys.modules:
            raise InputError(
                f"Its {name} differs from that of a model which this process has loaded. "
                "Audit it in a spec and a process of its own."
            )
        _CODE[module] = content


def _named(adapter: Adapter, description: Mapping[str, Any]) -> Adapter:
    """Complete the adapter of the model inside with what MLflow says about it."""
    adapter.kind += " (MLflow)"
    flavour = native_flavour(description)
    if flavour and serves_an_estimator(description, flavour):
        method = description["flavors"].get("python_function", {}).get("predict_fn", "predict")
        adapter.gives_labels, adapter.served_trees = method == "predict", "best"
    elif flavour == "xgboost":
        adapter.served_trees = "all"
    elif flavour == "catboost":  # its base class answers with raw sums
        adapter.gives_labels = False
    names = [column["name"] for column in signed_columns(description)]
    if adapter.features is None:
        adapter.features = tuple(map(Feature, names)) or None
    elif len(adapter.features) == len(names) and isinstance(adapter.features[0].name, int):
        adapter.signature = names
    return adapter


def _inside(file: ModelFile, name: str) -> ModelFile:
    if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
        raise InputError(f"The MLmodel file in {file} points outside its folder. Log the model again.")
    return file / name


def _runs_only_libraries(description: Mapping[str, Any], flavour: str, inner: ModelFile) -> bool:
    """Tell whether MLflow would read just the file that we read, and in the same way."""
    own, pyfunc = description["flavors"][flavour], description["flavors"].get("python_function", {})
    paths = {pyfunc.get("data"), pyfunc.get("model_path")} - {None}
    if pyfunc.get("loader_module") != f"mlflow.{flavour}" or pyfunc.get("code"):
        return False
    if paths != {inner_name(description, flavour)}:
        return False
    if flavour == "xgboost":
        loaded = own.get("model_class", _XGBOOST_BOOSTER)
        return bool(loaded == _XGBOOST_BOOSTER or re.fullmatch(r"xgboost\.sklearn\.XGB\w+", loaded))
    if flavour == "sklearn" or own.get("model_class", _LIGHTGBM_BOOSTER) != _LIGHTGBM_BOOSTER:
        return own.get("serialization_format") == "skops" and kind_of(inner) is SKOPS
    return flavour in ("lightgbm", "catboost", "onnx")


def _as_signed(frame: pd.DataFrame, description: Mapping[str, Any], inside: Any) -> Any:
    """Give records the form that a folder's callers give them. `inside` is its model's adapter."""
    inputs = signed_inputs(description)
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
