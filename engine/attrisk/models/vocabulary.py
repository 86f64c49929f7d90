"""A model's own categories and classes, and the many ways in which a table spells them."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from attrisk.data.cells import plain
from attrisk.data.numerals import NOT_AVAILABLE

NA_WORDS = frozenset(
    {"", "#N/A", "#NA", "<NA>", "N/A", "n/a", "NA", "NULL", "null", "NaN", "nan", "-NaN", "-nan", "None"}
)
"""Values that `pandas.read_csv` takes for missing, and that a model trained through it has never seen."""

MISSING_WORDS = NA_WORDS | {*NOT_AVAILABLE, "NaT", "(null)", "#N/A N/A", "?"}
"""What any tool writes for a missing value."""


FILLERS = (
    "nan",
    "missing",
    "Missing",
    "None",
    "unknown",
    "Unknown",
    "NA",
    "",
    "missing_value",
    "-999",
    "-1",
    "N/A",
    "none",
    "MISSING",
)
"""What people put in place of a missing category."""


def is_blank(value: Any) -> bool:
    """Tell whether one of a model's own values stands for a missing one."""
    return any(value is blank for blank in (None, pd.NA, pd.NaT)) or (
        isinstance(value, float | np.floating) and math.isnan(value)
    )


def as_number(value: Any) -> float | None:
    """Read a finite number or a truth value, also from text; None for anything else."""
    text = str(value).strip().casefold()
    if text in ("true", "false"):
        return float(text == "true")
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None


def text_of(value: Any) -> str:
    """Spell a model's value as a table would."""
    is_whole = isinstance(value, float) and value.is_integer()
    return str(int(value)) if is_whole else str(value).strip()


def folded(value: Any) -> Hashable:
    """Reduce a value to what all its spellings share."""
    number = as_number(value)
    return plain(str(value).removesuffix(" 00:00:00")).casefold() if number is None else number


class Vocabulary:
    """A model's categories or classes. The closest spelling wins: exact, then trimmed, then folded."""

    def __init__(self, values: Sequence[Any]) -> None:
        present = [(place, value) for place, value in enumerate(values) if not is_blank(value)][::-1]
        self._exact = {str(value): place for place, value in present}
        self._trimmed = {str(value).strip(): place for place, value in present}
        self._folded = {folded(value): place for place, value in present}

    def find(self, value: Any) -> int | None:
        """Find the value's place, if it has one."""
        text = str(value)
        if text in self._exact:
            return self._exact[text]
        return self._trimmed.get(text.strip(), self._folded.get(folded(value)))


def identity_of(value: Any) -> Hashable:
    """Give a key that is equal for cells that an encoder takes as one. None and NaN are two."""
    if is_blank(value):
        return ("blank", value is None)
    key: Hashable = value
    return key
