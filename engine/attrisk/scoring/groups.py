"""Who is exposed: each value and each group of the training split, beside its own baselines."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from attrisk import limits
from attrisk.arrays import Ints
from attrisk.scoring.baselines import label_rule
from attrisk.scoring.counts import Breakdown, Counts
from attrisk.scoring.evidence import Evidence
from attrisk.scoring.findings import Group, Strongest, Value
from attrisk.scoring.groupings import Grouping, groupings_of
from attrisk.scoring.intervals import Spread, advantage_spread, estimate, mcc_spread, shown_mcc, strongest


@dataclass(frozen=True)
class Exposed:
    """The values and groups that are large enough to show, and what little may be said of the rest."""

    values: tuple[Value, ...]
    groups: tuple[Group, ...]
    small_values: int
    small_groups: dict[str, int]
    small_exposed: bool


def who_is_exposed(evidence: Evidence, full: Counts, attacks: Sequence[str], bar: float) -> Exposed:
    """The values are one family of intervals, the cases another, and all other groups a third.

    One that is too small to show counts as exposed when its lower bound is above `bar`.
    """
    counts = evidence.counts["train"]
    breakdowns = [
        (one, counts.by[one.name]) for one in groupings_of(evidence.layout) if one.name in counts.by
    ]
    compared = sum(int(_is_shown(part.sizes).sum()) for one, part in breakdowns if one.kind != "case")
    groups, small_groups = [], {}
    small: list[dict[str, Spread | None]] = []
    for grouping, breakdown in breakdowns:
        sizes, is_case = breakdown.sizes, grouping.kind == "case"
        right = breakdown.right if is_case else full.by[grouping.name].right
        for index in np.flatnonzero(_is_shown(sizes)).tolist():
            family = len(grouping) if is_case else compared
            groups.append(describe_group(evidence, grouping, breakdown, index, attacks, family, right))
        hidden = np.flatnonzero((sizes > 0) & ~_is_shown(sizes))
        if grouping.kind == "subgroup" and len(hidden):
            small_groups[grouping.columns[0]] = len(hidden)
            small += [{name: mcc_spread(breakdown.confusions[name][at]) for name in attacks} for at in hidden]

    sizes = counts.overall.population[0].sum(axis=0)
    # With two values, each one's advantage is the other's.
    family = len(attacks) * (int(np.count_nonzero(sizes)) if len(sizes) > 2 else 1)
    values, small_values = [], 0
    for index in np.flatnonzero(sizes).tolist():
        spreads = {
            name: advantage_spread(counts.confusion(name), index if len(sizes) > 2 else 0) for name in attacks
        }
        if not _is_shown(sizes[index]):
            small.append(spreads)
            small_values += 1
            continue
        figure = strongest(spreads, family, evidence.unknown, evidence.exact)
        others = _is_shown(counts.n - sizes[index])
        values.append(
            Value(value=evidence.layout.values[index], n=sizes[index], advantage=figure if others else None)
        )

    unseen = [strongest(spreads, len(small) * len(attacks)) for spreads in small]
    exposed = any(one and one.low > bar for one in unseen)
    return Exposed(tuple(values), tuple(groups), small_values, small_groups, exposed)


def describe_group(
    evidence: Evidence,
    grouping: Grouping,
    breakdown: Breakdown,
    index: int,
    attacks: Sequence[str],
    compared: int,
    right: Ints | None,
) -> Group:
    """One group, with intervals that hold together over the attacks and the `compared` groups."""
    population = breakdown.population[index]
    n = int(population.sum())
    family = compared * len(attacks)
    spreads = {name: mcc_spread(breakdown.confusions[name][index]) for name in attacks}
    exposure: Strongest | None = strongest(spreads, family, evidence.unknown, evidence.exact)
    rule = mcc_spread(label_rule(population))
    imputed = breakdown.confusions.get("imputation")
    imputation = None if imputed is None else mcc_spread(imputed[index])
    accuracy = excess = disparity = None
    if exposure is not None and rule is not None and (best := spreads[exposure.attack]) is not None:
        tables = breakdown.confusions[exposure.attack]
        accuracy = np.trace(tables[index]) / n
        excess = (best - max(rule, imputation or rule, key=lambda one: one.value)).estimate(family)
        if (others := shown_mcc(tables[: len(grouping)].sum(axis=0) - tables[index])) is not None:
            disparity = (best - others).estimate(family)
    return Group(
        kind=grouping.kind,
        group_by=grouping.name,
        group=grouping.group(index),
        description=grouping.describe(index),
        n=n,
        exposure=exposure,
        accuracy=accuracy,
        majority=population.sum(axis=0).max() / n,
        imputation=estimate(imputation, compared),
        label_rule=estimate(rule, compared),
        excess=excess,
        disparity=disparity,
        target_accuracy=None if right is None else right[index] / n,
        case_1=shown_case_one(breakdown, index)[0],
        case_1_right=shown_case_one(breakdown, index)[1],
    )


def shown_case_one(breakdown: Breakdown, index: int) -> tuple[int | None, int | None]:
    """How many of a group's records are in Case 1, and how many of those are rightly labelled."""
    if breakdown.case_one is None or breakdown.case_one_right is None:
        return None, None
    if 0 < breakdown.case_one[index] < limits.SMALLEST_GROUP:
        return None, None
    return int(breakdown.case_one[index]), int(breakdown.case_one_right[index])


def _is_shown(sizes: Ints) -> Ints:
    return np.asarray(sizes >= limits.SMALLEST_GROUP)
