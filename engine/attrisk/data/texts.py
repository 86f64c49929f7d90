"""The distinct texts of one column, gathered chunk by chunk within a bound."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from attrisk import limits
from attrisk.arrays import Array, Ints
from attrisk.data.cells import Cells, UnfitColumnError
from attrisk.data.scratch import DiskArray
from attrisk.data.table import MISSING

# A column that nobody named may hold as many texts as there are postal codes, provided that they repeat.
_UNASKED_UNREPEATED = 10_000
_UNASKED_CATEGORIES = 100_000
_UNASKED_BYTES = 2 << 20
_CATEGORY_BYTES = 256 << 20


@dataclass(frozen=True)
class Texts:
    """A column's distinct texts, in order of appearance."""

    clean: list[str]
    written: list[str]
    """How each was first written, spaces included."""
    missing: tuple[str, ...]
    """How missing values were written, other than as nothing."""

    def written_for(self, values: Sequence[str]) -> tuple[str, ...]:
        """How each of `values` was written; empty when cleaning changed nothing."""
        if self.clean == self.written:
            return ()
        spelling = dict(zip(reversed(self.clean), reversed(self.written), strict=True))
        return tuple(spelling[value] for value in values)


def distinct_texts(column: Sequence[Cells], draft: Array | DiskArray, *, is_needed: bool) -> Texts:
    """Finds the column's texts, and puts each record's place among them in `draft`."""
    known = pa.array([], pa.large_string())
    written = [known]
    missing: dict[str | None, None] = {}
    for cells in column:
        for rows, chunk in cells.chunks():
            distinct, places = _distinct(cells, chunk)
            texts = cells.texts(distinct)
            both = pa.concat_arrays([known, texts]).dictionary_encode()
            lookup = _places(both.indices[len(known) :])
            draft[rows] = np.append(lookup, np.int32(MISSING)).take(places)
            _refuse_too_many(cells.name, both.dictionary, draft.size, is_needed=is_needed)
            codes, firsts = np.unique(lookup, return_index=True)
            new = firsts[codes >= len(known)]
            is_replaced = pc.not_equal(pc.utf8_trim_whitespace(distinct), texts)
            written.append(pc.if_else(is_replaced, texts, distinct).take(new))
            missing |= dict.fromkeys(distinct.filter(texts.is_null()).to_pylist())
            known = both.dictionary
    clean = known.to_pylist()
    if any(cells.is_tidied for cells in column):
        clean = [unicodedata.normalize("NFC", text) for text in clean]
    return Texts(clean, pa.concat_arrays(written).to_pylist(), tuple(filter(None, missing)))


def _refuse_too_many(name: str, texts: pa.Array, records: int, *, is_needed: bool) -> None:
    most, most_bytes = limits.CATEGORIES, _CATEGORY_BYTES
    if not is_needed:
        most, most_bytes = min(max(_UNASKED_UNREPEATED, records // 2), _UNASKED_CATEGORIES), _UNASKED_BYTES
    if len(texts) > most or texts.nbytes > most_bytes:
        size = f"{most:,} distinct texts" if len(texts) > most else f"{most_bytes >> 20} MiB of text"
        detail = f"passes the limit of {size}. Leave identifiers and free text out of the audit."
        raise UnfitColumnError(name, "identifier-like or free text", detail)


def _distinct(cells: Cells, chunk: pa.Array) -> tuple[pa.Array, Ints]:
    """The values that occur in a chunk, printed, and each cell's place among them or -1."""
    if pa.types.is_dictionary(chunk.type):
        encoded = chunk.indices.dictionary_encode()
        distinct = chunk.dictionary.take(encoded.dictionary)
    else:
        try:
            encoded = chunk.dictionary_encode()
        except pa.ArrowNotImplementedError:
            encoded = cells.printed(chunk).dictionary_encode()
        distinct = encoded.dictionary
    return cells.printed(distinct), _places(encoded.indices)


def _places(indices: pa.Array) -> Ints:
    return np.asarray(indices.fill_null(MISSING) if indices.null_count else indices)
