"""What a fitted model is made of: its classes, its parts, and a name for its state."""

import hashlib
from collections.abc import Iterator
from typing import Any

import cloudpickle
import numpy as np

_PLAIN = (str, bytes, int, float, type(None), np.generic, type)


def type_names(live: Any) -> set[str]:
    """An object's classes as `package.Class`, to tell what it is without importing any library."""
    roots = ((base.__module__.partition(".")[0].removesuffix("_ml_pb2"), base) for base in type(live).__mro__)
    return {f"{root}.{base.__name__}" for root, base in roots}


def parts_of(model: Any) -> Iterator[Any]:
    """The model and every object that its attributes and their containers hold, each once."""
    seen: set[int] = set()
    waiting = [model]
    while waiting:
        part = waiting.pop()
        if isinstance(part, _PLAIN) or id(part) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, dict):
            waiting.extend(part.values())
        elif isinstance(part, list | tuple):
            waiting.extend(part)
        elif isinstance(part, np.ndarray):
            waiting.extend(part.flat if part.dtype == object else ())
        elif not isinstance(part, type(np)):
            yield part
            waiting.extend(getattr(part, "__dict__", {}).values())


def state_digest(model: Any) -> str | None:
    """Names a live model by what it would pickle to; None when it cannot be pickled."""
    # Without the memo, equal models give equal bytes however they share objects. Cycles need it.
    for without_memo in (True, False):
        hasher = _Hasher()
        hasher.fast = without_memo
        try:
            hasher.dump(model)
        except Exception:
            continue
        return hasher.sink.hash.hexdigest()
    return None


class _Sink:
    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self.write = self.hash.update


class _Hasher(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves out what varies between equal models: padding bytes, set order and thread counts."""

    def __init__(self) -> None:
        self.sink = _Sink()
        super().__init__(self.sink, protocol=4)

    def persistent_id(self, part: Any) -> Any:
        if isinstance(part, _PLAIN):
            return None
        if type(part) is np.ndarray and not part.dtype.hasobject:
            for values in [part[name] for name in part.dtype.names] if part.dtype.names else [part]:
                self.sink.write(values.tobytes())
            return f"{part.dtype.names or part.dtype.str}{part.shape}"
        if isinstance(part, set | frozenset):
            return repr(sorted(map(repr, part)))
        if hasattr(type(part), "save_raw") and "xgboost.Booster" in type_names(part):
            return hashlib.sha256(part.save_raw("ubj")).hexdigest()
        return None
