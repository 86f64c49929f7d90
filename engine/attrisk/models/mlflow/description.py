"""Read a folder's MLmodel file, and bring it up to date with a new model."""

import json
from collections.abc import Collection, Mapping, Sequence
from importlib import metadata
from typing import Any

import numpy as np

from attrisk.models.kinds import (
    FOLDERS_PICKLE,
    adapt,
)
from attrisk.models.mlflow.environment import distributions
from attrisk.models.pickling import packages_of
from attrisk.models.sklearn.files import is_vote_of_one

NATIVE = {
    "sklearn": "pickled_model",
    "xgboost": "data",
    "lightgbm": "data",
    "catboost": "data",
    "onnx": "data",
    "statsmodels": "data",
}
"""The flavours that hold a file which attrisk reads, and the key that names it."""


def native_flavour(description: Mapping[str, Any]) -> str | None:
    return next((one for one, key in NATIVE.items() if description["flavors"].get(one, {}).get(key)), None)


def inner_name(description: Mapping[str, Any], flavour: str) -> str:
    return str(description["flavors"][flavour][NATIVE[flavour]])


def signed_inputs(description: Mapping[str, Any]) -> list[Any]:
    """List the signature's columns or tensors."""
    return list(json.loads((description.get("signature") or {}).get("inputs") or "[]"))


def signed_columns(description: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """List the signature's named columns; none if it describes tensors."""
    columns = signed_inputs(description)
    return columns if all("name" in column and column["type"] != "tensor" for column in columns) else []


def serves_an_estimator(description: Mapping[str, Any], flavour: str) -> bool:
    """Tell whether MLflow loads a classifier or a regressor, and not a bare booster or a graph."""
    own = description["flavors"][flavour]
    loaded = own.get("model_class") or own.get("model_type") or "Booster"
    return flavour == "sklearn" or not loaded.endswith(("Booster", "CatBoost"))


def hold_a_pickle(description: dict[str, Any], flavour: str) -> str:
    """Point a description at a pickle, and give its flavour. Only two can load one."""
    flavours = description["flavors"]
    own = flavours.pop(flavour)
    if flavour not in ("sklearn", "lightgbm"):
        flavour, own = "sklearn", {"code": own.get("code"), "sklearn_version": None}
    flavours[flavour] = own | {NATIVE[flavour]: FOLDERS_PICKLE, "serialization_format": "cloudpickle"}
    if pyfunc := flavours.get("python_function"):
        pyfunc.pop("data", None)
        key = "model_path" if flavour == "sklearn" else "data"
        pyfunc |= {"loader_module": f"mlflow.{flavour}", key: FOLDERS_PICKLE}
    return flavour


def describe_file(description: dict[str, Any], flavour: str, model: Any, content: bytes) -> set[str]:
    """Bring a flavour up to date with its new file, and name the packages that it takes to load that."""
    own = description["flavors"][flavour]
    library = distributions()[flavour][0]
    own |= {key: metadata.version(library) for key in own if key.endswith("_version")}
    if flavour not in ("sklearn", "lightgbm") or not serves_an_estimator(description, flavour):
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


def describe_calls(description: dict[str, Any], model: Any, dropped: Collection[str]) -> None:
    """Take the `dropped` inputs out of the signature, and serve labels if the model gives nothing else."""
    signature, pyfunc = description.get("signature") or {}, description["flavors"].get("python_function", {})
    inputs = signed_inputs(description)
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
