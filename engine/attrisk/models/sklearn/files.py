"""Pickle, joblib and skops files: load the Python object in one, as far as the spec trusts it."""

import contextlib
import gzip
import importlib
import io
import re
import sys
import warnings
import zlib
from collections.abc import Callable, Collection, Iterator
from typing import Any

import joblib
import numpy as np
from joblib.numpy_pickle import NumpyUnpickler
from sklearn.exceptions import InconsistentVersionWarning

from attrisk.core.arrays import Array
from attrisk.core.errors import InputError, listing
from attrisk.models.adapter import Adapter, parts_of, type_names
from attrisk.models.diagnostics import install_advice
from attrisk.models.kinds import SKOPS, Library, adapt, kind_of, pickled_for_users
from attrisk.models.sklearn.moved import MovedThresholds
from attrisk.models.sklearn.pipelines import last_step, sklearn_class
from attrisk.models.sources import ModelFile

# Beyond what skops trusts by itself. Nothing defined here opens a file, a socket or a process.
_SAFE_MODULES = tuple(
    f"sklearn.{module}."
    for module in (
        "_loss", "calibration", "ensemble", "feature_selection", "gaussian_process", "linear_model",
        "metrics._classification", "metrics._dist_metrics", "metrics._ranking", "metrics._scorer",
        "model_selection._split", "neighbors", "neural_network", "tree._tree",
    )
)  # fmt: skip
_SAFE_TYPES = frozenset(
    {
        "collections.OrderedDict",
        "collections.defaultdict",
        "functools.partial",
        "numpy.dtype",
        "numpy.round",
        "scipy.interpolate._interpolate.interp1d",
        "sklearn.compose._column_transformer._RemainderColsList",
        "sklearn.compose._column_transformer.make_column_selector",
        "sklearn.utils._bunch.Bunch",
        "sklearn.utils._metadata_requests.MetadataRequest",
        "sklearn.utils._metadata_requests.MethodMetadataRequest",
        "sklearn.utils.validation.check_array",
    }
)
# Their constructors read files, so a file may hold them but may not hand them to something that calls them.
_SAFE_INSTANCES = frozenset(
    {
        "lightgbm.basic.Booster",
        "lightgbm.sklearn.LGBMClassifier",
        "lightgbm.sklearn.LGBMRegressor",
        "xgboost.core.Booster",
        "xgboost.sklearn.XGBClassifier",
        "xgboost.sklearn.XGBRFClassifier",
        "xgboost.sklearn.XGBRFRegressor",
        "xgboost.sklearn.XGBRegressor",
    }
)


class ObjectFiles(Library):
    def load(self, file: ModelFile) -> Adapter:
        return adapt(read_object(file))

    def save(self, model: Any, original: ModelFile, dropped: Collection[str]) -> bytes | None:
        """Write skops or else a plain pickle, which `joblib` reads too, compressed as the original is."""
        if kind_of(original) is SKOPS:
            import skops.io

            is_stock = hasattr(model, "get_params") and not any(
                type(one).__name__ == MovedThresholds.__name__ for one in parts_of(model)
            )
            return bytes(skops.io.dumps(model)) if is_stock else None
        if original.content.startswith(b"\x80"):
            return pickled_for_users(model)
        if original.content.startswith(b"\x1f\x8b"):
            return gzip.compress(pickled_for_users(model), mtime=0)
        return zlib.compress(pickled_for_users(model))


LIBRARY = ObjectFiles()


def read_object(file: ModelFile) -> Any:
    """Read the object in a file. A pickle runs code when it is loaded, so the spec must trust it."""
    if kind_of(file) is SKOPS:
        return _load_skops(file)
    file.need_trust("is a pickle")
    return _restore(file, lambda: _unpickle(file))


def is_vote_of_one(model: Any) -> bool:
    """Tell whether a model ends in the wrapper that gives a classifier's label alone."""
    last = last_step(model)
    return sklearn_class(last) == "VotingClassifier" and last.voting == "hard" and len(last.estimators) == 1


def _unpickle(file: ModelFile) -> Any:
    def find_class(unpickler: Any, module: str, name: str) -> Any:
        file.code.unpickled.add(module.partition(".")[0])
        return super(NumpyUnpickler, unpickler).find_class(module, name)

    NumpyUnpickler.find_class = find_class
    try:
        return with_own_classes(file, lambda: joblib.load(io.BytesIO(file.content)))
    finally:
        del NumpyUnpickler.find_class


def with_own_classes(file: ModelFile, unpickle: Callable[[], Any]) -> Any:
    """Unpickle a file, looking under `imports:` for classes that the training script defined."""
    main = sys.modules["__main__"]
    with contextlib.ExitStack() as lent:
        while True:
            try:
                return unpickle()
            except ModuleNotFoundError as error:
                raise InputError(
                    f"{file} needs {install_advice(error)}\n"
                    "If it is your own module, put it beside the spec and list it under `imports:`."
                ) from None
            except AttributeError as error:
                symbol = _symbol_of_main(str(error))
                if symbol is None or hasattr(main, symbol):
                    raise
                owner = next((module for module in file.code.modules() if hasattr(module, symbol)), None)
                if owner is None:
                    raise InputError(
                        f"{file} needs {symbol!r}, which the training script defined in __main__.\n"
                        "Put that definition in a module beside the spec, and list it under `imports:`."
                    ) from None
                setattr(main, symbol, getattr(owner, symbol))
                lent.callback(delattr, main, symbol)


def _symbol_of_main(message: str) -> str | None:
    found = re.search(r"attribute '(\w+)", message)
    is_of_main = "__main__" in message or repr(sys.modules["__main__"]) in message
    return found[1] if found and is_of_main else None


def _load_skops(file: ModelFile) -> Any:
    """Read a skops file. It needs no trust as long as it holds nothing but models' own parts."""
    import skops.io  # which is slow, and no pickle needs

    unlisted = skops.io.get_untrusted_types(data=file.content)
    if unsafe := [name for name in unlisted if not _is_safe(name)]:
        file.need_trust(f"holds {listing(unsafe, 3)}, beyond the parts of a plain model")
    return _restore(file, lambda: skops.io.loads(file.content, trusted=unlisted))


def _is_safe(name: str) -> bool:
    if name in _SAFE_TYPES or name in _SAFE_INSTANCES:
        return True
    if not name.startswith(_SAFE_MODULES) or ".tests." in name:
        return False
    # A name can reach anything that its module happens to import, so look at where it was defined.
    module, _, symbol = name.rpartition(".")
    try:
        return bool(getattr(importlib.import_module(module), symbol).__module__ == module)
    except (ImportError, AttributeError):
        return False


def _restore(file: ModelFile, read: Callable[[], Any]) -> Any:
    with _same_scikit_version(file):
        model = file.opened[str(file)] = read()
    for part in parts_of(model):
        _check_tree(part)
    return model


@contextlib.contextmanager
def _same_scikit_version(file: ModelFile) -> Iterator[None]:
    """Refuse what another scikit-learn release saved. It may load and then give wrong probabilities."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InconsistentVersionWarning)
        try:
            yield
        finally:
            for found in (warning.message for warning in caught):
                if isinstance(found, InconsistentVersionWarning):
                    _check_version(file, found.original_sklearn_version, found.current_sklearn_version)


def _check_version(file: ModelFile, saved: str, ours: str) -> None:
    problem = f"{file} was saved by scikit-learn {saved}, and this is {ours}."
    if saved.split(".")[:2] == ours.split(".")[:2]:
        file.diagnostics.warn(problem)
    else:
        file.diagnostics.refuse("version", problem, f"Match it with: pip install scikit-learn=={saved}.")


def _check_tree(part: Any) -> None:
    """Refuse a damaged tree, whose links scikit-learn would follow unchecked, and crash."""
    types = type_names(part)
    if "sklearn.Tree" in types:
        if part.node_count != part.capacity:
            raise _damaged()
        is_split = part.children_left != -1
        _check_links(is_split, part.children_left, part.children_right, part.feature, part.n_features)
    elif "sklearn.BaseHistGradientBoosting" in types:
        for nodes in (tree.nodes for trees in getattr(part, "_predictors", ()) for tree in trees):
            is_split = nodes["is_leaf"] == 0
            _check_links(is_split, nodes["left"], nodes["right"], nodes["feature_idx"], part.n_features_in_)


def _check_links(is_split: Array, left: Array, right: Array, columns: Array, width: int) -> None:
    splits = np.flatnonzero(is_split)
    children = np.stack([left[splits], right[splits]])
    is_sound = (
        (children > splits) & (children < len(left)) & (columns[splits] >= 0) & (columns[splits] < width)
    )
    if len(left) == 0 or not is_sound.all():
        raise _damaged()


def _damaged() -> InputError:
    return InputError("One of its trees is damaged. Save it again from the trained model.")
