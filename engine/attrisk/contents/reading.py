"""Go through all that a model would pickle to, and all the files beside it, whatever their classes."""

import contextlib
import datetime
import inspect
import io
import json
import re
import sys
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from attrisk.models.insides import Inside
from attrisk.models.kinds import library_of
from attrisk.models.loading import Released

_SCALARS = (str, int, float, type(None), np.generic, datetime.date)
_EMPTY = (
    type, ModuleType, BuiltinFunctionType, np.ufunc, np.dtype, range, np.random.RandomState,
    np.random.Generator,
)  # fmt: skip
"""These hold nothing about any record."""
_FEW_ARRAYS = 4  # of one length. More are taken for rows.
_SHORT_BLOB = 64  # bytes, as of a hash
_LONG_TEXT = 100  # letters
_ENCODED = re.compile(r"[A-Za-z0-9+/]{256}|(?:[A-Za-z0-9+/]{60,80}\r?\n){4}")
_READERS = {
    ".csv": pd.read_csv,
    ".parquet": pd.read_parquet,
    ".npy": np.load,
    ".npz": lambda stream: dict(np.load(stream)),
}


@dataclass(frozen=True)
class Place:
    """Where something lies in a model. Its names come from code and files, and never from a record."""

    part: str
    """The class of the step or estimator that holds it, or the name of a file."""
    attribute: str = ""
    owners: tuple[Any, ...] = ()
    """The objects around it, from the outermost in. The last has the attribute."""
    is_settled: bool = False
    """The part is an estimator without others among its settings, so all inside it goes by its name."""


@dataclass
class Contents:
    """All that is in a model's files."""

    tables: list[tuple[Place, Any]] = field(default_factory=list)
    """Arrays, sparse matrices and frames, and lists that amount to those."""
    texts: list[tuple[Place, str]] = field(default_factory=list)
    insides: list[tuple[Place, Inside]] = field(default_factory=list)
    """What their libraries show of some objects. Each is the last of its place's owners."""
    unread: list[tuple[Place, str]] = field(default_factory=list)
    models: list[Any] = field(default_factory=list)
    """The whole object in each file that holds one."""

    @property
    def is_scrubbed(self) -> bool:
        """Whether it bears the marks of scrubbing, so that copies of it should be scrubbed too."""
        counted = [one for _, inside in self.insides for one in inside.splits if one.counts]
        is_marked = any(inside.is_marked for _, inside in self.insides)
        return is_marked or (bool(counted) and all(one.has_coarse_counts for one in counted))


_read: "weakref.WeakKeyDictionary[Released, Contents]" = weakref.WeakKeyDictionary()


def contents_of(released: Released) -> Contents:
    """Read a model and the rest of its folder, once."""
    if released not in _read:
        _read[released] = _contents(released)
    return _read[released]


def _contents(released: Released) -> Contents:
    reader = _Reader()
    reader.read(released.model, Place(type(released.model).__name__))
    for name, content in released.other_files.items():
        for form in _forms(name, content):
            reader.read(form, Place(name, is_settled=True))
    objects = (one for one in released.other_files.values() if not isinstance(one, bytes))
    return replace(reader.found, models=[released.model, *objects])


def _forms(name: str, content: Any) -> list[Any]:
    """Give a file as its suffix says to read it. A text is also given as it is."""
    if isinstance(content, bytes) and (read := _READERS.get(PurePosixPath(name).suffix.lower())):
        with contextlib.suppress(Exception):  # whatever the parser raises
            return [read(io.BytesIO(content)), *[content] * (read is pd.read_csv)]
    return [content]


class _Reader:
    def __init__(self) -> None:
        self.found = Contents()
        self._seen: dict[int, Any] = {}  # which keeps them alive, so that no other gets the same id

    def read(self, whole: Any, place: Place) -> None:
        waiting = [(whole, place)]
        while waiting:
            value, place = waiting.pop()
            if isinstance(value, str):
                waiting += ((one, place) for one in self._text(value, place))
            elif not isinstance(value, _SCALARS + _EMPTY) and id(value) not in self._seen:
                self._seen[id(value)] = value
                try:
                    waiting += reversed(list(self._inside(value, place)))
                except MemoryError:
                    raise
                except Exception:  # whatever its own code raises
                    self.found.unread.append((place, f"a {type(value).__name__} that cannot be read"))

    def _inside(self, value: Any, place: Place) -> Iterable[tuple[Any, Place]]:
        """Note what a value holds itself, and give the values inside it."""
        inner: Iterable[Any] = ()
        if isinstance(value, bytes | bytearray):
            inner = self._decoded(value, place)
        elif isinstance(value, pd.DataFrame | pd.Series):
            inner = self._frame(pd.DataFrame(value), place)
        elif isinstance(value, pd.Index | pd.api.extensions.ExtensionArray):
            listed = [value.categories] if isinstance(value, pd.Categorical | pd.CategoricalIndex) else []
            inner = [] if isinstance(value, pd.RangeIndex) else [value.to_numpy(), *listed]
        elif isinstance(value, np.ndarray):
            inner = self._array(value, place)
        elif sparse.issparse(value):
            self.found.tables.append((place, sparse.csr_matrix(value)))
        elif isinstance(value, dict):
            inner = [list(value), list(value.values()), *_as_columns(value)]
        elif isinstance(value, list | tuple | set | frozenset):
            inner = _listed(list(value))
        elif isinstance(value, FunctionType | CodeType):
            inner = _held_by_code(value)
        else:
            return self._of_object(value, place)
        return ((one, place) for one in inner)

    def _text(self, text: str, place: Place) -> list[Any]:
        """Note a text, or give the value that it spells in JSON."""
        if text.lstrip()[:1] in ("{", "["):
            with contextlib.suppress(ValueError):
                return [json.loads(text)]
        self.found.texts.append((place, text))
        if _ENCODED.search(text):
            self.found.unread.append((place, "bytes that are encoded as text"))
        return []

    def _decoded(self, blob: bytes | bytearray, place: Place) -> list[str]:
        with contextlib.suppress(UnicodeDecodeError):
            if "\0" not in (text := blob.decode("utf-8-sig")):
                return [text]
        if len(blob) > _SHORT_BLOB:
            self.found.unread.append((place, f"{len(blob):,} bytes in an unknown form"))
        return []

    def _frame(self, frame: pd.DataFrame, place: Place) -> Iterator[Any]:
        self.found.tables += [(place, frame)] * bool(frame.size)
        yield from (frame.index, frame.columns)
        for _, column in frame.items():
            if isinstance(column.dtype, pd.CategoricalDtype):
                yield column.cat.categories
            elif column.dtype == object:
                yield from (one for one in column if not isinstance(one, _SCALARS))
            yield from () if column.dtype.kind in "biufmM" else _long_texts(column)

    def _array(self, array: np.ndarray[Any, Any], place: Place) -> Iterable[Any]:
        if array.dtype.names:
            return [pd.DataFrame(array.ravel().tolist(), columns=list(array.dtype.names))]
        if array.dtype == object and not _are_plain(array.flat):
            return _listed(list(array.flat))
        if array.size:
            flat = np.asarray(array).reshape(len(np.atleast_1d(array)), -1)
            self.found.tables.append((place, flat[:, 0] if array.ndim < 2 else flat))
        return _long_texts(array.flat) if array.dtype.kind in "OU" else ()

    def _of_object(self, part: Any, place: Place) -> Iterator[tuple[Any, Place]]:
        place = _entered(place, part)
        if inside := library_of(part).look_into(part):
            self.found.insides.append((place, inside))
            self.found.unread += [(place, inside.unread)] if inside.unread else []
        if inside and inside.state is not None:
            state, others = inside.state, list[Any]()
        else:
            reduced = part.__reduce_ex__(4)  # a text, if it is pickled by its name
            arguments, state, items, pairs = [*([] if isinstance(reduced, str) else reduced), *[()] * 5][1:5]
            others = [*arguments, list(items or ()), dict(pairs or ())]
        is_named = isinstance(state, dict)
        yield from ((one, place) for one in (others if is_named else [*others, state]))
        if is_named:
            yield from ((one, replace(place, attribute=str(name))) for name, one in state.items())


def _entered(place: Place, part: Any) -> Place:
    """Go into an object. Its class names the part if it is an estimator, a step or a network."""
    is_step = any(
        hasattr(type(part), method) for method in ("fit", "predict", "transform", "named_parameters")
    )
    if place.is_settled or not is_step:
        return replace(place, attribute="", owners=(*place.owners, part))
    settings = part.get_params(deep=True).values() if hasattr(part, "get_params") else [part]
    is_settled = not any(hasattr(one, "fit") or hasattr(one, "predict") for one in settings)
    return Place(type(part).__name__, "", (*place.owners, part), is_settled)


def _listed(items: Sequence[Any]) -> Iterable[Any]:
    """Give a list as a table if it amounts to one, and else its items."""
    if _are_plain(items):
        is_numeric = all(isinstance(one, int | float | np.number) for one in items)
        return [np.array(items, None if is_numeric else object)] if items else []
    if all(isinstance(one, dict) for one in items):
        is_table = len(items) > 2 or all(_are_plain(one.values()) for one in items)
        return [pd.json_normalize(list(items))] if is_table else items
    if not all(map(_is_row, items)):
        return items
    if isinstance(items[0], np.ndarray):
        return [np.array(items)] if len(items) > _FEW_ARRAYS and len(set(map(len, items))) == 1 else items
    width = max(map(len, items))
    return [_as_table([[*one, *[None] * (width - len(one))] for one in items]), *items[:_FEW_ARRAYS]]


def _is_row(value: Any) -> bool:
    is_flat = isinstance(value, list | tuple) or (
        isinstance(value, np.ndarray | pd.Series) and value.ndim == 1
    )
    return is_flat and _are_plain(value)


def _long_texts(cells: Iterable[Any]) -> list[str]:
    return [str(one) for one in cells if isinstance(one, str) and len(one) > _LONG_TEXT]


def _are_plain(values: Iterable[Any]) -> bool:
    return getattr(values, "dtype", np.dtype(object)).kind in "biufmM" or all(
        isinstance(one, _SCALARS) for one in values
    )


def _as_columns(value: Mapping[Any, Any]) -> list[pd.DataFrame]:
    """Give the table that a dict is, if it holds columns of one length."""
    columns = {name: list(one.values()) if isinstance(one, dict) else one for name, one in value.items()}
    if len(columns) > 1 and all(map(_is_row, columns.values())) and len(set(map(len, columns.values()))) == 1:
        return [_as_table({name: list(one) for name, one in columns.items()})]
    return []


def _as_table(cells: Any) -> pd.DataFrame:
    return pd.DataFrame(cells, dtype=object).infer_objects()


def _held_by_code(code: FunctionType | CodeType) -> list[Any]:
    """List what is saved with a function. One that can be imported is saved by its name alone."""
    if isinstance(code, CodeType):
        return [code.co_consts]
    module = sys.modules.get(code.__module__) if code.__module__ != "__main__" else None
    if module and not re.search("<(locals|lambda)>", code.__qualname__):
        return []
    reached = inspect.getclosurevars(code)
    return [code.__code__, code.__defaults__, *reached.nonlocals.values(), *reached.globals.values()]
