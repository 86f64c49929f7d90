"""Exposed slices that nobody named: found on one half of the sample, and confirmed on the other."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from attrisk import limits, seeds
from attrisk.arrays import Bools, Ints
from attrisk.scoring.counts import Breakdown
from attrisk.scoring.evidence import Evidence
from attrisk.scoring.findings import Group
from attrisk.scoring.groupings import Grouping
from attrisk.scoring.groups import describe_group
from attrisk.scoring.metrics import mcc

_BEAM = 8
_MOST_CONFIRMED = 5
_FEWEST_RECORDS = 30
_MOST_OVERLAP = 0.5
_CAUTION = 3.0
"""How many standard errors a slice's MCC is marked down by, so that small ones do not win by luck."""


@dataclass(frozen=True)
class _Slice:
    conditions: tuple[tuple[str, int], ...]
    """Columns, each with its level."""
    merit: float

    def holds(self, columns: Mapping[str, Ints]) -> Bools:
        return np.asarray(np.logical_and.reduce([columns[name] == level for name, level in self.conditions]))


def exposed_slices(evidence: Evidence, attacks: Sequence[str], margin: float, seed: int) -> list[Group]:
    """Slices of one or two conditions that are exposed on records which had no part in choosing them."""
    sample = evidence.sample
    if sample is None or not attacks:
        return []
    values = len(evidence.layout.values)
    columns = {name: coded.train for name, coded in evidence.columns.items() if name != evidence.sensitive}
    searching = seeds.uniform(seed, "slices", sample.rows) < 0.5
    half = np.flatnonzero(searching)
    truth = sample.truth[half].astype(np.intp) * values
    cells = [truth + sample.guesses[attack].values[half] for attack in attacks]
    found = _search({name: codes[half] for name, codes in columns.items()}, cells, values, margin)

    confirmed = []
    for one in found:
        names = tuple(name for name, _ in one.conditions)
        levels = tuple(evidence.columns[name].names[level] for name, level in one.conditions)
        # Group 0 is the slice and group 1 the other records; the searching half lies beyond the grouping.
        grouping = Grouping("slice", "+".join(names), names, (levels, ()))
        codes = np.where(searching, 2, ~one.holds(columns)).astype(np.intp)
        breakdown = Breakdown.of(sample, evidence.layout, codes, 3)
        if breakdown.sizes[0] >= limits.SMALLEST_GROUP:
            group = describe_group(evidence, grouping, breakdown, 0, attacks, len(found), breakdown.right)
            if group.exposure is not None and group.exposure.low > margin:
                confirmed.append(group)
    return confirmed


def _search(columns: Mapping[str, Ints], cells: Sequence[Ints], values: int, margin: float) -> list[_Slice]:
    """A beam search. A second condition is kept only where it beats the first alone."""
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
