"""The features that an estimator would be given, assembled by look-up.

Each category and each value to be tried passes through the model's own preprocessing once. Only the
branches that hold a known numeric column are run on records.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from attrisk.arrays import Array, Ints
from attrisk.data.table import Records
from attrisk.queries.branches import Branch, Recoding, branches_of
from attrisk.queries.grid import Axis
from attrisk.queries.owners import NoShortcut
from attrisk.targets.target import Target

CELLS = 1 << 22
"""The most numbers in one working array."""

_TABLE_CELLS = 1 << 24
_NARROW = 8  # so few features are quicker copied column by column
_JOINT_CELLS = 1 << 18  # a table that stays in the processor's cache


@dataclass(frozen=True)
class Domain:
    """What the preprocessing may be given."""

    example: Records
    """One record that the model takes, whose values stand in for those that do not matter."""
    codes: Mapping[str, range]
    """The codes that occur in each coded column."""


@dataclass(frozen=True)
class Intake:
    """How an estimator takes in its features."""

    dtype: Any = None
    """What it casts them to; None leaves them as they come."""
    missing: float = np.nan
    """A number that it reads as a missing value."""
    sparse_zero_is_missing: bool = False


@dataclass(frozen=True)
class Encoded:
    """The features that each value of one column or axis gives."""

    outputs: Ints
    table: Array
    """Of (value, output)."""

    @functools.cached_property
    def place(self) -> slice | Ints:
        """The outputs as a slice where they adjoin, which is quicker to assign to."""
        if len(self.outputs) and (np.diff(self.outputs) == 1).all():
            return slice(int(self.outputs[0]), int(self.outputs[-1]) + 1)
        return self.outputs


@dataclass(frozen=True)
class Known:
    """The known columns of some records, ready to be assembled."""

    key: Ints
    """Each record's row in `joint`. Records of one key are alike in most of their categories."""
    joint: Array
    apart: list[tuple[Encoded, Ints]]
    live: list[tuple[int, Array]]

    def like_with_like(self, which: slice) -> Ints:
        """An order for a run of records in which trees answer much sooner, as neighbours turn alike."""
        return self.key[which].astype(np.uint16).argsort(kind="stable")

    def features(self, which: slice | Ints) -> Array:
        """A new matrix of (record, feature). The features of the axes mean nothing yet."""
        matrix: Array = self.joint.take(self.key[which], axis=0)
        for encoded, held in self.apart:
            matrix[:, encoded.place] = encoded.table.take(held[which], axis=0)
        for start, numbers in self.live:
            if numbers.shape[1] > _NARROW:
                matrix[:, start : start + numbers.shape[1]] = numbers[which]
                continue
            for place, column in enumerate(numbers.T, start):
                matrix[:, place] = column[which]
        return matrix


class Encoder:
    """Encodes the known columns of records, and holds the encoded values of each axis."""

    def __init__(
        self,
        target: Target,
        domain: Domain,
        axes: Sequence[Axis],
        intake: Intake,
        recoding: Recoding | None = None,
    ) -> None:
        self._domain, self._intake = domain, intake
        branches = branches_of(target, domain.example, recoding)
        self.is_sparse = False
        self.width = sum(len(branch.owners) for branch in branches)
        self._tried = {name: held for axis in axes for name, held in axis.columns.items()}
        self._live: list[Branch] = []
        found: dict[str, list[Encoded]] = {}
        for branch in branches:
            for name, encoded in self._tabulate(branch).items():
                found.setdefault(name, []).append(encoded)
        natural = np.result_type(*(encoded.table for parts in found.values() for encoded in parts))
        self.dtype = np.dtype(intake.dtype or natural)
        self.axes = [
            self._join([encoded for name in axis.columns for encoded in found.get(name, [])], len(axis))
            for axis in axes
        ]
        self._coded = {
            name: self._join(tables, len(domain.codes[name]))
            for name, parts in found.items()
            if name not in self._tried and (tables := [encoded for encoded in parts if len(encoded.table)])
        }
        self._jointly, self._joint = self._joint_table()

    @property
    def stretch(self) -> int:
        """The most records to give to `about`."""
        return max(1, CELLS // sum((len(branch.owners) for branch in self._live), 1))

    def about(self, records: Records) -> Known:
        key = np.zeros(len(records), np.int32)
        for name in self._jointly:
            codes = self._domain.codes[name]
            key *= len(codes)
            key += records[name] - codes.start
        apart = [
            (encoded, records[name] - self._domain.codes[name].start)
            for name, encoded in self._coded.items()
            if name not in self._jointly
        ]
        filled = records.replace(self._examples(self._tried, len(records)))
        live = [(branch.start, self._taken_in(branch.run(filled)[0])) for branch in self._live]
        return Known(key, self._joint, apart, live)

    def _tabulate(self, branch: Branch) -> dict[str, Encoded]:
        """Run a branch over its columns' values, side by side. A live branch's known columns have none."""
        outputs = {name: branch.outputs_of(name) for name in branch.columns}
        values = {name: self._tried[name] for name in branch.columns if name in self._tried}
        if any(len(held) * len(outputs[name]) > _TABLE_CELLS for name, held in values.items()):
            raise NoShortcut("a column to be tried has too many encoded values")
        known = {name: self._domain.codes.get(name) for name in branch.columns if name not in values}
        if any(
            codes is None or len(codes) * len(outputs[name]) > _TABLE_CELLS for name, codes in known.items()
        ):
            self._live.append(branch)
        else:
            values |= {name: np.asarray(codes, np.int32) for name, codes in known.items()}

        longest, step = max(map(len, values.values()), default=1), max(1, CELLS // len(branch.owners))
        parts: dict[str, list[Array]] = {name: [] for name in branch.columns}
        for start in range(0, longest, step):
            rows = np.arange(start, min(start + step, longest))
            given = {name: held.take(rows, mode="clip") for name, held in values.items()}
            numbers, is_sparse = branch.run(Records(rows, self._examples(known, len(rows)) | given))
            self.is_sparse |= is_sparse
            for name, kept in parts.items():
                kept.append(numbers[: max(0, len(values.get(name, ())) - start), outputs[name]])
        return {name: Encoded(branch.start + outputs[name], np.concatenate(parts[name])) for name in parts}

    def _examples(self, names: Mapping[str, object], count: int) -> dict[str, Array]:
        return {name: np.repeat(self._domain.example[name], count) for name in names}

    def _join(self, parts: list[Encoded], values: int) -> Encoded:
        outputs = np.concatenate([np.empty(0, np.intp), *(part.outputs for part in parts)])
        tables = [np.empty((values, 0), self.dtype), *(self._taken_in(part.table) for part in parts)]
        return Encoded(outputs, np.hstack(tables))

    def _taken_in(self, numbers: Array) -> Array:
        numbers = numbers.astype(self.dtype, copy=False)
        if self.is_sparse and self._intake.sparse_zero_is_missing:
            numbers = np.where(numbers == 0, np.nan, numbers)
        if not np.isnan(self._intake.missing):
            numbers = np.where(numbers == self.dtype.type(self._intake.missing), np.nan, numbers)
        return numbers

    def _joint_table(self) -> tuple[list[str], Array]:
        """Whole rows of features for each combination of the smaller columns, so that one look-up does."""
        names, joint = [], np.zeros((1, self.width), self.dtype)
        for name, encoded in sorted(self._coded.items(), key=lambda item: len(item[1].table)):
            if joint.size * len(encoded.table) <= _JOINT_CELLS:
                names.append(name)
                joint = np.repeat(joint, len(encoded.table), axis=0)
                joint.reshape(-1, len(encoded.table), self.width)[:, :, encoded.place] = encoded.table
        return names, joint
