"""A sensitive column as the attacks see it: candidates to query, and the values that they stand for."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from attrisk.arrays import Array, Floats, Ints
from attrisk.data.records import Records


@dataclass(frozen=True)
class Secret:
    """The k candidates put to the model, and the values that a guess chooses among.

    The two are the same unless the spec merges or bins the column; then several candidates share a value.
    """

    name: str
    values: tuple[str, ...]
    positive: int | None
    """The value that precision and recall refer to, when there are two."""
    candidates: Mapping[str, Array]
    """What each candidate puts in each table column: one column, or all of a one-hot group."""
    value_of: Ints
    """Each candidate's value."""
    candidate_prior: Floats
    """Each candidate's share of the training split."""
    edges: Floats | None = None
    """For a binned column, where each value but the first starts."""

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.candidates)

    @property
    def prior(self) -> Floats:
        return np.bincount(self.value_of, self.candidate_prior, len(self.values)).astype(float)

    def candidate(self, records: Records) -> Ints:
        """Find the candidate that each record really holds, or -1 when it holds none of them."""
        if len(self.candidates) == 1:
            ((name, sorted_values),) = self.candidates.items()
            if sorted_values.dtype.kind == records[name].dtype.kind == "i":
                by_code = np.full(max(sorted_values[-1], records[name].max(initial=0)) + 2, -1)
                by_code[sorted_values] = np.arange(len(sorted_values))
                return by_code.take(records[name])
            place = np.minimum(np.searchsorted(sorted_values, records[name]), len(sorted_values) - 1)
            return np.where(sorted_values[place] == records[name], place, -1)
        found = np.full(len(records), -1)
        for index in range(len(self.value_of)):
            equal = [records[name] == held[index] for name, held in self.candidates.items()]
            found[np.logical_and.reduce(equal)] = index
        return found

    def truth(self, records: Records) -> Ints:
        """Find each record's true value, or -1 when it has none."""
        if self.edges is None:
            return np.append(self.value_of, -1)[self.candidate(records)]
        held = records[self.columns[0]]
        return np.where(np.isnan(held), -1, np.searchsorted(self.edges, held, side="right"))
