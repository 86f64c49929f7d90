"""The kinds of model, and which of them a file or a live object is.

A kind's module has `load(stored) -> Adapter` if it has suffixes, and `wrap(live) -> Adapter` if it has types.
"""

import importlib
import re
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from attrisk.errors import AttriskError, InputError
from attrisk.targets.adapter import Adapter
from attrisk.targets.failures import gist, install_advice
from attrisk.targets.parts import type_names
from attrisk.targets.stored import Stored


@dataclass(frozen=True)
class Kind:
    """How to recognise one kind of model without importing its library."""

    module: str
    title: str
    suffixes: tuple[str, ...] = ()
    start: bytes | None = None
    """A pattern for a file's first bytes. It outranks the suffix."""
    types: tuple[str, ...] = ()
    """Live classes, as `package.Class`."""

    def code(self) -> ModuleType:
        try:
            return importlib.import_module(f"attrisk.targets.kinds.{self.module}")
        except ModuleNotFoundError as error:
            raise InputError(f"{self.title} models need {install_advice(error)}") from None


SCIKIT = Kind("scikit", "scikit-learn", types=("sklearn.BaseEstimator",))
FUNCTION = Kind("function", "Python")
MLFLOW = Kind("mlflow", "MLflow", types=("mlflow.PyFuncModel",))
KINDS = (
    Kind("skops", "skops", (".skops",), rb"(?s)PK\x03\x04.*schema\.json"),
    Kind(
        "xgboost", "XGBoost", (".json", ".ubj", ".xgb", ".bst"), rb"(?s).{0,20}learner", ("xgboost.Booster",)
    ),
    Kind("lightgbm", "LightGBM", (".txt", ".lgb"), rb"(?s).{0,4}tree\s+version=", ("lightgbm.Booster",)),
    Kind("catboost", "CatBoost", (".cbm",), rb"CBM1", ("catboost.CatBoost",)),
    Kind("onnx", "ONNX", (".onnx",), types=("onnx.ModelProto", "onnxruntime.InferenceSession")),
    Kind("pickles", "pickle or joblib", (".joblib", ".pkl", ".pickle", ".sav", ".gz", ".z"), rb"\x80[\2-\5]"),
    MLFLOW,
    SCIKIT,
    FUNCTION,
)


def load_stored(stored: Stored) -> Adapter:
    """Read a model file or folder. Whatever is wrong with it becomes an `InputError`."""
    kind = _kind_of(stored)
    try:
        adapter: Adapter = kind.code().load(stored)
    except (AttriskError, MemoryError):
        raise
    except ModuleNotFoundError as error:
        raise InputError(f"{stored} needs {install_advice(error)}") from None
    except Exception as error:
        raise InputError(
            f"{stored} cannot be read as a model in {kind.title} format ({gist(error)}).\n"
            "If it is cut short or damaged, save it again from the trained model."
        ) from None
    return adapter


def adapt(live: Any) -> Adapter:
    """Wrap a model that is already in memory."""
    if isinstance(live, type):
        raise InputError(f"It is the class {live.__name__}, not a model. Give a trained instance.")
    types = type_names(live)
    kind = next((kind for kind in KINDS if types.intersection(kind.types)), FUNCTION)
    try:
        adapter: Adapter = kind.code().wrap(live)
    except (AttriskError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"It cannot be read as a trained {kind.title} model ({gist(error)}).") from None
    return adapter


def _kind_of(stored: Stored) -> Kind:
    if stored.is_folder:
        return MLFLOW
    if not stored.content.strip():
        raise InputError(f"{stored} is empty. Save the model again.")
    if stored.content.startswith(b"version https://git-lfs"):
        raise InputError(f"{stored} is a Git LFS pointer, not the model. Fetch it with: git lfs pull")
    for kind in KINDS:
        if kind.start and re.match(kind.start, stored.content):
            return kind
    for kind in KINDS:
        if stored.location.name.lower().endswith(kind.suffixes):
            return kind
    known = ", ".join(f"{kind.title} ({kind.suffixes[0]})" for kind in KINDS if kind.suffixes)
    raise InputError(
        f"{stored} is in none of the known formats: {known}, or an MLflow folder.\n"
        "For any other model, write a function that takes a DataFrame, and give it as module:function."
    )
