"""Gives a column its one type for the whole run, and stores it as numbers or codes."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from attrisk.arrays import Array
from attrisk.data import numerals, spellings
from attrisk.data.cells import Cells, is_numeric, value_type
from attrisk.data.scratch import DiskArray, Scratch, allocate
from attrisk.data.table import BLOCK_ROWS, MISSING, Column, Kind
from attrisk.data.texts import distinct_texts
from attrisk.errors import InputError

_ADORNED = r"^[-+(]?\p{Sc}? ?[-+]?[0-9][0-9., ]*[\p{Sc}%)-]?$"
_TRUTHS = ("False", "True")


@dataclass(frozen=True)
class Stored:
    column: Column
    held: Array | DiskArray
    """The training split, then the holdout. Codes are as narrow as their number allows."""


@dataclass(frozen=True)
class Encoder:
    """Encodes one column at a time, so that memory holds one column's distinct values and no more."""

    sizes: tuple[int, ...]
    """Each split's number of records."""
    store: Scratch | None
    drafts: Scratch | None
    notes: list[str] = field(default_factory=list)

    def encode(self, column: Sequence[Cells], *, as_text: bool, is_needed: bool) -> Stored:
        if not as_text and _may_be_numbers(column):
            held = allocate(self.store, sum(self.sizes), np.float64)
            if all(self._fill(held, cells, is_needed=is_needed) for cells in column):
                return self._numbers(column[0].name, held)
        return self._codes(column, as_text=as_text, is_needed=is_needed)

    def _blocks(self) -> Iterator[slice]:
        return (slice(start, start + BLOCK_ROWS) for start in range(0, sum(self.sizes), BLOCK_ROWS))

    def _digest(self, kind: Kind, values: Sequence[str] = ()) -> "hashlib._Hash":
        return hashlib.sha256(json.dumps([kind, values, self.sizes]).encode())

    def _fill(self, held: Array | DiskArray, cells: Cells, *, is_needed: bool) -> bool:
        """Stores one part's cells as numbers, if they all are."""
        for mark in cells.part.notation.marks:
            for rows, chunk in cells.chunks():
                if (numbers := cells.numbers(chunk, mark)) is None:
                    break
                held[rows] = numbers
            else:
                if is_needed:
                    _refuse_two_readings(cells, mark)
                return True
        return False

    def _numbers(self, name: str, held: Array | DiskArray) -> Stored:
        digest = self._digest("number")
        is_whole, has_missing = True, False
        for rows in self._blocks():
            numbers = present = held[rows]
            if (absent := np.isnan(numbers)).any():
                has_missing = True
                numbers, present = np.where(absent, np.nan, numbers), numbers[~absent]  # NaNs differ in bits
            if is_whole and len(present):
                is_whole = bool((np.rint(present) == present).all() and abs(present).max() < numerals.EXACT)
            digest.update(numbers.data)
        kind: Kind = "integer" if is_whole else "number"
        return Stored(Column(name, kind, (), has_missing, digest.hexdigest()), held)

    def _codes(self, column: Sequence[Cells], *, as_text: bool, is_needed: bool) -> Stored:
        name = column[0].name
        draft = allocate(self.drafts, sum(self.sizes), np.int32)
        texts = distinct_texts(column, draft, is_needed=is_needed)
        found = texts.clean
        kind: Kind = "text"
        if not as_text and _is_boolean(column, found):
            kind, found = "boolean", [text.strip().capitalize() for text in found]
        elif any(cells.is_tidied for cells in column):
            found = self._merged(column[0], found, draft, is_needed=is_needed)
        values = _TRUTHS if kind == "boolean" else tuple(sorted(set(found)))
        code_of = {value: code for code, value in enumerate(values)}
        lookup = np.array([*map(code_of.__getitem__, found), MISSING], np.min_scalar_type(-len(values) - 1))
        held = allocate(self.store, sum(self.sizes), lookup.dtype)
        digest = self._digest(kind, values)
        has_missing = False
        for rows in self._blocks():
            held[rows] = codes = lookup.take(draft[rows])
            has_missing = has_missing or bool(codes.min() == MISSING)
            digest.update(codes.data)
        if not as_text and not any(cells.is_typed for cells in column):
            self._note_stray_text(name, found, draft)
        written = texts.written_for(values) if kind == "text" else ()
        return Stored(
            Column(name, kind, values, has_missing, digest.hexdigest(), written, texts.missing), held
        )

    def _merged(
        self, cells: Cells, found: list[str], draft: Array | DiskArray, *, is_needed: bool
    ) -> list[str]:
        """Each text in the spelling that is commonest in the training split."""
        groups = spellings.alike(found)
        if not groups:
            return found
        doubts = (spellings.may_be_codes([found[place] for place in group]) for group in groups)
        if cells.options.tidy is None and any(doubts):
            doubt = (
                f"The column {cells.name!r} has short values that differ only in letter case. "
                "Set data.tidy to true to merge them, or to false to keep them apart."
            )
            if is_needed:
                raise InputError(doubt)
            self.notes.append(doubt)
            return found
        counts = np.zeros(len(found) + 1, np.int64)
        for rows in self._blocks():
            in_training = draft[rows][: max(0, self.sizes[0] - rows.start)]
            counts += np.bincount(in_training + 1, minlength=len(counts))
        merged = list(found)
        for group in groups:
            usual = min(group, key=lambda place: (-counts[place + 1], found[place]))
            for place in group:
                merged[place] = found[usual]
        self.notes.append(
            f"The column {cells.name!r} has values that differ only in letter case, spaces or a final dot. "
            f"Its {len(found):,} spellings were read as {len(set(merged)):,} values (data.tidy)."
        )
        return merged

    def _note_stray_text(self, name: str, found: Sequence[str], draft: Array | DiskArray) -> None:
        """Says so when a few words, or signs such as `$` and `%`, keep a column from being numbers."""
        texts = pa.array(found, pa.large_string())
        is_number = pc.match_substring_regex(texts, "|".join(numerals.PATTERNS.values()))
        words = pc.match_substring_regex(texts, _ADORNED).false_count
        if not is_number.false_count or 4 * words >= len(found):
            return
        is_stray = ~is_number.to_numpy(zero_copy_only=False)
        for rows in self._blocks():
            if len(places := np.flatnonzero(np.append(is_stray, False)[draft[rows]])):
                split, row = "training split", rows.start + int(places[0])
                if row >= self.sizes[0]:
                    split, row = "holdout", row - self.sizes[0]
                self.notes.append(
                    f"The column {name!r} is read as text: record {row + 1:,} of the {split} is no "
                    "plain number. If it should be numbers, see data.missing and data.replace."
                )
                return


def _declared_types(column: Sequence[Cells]) -> list[pa.DataType]:
    """The column's type in each part that gives it one, unless it holds nothing there."""
    filled = (
        next((run for run in cells.spool if run.null_count < len(run)), None)
        for cells in column
        if cells.is_typed
    )
    return [value_type(run) for run in filled if run is not None]


def _may_be_numbers(column: Sequence[Cells]) -> bool:
    """Text that was stored as text stays text, unless another part has numbers in the same column."""
    kinds = _declared_types(column)
    return not kinds or any(is_numeric(kind) or pa.types.is_decimal(kind) for kind in kinds)


def _is_boolean(column: Sequence[Cells], found: Sequence[str]) -> bool:
    kinds = _declared_types(column)
    if kinds and not any(map(pa.types.is_boolean, kinds)):
        return False
    return all(text.strip().capitalize() in _TRUTHS for text in found)


def _refuse_two_readings(cells: Cells, mark: str) -> None:
    doubtful = cells.part.notation.doubtful
    is_marked = False
    for _, chunk in cells.chunks() if doubtful else ():
        if not is_numeric(chunk.type) and numerals.any_match(chunk, f"[0-9][{doubtful}][0-9]"):
            if cells.numbers(chunk, "," if mark == "." else ".") is None:
                return
            is_marked = True
    if is_marked:
        raise InputError(
            f"{cells.part.name}, column {cells.name!r}: numbers written like 1{doubtful[0]}234 could have "
            "decimals or thousands. Set data.decimal to '.' or ','."
        )
