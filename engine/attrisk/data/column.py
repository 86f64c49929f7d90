"""A staged column: its one type for the whole run, and the cells that its values came from."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from attrisk.core.arrays import Array, Bools, Floats
from attrisk.core.errors import InputError, did_you_mean, listing

Kind: TypeAlias = Literal["text", "boolean", "integer", "number", "identifier"]

MISSING = -1


@dataclass(frozen=True)
class Originals:
    """A column's cells as its source holds them. Models are fed from these, and not from the tidy values.

    `written` and `own` have an item for each code or each of `numbers`, and a last one for a missing value.
    Both are empty for a column that is stored as numbers, or that has too many distinct ones.
    """

    written: tuple[str | None, ...] = ()
    own: Array | None = None
    """The objects themselves, where they are not just those texts."""
    blank: float | None = np.nan
    """What the source has for a missing value."""
    numbers: Floats | None = None
    """Sorted."""
    dtype: Any = None
    """The type that the training split has in pandas. Text files have none."""
    is_typed: bool = False
    """All its sources have types, and no setting changes a cell. Only other columns are open to readings."""
    is_date: bool = False
    """The spec says that the model takes its texts as timestamps."""
    same_number: tuple[str, ...] = ()
    """Some cells that differ and are one number, such as `250.1` and `250.10`."""
    first_rows: tuple[int, ...] = ()
    """Where each of `written` first occurs. The holdout's rows follow the training split's."""


@dataclass(frozen=True)
class Column:
    """A column's one type for the whole run, across both splits.

    Text and boolean columns are encoded as int32 codes into the sorted `values`, with `MISSING` for no value.
    The others are encoded as float64, with NaN for no value.
    """

    name: str
    kind: Kind
    values: tuple[str, ...] = ()
    has_missing: bool = False
    digest: str = ""
    """Names the column's content in both splits, however it was stored or cut into files."""
    variants: tuple[int, ...] = ()
    """The codes after those of `values` are other spellings. This is the code that each is a spelling of."""
    is_respelt: bool = field(default=False, compare=False)
    """Whether some value's name is the commonest of several that differ in letter case."""
    originals: Originals = field(default_factory=Originals, compare=False, repr=False)
    first_blank: int | None = None
    first_infinite: int | None = None
    training_rows: int = 0
    ends: tuple[float, float] = (np.inf, -np.inf)
    """The lowest and the highest number in the training split."""

    @property
    def is_coded(self) -> bool:
        return self.kind in ("text", "boolean")

    @property
    def codes(self) -> int:
        """How many codes it has besides `MISSING`."""
        return len(self.values) + len(self.variants)

    @property
    def blank(self) -> float:
        """What stands for a missing value."""
        return MISSING if self.is_coded else np.nan

    @property
    def has_training_blanks(self) -> bool:
        return self.first_blank is not None and self.first_blank < self.training_rows

    def without_originals(self) -> "Column":
        """Make a light copy for work that never feeds a model, to be sent to tasks."""
        return replace(self, originals=Originals())

    def tidy(self, encoded: Array) -> Array:
        """Give every spelling of a value that value's own code."""
        if not self.variants:
            return encoded
        return np.array([*range(len(self.values)), *self.variants, MISSING], np.int32)[encoded]

    def present(self, encoded: Array) -> Bools:
        return np.asarray(self.tidy(encoded) != MISSING if self.is_coded else ~np.isnan(encoded))

    def text(self, encoded: float) -> str:
        """Print one value as users read it: an integer reads `1`, and a missing value is empty."""
        if not self.is_coded:
            return "" if np.isnan(encoded) else number_text(float(encoded))
        code = self.variants[int(encoded) - len(self.values)] if encoded >= len(self.values) else int(encoded)
        return "" if code == MISSING else self.values[code]

    def record(self, row: int) -> str:
        """Name a record for a message, by its row among both splits."""
        if row < self.training_rows:
            return f"record {row + 1:,} of the training split"
        return f"record {row - self.training_rows + 1:,} of the holdout"


def number_text(number: float) -> str:
    return str(int(number)) if number.is_integer() and abs(number) < 2**63 else repr(number)


def fold(name: str) -> str:
    """Reduce a name to what is left when letter case, spaces and underscores do not count."""
    return re.sub(r"[\s_\u200b\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


def match(name: str, names: Iterable[str]) -> str | None:
    """Find the one of `names` that `name` means: itself, or else the only one that folds to the same."""
    choices = tuple(names)
    if name in choices:
        return name
    folded = fold(name)
    alike = [choice for choice in choices if fold(choice) == folded]
    if len(alike) > 1:
        raise InputError(f"{name!r} could mean any of the columns {listing(alike)}. Spell it exactly.")
    return alike[0] if alike else None


def find(name: str, names: Iterable[str], where: str) -> str:
    """Find a column that must be there, as `match` does."""
    choices = tuple(names)
    found = match(name, choices)
    if found is None:
        hint = did_you_mean(name, choices) or f" It has {listing(choices)}."
        raise InputError(f"no column {name!r} in {where}.{hint}")
    return found
