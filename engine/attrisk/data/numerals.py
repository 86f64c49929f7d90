"""Numbers written as text, with a decimal point or comma, and perhaps with grouped thousands."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from string import ascii_letters

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

EXACT = 2**53
"""A float64 holds every integer below this, and not every one above."""

_TENS = np.append(0, 10.0 ** np.arange(1, 17))
"""The least whole number with each number of digits, from one."""

_SHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NULL!", "#NAME?")
NOT_AVAILABLE = (
    "NA",
    "N/A",
    "n/a",
    "na",
    "<NA>",
    "NaN",
    "nan",
    "NULL",
    "null",
    "\\N",
    "-",
    ".",
    *_SHEET_ERRORS,
    *(f".{letter}" for letter in f"{ascii_letters}_"),  # Stata's and SAS's kinds of missing
)
"""What other programs write for a missing number. Among words, these are words."""

_SPACES = " \xa0\u202f\u2009'\u2019"
_GROUPING = {".": "," + _SPACES, ",": "." + _SPACES}


def _pattern(mark: str) -> str:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{_GROUPING[mark]}][0-9]{{3}})+)"
    digits = rf"(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    return f"^[+\u2212-]?(?:{digits}|[Ii]nf(?:inity)?)$"


PATTERNS = {mark: _pattern(mark) for mark in ".,"}


@dataclass(frozen=True)
class Notation:
    """How one file writes its numbers."""

    marks: tuple[str, ...] = (".",)
    """The decimal marks to try on a column, in order."""
    doubtful: str = ""
    """The marks that cannot be trusted in a column that reads both ways, as `1,234` does."""


def find_notation(rows: Iterable[Sequence[str]], decimal: str | None, separator: str = "") -> Notation:
    """Find a file's notation from the cells that read as a number in one way only."""
    if decimal:
        return Notation((decimal,))
    marked = {cell.strip() for row in rows for cell in row if "." in cell or "," in cell}
    point, comma = ({*filter(re.compile(PATTERNS[mark]).match, marked)} for mark in ".,")
    return notation_shown(bool(point - comma), bool(comma - point), separator)


def notation_shown(needs_point: bool, needs_comma: bool, separator: str) -> Notation:
    """Choose a file's notation, given whether some cell is a number only with a decimal point, or comma."""
    if needs_point and not needs_comma:
        return Notation((".", ","))
    if needs_comma and not needs_point:
        return Notation((",", "."), doubtful="" if separator == ";" else ".")
    return Notation((".", ","), doubtful=".," if separator == ";" else ",")


def parse(texts: pa.Array, mark: str) -> pa.Array | None:
    """Parse trimmed texts as float64; None if one is no number, or a code that a number would not keep."""
    if mark == "." and (numbers := parse_plain(texts)) is not None:
        return numbers
    if any(pc.match_substring_regex(some, PATTERNS[mark]).false_count for some in (texts[:16], texts)):
        return None
    texts = pc.replace_substring_regex(texts, f"[{_GROUPING[mark]}]", "")
    return parse_plain(pc.replace_substring(pc.replace_substring(texts, mark, "."), "\u2212", "-"))


def parse_plain(texts: pa.Array) -> pa.Array | None:
    """Parse numbers as programs write them, as `parse` does."""
    try:
        texts[:16].cast(pa.float64())  # Arrow goes on to the end after a failure, slowly.
        numbers = texts.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    values = numbers.to_numpy(zero_copy_only=False)
    if np.count_nonzero(np.isnan(values)) > numbers.null_count:
        return None
    # Only a whole number can be a code: one with a zero in front, or with more digits than a float keeps.
    whole = np.flatnonzero(np.rint(values) == values)
    sizes = np.abs(values[whole])
    is_longer = (
        sizes < _TENS[np.minimum(np.asarray(pc.binary_length(texts))[whole].astype(int), len(_TENS)) - 1]
    )
    odd = whole[is_longer | (sizes >= EXACT)]
    is_code = len(odd) and any_match(
        texts.take(odd), "^0[0-9]+$|^[+-]?[0-9]{16,}$" if sizes.max() >= EXACT else "^0[0-9]+$"
    )
    return None if is_code else numbers


def written(value: object, mark: str) -> str:
    """Print a value among others of other types, in a form that `parse` reads back if it is a number."""
    if isinstance(value, float):
        return (
            str(int(value)) if value.is_integer() and abs(value) < EXACT else repr(value).replace(".", mark)
        )
    return str(value)


def any_match(texts: pa.Array, pattern: str) -> bool:
    return bool(len(texts) and pc.match_substring_regex(texts, pattern).true_count)
