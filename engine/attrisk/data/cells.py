"""One column's cells as a reader gives them, and the rules that read them as numbers or tidy texts."""

import contextlib
import math
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from attrisk.core.arrays import Array, Floats, Ints
from attrisk.core.errors import InputError
from attrisk.data import numerals
from attrisk.data.column import number_text
from attrisk.data.numerals import Notation

TYPE_MARK = "\0"
"""In a DataFrame's column of mixed objects, it sets a cell's text off from the name of its type."""

TEXT = pa.large_string()
_SHORT_WORDS = frozenset({"no", "ja", "si", "ok"})


class UnfitColumnError(InputError):
    """A column that cannot be staged. It stops the run only if the column is needed."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True)
class Cells:
    """One column of some records."""

    array: pa.Array
    notation: Notation = field(default_factory=Notation)
    stored: pa.DataType | None = None
    """The type that the source declares. Text files and columns of mixed objects have none."""
    dtype: Any = None
    """The type that the column has in pandas, if it comes from a DataFrame or Parquet."""
    own: Array | None = None
    """The objects that a dictionary's texts stand for."""

    def __len__(self) -> int:
        return len(self.array)

    def take(self, which: slice | Ints) -> "Cells":
        return replace(self, array=self.array[which] if isinstance(which, slice) else self.array.take(which))

    @property
    def is_numeric(self) -> bool:
        """Whether the cells are numbers already, and a float64 holds each exactly."""
        if pa.types.is_integer(self.array.type):
            return self.array.type.bit_width < 64 or all(
                abs(end or 0) < numerals.EXACT for end in pc.min_max(self.array).as_py().values()
            )
        return bool(pa.types.is_floating(self.array.type) or pa.types.is_decimal(self.array.type))

    def distinct(self) -> tuple[Ints, pa.Array]:
        """Give each cell a code, and print what each code stands for. A null is printed as null."""
        encoded = self._encoded()
        texts, codes = printed(encoded.dictionary), encoded.indices
        if codes.null_count:
            texts, codes = (
                pa.concat_arrays([texts, pa.nulls(1, TEXT)]),
                codes.cast("int32").fill_null(len(texts)),
            )
        return np.asarray(codes), texts

    def _encoded(self) -> pa.DictionaryArray:
        if pa.types.is_dictionary(self.array.type):
            return self.array
        try:
            return self.array.dictionary_encode()
        except pa.ArrowNotImplementedError:
            return printed(self.array).dictionary_encode()


def typed_cells(array: pa.Array, dtype: Any) -> Cells:
    """Wrap cells that have a type. Any but numbers and text are kept as objects beside their texts."""
    stored = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
    cells = Cells(array, stored=stored, dtype=dtype)
    if isinstance(dtype, pd.CategoricalDtype):  # the file's schema does not list the categories
        return replace(cells, dtype=array[:0].to_pandas().dtype)
    if cells.is_numeric or stored in (pa.string(), TEXT) or pa.types.is_nested(stored):
        return cells
    encoded = cells._encoded()
    return replace(cells, array=encoded, own=encoded.dictionary.to_pandas().to_numpy(object))


def printed(cells: pa.Array) -> pa.Array:
    """Print cells as text. Different cells have different texts."""
    if pa.types.is_boolean(cells.type):
        return pc.if_else(cells, "True", "False").cast(TEXT)
    if pa.types.is_floating(cells.type):
        numbers = cells.to_numpy(zero_copy_only=False).tolist()
        return pa.array([None if math.isnan(one) else number_text(one) for one in numbers], TEXT)
    if pa.types.is_timestamp(cells.type):
        zoned = cells.cast(pa.timestamp(cells.type.unit, "UTC")) if cells.type.tz else cells
        texts = pc.replace_substring_regex(zoned.cast(TEXT), r"\.0+(Z?)$", r"\1")
        return pc.replace_substring_regex(texts, " 00:00:00$", "")
    if pa.types.is_duration(cells.type):
        return pa.array([None if span is None else str(span) for span in cells.to_pylist()], TEXT)
    try:
        return cells.cast(TEXT)
    except pa.ArrowException:
        problem = "holds lists, objects or bytes. Make it columns of numbers or text."
        raise UnfitColumnError(problem, "neither numbers nor text") from None


def holds(texts: pa.Array, letters: str) -> bool:
    """Tell whether some text may have one of these ASCII letters. It is far quicker than asking each."""
    content = bytes(texts.buffers()[2] or b"")
    return any(letter in content for letter in letters.encode())


@dataclass(frozen=True)
class CellRules:
    """How one column's cells are read: the spec's settings, and what its values have shown."""

    is_needed: bool = False
    is_from_file: bool = True
    tidy: bool | None = None
    listed_missing: tuple[str, ...] | None = None
    also_missing: tuple[str, ...] = ()
    """Words that the models took for a missing value."""
    replacements: Mapping[str, str | None] = field(default_factory=dict)
    as_text: bool = False
    is_date: bool = False
    is_identifier: bool = False
    """Its cells only tell records apart, so each is read as a hash, however many there are."""
    keeps_variants: bool = False
    """Cells that are tidied into one value keep codes of their own, since a model may tell them apart."""
    may_be_numbers: bool = True
    mark: str | None = None
    """The decimal mark that all of the column's cells fit, where a file's own will not do."""

    @property
    def is_tidied(self) -> bool:
        return self.is_from_file if self.tidy is None else self.tidy

    @property
    def missing(self) -> tuple[str, ...]:
        if self.listed_missing is not None:
            return ("", *self.listed_missing, *self.also_missing)
        return ("", "?", *self.also_missing) if self.is_from_file else self.also_missing

    def written(self, texts: pa.Array) -> pa.Array:
        """Give printed cells as the source spells them, after the spec's replacements."""
        if holds(texts, TYPE_MARK):
            unmarked = pc.replace_substring_regex(texts, "\\x00\\w+$", "")
            texts = pc.if_else(pc.starts_with(texts, TYPE_MARK), None, unmarked)
        if not self.replacements:
            return texts
        named = (pc.utf8_trim_whitespace(texts) if self.is_tidied else texts).fill_null("")
        places = pc.index_in(named, pa.array(self.replacements.keys(), TEXT))
        return pc.if_else(places.is_valid(), pa.array(self.replacements.values(), TEXT).take(places), texts)

    def tidied(self, texts: pa.Array) -> pa.Array:
        """Give printed cells as the attacks see them, with null for a missing value."""
        texts = self.written(texts)
        return _without(pc.utf8_trim_whitespace(texts) if self.is_tidied else texts, self.missing)

    def numbers(self, cells: Cells, mark: str | None = None) -> Floats | None:
        """Read cells as numbers, with NaN for a missing value; None if they are not all numbers."""
        if cells.is_numeric and self.is_plain:
            # Arrow's own cast of the decimal 0.3 gives 0.30000000000000004.
            exact = cells.array
            if pa.types.is_decimal(exact.type):
                exact = exact.cast(pa.string()).cast(pa.float64())
            return self._as_floats(exact, ".")
        if cells.array.type == pa.string():
            return self.parse(cells.array, self.mark_for(cells, mark))
        codes, texts = cells.distinct()
        if (numbers := self.parse(texts, self.mark_for(cells, mark))) is None:
            used, codes = np.unique(codes, return_inverse=True)  # a dictionary may list other records' words
            numbers = self.parse(texts.take(used), self.mark_for(cells, mark))
        return None if numbers is None else numbers.take(codes)

    def parse(self, texts: pa.Array, mark: str) -> Floats | None:
        """Read printed cells as numbers, if they all are. Spaces around a number never count."""
        if mark == "." and self.is_plain and (parsed := numerals.parse_plain(texts)) is not None:
            return self._as_floats(parsed, mark)
        texts = _without(pc.utf8_trim_whitespace(self.written(texts)), self.missing)
        if self.is_identifier:
            return _hashes(texts)
        if self.listed_missing is None:
            texts = _without(texts, numerals.NOT_AVAILABLE)
        parsed = numerals.parse(texts, mark)
        return None if parsed is None else self._as_floats(parsed, mark)

    @property
    def is_plain(self) -> bool:
        """Whether a cell that is written as a number is that number."""
        return not self.replacements and not self.is_identifier

    def mark_for(self, cells: Cells, mark: str | None = None) -> str:
        """Choose the decimal mark of some cells. Numbers that we print ourselves have a point."""
        marks = cells.notation.marks
        wanted = mark or self.mark
        return "." if cells.is_numeric else wanted if wanted and wanted in marks else marks[0]

    def _as_floats(self, parsed: pa.Array, mark: str) -> Floats:
        # Adding zero copies the values and turns -0.0 into 0.0, so that equal values have equal bits.
        numbers: Floats = np.add(parsed.to_numpy(zero_copy_only=False), 0.0, dtype=np.float64)
        for token in self.listed_missing or ():
            with contextlib.suppress(ValueError):
                numbers[numbers == float(token.replace(mark, "."))] = math.nan
        return numbers


def _without(texts: pa.Array, tokens: tuple[str, ...]) -> pa.Array:
    return pc.if_else(pc.is_in(texts, pa.array(tokens, TEXT)), None, texts) if tokens else texts


def _hashes(texts: pa.Array) -> Floats:
    """Hash texts to whole numbers that a float64 holds. One file may write 7 where another has 7.0."""
    texts = pc.replace_substring_regex(texts, r"^(\d+)\.0$", r"\1")
    hashes = pd.util.hash_array(texts.fill_null("").to_numpy(zero_copy_only=False), categorize=False)
    return np.where(texts.is_null(), np.nan, hashes >> np.uint64(12))


def alike_spellings(values: Sequence[str]) -> list[list[int]]:
    """Group the places of values that differ only in letter case, spaces or a final dot."""
    groups = defaultdict(list)
    for place, value in enumerate(values):
        groups[(plain(value) or value).casefold()].append(place)
    return [group for group in groups.values() if len(group) > 1]


def may_be_codes(spellings: Sequence[str]) -> bool:
    """Tell whether letter case may carry meaning, as in the genotypes `AA`, `Aa` and `aa` or `AaBb`."""
    forms = {plain(spelling) or spelling for spelling in spellings}
    if len(forms) == 1:
        return False
    word = min(forms).casefold()
    if len(word) <= 2:
        return word not in _SHORT_WORDS
    return word[::2] == word[1::2]


def plain(value: str) -> str:
    """Take away a value's spare spaces and its final dot."""
    return " ".join(unicodedata.normalize("NFKC", value).split()).removesuffix(".")
