"""People and their records. A person with several records counts once, and lies in one fold."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from attrisk.core import limits
from attrisk.core.arrays import Array, Bools, Floats, Ints, distinct, exactly_summable
from attrisk.data.column import Column
from attrisk.data.records import Records, Split
from attrisk.data.sampling import spaced_sample
from attrisk.data.table import Table

_TRAIN_ROWS, _HOLDOUT_ROWS = 1 << 18, 1 << 16
_CLEAR = 4  # standard errors
MANY_COPIES = 0.1
_ALIKE_WHEN_SHUFFLED = 0.002  # real columns go together, which makes many more people alike
_RARELY_ALIKE = 0.05  # the share of people who may have a look-alike, if equal records are to be one person


@dataclass(frozen=True)
class PersonKey:
    """Tells whose a record is: records that are equal in these columns are one person's."""

    columns: tuple[Column, ...]

    @staticmethod
    def of(table: Table, names: Sequence[str]) -> "PersonKey":
        return PersonKey(tuple(table.columns[name].without_originals() for name in names))

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def __call__(self, records: Records) -> Ints:
        """Give each record its person's number. One with no value gets a negative number of its own."""
        tidy = {column.name: column.tidy(records[column.name]) for column in self.columns}
        is_named = np.logical_or.reduce([column.present(records[column.name]) for column in self.columns])
        numbers = (row_hashes(Records(records.rows, tidy)) >> np.uint64(1)).view(np.int64)
        return np.where(is_named, numbers, -1 - records.rows)


@dataclass(frozen=True)
class People:
    """The people behind some of a table's records, and what part of a person each record counts for."""

    key: PersonKey
    repeated: Ints
    """The numbers of the people who have several records, sorted."""
    records: Ints
    """How many each of those has."""

    def weights(self, numbers: Ints) -> Floats:
        """Weigh the records of these people, so that each person's add up to 1."""
        if not len(self.repeated):
            return np.ones(len(numbers))
        place = np.minimum(self.repeated.searchsorted(numbers), len(self.repeated) - 1)
        return exactly_summable(np.where(self.repeated[place] == numbers, 1 / self.records[place], 1))


def count_people(
    table: Table, key: PersonKey, names: Sequence[str], kept: Callable[[Records], Records]
) -> People:
    """Count each person's records among those that are `kept`, which is told from the named columns."""
    counts = _record_counts(table, key, list(table.sizes), names, kept)
    repeated = counts[counts > 1]
    return People(key, repeated.index.to_numpy(np.int64), repeated.to_numpy(np.int64))


def shared_people(table: Table, key: PersonKey) -> float:
    """Measure the share of the holdout's people who are in the training split too."""
    if (asked := ("shared people", *key.names)) not in table.remembered:  # each model's preflight asks
        holdout = _record_counts(table, key, ["holdout"]).index
        parts = table.map(
            lambda own: distinct(holdout.get_indexer(key(own))), table.blocks(["train"]), key.names
        )
        table.remembered[asked] = (distinct(np.concatenate(parts)) >= 0).sum() / max(len(holdout), 1)
    return float(table.remembered[asked])


def _record_counts(
    table: Table,
    key: PersonKey,
    splits: Sequence[Split],
    names: Sequence[str] = (),
    kept: Callable[[Records], Records] | None = None,
) -> pd.Series:
    parts = table.map(functools.partial(_count_block, key, kept), table.blocks(splits), [*key.names, *names])
    return pd.concat(parts).groupby(level=0).sum()


def _count_block(key: PersonKey, kept: Callable[[Records], Records] | None, records: Records) -> pd.Series:
    numbers = key(kept(records) if kept else records)
    return pd.Series(numbers[numbers >= 0]).value_counts(sort=False)


@dataclass(frozen=True)
class Copies:
    """How often records are equal in some columns. A large table is judged from a spaced sample."""

    across: float
    """The share of the holdout's records that equal a training record."""
    within: float
    """The share of the training records that equal another."""
    error: float
    """The standard error of their difference. By chance alone, the two are the same."""

    @staticmethod
    def of(table: Table, names: Sequence[str]) -> "Copies":
        if (key := ("copies", frozenset(names))) not in table.remembered:
            table.remembered[key] = Copies._measured(table, names)
        found: Copies = table.remembered[key]
        return found

    @staticmethod
    def _measured(table: Table, names: Sequence[str]) -> "Copies":
        train = pd.Index(row_hashes(spaced_sample(table, "train", names, _TRAIN_ROWS)))
        holdout = pd.Index(row_hashes(spaced_sample(table, "holdout", names, _HOLDOUT_ROWS)))
        across, within = float(holdout.isin(train).mean()), float(train.duplicated(keep=False).mean())
        pooled = (across * len(holdout) + within * len(train)) / (len(holdout) + len(train))
        # Duplicates come in pairs, which doubles the variance on the training side.
        return Copies(across, within, math.sqrt(pooled * (1 - pooled) * (1 / len(holdout) + 2 / len(train))))

    @property
    def copied_share(self) -> float:
        """The share of the holdout that is copied from the training split; 0 unless that is clear."""
        excess = self.across - self.within
        return excess / (1 - self.within) if excess > _CLEAR * self.error else 0.0


def repeats_records(table: Table, names: Sequence[str]) -> bool:
    """Tell whether much of the training split is copies, although different people are rarely alike.

    The holdout shows how rarely, or else shuffled columns do. Oversampling and a careless join both make
    such copies.
    """
    if table.sizes.get("holdout", 0) < limits.SMALLEST_GROUP:
        return _copied_shares(table, names)[1] > MANY_COPIES
    copies = Copies.of(table, names)
    return copies.across < _RARELY_ALIKE and copies.within - copies.across > max(
        _CLEAR * copies.error, MANY_COPIES
    )


def _copied_shares(table: Table, names: Sequence[str]) -> tuple[float, float]:
    """Measure the share of the training records that equal another, and that which is beyond chance."""
    if (key := ("copied", frozenset(names))) not in table.remembered:
        records = spaced_sample(table, "train", names, _TRAIN_ROWS)
        share = float(_is_copied(records).mean())
        is_chance = share and _alike_by_chance(records) >= min(_ALIKE_WHEN_SHUFFLED, share / 10)
        table.remembered[key] = share, 0 if is_chance else share
    found: tuple[float, float] = table.remembered[key]
    return found


def has_copies(table: Table, inputs: Sequence[str], label: str, over: float = 0) -> bool:
    """Tell whether equal training records are copies: `over` a share of all, or in an oversampled label."""
    share, beyond_chance = _copied_shares(table, [*inputs, label])
    if beyond_chance > over or not share:
        return beyond_chance > over
    records = spaced_sample(table, "train", [*inputs, label], _TRAIN_ROWS)
    by_label = pd.Series(~_is_copied(records)).groupby(records[label])
    alone = by_label.mean()[by_label.size() >= limits.SMALLEST_GROUP]
    for value in alone.index[alone < alone.max() / 5]:
        own = records.take(records[label] == value)
        distinct = own.take(~pd.Index(row_hashes(own)).duplicated())
        if len(distinct) >= limits.SMALLEST_GROUP and _alike_by_chance(distinct) < 2 * MANY_COPIES:
            return True
    return False


def _is_copied(records: Records) -> Bools:
    return np.asarray(pd.Index(row_hashes(records)).duplicated(keep=False))


def _alike_by_chance(records: Records) -> float:
    """Measure the share of some records that equal another once each column is shuffled."""
    random = np.random.default_rng(0)
    mixed = records.replace({name: random.permutation(own) for name, own in records.columns.items()})
    return float(_is_copied(mixed).mean())


def row_hashes(records: Records) -> Array:
    """Hash each record's values."""
    hashes = np.zeros(len(records), np.uint64)
    for values in records.columns.values():
        hashes += values.view(np.uint64) if values.dtype == np.float64 else values.astype(np.uint64)
        hashes ^= hashes >> np.uint64(32)
        hashes *= np.uint64(0x9E3779B97F4A7C15)
    return hashes
