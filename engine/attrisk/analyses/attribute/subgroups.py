"""Measure who is exposed: each value, each named subgroup, and slices that a search finds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from attrisk.analyses.attribute.attacks import WITHOUT_MODEL
from attrisk.analyses.attribute.counts import Breakdown, Counts, Cut, Grouping, Measurements, groupings_of
from attrisk.analyses.intervals import (
    ConfidenceInterval,
    advantage_interval,
    estimate,
    mcc_interval,
    shown_mcc,
    strongest,
)
from attrisk.core import limits, seeds
from attrisk.core.arrays import Bools, Floats, Ints
from attrisk.core.metrics import label_rule, mcc
from attrisk.formats.summary import Group, Strongest, Value

_BEAM = 8
_MOST_CONFIRMED = 5
_FEWEST_RECORDS = 30
_MOST_OVERLAP = 0.5
_CAUTION = 3.0
"""How many standard errors a slice's MCC is marked down by, so that small ones do not win by luck."""
Intervals: TypeAlias = Mapping[str, ConfidenceInterval | None]
"""One group's or value's figure under each attack."""


def exposed_groups(
    measured: Measurements, full: Counts, attacks: Sequence[str]
) -> tuple[list[Group], dict[str, list[Intervals]]]:
    """Measure each group of the training split. Those too small to show are given apart, by column.

    The cases are one family of intervals, and all other groups another.
    """
    counts = measured.counts["train"]
    breakdowns = [
        (one, counts.by[one.name]) for one in groupings_of(measured.codebook) if one.name in counts.by
    ]
    compared = sum(int(_is_shown(part.sizes).sum()) for one, part in breakdowns if one.kind != "case")
    groups = []
    small: dict[str, list[Intervals]] = {}
    for grouping, breakdown in breakdowns:
        sizes, is_case = breakdown.sizes, grouping.kind == "case"
        answered = breakdown if is_case else full.by[grouping.name]
        for index in np.flatnonzero(_is_shown(sizes)).tolist():
            family = len(grouping) if is_case else compared
            groups.append(describe_group(measured, grouping, breakdown, index, attacks, family, answered))
        hidden = np.flatnonzero((sizes > 0) & ~_is_shown(sizes))
        if grouping.kind == "subgroup" and len(hidden):
            small[grouping.columns[0]] = [
                {name: mcc_interval(breakdown.confusions[name][at]) for name in attacks} for at in hidden
            ]
    return groups, small


def exposed_values(measured: Measurements, attacks: Sequence[str]) -> tuple[list[Value], list[Intervals]]:
    """Measure each sensitive value, as one family of intervals. Those too small to show are given apart."""
    counts = measured.counts["train"]
    sizes = counts.overall.population[0].sum(axis=0)
    # With two values, each one's advantage is the other's.
    family = len(attacks) * (int(np.count_nonzero(sizes)) if len(sizes) > 2 else 1)
    values = []
    small: list[Intervals] = []
    for index in np.flatnonzero(sizes).tolist():
        intervals = {
            name: advantage_interval(counts.confusion(name), index if len(sizes) > 2 else 0)
            for name in attacks
        }
        if not _is_shown(sizes[index]):
            small.append(intervals)
            continue
        figure = strongest(intervals, family, measured.unknown, measured.exact)
        others = _is_shown(counts.n - sizes[index])
        values.append(
            Value(
                value=measured.codebook.values[index],
                n=int(sizes[index]),
                advantage=figure if others else None,
            )
        )
    return values, small


def any_exposed(small: Sequence[Intervals], bar: float) -> bool:
    """Tell whether a value or group that is too small to show has a lower bound above `bar`."""
    figures = (strongest(intervals, len(small) * len(intervals)) for intervals in small)
    return any(one and one.low > bar for one in figures)


def describe_group(
    measured: Measurements,
    grouping: Grouping,
    breakdown: Breakdown,
    index: int,
    attacks: Sequence[str],
    compared: int,
    answered: Breakdown,
) -> Group:
    """Score one group, with intervals that hold together over the attacks and the `compared` groups.

    `answered` has the same groups, with the model's answers on the real records.
    """
    population = breakdown.population[index]
    n = population.sum()
    family = compared * len(attacks)
    intervals = {name: mcc_interval(breakdown.confusions[name][index]) for name in attacks}
    exposure: Strongest | None = strongest(intervals, family, measured.unknown, measured.exact)
    rule = mcc_interval(label_rule(population))
    imputed = breakdown.confusions.get(WITHOUT_MODEL)
    imputation = None if imputed is None else mcc_interval(imputed[index])
    accuracy = excess = disparity = None
    if exposure is not None and rule is not None and (best := intervals[exposure.attack]) is not None:
        tables = breakdown.confusions[exposure.attack]
        accuracy = np.trace(tables[index]) / tables[index].sum()
        excess = (best - max(rule, imputation or rule, key=lambda one: one.value)).estimate(family)
        if (others := shown_mcc(tables[: len(grouping)].sum(axis=0) - tables[index])) is not None:
            disparity = (best - others).estimate(family)
    return Group(
        kind=grouping.kind,
        group_by=grouping.name,
        group=grouping.group(index),
        description=grouping.describe(index),
        n=int(n),
        exposure=exposure,
        accuracy=accuracy,
        majority=population.sum(axis=0).max() / n,
        imputation=estimate(imputation, compared),
        label_rule=estimate(rule, compared),
        excess=excess,
        disparity=disparity,
        target_accuracy=None if answered.right is None else answered.accuracy[index],
        target_error=answered.error(index),
        case_1=shown_case_one(breakdown, index)[0],
        case_1_right=shown_case_one(breakdown, index)[1],
    )


def shown_case_one(breakdown: Breakdown, index: int) -> tuple[int | None, int | None]:
    """Count how many of a group's records are in Case 1, and how many of those are rightly labelled."""
    if breakdown.case_one is None or breakdown.case_one_right is None:
        return None, None
    if 0 < breakdown.case_one[index] < limits.SMALLEST_GROUP:
        return None, None
    return int(breakdown.case_one[index]), int(breakdown.case_one_right[index])


def _is_shown(sizes: Floats) -> Bools:
    return np.asarray(sizes >= limits.SMALLEST_GROUP)


@dataclass(frozen=True)
class _Slice:
    conditions: tuple[tuple[str, int], ...]
    """Columns, each with its level."""
    merit: float

    def holds(self, columns: Mapping[str, Ints]) -> Bools:
        return np.asarray(np.logical_and.reduce([columns[name] == level for name, level in self.conditions]))


def exposed_slices(measured: Measurements, attacks: Sequence[str], margin: float, seed: int) -> list[Group]:
    """Find slices of one or two conditions that are exposed on records which had no part in choosing them."""
    sample = measured.sample
    if sample is None or not attacks:
        return []
    values = len(measured.codebook.values)
    cuts: dict[str, Cut] = {}
    for cut in measured.cuts:
        cuts.setdefault(cut.column, cut)
    columns = {name: cut.codes[0] for name, cut in cuts.items() if name != measured.sensitive}
    searching = seeds.uniform(seed, "slices", sample.rows if sample.people is None else sample.people) < 0.5
    half = np.flatnonzero(searching)
    truth = sample.truth[half].astype(np.intp) * values
    cells = [truth + sample.guesses[attack].values[half] for attack in attacks]
    found = _search({name: codes[half] for name, codes in columns.items()}, cells, values, margin)

    confirmed = []
    for one in found:
        names = tuple(name for name, _ in one.conditions)
        levels = tuple(cuts[name].levels[level] for name, level in one.conditions)
        # Group 0 is the slice and group 1 the other records; the searching half lies beyond the grouping.
        grouping = Grouping("slice", "+".join(names), names, (levels, ()))
        codes = np.where(searching, 2, ~one.holds(columns)).astype(np.intp)
        breakdown = Breakdown.of(sample, measured.codebook, codes, 3)
        if breakdown.sizes[0] >= limits.SMALLEST_GROUP:
            group = describe_group(measured, grouping, breakdown, 0, attacks, len(found), breakdown)
            if group.exposure is not None and group.exposure.low > margin:
                confirmed.append(group)
    return confirmed


def _search(columns: Mapping[str, Ints], cells: Sequence[Ints], values: int, margin: float) -> list[_Slice]:
    """Run a beam search. A second condition is kept only where it beats the first alone."""
    beam = _best(_extensions((), columns, cells, values))[:_BEAM]
    candidates = list(beam)
    for parent in beam:
        inside = np.flatnonzero(parent.holds(columns))
        others = {name: codes[inside] for name, codes in columns.items() if name != parent.conditions[0][0]}
        children = _extensions(parent.conditions, others, [cell[inside] for cell in cells], values)
        candidates += [child for child in _best(children)[:_BEAM] if child.merit > parent.merit]

    chosen: list[tuple[_Slice, Bools]] = []
    for one in _best(iter(candidates)):
        if len(chosen) == _MOST_CONFIRMED or one.merit <= -margin:
            break
        holds = one.holds(columns)
        if all((holds & other).sum() <= _MOST_OVERLAP * (holds | other).sum() for _, other in chosen):
            chosen.append((one, holds))
    return [one for one, _ in chosen]


def _extensions(
    conditions: tuple[tuple[str, int], ...], columns: Mapping[str, Ints], cells: Sequence[Ints], values: int
) -> Iterator[_Slice]:
    for name, codes in columns.items():
        sizes = np.bincount(codes)
        levels = np.flatnonzero((sizes >= _FEWEST_RECORDS) & (sizes < len(codes)))
        if not len(levels):
            continue
        start = codes.astype(np.intp) * values**2
        tables = np.array([np.bincount(start + cell, minlength=len(sizes) * values**2) for cell in cells])
        tables = tables.reshape(len(cells), len(sizes), values, values)[:, levels]
        # Only records outside the commonest value, and those that they are set against, tell much.
        telling = np.minimum(sizes[levels], 4 * (sizes[levels] - tables[0].sum(axis=2).max(axis=1)))
        merits = mcc(tables).max(axis=0) - _CAUTION / np.sqrt(np.maximum(telling, 1))
        for level, merit in zip(levels.tolist(), merits.tolist(), strict=True):
            if not np.isnan(merit):
                yield _Slice((*conditions, (name, level)), merit)


def _best(slices: Iterator[_Slice]) -> list[_Slice]:
    return sorted(slices, key=lambda one: -one.merit)
