"""A sensitive column as the attacks see it: candidates to query, and the values that they stand for."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from attrisk.core.arrays import Array, Bools, Floats, Ints
from attrisk.data.column import Column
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
    linked: tuple[str, ...] = ()
    """Columns that follow from it. The attacker does not know them, and they move with the candidate."""

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.candidates)

    @property
    def own_columns(self) -> tuple[str, ...]:
        """The columns that hold the secret itself."""
        return tuple(name for name in self.candidates if name not in self.linked)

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
            equal = [records[name] == encoded[index] for name, encoded in self.candidates.items()]
            found[np.logical_and.reduce(equal)] = index
        return found

    def put_in(self, records: Records, picks: Iterable[int]) -> Records:
        """Repeat some records with each of these candidates in turn."""
        return Records.concat(
            [
                records.replace(
                    {name: np.full(len(records), encoded[pick]) for name, encoded in self.candidates.items()}
                )
                for pick in picks
            ]
        )

    def spaced_candidates(self, most: int) -> Ints:
        """Pick at most so many candidates, evenly from the first to the last."""
        return np.unique(np.linspace(0, len(self.value_of) - 1, most).astype(int))

    def truth(self, records: Records) -> Ints:
        """Find each record's true value, or -1 when it has none."""
        if self.edges is None:
            return np.append(self.value_of, -1)[self.candidate(records)]
        encoded = records[self.columns[0]]
        return np.where(np.isnan(encoded), -1, np.searchsorted(self.edges, encoded, side="right"))


@dataclass(frozen=True, kw_only=True)
class LinkedSecret(Secret):
    """A secret whose candidates are patterns: its own and its linked columns' values, as they occur."""

    alone: Secret
    """The same secret without the linked columns, which tells each record's true value."""

    def truth(self, records: Records) -> Ints:
        return self.alone.truth(records)


@dataclass(frozen=True, kw_only=True)
class BlankSecret(Secret):
    """Whether a sensitive column is blank. Its candidates are the column's own, and lastly the blank."""

    given: Secret
    """The secret that is about the values which were given."""
    sources: tuple[Column, ...]

    def candidate(self, records: Records) -> Ints:
        last = [(records[name], encoded[-1]) for name, encoded in self.candidates.items()]
        is_last = [np.isnan(cells) if np.isnan(blank) else cells == blank for cells, blank in last]
        return np.where(np.logical_and.reduce(is_last), len(self.value_of) - 1, self.given.candidate(records))

    def truth(self, records: Records) -> Ints:
        is_blank = [~column.present(records[column.name]) for column in self.sources]
        return np.asarray(np.logical_and.reduce(is_blank), np.intp)


def has_any_value(records: Records, secrets: Sequence[Secret]) -> Bools:
    """Tell which records have a value of some of these secrets; all, if there are no secrets."""
    known = [secret.truth(records) >= 0 for secret in secrets]
    return np.logical_or.reduce(known) if known else np.ones(len(records), bool)


def with_any_value(records: Records, secrets: Sequence[Secret]) -> Records:
    return records.take(has_any_value(records, secrets))
