"""A pandas DataFrame. Its cells keep their own objects and types."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from attrisk.core.arrays import first_places
from attrisk.core.errors import InputError, listing
from attrisk.data.cells import TYPE_MARK, Cells, printed, typed_cells
from attrisk.data.numerals import written
from attrisk.data.readers.part import Part

NAME = "the DataFrame"


@dataclass
class Frame(Part):
    frame: pd.DataFrame

    def chunks(self, names: Sequence[str]) -> Iterator[list[Cells]]:
        places = {name: place for place, name in enumerate(self.names)}
        yield [cells_of(self.frame.iloc[:, places[name]]) for name in names]


def open_frame(frame: pd.DataFrame) -> Part:
    names = tuple(str(name) for name in frame.columns)
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"The DataFrame has more than one column named {listing(twice)}. Rename them.")
    return Frame(NAME, names, frame)


def cells_of(series: pd.Series) -> Cells:
    """Give a column's cells, with its own objects where those are neither numbers nor text."""
    dtype = series.dtype
    if isinstance(dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    if isinstance(dtype, np.dtype) and dtype.kind in "iuf" and (not dtype.isnative or dtype.itemsize > 8):
        series = series.astype(f"{dtype.kind}8")
    if series.dtype.kind in "iuf" or isinstance(dtype, pd.StringDtype):
        cells = pa.chunked_array(pa.array(series, from_pandas=True))
        return typed_cells(
            (cells if series.dtype.kind in "iuf" else cells.dictionary_encode()).combine_chunks(), dtype
        )
    try:
        codes = _codes(series)
    except (TypeError, pa.ArrowException):  # lists and the like
        return Cells(pa.nulls(len(series), pa.list_(pa.null())))
    firsts = first_places(codes)
    own = series.iloc[firsts]
    texts, stored = _texts(own)
    return Cells(
        pa.DictionaryArray.from_arrays(codes, texts), stored=stored, dtype=dtype, own=own.to_numpy(object)
    )


def _codes(series: pd.Series) -> np.ndarray[tuple[int], np.dtype[np.intp]]:
    """Give equal cells a code, in order of appearance. A model may tell 1 from 1.0, and None from NaN."""
    codes = pd.factorize(series, use_na_sentinel=False)[0]
    if series.dtype == object:
        cells = series.to_numpy()
        varied = pd.isna(cells) if pd.api.types.infer_dtype(cells) == "string" else slice(None)
        types, found = pd.factorize(np.frompyfunc(type, 1, 1)(cells[varied]))
        if len(found) > 1:
            codes[varied] += (codes.max() + 1) * types
            codes = pd.factorize(codes)[0]
    return np.asarray(codes)


def _texts(distinct: pd.Series) -> tuple[pa.Array, pa.DataType | None]:
    """Print distinct cells, each with a text of its own, and give the type that they share, if any."""
    is_blank = distinct.isna().to_numpy()
    objects = distinct.to_numpy(object)
    is_mixed = len(set(map(type, objects[~is_blank]))) > 1
    try:
        cells = pa.array(
            distinct.astype(object) if distinct.dtype == "category" else distinct, from_pandas=True
        )
        stored = None if is_mixed or isinstance(cells.type, pa.BaseExtensionType) else cells.type
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        stored = None
    texts = None if stored is None else printed(pa.chunked_array(cells).combine_chunks())
    if texts is not None and is_blank.sum() < 2:
        return texts, stored
    names = [written(cell, ".") for cell in objects] if texts is None else texts.to_pylist()
    for place, cell in enumerate(objects):
        mark = f"{TYPE_MARK}{type(cell).__name__}"
        if is_blank[place]:
            names[place] = mark if is_blank.sum() > 1 else None
        elif is_mixed and not isinstance(cell, str):
            names[place] += mark
    return pa.array([name and name.encode(errors="replace") for name in names], pa.large_string()), stored
