"""Known attributes and the label as a matrix for trees: one feature for each column.

A category becomes its rank by what it says about the value being learnt, so one split can part many
categories, and the matrix stays narrow however many there are.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from attrisk.arrays import Array, Floats, Ints
from attrisk.attacks.attack import Attribute, Victims
from attrisk.attacks.common import Common, common_in

MOST_LEVELS = 255
SMOOTHING = 10.0  # records' worth of pull towards the overall shares
LARGEST = 1e30  # trees work in float32


@dataclass(frozen=True)
class Ranks:
    common: Common
    ranks: Ints

    def feature(self, held: Array) -> Array:
        return self.ranks.take(self.common.levels(held))


@dataclass(frozen=True)
class Numbers:
    centre: float
    """Taken off, so that float32 still tells apart large numbers that lie close, such as timestamps."""
    missing: float
    """Below every number seen."""

    def feature(self, held: Array) -> Array:
        return np.where(np.isnan(held), self.missing, held.clip(-LARGEST, LARGEST) - self.centre)


@dataclass(frozen=True)
class Ordering:
    """Features in the order of `columns`, and then the label."""

    columns: Mapping[str, Ranks | Numbers]
    label: Ranks

    def matrix(self, victims: Victims, extra: Floats | None = None) -> Floats:
        """A column that the victims lack is left at 0. `extra` features come last."""
        width = len(self.columns) + 1
        matrix = np.zeros((len(victims), width + (0 if extra is None else extra.shape[1])), np.float32)
        known = {attribute.name: attribute.held for attribute in victims.attributes}
        for place, (name, coding) in enumerate(self.columns.items()):
            if name in known:
                matrix[:, place] = coding.feature(known[name])
        matrix[:, width - 1] = self.label.feature(victims.labels)
        if extra is not None:
            matrix[:, width:] = extra
        return matrix


def order_by(victims: Victims, values: Ints) -> Ordering:
    """The ordering that suits learning `values` from these victims."""

    def coding(attribute: Attribute) -> Ranks | Numbers:
        if attribute.levels is None:
            return _numbers(attribute.held)
        return _ranks(common_in(attribute.held, MOST_LEVELS), attribute.held, values)

    columns = {attribute.name: coding(attribute) for attribute in victims.attributes}
    labels = common_in(victims.labels, victims.classes, fewest=1)
    return Ordering(columns, _ranks(labels, victims.labels, values))


def _numbers(held: Array) -> Numbers:
    present = held[~np.isnan(held)].clip(-LARGEST, LARGEST)
    if not len(present):
        return Numbers(0, 0)
    centre = float(np.median(present))
    return Numbers(centre, 2 * (float(present.min()) - centre) - 1)


def _ranks(common: Common, held: Array, values: Ints) -> Ranks:
    """Categories along the first principal component of their value shares (Coppersmith et al., 1999)."""
    width = int(values.max()) + 1
    cells = common.levels(held) * width + values
    counts = np.bincount(cells, minlength=len(common) * width).reshape(-1, width)
    records = counts.sum(axis=1, keepdims=True)
    excess = (counts - records * counts.sum(axis=0) / len(values)) / (records + SMOOTHING)
    axis = np.linalg.svd(excess * np.sqrt(records), full_matrices=False)[2][0]
    axis *= np.sign(axis[np.abs(axis) > 1e-6][0])  # LAPACK may give either sign
    return Ranks(common, np.argsort(np.argsort(np.round(excess @ axis, 9), kind="stable")))
