"""The records as each part of a model sees them, found by watching the model answer."""

import contextlib
import datetime
import functools
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import joblib
import numpy as np
import pandas as pd
from scipy import sparse

from attrisk.contents.reading import Contents, Place
from attrisk.core.arrays import Array, Floats, Ints, distinct
from attrisk.core.threads import one_thread
from attrisk.models.adapter import type_names
from attrisk.models.insides import Splits
from attrisk.models.kinds import adapt

SINGLE = 2.0**-22
"""A number that went through single precision lies within this share of itself."""
_DATES = (datetime.date, np.datetime64)
_MOST_CELLS = 1 << 28  # in all that is kept of what the parts are given
_MANY_VALUES = 100_000  # which are sorted faster than they are hashed
_FIRST_VIEWS = 12
_MOST_TRACED = 500  # sparse columns


@dataclass(frozen=True)
class Coded:
    """One column: its distinct values, sorted, and each record's place among them. A blank's is -1."""

    cells: Array

    @staticmethod
    def of(cells: Any) -> "Coded":
        return Coded(comparable(cells))

    @functools.cached_property
    def values(self) -> Array:
        cells = self.cells
        return (
            np.sort(pd.unique(cells[pd.notna(cells)])) if self.is_text else distinct(cells[~np.isnan(cells)])
        )

    @functools.cached_property
    def codes(self) -> Ints:
        if self.is_text or len(self.values) < _MANY_VALUES:
            return np.asarray(self._index.get_indexer(self.cells))
        codes, order = np.empty(len(self.cells), np.intp), self.cells.argsort()
        codes[order] = self.values.searchsorted(self.cells[order])
        return np.where(codes < len(self.values), codes, -1)

    @property
    def is_text(self) -> bool:
        return bool(self.cells.dtype == object)

    def find(self, cells: Any, within: float = 0) -> Ints:
        """Give the place of each cell's value, or -1. Allows for single precision, and some more."""
        wanted = comparable(cells, as_text=self.is_text)
        if self.is_text or not len(self.values):
            return np.asarray(self._index.get_indexer(wanted))
        after = self.values.searchsorted(wanted).clip(max=len(self.values) - 1)
        before = (after - 1).clip(0)
        nearest = np.where(self.values[after] - wanted < wanted - self.values[before], after, before)
        rounding = (
            SINGLE * np.abs(wanted) * (wanted.astype(np.float32) == wanted) * (wanted != wanted.round())
        )
        return np.where(np.abs(self.values[nearest] - wanted) <= within + rounding + 1e-12, nearest, -1)

    @functools.cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.values, dtype=self.values.dtype)


def comparable(cells: Any, *, as_text: bool | None = None) -> Array:
    """Give cells as finite floats, or else as texts without letter case. Blanks become NaN or None."""
    if getattr(getattr(cells, "dtype", None), "kind", "O") in "biuf" and not as_text:
        numbers = (
            cells.to_numpy(float, na_value=np.nan) if hasattr(cells, "to_numpy") else cells.astype(float)
        )
        return np.where(np.abs(numbers) < 1e38, numbers, np.nan)
    column = (
        pd.Series(cells).astype(object)
        if getattr(cells, "dtype", None) is not None and cells.dtype.kind == "M"
        else pd.Series(cells, dtype=object)
    )
    try:
        codes, found = pd.factorize(column)
    except TypeError:  # lists, which are no record's values
        codes, found = np.full(len(column), -1), pd.Index([], dtype=object)
    if not as_text and not any(isinstance(one, _DATES) for one in found[:1]):
        is_plain = pd.api.types.infer_dtype(found) not in ("mixed", "mixed-integer", "unknown-array")
        scalars = (
            found if is_plain else pd.Index([one if np.isscalar(one) else None for one in found], object)
        )
        parsed = pd.to_numeric(scalars, errors="coerce")
        if as_text is False or not parsed.hasnans:
            return comparable(np.append(parsed.to_numpy(float), np.nan)[codes])
    if as_text is False:
        return np.full(len(codes), np.nan)
    return np.asarray(np.array([*map(as_compared, found), None], object)[codes])


def as_compared(value: Any) -> str:
    """Spell a value without letter case, and a date as ISO does."""
    if isinstance(value, _DATES):
        return str(pd.Timestamp(value)).removesuffix(" 00:00:00")
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip().casefold()


class View:
    """Some records as a table of any kind, whose columns are read when they are needed."""

    def __init__(self, given: Any) -> None:
        table = sparse.csc_matrix(given) if sparse.issparse(given) else given
        self.given = given
        self.table: Any = table if hasattr(table, "columns") or sparse.issparse(table) else _as_matrix(table)
        self.width: int = self.table.shape[1]
        self.names = [str(name) for name in getattr(given, "columns", ())]
        self._coded: dict[int, Coded] = {}

    def __len__(self) -> int:
        return int(self.table.shape[0])

    @property
    def is_sparse(self) -> bool:
        return bool(sparse.issparse(self.table))

    @property
    def has_texts(self) -> bool:
        return any(
            one.kind not in "biuf" for one in (self.table.dtypes if self.names else [self.table.dtype])
        )

    def cells(self, place: int) -> Any:
        if self.is_sparse:
            return self.table[:, [place]].toarray()[:, 0]
        return self.table.iloc[:, place] if self.names else self.table[:, place]

    def column(self, place: int) -> Coded:
        if (coded := self._coded.get(place)) is None:
            coded = Coded.of(self.cells(place))
            self._coded |= {} if self.is_sparse else {place: coded}
        return coded


def _as_matrix(given: Any) -> Array:
    return np.asarray(given).reshape(len(given), -1)


class Features:
    """The numbers that some splits compare, in their own precision."""

    def __init__(self, view: View, splits: Splits) -> None:
        self.view, self._format = view, splits.input_format
        self._dtype = self._format.dtype or float

    def column(self, place: int) -> Floats:
        return self._taken_in(comparable(self.view.cells(place), as_text=False))

    def at(self, records: Ints, places: Ints) -> Floats:
        if self.view.is_sparse:
            return self._taken_in(np.ravel(self._rows[records, places]))
        return self._rows.take(records * self.view.width + places)  # type: ignore[no-any-return]

    @functools.cached_property
    def _rows(self) -> Any:
        if self.view.is_sparse:
            return self.view.table.tocsr()
        return np.column_stack([self.column(place) for place in range(self.view.width)]).ravel()

    def _taken_in(self, numbers: Array) -> Floats:
        is_zero_missing = self.view.is_sparse and self._format.sparse_zero_is_missing
        return np.asarray(
            np.where(numbers == 0, np.nan, numbers) if is_zero_missing else numbers, self._dtype
        )


class Views:
    """What each part of a model is given for some records. The model is asked once that is needed."""

    def __init__(self, contents: Contents, frame: pd.DataFrame, table: pd.DataFrame | None = None) -> None:
        """`frame` is what the model takes, and `table` has those columns and more, by the table's names."""
        self._contents, self.inputs = contents, View(frame)
        self.table = self.inputs if table is None else View(table)
        self._features: dict[tuple[object, ...], Features] = {}

    def around(self, place: Place) -> Iterator[View]:
        """Yield what a part is given, then what those around it are, and lastly the model's inputs."""
        yield from (self._given[id(one)] for one in reversed(place.owners) if id(one) in self._given)
        yield self.inputs

    def near(self, place: Place) -> list[View]:
        """List those, and others that the values in a place may come from."""
        return list(dict.fromkeys([*self.around(place), *self._first, self.table]))

    def around_encoders(self) -> list[View]:
        """List the other views that hold texts, which an earlier step may have changed."""
        return [one for one in self._first if one is not self.inputs and one.has_texts]

    def woods(self) -> tuple[list[tuple[Place, Splits, Features]], list[Place]]:
        """List all the splits with what they compare, and the places of those where that is out of sight."""
        found, hidden = [], []
        for place, splits in (
            (place, one) for place, inside in self._contents.insides for one in inside.splits
        ):
            try:
                found.append((place, splits, self._compared_by(place, splits)))
            except Exception:  # whatever the model's own code raises
                hidden.append(place)
        return found, hidden

    def source(self, view: View, place: int) -> str | None:
        """Name the table's column that a part's input is, or follows from by its order alone."""
        if view.names and view.names[place] in self.table.names:
            return view.names[place]
        if view.is_sparse and view.width > _MOST_TRACED:
            return None
        own = view.column(place).codes
        alike = (at for at in range(self.table.width) if _follows(own, self.table.column(at).codes))
        return next((self.table.names[at] for at in alike), None)

    def _compared_by(self, place: Place, splits: Splits) -> Features:
        view = next(one for one in self.around(place) if splits.width in (0, one.width))
        key = view, splits.features, splits.input_format.dtype, splits.input_format.sparse_zero_is_missing
        if key not in self._features:
            with quietly():
                self._features[key] = Features(
                    View(splits.features(view.given)) if splits.features else view, splits
                )
        return self._features[key]

    @functools.cached_property
    def _first(self) -> list[View]:
        found = list(dict.fromkeys(self._given.values()))[:_FIRST_VIEWS]
        for place, inside in self._contents.insides:
            with contextlib.suppress(Exception):  # a graph may not take what its wrapper does
                tables = inside.stages(next(self.around(place)).given) if inside.stages else ()
                found += [View(one) for one in tables if len(one) == len(self.inputs)]
        return found

    @functools.cached_property
    def _given(self) -> dict[int, View]:
        contents, records = self._contents, len(self.inputs)
        places = (place for own in (contents.tables, contents.insides) for place, _ in own)
        parts = {id(part) for place in places for part in place.owners}
        given: dict[int, View] = {}
        views = {id(self.inputs.given): self.inputs}

        def note(part: Any, table: Any) -> None:
            if id(part) not in parts or id(part) in given or getattr(table, "shape", ())[:1] != (records,):
                return
            if id(table) not in views and sum(np.size(one.given) for one in views.values()) < _MOST_CELLS:
                views[id(table)] = View(table)
            if id(table) in views:
                given[id(part)] = views[id(table)]

        for model in contents.models:
            with (
                contextlib.suppress(Exception),
                _watching(note),
            ):  # an object beside the model need not answer
                answers_of(model, self.inputs.given)
        return given


def _follows(codes: Ints, others: Ints) -> bool:
    both = (codes >= 0) & (others >= 0)
    if len(distinct(codes[both])) < 0.9 * (others.max() + 1):
        return False
    return bool(both.any() and np.mean(np.diff(codes[both][others[both].argsort()]) >= 0) > 0.99)


def answers_of(model: Any, frame: pd.DataFrame) -> Sequence[Any]:
    """Ask any model, and give its raw labels and scores."""
    with quietly():
        if "mlflow.PythonModel" in type_names(model):
            return [model.predict(None, frame.copy())]
        raw = adapt(model).predict(frame.copy())
    return [raw.labels, raw.probabilities]


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Run a model's own code in this thread alone, and without warnings."""
    with one_thread(), joblib.parallel_config(backend="sequential"), warnings.catch_warnings(action="ignore"):
        yield


@contextlib.contextmanager
def _watching(note: Callable[[Any, Any], None]) -> Iterator[None]:
    """Report the first two arguments of every method's call: its object, and what it is given.

    That sees through any wrapper, ensemble or step of the user's own, and changes none of them.
    """

    def on_event(frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and frame.f_code.co_argcount >= 2 and "." in frame.f_code.co_qualname:
            note(*(frame.f_locals.get(name) for name in frame.f_code.co_varnames[:2]))

    earlier = sys.getprofile()
    sys.setprofile(on_event)
    try:
        yield
    finally:
        sys.setprofile(earlier if callable(earlier) else None)
