"""Find a table's value among a model's own, which may be spelt, padded or typed otherwise."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from attrisk.data.spellings import plain


def is_blank(value: Any) -> bool:
    return value is None or value is pd.NA or (isinstance(value, float | np.floating) and math.isnan(value))


def as_number(value: Any) -> float | None:
    """A finite number, a truth value, or text that spells one of those."""
    text = str(value).strip().casefold()
    if text in ("true", "false"):
        return float(text == "true")
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None


def text_of(value: Any) -> str:
    """A model's value as a table would spell it."""
    is_whole = isinstance(value, float) and value.is_integer()
    return str(int(value)) if is_whole else str(value).strip()


def folded(value: Any) -> Hashable:
    """What all spellings of a value share."""
    number = as_number(value)
    return plain(str(value)).casefold() if number is None else number


class Vocabulary:
    """A model's categories or classes. The closest spelling wins: exact, then trimmed, then folded."""

    def __init__(self, values: Sequence[Any]) -> None:
        present = [(place, value) for place, value in enumerate(values) if not is_blank(value)][::-1]
        self._exact = {str(value): place for place, value in present}
        self._trimmed = {str(value).strip(): place for place, value in present}
        self._folded = {folded(value): place for place, value in present}

    def find(self, value: Any) -> int | None:
        """The value's place, if it has one."""
        text = str(value)
        if text in self._exact:
            return self._exact[text]
        return self._trimmed.get(text.strip(), self._folded.get(folded(value)))
