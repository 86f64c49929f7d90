"""skops files. They load without `trust_pickle` as long as they hold nothing but models' own parts."""

import importlib

import skops.io

from attrisk.errors import listing
from attrisk.targets.adapter import Adapter
from attrisk.targets.kinds.scikit_files import restore
from attrisk.targets.stored import Stored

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
        "scipy.interpolate._interpolate.interp1d",
        "sklearn.compose._column_transformer._RemainderColsList",
        "sklearn.compose._column_transformer.make_column_selector",
        "sklearn.utils._bunch.Bunch",
        "sklearn.utils.validation.check_array",
    }
)
# Their constructors read files, so a file may hold them but may not hand them to something that calls them.
_SAFE_INSTANCES = frozenset(
    {
        "lightgbm.basic.Booster",
        "lightgbm.sklearn.LGBMClassifier",
        "xgboost.core.Booster",
        "xgboost.sklearn.XGBClassifier",
        "xgboost.sklearn.XGBRFClassifier",
    }
)


def load(stored: Stored) -> Adapter:
    unlisted = skops.io.get_untrusted_types(data=stored.content)
    if unsafe := [name for name in unlisted if not _is_safe(name)]:
        stored.need_trust(f"holds {listing(unsafe, 3)}, beyond the parts of a plain model")
    return restore(stored, lambda: skops.io.loads(stored.content, trusted=unlisted))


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
