"""Known attributes and the label as a matrix for trees: one feature for each column.

A category becomes its rank by what it says about the value being learnt, so one split can part many
categories, and the matrix stays narrow however many there are.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from attrisk.arrays import Floats, Ints
from attrisk.attacks.attack import Attribute, Victims

MOST_LEVELS = 255
FEWEST_RECORDS = 5  # rarer categories share one rank, or an identifier would look like the best predictor
SMOOTHING = 10.0
LARGEST = 1e30  # learners work in float32


@dataclass(frozen=True)
class Ranks:
    """The ranks of a column's common codes. The last is for all the others."""

    codes: Ints
    ranks: Floats

    def of(self, held: Ints) -> Floats:
        lookup = np.full(max(self.codes.max(initial=0), held.max(initial=0)) + 2, self.ranks[-1])
        lookup[self.codes] = self.ranks[:-1]
        return lookup[held]


@dataclass(frozen=True)
class Ordering:
    """Features in the order of `columns`, and then the label."""

    columns: Mapping[str, Ranks | float]
    """A coded column's ranks, or the number below all others that stands for a missing one."""
    label: Ranks

    def matrix(self, victims: Victims, extra: Floats | None = None) -> Floats:
        """A column that the victims lack is left at 0. `extra` features come last."""
        width = len(self.columns) + 1
        matrix = np.zeros((len(victims), width + (0 if extra is None else extra.shape[1])), np.float32)
        known = {attribute.name: attribute.held for attribute in victims.attributes}
        for place, (name, coding) in enumerate(self.columns.items()):
            if name not in known:
                continue
            if isinstance(coding, Ranks):
                matrix[:, place] = coding.of(np.asarray(known[name], int))
            else:
                matrix[:, place] = np.where(
                    np.isnan(known[name]), coding, known[name].clip(-LARGEST, LARGEST)
                )
        matrix[:, width - 1] = self.label.of(victims.labels)
        if extra is not None:
            matrix[:, width:] = extra
        return matrix


def order_by(victims: Victims, values: Ints) -> Ordering:
    """The ordering that suits learning `values` from these victims."""

    def coding(attribute: Attribute) -> Ranks | float:
        if attribute.levels is not None:
            return _ranks(np.asarray(attribute.held, int), values)
        lowest = float(np.fmin.reduce(attribute.held.clip(-LARGEST, LARGEST), initial=0))
        return 2 * lowest - 1

    columns = {attribute.name: coding(attribute) for attribute in victims.attributes}
    return Ordering(columns, _ranks(victims.labels, values, fewest=1))


def _ranks(held: Ints, values: Ints, fewest: int = FEWEST_RECORDS) -> Ranks:
    """Categories along the first principal component of their value shares (Coppersmith et al., 1999)."""
    sizes = np.bincount(held + 1)
    common = np.argsort(-sizes, kind="stable")[:MOST_LEVELS]
    codes = common[sizes[common] >= fewest] - 1
    levels = Ranks(codes, np.arange(len(codes) + 1.0)).of(held).astype(int)

    width = int(values.max()) + 1
    counts = np.bincount(levels * width + values, minlength=(len(codes) + 1) * width).reshape(-1, width)
    records = counts.sum(axis=1, keepdims=True)
    lean = (counts - records * counts.sum(axis=0) / len(values)) / (records + SMOOTHING)
    axis = np.linalg.svd(lean * np.sqrt(records), full_matrices=False)[2][0]
    position = np.round(lean @ axis * np.sign(axis[np.flatnonzero(np.abs(axis) > 1e-6)[0]]), 9)
    return Ranks(codes, np.argsort(np.argsort(position, kind="stable")).astype(float))
