"""Hash a live model's state, so that a later run can tell whether it is the same model."""

import hashlib
from types import SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np

from attrisk.targets.adapter import PLAIN_TYPES, type_names


def state_digest(model: Any) -> str | None:
    """Hash what a live model would pickle to; None when it cannot be pickled."""
    # Without the memo, equal models give equal bytes however they share objects. Cycles need it.
    for without_memo in (True, False):
        hasher = _Hasher()
        hasher.fast = without_memo
        try:
            hasher.dump(model)
        except (Exception, SystemExit):
            continue
        return hasher.hash.hexdigest()
    return None


class _Hasher(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves out what varies between equal models: padding bytes, set order and thread counts."""

    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        super().__init__(SimpleNamespace(write=self.hash.update), protocol=4)

    def persistent_id(self, part: Any) -> Any:
        if isinstance(part, PLAIN_TYPES):
            return None
        if type(part) is np.ndarray and not part.dtype.hasobject:
            for values in [part[name] for name in part.dtype.names] if part.dtype.names else [part]:
                self.hash.update(values.tobytes())
            return f"{part.dtype.names or part.dtype.str}{part.shape}"
        if isinstance(part, set | frozenset):
            return repr(sorted(map(repr, part)))
        if hasattr(type(part), "save_raw") and "xgboost.Booster" in type_names(part):
            return hashlib.sha256(part.save_raw("ubj")).hexdigest()
        return None
