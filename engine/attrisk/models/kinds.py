"""The kinds of model: tell which one a file or an object is, and load, wrap or save it.

A row of `KINDS` recognises a library's models without importing it. All else that is known of the library is
in the module that the row names, behind that module's `LIBRARY`.
"""

import contextlib
import importlib
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import cloudpickle
import pandas as pd

from attrisk.core import seeds
from attrisk.core.arrays import Floats
from attrisk.core.errors import AttriskError, InputError, raise_if_passing
from attrisk.models.adapter import NO_OFFSET, Adapter, type_names
from attrisk.models.diagnostics import error_summary, install_advice
from attrisk.models.dropping import ByColumn
from attrisk.models.insides import Inside
from attrisk.models.network import Network
from attrisk.models.recipe import Aliases, Ladders
from attrisk.models.sources import ModelFile
from attrisk.models.thresholds import Thresholds
from attrisk.models.trees import TreeReader

FOLDERS_PICKLE = "model.pkl"


class Library:
    """What is known of one library. Each default suits a library that has no such thing."""

    threaded: ClassVar[tuple[str, ...]] = ()
    """Its estimators that work in threads, not processes, and learn the same in any number of them."""
    ladders: ClassVar[Ladders] = {}
    """The settings that make its estimators stricter."""
    is_open_ended = False
    """Its estimators list only the settings that were given, so another name may still be right."""
    aliases: ClassVar[Aliases] = ()
    further_settings: tuple[str, ...] = ()
    """Those that its estimators take as extra keywords, and do not list."""
    by_column: ClassVar[ByColumn] = {}
    seeds: tuple[str, ...] = ()
    """All its settings that are seeds, if it takes fixed ones where none is set."""
    offset_keyword: str | None = None
    """The argument by which its estimators' `fit` takes an offset."""
    can_pool = True
    """Whether its files can hold an encoder that pools rare categories."""

    def load(self, file: ModelFile) -> Adapter:
        """Read one of its files."""
        raise ValueError("this kind has no files")

    def wrap(self, live: Any) -> Adapter:
        """Adapt one of its objects. By default that is called as any object that can predict."""
        return FUNCTION.library().wrap(live)

    def save(
        self, model: Any, original: ModelFile, dropped: Collection[str]
    ) -> bytes | dict[str, bytes] | None:
        """Write a model as a file like the `original`, or a folder's files; None if that cannot hold it.

        The model may be of any library, and lacks the `dropped` inputs. What its owner must know about the
        new file goes to the original's `diagnostics`.
        """
        return None

    def in_form_of(self, model: Any, original: ModelFile, example: Any) -> Any:
        """Convert a model, before `save`, where that takes an `example` of its input."""
        return model

    def serve(self, file: ModelFile, frame: pd.DataFrame) -> Mapping[str, Any] | None:
        """Load a file by the library's own loader and give its outputs by name; None if `load` does so."""
        return None

    def with_offset(self, model: Any, inputs: Any, offset: Floats) -> Floats:
        """Give a model's numbers, or its second class's probabilities, starting from `offset`."""
        raise InputError(NO_OFFSET)

    def threshold_lines(self, model: Any, thresholds: Thresholds) -> list[str] | None:
        """Write Python that moves the thresholds inside a fitted `model`; None to use a wrapper."""
        return None

    def other_files(self, file: ModelFile) -> list[str]:
        """Name the files beside a model's own that belong to it."""
        return []

    def look_into(self, part: Any) -> Inside | None:
        """Show one of its objects' trees, and what it keeps in a form of its own; None if its pickle does."""
        return None

    def as_saved(self, live: Any) -> Any:
        """Give what a file would hold of one of its objects, if that is not the object itself."""
        return live

    def tree_reader(self, model: Any) -> TreeReader | None:
        """Give the shortcuts a way to read a model's trees, if it is made of them."""
        return None

    def network(self, estimator: Any, example: Any) -> Network | None:
        """Give them the network in one of its estimators, which is given features like the `example`."""
        return None

    def fed(self, estimator: Any, frame: Any) -> Any:
        """Give a frame in the form that one of its estimators needs, if nothing stands in front of that."""
        return frame

    def cast_for(self, bare: Any) -> Any | None:
        """Give any transformer that must come between a `preprocess` and one of its models."""
        return None

    def booster(self, estimator: Any) -> Any | None:
        """Find the object inside a fitted estimator that `wrap` takes, and that knows its inputs."""
        return None

    def estimator_recipe(self, fitted: Any) -> Any | None:
        """Make the `EstimatorRecipe` of an estimator in scikit-learn's style; None if `clone` copies it."""
        return None

    def stopped_early(self, estimator: Any) -> bool:
        """Tell whether an estimator was stopped by records that its `fit` was given besides."""
        return False

    def isolate(self, unfitted: Any) -> None:
        """Leave an estimator with one thread and no output."""

    def set_threads(self, estimator: Any, threads: int | None) -> None:
        """Change the threads of a `threaded` estimator, and all that a fitted one has noted of them."""
        estimator.n_jobs = threads

    def lost_in_a_file(self, unfitted: Any) -> dict[str, Any]:
        """List an estimator's settings that the library's own files do not keep, as JSON values."""
        return {}


@dataclass(frozen=True)
class ModelKind:
    """How to recognise one kind of model without importing its library."""

    module: str
    title: str
    suffixes: tuple[str, ...] = ()
    start: bytes | None = None
    """A pattern for a file's first bytes. It outranks the suffix."""
    types: tuple[str, ...] = ()
    """The classes that its library wraps, as `package.Class`."""
    other_types: tuple[str, ...] = ()
    """Its estimators in scikit-learn's style, which are wrapped as such, and parts that cannot predict."""

    def library(self) -> Library:
        """Import what is known of the kind, or say which library to install."""
        try:
            library: Library = importlib.import_module(f"attrisk.models.{self.module}").LIBRARY
        except ModuleNotFoundError as error:
            raise InputError(f"{self.title} models need {install_advice(error)}") from None
        return library


SKOPS = ModelKind("sklearn.files", "skops", (".skops",), rb"(?s)PK\x03\x04.*schema\.json")
FUNCTION = ModelKind("function", "Python")
ONNX = ModelKind(
    "onnx.adapter", "ONNX", (".onnx",), types=("onnx.ModelProto", "onnxruntime.InferenceSession")
)
PYTORCH = ModelKind(
    "pytorch.adapter",
    "PyTorch",
    (".pt2", ".pt", ".pth", ".safetensors"),
    rb"(?s)PK\x03\x04.*/(data\.pkl|archive_format)|\x80\x02\x8a\nl\xfc\x9cF\xf9",
    ("torch.Module", "torch.ExportedProgram"),
    ("torch.Tensor",),
)
MLFLOW = ModelKind("mlflow.adapter", "MLflow", types=("mlflow.PyFuncModel",))
KINDS = (
    SKOPS,
    ModelKind(
        "xgboost.adapter",
        "XGBoost",
        (".json", ".ubj", ".xgb", ".bst"),
        rb"(?s).{0,20}learner",
        ("xgboost.Booster",),
        ("xgboost.XGBModel",),
    ),
    ModelKind(
        "lightgbm",
        "LightGBM",
        (".txt", ".lgb"),
        rb"(?s).{0,4}tree\s+version=",
        ("lightgbm.Booster",),
        ("lightgbm.LGBMModel",),
    ),
    ModelKind("catboost", "CatBoost", (".cbm",), rb"CBM1", ("catboost.CatBoost",)),
    ModelKind(
        "statsmodels.adapter",
        "statsmodels",
        types=("statsmodels.ResultsWrapper", "statsmodels.Results", "statsmodels.Model"),
        other_types=("statsmodels.Model",),
    ),
    ONNX,
    PYTORCH,
    ModelKind("pytorch.skorch", "skorch", types=("skorch.NeuralNet",)),
    ModelKind(
        "sklearn.files",
        "pickle or joblib",
        (".joblib", ".pkl", ".pickle", ".sav", ".gz", ".z"),
        rb"\x80[\2-\5]",
    ),
    MLFLOW,
    ModelKind(
        "sklearn.adapter",
        "scikit-learn",
        types=("sklearn.BaseEstimator",),
    ),
)
"""The first that matches counts, so scikit-learn comes after the libraries that build on it."""


def library_of(part: Any) -> Library:
    """Find the library of any object. An unknown one gets the defaults."""
    types = type_names(part)
    for kind in KINDS:
        if types.intersection(kind.types + kind.other_types):
            # A user's function may hold an onnxruntime session, and not need `onnx` as we do.
            with contextlib.suppress(InputError):
                return kind.library()
    return Library()


def is_network(model: Any) -> bool:
    """Tell whether a model is a bare graph or module. One with `fit` and `predict` takes a table itself."""
    is_estimator = hasattr(model, "fit") and hasattr(model, "predict")
    return not is_estimator and not type_names(model).isdisjoint((*ONNX.types, *PYTORCH.types))


def is_threaded(part: Any) -> bool:
    return not type_names(part).isdisjoint(library_of(part).threaded)


def maker_of(part: Any) -> ModelKind | None:
    """Find the kind whose library itself defines an object's class. A subclass may answer in any way."""
    package = f"{type(part).__module__.partition('.')[0]}."
    return next((kind for kind in KINDS if any(name.startswith(package) for name in kind.types)), None)


def tree_reader_for(model: Any) -> TreeReader | None:
    """Find the reader of a model's trees; None if it has none that can be read."""
    return library_of(model).tree_reader(model) if maker_of(model) else None


def load_file(file: ModelFile) -> Adapter:
    """Read a model file or folder."""
    with reading(file):
        adapter = kind_of(file).library().load(file)
    if not file.is_folder:
        file.opened.setdefault(str(file), adapter.fitted())
    return adapter


@contextlib.contextmanager
def reading(file: ModelFile) -> Iterator[None]:
    """Turn whatever is wrong with a file's content into an `InputError`."""
    kind = kind_of(file)
    try:
        yield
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


def files_of(file: ModelFile) -> dict[str, ModelFile]:
    """List a model's files by name: those in its folder, or its own and any that belong to it."""
    name = file.location.name
    if file.is_folder:
        return {f"{name}/{inside}": file / inside for inside in file.files()}
    others = kind_of(file).library().other_files(file)
    return {name: file, **{other: ModelFile(file.location.parent / other) for other in others}}


def digest_of(file: ModelFile) -> str:
    """Hash a model's file or folder, and any files beside it that belong to it."""
    others = [] if file.is_folder else [one.digest() for one in files_of(file).values() if one is not file]
    return seeds.digest(file.digest(), others) if others else file.digest()


def adapt(live: Any) -> Adapter:
    """Wrap a model that is already in memory."""
    if isinstance(live, type):
        raise InputError(f"It is the class {live.__name__}, not a model. Give a trained instance.")
    if isinstance(live, Mapping) and any("torch.Tensor" in type_names(one) for one in live.values()):
        raise InputError(
            "It is a state dict, which holds only weights. Load them into the network, and give that."
        )
    types = type_names(live)
    kind = next((kind for kind in KINDS if types.intersection(kind.types)), None)
    try:
        return (kind.library() if kind else Library()).wrap(live)
    except (AttriskError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        title = kind.title if kind else "Python"
        raise InputError(f"It cannot be read as a trained {title} model ({error_summary(error)}).") from None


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


def pickled_for_users(model: Any) -> bytes:
    """Pickle a model with our wrapper's own code inside, if it has that, so that it loads without attrisk."""
    moved = importlib.import_module("attrisk.models.sklearn.moved")
    cloudpickle.register_pickle_by_value(moved)
    try:
        return bytes(cloudpickle.dumps(model))
    finally:
        cloudpickle.unregister_pickle_by_value(moved)
