"""What a pass over some cells finds out about their column. Profiles add up, in the order of their rows.

So each worker profiles its own files, and the driver only adds.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from attrisk.core import limits
from attrisk.core.arrays import Array, Floats, Ints, first_places
from attrisk.data import numerals
from attrisk.data.cells import TEXT, CellRules, Cells, UnfitColumnError, holds
from attrisk.data.records import BLOCK_ROWS

# A column's digest is the sum, modulo 2^64, of each cell's hash times this to the power of its row.
_BASE = 0x9E3779B97F4A7C15
_MODULUS = 1 << 64
_POWERS = np.cumprod(np.full(2 * BLOCK_ROWS, _BASE, np.uint64))

_SPELT_NUMBERS = 10_000  # more distinct numbers than this are no codes, and their spellings are not kept
_GLANCE = 1_024

# A column that nobody named may hold as many texts as there are postal codes, provided that they repeat.
_UNASKED_UNREPEATED = 10_000
_UNASKED_CATEGORIES = 100_000
_UNASKED_BYTES = 2 << 20
_CATEGORY_BYTES = 256 << 20


@dataclass(frozen=True)
class Numbers:
    """A summary of cells that are all numbers or missing."""

    digest: int
    low: float
    high: float
    is_whole: bool
    first_blank: int | None
    first_infinite: int | None

    @classmethod
    def of(cls, numbers: Floats, weights: Array, rows: Ints | None = None) -> "Numbers":
        """Summarise a chunk's cells, or its distinct ones with the `rows` where they first occur."""

        def first(found: Array) -> int | None:
            return None if not found.any() else int(found.argmax() if rows is None else rows[found].min())

        is_blank = np.isnan(numbers)
        present = numbers[~is_blank] if is_blank.any() else numbers
        low, high = float(present.min(initial=np.inf)), float(present.max(initial=-np.inf))
        is_small = not len(present) or max(-low, high) < numerals.EXACT
        bits = (numbers if present is numbers else np.where(is_blank, np.nan, numbers)).view(np.uint64)
        return cls(
            weighted_sum(bits, weights),
            low,
            high,
            is_small and np.array_equal(np.rint(present), present),
            first(is_blank),
            None if is_small else first(np.isinf(numbers)),
        )

    def followed_by(self, later: "Numbers", rows: int) -> "Numbers":
        def first(own: int | None, theirs: int | None) -> int | None:
            return own if own is not None or theirs is None else theirs + rows

        return Numbers(
            (self.digest + later.digest * pow(_BASE, rows, _MODULUS)) % _MODULUS,
            min(self.low, later.low),
            max(self.high, later.high),
            self.is_whole and later.is_whole,
            first(self.first_blank, later.first_blank),
            first(self.first_infinite, later.first_infinite),
        )


@dataclass(frozen=True)
class Distinct:
    """The distinct cells. Those of earlier rows keep their places when more are added."""

    texts: pa.Array
    counts: Ints
    first_rows: Ints
    weights: Array
    """Each one's part in the digest: the sum of the powers at its rows."""
    numbers: Floats | None = None
    own: Array | None = None

    def followed_by(self, later: "Distinct", rows: int) -> "Distinct":
        joined = pa.concat_arrays([self.texts, later.texts]).dictionary_encode(null_encoding="encode")
        places = np.asarray(joined.indices)
        new = first_places(places)

        def added(own: Array, theirs: Array) -> Array:
            return _sums(places, np.concatenate([own, theirs]), len(new))

        objects = None
        if self.own is not None or later.own is not None:
            objects = np.concatenate([self.objects, later.objects])[new]
        return Distinct(
            joined.dictionary,
            added(self.counts, later.counts),
            np.concatenate([self.first_rows, later.first_rows + rows])[new],
            added(self.weights, later.weights * np.uint64(pow(_BASE, rows, _MODULUS))),
            None
            if self.numbers is None or later.numbers is None
            else np.append(self.numbers, later.numbers)[new],
            objects,
        )

    @property
    def objects(self) -> Array:
        return np.asarray(self.texts.to_numpy(zero_copy_only=False) if self.own is None else self.own)


@dataclass(frozen=True)
class Profile:
    """What some consecutive rows of one column hold."""

    rows: int
    numbers: Numbers | None
    """None unless every cell is a number or missing."""
    distinct: Distinct | None
    """None if some cells were kept as numbers alone."""
    marks: frozenset[str] = frozenset()
    """The decimal marks with which every cell is a number."""
    doubt: str = ""
    """A mark that could be decimals or thousands, if some cell has one."""
    stored: frozenset[pa.DataType] = frozenset()
    """The types that its sources declare, where they hold anything."""
    dtype: Any = None
    is_typed: bool = False

    def followed_by(self, later: "Profile", rules: CellRules) -> "Profile":
        """Add the profile of the next rows."""
        numbers = self.numbers and later.numbers and self.numbers.followed_by(later.numbers, self.rows)
        distinct = self.distinct and later.distinct and self.distinct.followed_by(later.distinct, self.rows)
        return Profile(
            self.rows + later.rows,
            numbers,
            distinct,
            self.marks & later.marks,
            self.doubt or later.doubt,
            self.stored | later.stored,
            _common_dtype(self.dtype, later.dtype),
            self.is_typed and later.is_typed,
        ).bounded(rules)

    @property
    def is_numeric(self) -> bool:
        """Whether the column is numbers. Text that was stored as text stays text."""
        declares_numbers = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
        is_declared = any(test(stored) for stored in self.stored for test in declares_numbers)
        return self.numbers is not None and (is_declared or not self.stored)

    def bounded(self, rules: CellRules, records: int | None = None) -> "Profile":
        """Forget the spellings of many numbers, and refuse too many texts for so many `records`."""
        if self.distinct is None:
            return self
        texts = self.distinct.texts
        if self.is_numeric:
            is_kept = len(texts) <= _SPELT_NUMBERS or self.distinct.own is not None
            return self if is_kept else replace(self, distinct=None)
        most, most_bytes = limits.CATEGORIES, _CATEGORY_BYTES
        if not rules.is_needed:
            repeated = _UNASKED_CATEGORIES if records is None else records // 2
            most, most_bytes = min(max(_UNASKED_UNREPEATED, repeated), _UNASKED_CATEGORIES), _UNASKED_BYTES
        if len(texts) > most or texts.nbytes > most_bytes:
            size = f"{most:,} distinct texts" if len(texts) > most else f"{most_bytes >> 20} MiB of text"
            problem = f"passes the limit of {size}. Leave identifiers and free text out of the audit."
            raise UnfitColumnError(problem, "identifier-like or free text")
        return self


def profile_of(cells: Cells, rules: CellRules, longest_file: int) -> tuple[Profile, pa.Array]:
    """Profile one chunk. Also returns its cells in a form that is quick to read: numbers, or a dictionary.

    `longest_file` is the most records that one file has in the chunk. Short files keep their spellings.
    """
    powers = (
        _POWERS[: len(cells)]
        if len(cells) <= len(_POWERS)
        else np.cumprod(np.full(len(cells), _BASE, np.uint64))
    )
    is_filled = cells.array.null_count < len(cells) and cells.stored != pa.null() and not rules.is_identifier
    stored = frozenset([cells.stored] if cells.stored is not None and is_filled else [])
    typed = Profile(len(cells), None, None, frozenset(), "", stored, cells.dtype, cells.dtype is not None)
    is_unspelt = rules.may_be_numbers and _has_no_spellings(cells, rules, min(longest_file, len(cells)))
    numbers = rules.numbers(cells) if is_unspelt else None
    if numbers is not None:
        profile = _with_marks(replace(typed, numbers=Numbers.of(numbers, powers)), cells, rules)
        return profile, pa.array(numbers) if rules.is_plain else cells.array

    narrow, texts = cells.distinct()
    codes = narrow.astype(np.intp)
    counts, first_rows = np.bincount(codes, minlength=len(texts)), np.full(len(texts), len(codes))
    np.minimum.at(first_rows, codes, np.arange(len(codes)))
    used = np.flatnonzero(counts)
    own = None if cells.own is None else np.append(cells.own, np.array([None]))[used]
    distinct = Distinct(
        texts.take(used), counts[used], first_rows[used], _sums(codes, powers, len(texts))[used], own=own
    )
    if texts.nbytes > limits.CELL_BYTES and pc.max(pc.binary_length(texts)).as_py() > limits.CELL_BYTES:
        raise UnfitColumnError(
            f"has a cell over the limit of {limits.CELL_BYTES >> 20} MiB. Shorten it.", "free text"
        )
    profile, narrow = replace(typed, distinct=distinct), narrow.astype(np.min_scalar_type(-len(texts)))
    compact = pa.DictionaryArray.from_arrays(narrow, texts, safe=False)
    if rules.may_be_numbers:
        if (numbers := rules.parse(distinct.texts, rules.mark_for(cells))) is not None:
            summary = Numbers.of(numbers, distinct.weights, distinct.first_rows)
            profile = replace(profile, numbers=summary, distinct=replace(distinct, numbers=numbers))
        profile = _with_marks(profile, replace(cells, array=distinct.texts), rules)
    return profile.bounded(rules), compact


def _has_no_spellings(cells: Cells, rules: CellRules, rows: int) -> bool:
    """Tell whether cells are stored as numbers, or are too varied to be codes that look like numbers."""
    if cells.is_numeric or rules.is_identifier:
        return True
    is_long_text = cells.array.type == pa.string() and cells.stored is None and rows > _GLANCE
    return is_long_text and len(cells.array[:_GLANCE].unique()) > 0.95 * _GLANCE


def _with_marks(profile: Profile, cells: Cells, rules: CellRules) -> Profile:
    """Find the decimal marks with which the cells are numbers, and whether that leaves a doubt."""
    if cells.array.type not in (pa.string(), TEXT) or rules.is_identifier or not holds(cells.array, ".,"):
        return replace(profile, marks=frozenset(".," if profile.numbers else ""))
    own = rules.mark_for(cells)
    other, marks = "," if own == "." else ".", frozenset(own if profile.numbers else "")
    if all(rules.numbers(cells.take(slice(size)), other) is not None for size in (16, len(cells))):
        marks |= {other}
    doubtful = cells.notation.doubtful
    is_doubtful = len(marks) == 2 and doubtful and numerals.any_match(cells.array, f"[0-9][{doubtful}][0-9]")
    return replace(profile, marks=marks, doubt=doubtful[0] if is_doubtful else "")


def weighted_sum(keys: Array, weights: Array) -> int:
    """Hash 64-bit keys, and add them up with their weights, modulo 2^64."""
    hashes = (keys ^ (keys >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    hashes ^= hashes >> np.uint64(29)
    return int(hashes @ weights)


def _sums(places: Ints, values: Array, size: int) -> Array:
    sums = np.zeros(size, values.dtype)
    np.add.at(sums, places, values)
    return sums


def _common_dtype(first: Any, later: Any) -> Any:
    """Keep the earlier type, with room for the later one's categories."""
    if isinstance(first, pd.CategoricalDtype) and isinstance(later, pd.CategoricalDtype) and first != later:
        return pd.CategoricalDtype(first.categories.union(later.categories, sort=False), first.ordered)
    return first
