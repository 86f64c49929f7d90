"""Guesses beside the truth: what scoring is given about one shard of records."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from attrisk.arrays import Bools, Ints
from attrisk.attacks.guesses import Guesses


@dataclass(frozen=True)
class Layout:
    """The names behind the codes in `Outcomes`."""

    values: tuple[str, ...]
    positive: int | None
    """The value that precision and recall refer to, when there are two."""
    label: str
    classes: tuple[str, ...]
    groupings: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Each subgroup column's groups."""
    intersections: tuple[tuple[str, str], ...] = ()
    """Pairs of `groupings` to cross. Each becomes a grouping named `a+b`."""


@dataclass(frozen=True)
class Outcomes:
    """Some records of one (model, sensitive column, scenario, split). Each has a label and a true value."""

    rows: Ints
    truth: Ints
    labels: Ints
    guesses: Mapping[str, Guesses]
    apart: Mapping[str, Ints] = field(default_factory=dict)
    """For attacks that learn from their victims, the cross-fitted guess."""
    groups: Mapping[str, Ints] = field(default_factory=dict)
    """Each record's group in each of the layout's groupings."""
    right: Bools | None = None
    """Whether the target predicts the record's label. None where that was not logged."""
    cases: Ints | None = None
    """1, 2 or 3. None when the model does not take the sensitive column."""
    case_one_values: Ints | None = None
    """The only value that predicts the label in Case 1, and -1 in the other cases."""

    def __len__(self) -> int:
        return len(self.rows)
