"""Judge whether the holdout is like the training split, which measuring memorisation takes for granted."""

from dataclasses import dataclass

import numpy as np

from attrisk import limits
from attrisk.arrays import Array
from attrisk.errors import listing
from attrisk.scoring.finding_inputs import Evidence

_MOST_UNMATCHED = 0.1  # of the training split, whose label and value nobody in the holdout has
_LEVEL = 0.001


_SMALLEST_SHIFT = 0.03
"""The share of records that would have to move. Large tables make far smaller shifts significant."""


@dataclass(frozen=True)
class HoldoutShift:
    """How the holdout differs from the training split."""

    mixes: tuple[str, ...] = ()
    """The label and the sensitive column, if their shares differ. Weighting makes up for that."""
    shifted: tuple[str, ...] = ()
    """The other columns that differ even after weighting."""
    doubts: tuple[str, ...] = ()


def holdout_shift(evidence: Evidence) -> HoldoutShift:
    """Compare the two splits by a chi-square test on each column, and say what may hide memorisation."""
    train, holdout = evidence.counts["train"], evidence.counts.get("holdout")
    if holdout is None or min(train.n, holdout.n) < limits.SMALLEST_GROUP:
        return HoldoutShift(doubts=evidence.overlaps)
    both = np.array([train.strata, holdout.strata])
    mixes = {evidence.sensitive: both.sum(axis=1), evidence.codebook.label: both.sum(axis=2)}
    others = {name: coded.by_split for name, coded in evidence.columns.items() if coded.by_split is not None}
    level = _LEVEL / (len(mixes) + len(others))
    shifted = tuple(name for name, table in others.items() if differs(table, level))
    doubts = list(evidence.overlaps)
    if shifted:
        doubts.append(
            f"The holdout differs from the training split in {listing(shifted)}, "
            "so memorisation may be overstated or understated. Use a random part of the same population."
        )
    if (unmatched := train.strata[holdout.strata == 0].sum() / train.strata.sum()) > _MOST_UNMATCHED:
        doubts.append(
            f"For {unmatched:.0%} of the training records, nobody in the holdout has the same label "
            f"and value of {evidence.sensitive!r}, so their memorisation was not measured. "
            "Use a larger, random holdout."
        )
    return HoldoutShift(
        tuple(name for name, table in mixes.items() if differs(table, level)), shifted, tuple(doubts)
    )


def differs(table: Array, level: float = _LEVEL) -> bool:
    """Tell whether two rows of counts differ significantly, and by enough to matter."""
    sizes = table.sum(axis=1, keepdims=True)
    if not sizes.all():
        return False
    rare = table.sum(axis=0) * (sizes.min() / sizes.sum()) < 5
    table = np.column_stack([table[:, ~rare], table[:, rare].sum(axis=1)])
    table = table[:, table.any(axis=0)]
    if np.abs(np.diff(table / sizes, axis=0)).sum() / 2 < _SMALLEST_SHIFT:
        return False
    from scipy.special import chdtrc

    expected = sizes * (table.sum(axis=0) / sizes.sum())
    return bool(chdtrc(table.shape[1] - 1, ((table - expected) ** 2 / expected).sum()) < level)
