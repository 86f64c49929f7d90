"""Run the user's `recompute` function, which works the linked columns out again for each candidate."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from attrisk.core import seeds
from attrisk.core.arrays import Array, Bools
from attrisk.core.errors import AttriskError, InputError, listing
from attrisk.data.column import MISSING
from attrisk.data.records import Records
from attrisk.data.secret import Secret
from attrisk.data.table import Table
from attrisk.feed.converter import InputConverter
from attrisk.feed.readings import as_in_table
from attrisk.feed.target import frame_of
from attrisk.models.diagnostics import ModelError, error_summary_without_values
from attrisk.models.function import UserFunction
from attrisk.queries.grid import Axis

_TOLERANCE = 0.05  # of a column's standard deviation: the table may hold rounded numbers
_MOST_DIFFERING = 0.05
_CHECKED_CANDIDATES = 8


@dataclass(frozen=True)
class Recompute:
    """Rewrites the linked columns of records into which a candidate has been put."""

    function: UserFunction
    converters: tuple[InputConverter, ...]
    """Of the columns that the function is given, under the table's names and in its own types."""
    linked: tuple[str, ...]
    digest: str = ""
    """Names the columns that it reads, and what it makes of some records."""

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(converter.column.name for converter in self.converters)

    def __call__(self, records: Records) -> Records:
        frame = self._returned(records)
        if absent := [name for name in self.linked if name not in frame]:
            raise ModelError(f"`recompute` returned no column {absent[0]!r}. Return every linked column.")
        linked = (one for one in self.converters if one.column.name in self.linked)
        return records.replace({one.column.name: _encoded(frame[one.column.name], one) for one in linked})

    def _returned(self, records: Records) -> pd.DataFrame:
        given = frame_of(self.converters, records).copy()
        try:
            frame = self.function(given)
        except (AttriskError, MemoryError, KeyboardInterrupt):
            raise
        except BaseException as error:
            summary = error_summary_without_values(error, self.columns)
            raise ModelError(
                f"`recompute` failed ({summary}). ATTRISK_DEBUG=1 shows the whole error."
            ) from None
        if not isinstance(frame, pd.DataFrame) or not frame.index.equals(pd.RangeIndex(len(records))):
            raise ModelError("`recompute` must return a DataFrame with the rows that it was given, in order.")
        return frame


def bind_recompute(
    function: UserFunction, table: Table, names: Sequence[str], secret: Secret, sample: Records
) -> Recompute:
    """Bind a function to the named columns, and check on a sample that it does what the table shows.

    Its linked columns are the secret's, and any other that it changes when the candidate does.
    """
    converters = tuple(as_in_table(table.columns[name]) for name in names)
    unbound = Recompute(function, converters, ())
    tried = [secret.put_in(sample, [pick]) for pick in secret.spaced_candidates(_CHECKED_CANDIDATES)]
    first, *others = (unbound._returned(records) for records in tried)
    moving = [
        name
        for name in names
        if name in first
        and name not in secret.columns
        and any(not first[name].equals(o[name]) for o in others)
    ]
    if (still := [name for name in secret.linked if name not in moving]) or not moving:
        raise InputError(
            f"`recompute` does not change {listing(still) or 'any other column'} when {secret.name!r} "
            "changes. Make it work out every linked column, and return the frame."
        )

    recompute = replace(unbound, linked=tuple(moving))
    again = recompute(sample)
    for name in moving:
        if (share := _differ(again[name], sample[name]).mean()) > _MOST_DIFFERING:
            raise InputError(
                f"`recompute` gives another {name!r} than the table holds, for {share:.0%} of the training "
                "records. Use the code that made that column."
            )
    outputs = Axis(Records.concat([recompute(records) for records in tried]).select(moving).columns).digest
    sources = [(text or b"").hex() for text in function.code.sources.values()]
    read = [(name, table.columns[name].digest) for name in names]
    return replace(recompute, digest=seeds.digest(read, sources, outputs))


def _encoded(values: pd.Series, converter: InputConverter) -> Array:
    """Encode a column that the function returned, as the table's own cells were."""
    column = converter.column
    if not column.is_coded:
        with contextlib.suppress(ValueError, TypeError):
            return np.asarray(pd.to_numeric(values).to_numpy(np.float64, na_value=np.nan))
        raise ModelError(f"`recompute` must give numbers in {column.name!r}, as the table has.")
    cells = pd.Index(converter(np.arange(column.codes, dtype=np.int32)), dtype=object)
    is_first = ~cells.duplicated()
    codes = np.append(np.flatnonzero(is_first), MISSING)[cells[is_first].get_indexer(values.astype(object))]
    if ((codes == MISSING) & values.notna()).any():
        raise ModelError(
            f"`recompute` gives {column.name!r} a value that no record of the table has. "
            "Spell its values as the table does, or use `linked` alone."
        )
    return np.asarray(codes, np.int32)


def _differ(ours: Array, theirs: Array) -> Bools:
    if ours.dtype.kind != "f":
        return np.asarray(ours != theirs)
    spread = pd.Series(theirs[np.isfinite(theirs)]).std()
    return ~np.isclose(ours, theirs, atol=_TOLERANCE * np.nan_to_num(spread), equal_nan=True)
