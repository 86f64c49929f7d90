"""The kinds of model, and which of them a file or a live object is.

Each kind has a module in this package. It defines `load(file) -> Adapter` if the kind has suffixes, and
`wrap(live) -> Adapter` if it has types. If the shortcuts can read its trees, it defines `TREE_READER` too.
"""

import importlib
import re
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from attrisk.core import seeds
from attrisk.core.errors import AttriskError, InputError, raise_if_passing
from attrisk.models.adapter import Adapter, type_names
from attrisk.models.diagnostics import error_summary, install_advice
from attrisk.models.sources import ModelFile
from attrisk.models.trees import TreeReader


@dataclass(frozen=True)
class ModelKind:
    """How to recognise one kind of model without importing its library."""

    module: str
    title: str
    suffixes: tuple[str, ...] = ()
    start: bytes | None = None
    """A pattern for a file's first bytes. It outranks the suffix."""
    types: tuple[str, ...] = ()
    """Live classes, as `package.Class`."""

    loader: str = "load"
    """The module's function that reads a file of this kind."""

    def code(self) -> ModuleType:
        """Import the kind's module, or say which library to install."""
        try:
            return importlib.import_module(f"attrisk.models.{self.module}")
        except ModuleNotFoundError as error:
            raise InputError(f"{self.title} models need {install_advice(error)}") from None


SCIKIT = ModelKind("sklearn.adapter", "scikit-learn", types=("sklearn.BaseEstimator",))
FUNCTION = ModelKind("function", "Python")
MLFLOW = ModelKind("mlflow", "MLflow", types=("mlflow.PyFuncModel",))
KINDS = (
    ModelKind("sklearn.files", "skops", (".skops",), rb"(?s)PK\x03\x04.*schema\.json", loader="load_skops"),
    ModelKind(
        "xgboost.adapter",
        "XGBoost",
        (".json", ".ubj", ".xgb", ".bst"),
        rb"(?s).{0,20}learner",
        ("xgboost.Booster",),
    ),
    ModelKind("lightgbm", "LightGBM", (".txt", ".lgb"), rb"(?s).{0,4}tree\s+version=", ("lightgbm.Booster",)),
    ModelKind("catboost", "CatBoost", (".cbm",), rb"CBM1", ("catboost.CatBoost",)),
    ModelKind("onnx", "ONNX", (".onnx",), types=("onnx.ModelProto", "onnxruntime.InferenceSession")),
    ModelKind(
        "sklearn.files",
        "pickle or joblib",
        (".joblib", ".pkl", ".pickle", ".sav", ".gz", ".z"),
        rb"\x80[\2-\5]",
        loader="load_pickle",
    ),
    MLFLOW,
    SCIKIT,
    FUNCTION,
)


def load_file(file: ModelFile) -> Adapter:
    """Read a model file or folder. Whatever is wrong with its content becomes an `InputError`."""
    kind = kind_of(file)
    try:
        adapter: Adapter = getattr(kind.code(), kind.loader)(file)
    except (AttriskError, MemoryError):
        raise
    except ModuleNotFoundError as error:
        raise InputError(f"{file} needs {install_advice(error)}") from None
    except (Exception, SystemExit) as error:
        raise_if_passing(error, file)
        raise InputError(
            f"{file} cannot be read as a model in {kind.title} format ({error_summary(error)}).\n"
            "If it is cut short or damaged, save it again from the trained model."
        ) from None
    return adapter


def files_of(file: ModelFile) -> dict[str, ModelFile]:
    """List a model's files by name: those in its folder, or its own and any that hold its weights."""
    name = file.location.name
    if file.is_folder:
        return {f"{name}/{inside}": file / inside for inside in file.files()}
    weights = kind.code().weight_files(file) if (kind := kind_of(file)).module == "onnx" else ()
    return {name: file, **{other: ModelFile(file.location.parent / other) for other in weights}}


def digest_of(file: ModelFile) -> str:
    """Hash a model's file or folder, and any files beside it that hold its weights."""
    others = [] if file.is_folder else [one.digest() for one in files_of(file).values() if one is not file]
    return seeds.digest(file.digest(), others) if others else file.digest()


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
    except (Exception, SystemExit) as error:
        raise InputError(
            f"It cannot be read as a trained {kind.title} model ({error_summary(error)})."
        ) from None
    return adapter


def kind_of(file: ModelFile) -> ModelKind:
    """Tell a file's format by its first bytes, or else by its name."""
    if file.is_folder:
        return MLFLOW
    if not file.content.strip():
        raise InputError(f"{file} is empty. Save the model again.")
    if file.content.startswith(b"version https://git-lfs"):
        raise InputError(f"{file} is a Git LFS pointer, not the model. Fetch it with: git lfs pull")
    for kind in KINDS:
        if kind.start and re.match(kind.start, file.content):
            return kind
    for kind in KINDS:
        if file.location.name.lower().endswith(kind.suffixes):
            return kind
    known = ", ".join(f"{kind.title} ({kind.suffixes[0]})" for kind in KINDS if kind.suffixes)
    raise InputError(
        f"{file} is in none of the known formats: {known}, or an MLflow folder.\n"
        "For any other model, write a function that takes a DataFrame, and give it as module:function."
    )


def tree_reader_for(estimator: Any) -> TreeReader | None:
    """Find the reader of an estimator's trees; None if it has none that can be read."""
    library = type(estimator).__module__.partition(".")[0]
    code = next((kind.code() for kind in KINDS if kind.module in (library, f"{library}.adapter")), None)
    reader: TreeReader | None = getattr(code, "TREE_READER", None)
    return reader if reader is not None and reader.has(estimator) else None
