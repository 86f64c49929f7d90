"""A pandas DataFrame."""

from collections import Counter
from collections.abc import Iterator, Sequence

import pandas as pd
import pyarrow as pa

from attrisk.data.formats.part import Part, check_width
from attrisk.data.numerals import written
from attrisk.errors import InputError, listing

NAME = "the DataFrame"


def open_frame(frame: pd.DataFrame) -> Part:
    names = tuple(str(name) for name in frame.columns)
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"The DataFrame has more than one column named {listing(twice)}. Rename them.")
    check_width(NAME, len(names))
    places = {name: place for place, name in enumerate(names)}
    typed = set(names)

    def column(name: str) -> pa.Array:
        series = frame.iloc[:, places[name]]
        if (cells := _as_arrow(series)) is not None:
            return cells
        typed.discard(name)
        texts = [written(value, ".").encode(errors="replace") for value in series.astype(object)]
        return pa.array(texts, pa.large_string(), mask=series.isna().to_numpy())

    def batches(chosen: Sequence[str]) -> Iterator[list[pa.Array]]:
        yield [column(name) for name in chosen]

    return Part(NAME, names, batches, typed=typed, in_memory=True)


def _as_arrow(series: pd.Series) -> pa.Array | None:
    """None for values of several types, and for those of pandas' own such as intervals."""
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    try:
        cells = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        return None
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    return None if isinstance(kind, pa.BaseExtensionType) else cells
