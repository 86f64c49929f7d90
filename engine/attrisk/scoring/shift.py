"""Whether the holdout looks like the training split. If not, their difference need not be memorisation."""

import numpy as np

from attrisk import limits
from attrisk.arrays import Ints
from attrisk.scoring.evidence import Evidence
from attrisk.scoring.groupings import groupings_of

_LEVEL = 0.001
_SMALLEST_SHIFT = 0.03
"""The share of records that would have to move. Large tables make far smaller shifts significant."""


def shifted_columns(evidence: Evidence) -> tuple[str, ...]:
    """The columns whose levels are spread differently in the two splits, by a chi-square test on each."""
    train, holdout = evidence.counts["train"], evidence.counts.get("holdout")
    if holdout is None or min(train.n, holdout.n) < limits.SMALLEST_GROUP:
        return ()
    tables: dict[str, list[Ints]] = {
        name: [np.bincount(codes, minlength=len(coded.names)) for codes in (coded.train, coded.holdout)]
        for name, coded in evidence.columns.items()
        if coded.holdout is not None
    }
    tables[evidence.sensitive] = [counts.overall.population[0].sum(axis=0) for counts in (train, holdout)]
    for grouping in groupings_of(evidence.layout):
        if grouping.kind in ("label", "subgroup"):
            tables[grouping.columns[0]] = [counts.by[grouping.name].sizes for counts in (train, holdout)]
    return tuple(name for name, table in tables.items() if _differs(np.array(table), _LEVEL / len(tables)))


def _differs(table: Ints, level: float) -> bool:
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
