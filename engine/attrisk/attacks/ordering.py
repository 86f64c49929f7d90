"""Known attributes and the label as a matrix for trees: one feature for each column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from attrisk.arrays import Array, Floats, Ints
from attrisk.attacks.attack import Attribute, Victims
from attrisk.attacks.common import common_in
from attrisk.attacks.ranks import Ranks, rank

MOST_LEVELS = 255
LARGEST = 1e30  # trees work in float32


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

    def matrix(self, victims: Victims, extra: Sequence[Array] = ()) -> Floats:
        """A column that the victims lack is left at 0. `extra` features come last."""
        width = len(self.columns) + 1
        matrix = np.zeros((len(victims), width + len(extra)), np.float32)
        known = {attribute.name: attribute.held for attribute in victims.attributes}
        for place, (name, coding) in enumerate(self.columns.items()):
            if name in known:
                matrix[:, place] = coding.feature(known[name])
        matrix[:, width - 1] = self.label.feature(victims.labels)
        for place, feature in enumerate(extra, width):
            matrix[:, place] = feature
        return matrix


def order_by(victims: Victims, values: Ints) -> Ordering:
    """The ordering that suits learning `values` from these victims."""

    def coding(attribute: Attribute) -> Ranks | Numbers:
        if attribute.levels is None:
            return _numbers(attribute.held)
        return rank(common_in(attribute.held, MOST_LEVELS), attribute.held, values)

    columns = {attribute.name: coding(attribute) for attribute in victims.attributes}
    labels = common_in(victims.labels, victims.classes, fewest=1)
    return Ordering(columns, rank(labels, victims.labels, values))


def _numbers(held: Array) -> Numbers:
    present = held[~np.isnan(held)].clip(-LARGEST, LARGEST)
    if not len(present):
        return Numbers(0, 0)
    centre = float(np.median(present))
    return Numbers(centre, 2 * (float(present.min()) - centre) - 1)
