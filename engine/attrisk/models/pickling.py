"""Pickle a model or its recipe: for a worker that may see none of the driver's files, or to examine it."""

import hashlib
import os
import pickle
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FunctionType, SimpleNamespace
from typing import Any, Generic, TypeVar

import cloudpickle
import numpy as np

from attrisk.core.arrays import on_host
from attrisk.core.errors import InputError
from attrisk.core.threads import allowed, limit_libraries
from attrisk.models.adapter import PLAIN_TYPES, type_names
from attrisk.models.diagnostics import error_summary, naming_model
from attrisk.models.sources import UserCode

Content = TypeVar("Content")

_THIS_PROCESS = os.urandom(8)


@dataclass
class Packed(Generic[Content]):
    """Something that can be unpickled only once the user's own modules are imported.

    It holds the thing itself until it is pickled, so an audit that stays in one process copies nothing.
    """

    name: str
    """The model's."""
    code: UserCode
    content: Content | None
    on_arrival: Callable[[Content], object] | None = None
    pickled: bytes = field(default=b"", repr=False)
    packed_by: bytes = _THIS_PROCESS

    def __getstate__(self) -> dict[str, Any]:
        try:
            pickled = self.pickled or cloudpickle.dumps(self.content)
        except Exception as error:
            raise InputError(
                f"Model {self.name!r} cannot be sent to workers ({error_summary(error)}).\n"
                "Audit it in this process with the local executor, or give it as module:function."
            ) from None
        return {**self.__dict__, "content": None, "pickled": pickled}

    def open(self) -> Content:
        """Unpickle it on a worker, and limit the worker to its unit's threads."""
        if self.content is None:
            with naming_model(self.name):
                self.content = self._unpack()
            if self.on_arrival:
                self.on_arrival(self.content)
            if self.packed_by != _THIS_PROCESS:  # the limit is for the whole process, so spare the user's own
                limit_libraries(allowed())
        return self.content

    def _unpack(self) -> Content:
        try:
            self.code.restore()
            content: Content = pickle.loads(self.pickled)
        except (ImportError, AttributeError) as error:
            raise InputError(
                f"A worker cannot load it ({error_summary(error)}).\n"
                "Install its libraries on every node, and list your own modules under `imports:`."
            ) from None
        return content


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
        self.visits: Counter[int] = Counter()
        super().__init__(SimpleNamespace(write=self.hash.update), protocol=4)

    def persistent_id(self, part: Any) -> Any:
        if isinstance(part, PLAIN_TYPES):
            return None
        if type(part) is np.ndarray and not part.dtype.hasobject:
            for values in [part[name] for name in part.dtype.names] if part.dtype.names else [part]:
                self.hash.update(values.tobytes())
            return f"{part.dtype.names or part.dtype.str}{part.shape}"
        if hasattr(type(part), "detach") and "torch.Tensor" in type_names(part):  # which pickles its address
            self.hash.update(on_host(part.to_dense().double()).tobytes())
            return f"{part.dtype}{part.shape}"
        if isinstance(part, set | frozenset):
            return repr(sorted(map(repr, part)))
        if hasattr(type(part), "save_raw") and "xgboost.Booster" in type_names(part):
            return hashlib.sha256(part.save_raw("ubj")).hexdigest()
        # Python 3.14 may crash if a cycle is followed until the stack is full.
        self.visits[id(part)] += 1
        if self.fast and self.visits[id(part)] % 64 == 0:
            (with_memo := _Hasher()).dump(part)
            if with_memo.visits[id(part)] > 1:
                raise RecursionError("it holds itself")
        return None


def packages_of(model: Any) -> set[str] | None:
    """Name the packages whose classes and functions a model holds; None when it cannot be pickled."""
    lister = _PackageLister()
    try:
        lister.dump(model)
    except (Exception, SystemExit):
        return None
    return lister.packages


class _PackageLister(pickle.Pickler):
    """Goes through all that a model would pickle to, but for its numbers."""

    def __init__(self) -> None:
        self.packages: set[str] = set()
        super().__init__(SimpleNamespace(write=len))

    def reducer_override(self, part: Any) -> Any:
        is_code = isinstance(part, type | FunctionType)
        # A decorated or compiled function is pickled by its own module, which is not its type's.
        module = part.__module__ if is_code else getattr(part, "__module__", None) or type(part).__module__
        self.packages.add(str(module).partition(".")[0])
        is_numbers = isinstance(part, np.ndarray) and not part.dtype.hasobject
        return (int, ()) if (is_code and part is not int) or is_numbers else NotImplemented
