"""One column's cells in one part, and the rules that turn them into clean texts or numbers."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from attrisk import limits
from attrisk.arrays import Floats
from attrisk.data import numerals
from attrisk.data.formats.part import Part
from attrisk.data.scratch import Spool
from attrisk.data.table import number_text
from attrisk.errors import InputError
from attrisk.spec.sections import ReadOptions

_CHUNK_ROWS = 1 << 17
_CHUNK_BYTES = 1 << 21
_TEXT = pa.large_string()
_NULL = pa.scalar(None, _TEXT)


class UnfitColumnError(InputError):
    """A column that cannot be staged. It stops the run only if the column is needed."""

    def __init__(self, name: str, reason: str, detail: str) -> None:
        super().__init__(f"The column {name!r} {detail}")
        self.reason = reason


@dataclass(frozen=True)
class Cells:
    name: str
    part: Part
    spool: Spool
    start: int
    """The first one's place in the table, in which the holdout follows the training split."""
    is_typed: bool
    replacements: Mapping[str, str | None]
    options: ReadOptions

    @property
    def is_tidied(self) -> bool:
        return not self.part.in_memory if self.options.tidy is None else self.options.tidy

    @property
    def missing(self) -> tuple[str, ...]:
        if self.options.missing is not None:
            return ("", *self.options.missing)
        return () if self.part.in_memory else ("", "?")

    def chunks(self) -> Iterator[tuple[slice, pa.Array]]:
        """Runs of cells of a size that suits Arrow, each with its place in the table."""
        start = self.start
        for run in _joined(self.spool):
            for offset in range(0, len(run), _CHUNK_ROWS):
                chunk = run[offset : offset + _CHUNK_ROWS]
                yield slice(start, start + len(chunk)), chunk
                start += len(chunk)

    def texts(self, chunk: pa.Array) -> pa.Array:
        """The cells as text, with null for a missing value."""
        texts = self.printed(decoded(chunk))
        if (pc.max(pc.binary_length(texts)).as_py() or 0) > limits.CELL_BYTES:
            detail = (
                f"of {self.part.name} has a cell over the limit of {limits.CELL_BYTES >> 20} MiB. Shorten it."
            )
            raise UnfitColumnError(self.name, "free text", detail)
        if self.is_tidied:
            texts = pc.utf8_trim_whitespace(texts)
        if self.replacements:
            places = pc.index_in(texts, pa.array(self.replacements.keys(), _TEXT))
            replaced = pa.array(self.replacements.values(), _TEXT).take(places)
            texts = pc.if_else(places.is_valid(), replaced, texts)
        return _without(texts, self.missing)

    def numbers(self, chunk: pa.Array, mark: str) -> Floats | None:
        """The cells as numbers, with NaN for a missing value; None if they are not all numbers."""
        chunk = decoded(chunk)
        if is_numeric(chunk.type) and not self.replacements:
            parsed = None if _has_large_integers(chunk) else chunk
        else:
            mark = "." if is_numeric(chunk.type) else mark
            parsed = self._parsed(chunk, mark)
        if parsed is None:
            return None
        # Adding zero copies the values and turns -0.0 into 0.0, so that equal values have equal bytes.
        held: Floats = np.add(parsed.to_numpy(zero_copy_only=False), 0.0, dtype=np.float64)
        for token in self.missing:
            with contextlib.suppress(ValueError):
                held[held == float(token.replace(mark, "."))] = math.nan
        return held

    def _parsed(self, chunk: pa.Array, mark: str) -> pa.Array | None:
        needs_no_cleaning = mark == "." and pa.types.is_string(chunk.type) and not self.replacements
        if needs_no_cleaning and (parsed := numerals.parse_plain(chunk)) is not None:
            return parsed
        texts = self.texts(chunk)
        if not self.is_tidied:  # Spaces around a number never count.
            texts = _without(pc.utf8_trim_whitespace(texts), self.missing)
        if self.options.missing is None:
            texts = _without(texts, numerals.NOT_AVAILABLE)
        return numerals.parse(texts, mark)

    def printed(self, chunk: pa.Array) -> pa.Array:
        if pa.types.is_boolean(chunk.type):
            return pc.if_else(chunk, "True", "False").cast(_TEXT)
        if pa.types.is_floating(chunk.type):
            numbers = chunk.to_numpy(zero_copy_only=False).tolist()
            return pa.array([None if math.isnan(one) else number_text(one) for one in numbers], _TEXT)
        if pa.types.is_timestamp(chunk.type):
            zoned = chunk.cast(pa.timestamp(chunk.type.unit, "UTC")) if chunk.type.tz else chunk
            texts = pc.replace_substring_regex(zoned.cast(_TEXT), r"\.0+(Z?)$", r"\1")
            return pc.replace_substring_regex(texts, " 00:00:00$", "")
        if pa.types.is_duration(chunk.type):
            return pa.array([None if span is None else str(span) for span in chunk.to_pylist()], _TEXT)
        try:
            return chunk.cast(_TEXT)
        except pa.ArrowException:
            detail = f"of {self.part.name} holds lists, objects or bytes. Make it columns of numbers or text."
            raise UnfitColumnError(self.name, "neither numbers nor text", detail) from None


def decoded(chunk: pa.Array) -> pa.Array:
    return chunk.dictionary_decode() if pa.types.is_dictionary(chunk.type) else chunk


def value_type(chunk: pa.Array) -> pa.DataType:
    return chunk.type.value_type if pa.types.is_dictionary(chunk.type) else chunk.type


def is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _has_large_integers(chunk: pa.Array) -> bool:
    if not pa.types.is_integer(chunk.type):
        return False
    return any(abs(end or 0) >= numerals.EXACT for end in pc.min_max(chunk).as_py().values())


def _without(texts: pa.Array, tokens: tuple[str, ...]) -> pa.Array:
    if not tokens:
        return texts
    is_token = pc.is_in(texts, pa.array(tokens, _TEXT))
    return pc.if_else(is_token, _NULL, texts) if is_token.true_count else texts


def _joined(spool: Spool) -> Iterator[pa.Array]:
    """A wide file's batches hold few cells of each column, and each call to Arrow has its cost."""
    run: list[pa.Array] = []
    size = 0
    for cells in spool:
        if run and (size + cells.nbytes > _CHUNK_BYTES or cells.type != run[0].type):
            yield pa.concat_arrays(run) if len(run) > 1 else run[0]
            run, size = [], 0
        run.append(cells)
        size += cells.nbytes
    if run:
        yield pa.concat_arrays(run) if len(run) > 1 else run[0]
