"""A first look at a sample: each column's levels, and what those levels would hide."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np

from attrisk.arrays import Array
from attrisk.data.levels import Levels
from attrisk.data.table import Table
from attrisk.proxies.association import Associations, measure_codes
from attrisk.proxies.columns import fine_codes, screen
from attrisk.proxies.pairs import STRONG, above_noise
from attrisk.proxies.sampling import Sample

_SAMPLE = 100_000
_MUCH_STRONGER = 2


@dataclass
class Survey:
    """The columns, in the table's order, as the search will see them."""

    levels: dict[str, Levels] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    sample: dict[str, Array] = field(default_factory=dict)
    """Each compared column's levels in the sample, as bytes."""
    fine: dict[tuple[str, str], Array] = field(default_factory=dict)
    """The measures of (column, private column) before the column's values were put into levels."""

    def sharpen(self, associations: Associations) -> list[str]:
        """Enter the fine measures where levels hid most of an association, and say where.

        A postcode has more values than there are levels, and cutting it as a number means nothing.
        """
        notes, place = [], {name: index for index, name in enumerate(associations.names)}
        for (name, private), fine in self.fine.items():
            strength, coarse = fine["strength"][0], associations.strength[place[name], place[private]]
            was_hidden = strength >= _MUCH_STRONGER * coarse or strength >= STRONG > coarse
            if was_hidden and above_noise(fine, len(place))[0]:
                associations.enter(place[name], place[private], fine)
                notes.append(
                    f"{name!r} was compared with {private!r} in finer detail: its {len(self.levels[name])} "
                    f"levels give a strength of {coarse:.2f}, and its values {strength:.2f}."
                )
        return notes


def survey(
    table: Table,
    private: Collection[str],
    excluded: Collection[str],
    *,
    bins: int,
    seed: int,
    advance: Callable[[int], None],
) -> Survey:
    sample, found = Sample.of(table, table.sizes, _SAMPLE, seed), Survey()
    for name in sorted(table.columns, key=lambda name: name not in private):
        advance(1)
        if name in excluded:
            found.left_out[name] = "excluded"
            continue
        column, held = table.columns[name], sample[name]
        levels = screen(table, column, held, bins)
        if isinstance(levels, str):
            found.left_out[name] = levels
            continue
        found.levels[name], found.sample[name] = levels, levels.codes(held).astype(np.uint8)
        if name in private:
            continue
        fine = fine_codes(column, held)
        if np.count_nonzero(np.bincount(fine)) > len(levels):
            for other in filter(found.sample.__contains__, private):
                found.fine[name, other] = measure_codes(fine, found.sample[other])
    found.levels = {name: found.levels[name] for name in table.columns if name in found.levels}
    found.left_out |= table.left_out
    return found
