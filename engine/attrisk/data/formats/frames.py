"""A pandas DataFrame."""

from collections import Counter
from collections.abc import Iterator, Sequence

import pandas as pd
import pyarrow as pa

from attrisk.data.formats.part import Part
from attrisk.errors import InputError, listing

NAME = "the DataFrame"


def open_frame(frame: pd.DataFrame) -> Part:
    names = tuple(str(name) for name in frame.columns)
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"The DataFrame has more than one column named {listing(twice)}. Rename them.")
    places = {name: place for place, name in enumerate(names)}

    def batches(chosen: Sequence[str]) -> Iterator[list[pa.Array]]:
        yield [_as_arrow(frame.iloc[:, places[name]]) for name in chosen]

    return Part(NAME, names, batches, typed=frozenset(names), in_memory=True)


def _as_arrow(series: pd.Series) -> pa.Array:
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    try:
        cells = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        return _as_text(series)
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    return _as_text(series) if isinstance(kind, pa.BaseExtensionType) else cells


def _as_text(series: pd.Series) -> pa.Array:
    """Values of several types, and those of pandas' own such as intervals, read as they print."""
    texts = [str(value).encode(errors="replace") for value in series.astype(object)]
    return pa.array(texts, pa.large_string(), mask=series.isna().to_numpy())
