"""Assemble the features that a pipeline's estimator would be given, by look-up.

Each category and each value to be tried passes through the model's own preprocessing once. Only the branches
that hold a known numeric column are run on records.
"""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from attrisk.core.arrays import Array, Ints
from attrisk.data.records import Records
from attrisk.feed.target import Target
from attrisk.models.sklearn.pipelines import (
    column_branches,
    feature_lineage,
    input_sources,
    sklearn_class,
    steps_of,
)
from attrisk.models.trees import InputFormat, NoShortcut, Recoding, category_codes
from attrisk.queries.enumeration import slices
from attrisk.queries.grid import Axis

CELLS = 1 << 22
"""The most numbers in one working array."""

MANY_FEATURES = 1_000
"""Beyond this, dense rows of all features cost more than sparse ones, or than picking some out."""

_TABLE_CELLS = 1 << 24
_NARROW = 8  # so few features are quicker copied column by column
_JOINT_CELLS = 1 << 18  # a table that stays in the processor's cache


class HoldsCategories(NoShortcut):
    """The preprocessing leaves pandas categories for the estimator to encode."""


@contextlib.contextmanager
def calling_the_model() -> Iterator[None]:
    """Run part of the model itself, silently. Any failure in there becomes `NoShortcut`."""
    with warnings.catch_warnings(action="ignore"):  # such as that the features have lost their names
        try:
            yield
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            raise NoShortcut(f"a shortcut failed on it with {type(error).__name__}") from None


@dataclass(frozen=True)
class Branch:
    """Some of the table's columns, and the run of the estimator's features that they alone decide."""

    target: Target
    columns: tuple[str, ...]
    transforms: Sequence[Callable[[Any], Any]]
    by_name: bool
    """Whether the model was trained on a DataFrame."""
    sources: Ints
    """The column that decides each output, as a place in `columns`."""
    start: int = 0
    joined_sparsely: bool | None = None
    """For a part of a `ColumnTransformer`, whether that gives a sparse matrix."""
    kept: Ints | None = None
    """The outputs that are wanted, if not all. `sources` lists only those."""

    def outputs_of(self, column: str) -> Ints:
        """Find a column's places among this branch's outputs."""
        return np.flatnonzero(self.sources == self.columns.index(column))

    def run(self, records: Records) -> tuple[Array, bool]:
        """Transform records to a dense array, and say if the estimator would be given a sparse one."""
        numbers = self._transform(records)
        is_sparse = hasattr(numbers, "toarray")
        dense = numbers.toarray() if is_sparse else numbers
        return dense, is_sparse if self.joined_sparsely is None else self.joined_sparsely

    def gives_sparse(self, example: Records) -> bool:
        """Tell whether the estimator is given a sparse matrix."""
        return self.run(example)[1] if self.joined_sparsely is None else self.joined_sparsely

    def run_sparse(self, records: Records) -> Any:
        """Transform records to a sparse matrix."""
        from scipy import sparse

        return sparse.csr_matrix(self._transform(records))

    def _transform(self, records: Records) -> Any:
        own = records.select(self.columns)
        values, order = self.target.frame(own), [name for name in self.target.inputs if name in own.columns]
        if order != list(self.columns):
            values = values.iloc[:, pd.Index(order).get_indexer(self.columns)]
        values = values if self.by_name else values.to_numpy()
        with calling_the_model():
            for transform in self.transforms:
                values = transform(values)
        if isinstance(values, pd.DataFrame) and any(
            isinstance(t, pd.CategoricalDtype) for t in values.dtypes
        ):
            raise HoldsCategories("it hands categories to its estimator")
        numbers = values.tocsr() if hasattr(values, "toarray") else np.asarray(values)
        numbers = numbers if self.kept is None else numbers[:, self.kept]
        if numbers.shape != (len(records), len(self.sources)):
            raise NoShortcut("its preprocessing gave other columns than its structure shows")
        try:
            return numbers if numbers.dtype.kind in "biuf" else numbers.astype(np.float64)
        except (TypeError, ValueError):
            raise NoShortcut("it hands text to its estimator") from None


def estimator_of(target: Target) -> Any:
    """Find the pipeline's last step, or the bare model."""
    return steps_of(target.native)[-1]


def branches_of(target: Target, example: Records, recoding: Recoding | None = None) -> list[Branch]:
    """Cut a model's preprocessing into branches that can be run alone, in the order of their outputs.

    A lone `ColumnTransformer` has a branch for each part, and a bare booster for each run of coded columns
    or of numeric ones. Anything else is one branch, ending in `recoding`.
    """
    steps = steps_of(target.native)[:-1]
    if recoding and recoding.order is None and not steps:
        return list(_booster_branches(target))
    names = target.frame(example).columns
    by_name = isinstance(names[0], str)
    places = input_sources(target.native, list(names)) if by_name and steps else np.arange(len(names))
    by_columns = steps[0] if steps and sklearn_class(steps[0]) == "ColumnTransformer" else None

    if recoding or len(steps) != 1 or by_columns is None or by_columns.transformer_weights:
        sources, transforms = feature_lineage(steps, places), [step.transform for step in steps]
        if recoding:
            sources = sources if recoding.order is None else sources[recoding.order]
            transforms.append(recoding.transform)
        return [Branch(target, target.inputs, transforms, by_name, sources)]

    branches, start = [], 0
    for step, positions, width in column_branches(by_columns):
        if not width:
            continue
        chain, columns = steps_of(step), tuple(target.inputs[place] for place in places[positions])
        sources = feature_lineage(chain, np.arange(len(columns)))
        transforms = [step.transform for step in chain]
        branches.append(
            Branch(target, columns, transforms, by_name, sources, start, by_columns.sparse_output_)
        )
        start += len(sources)
    return branches


def _booster_branches(target: Target) -> Iterator[Branch]:
    """Cut a bare booster's inputs. Its converters list its own categories, so their codes are its own."""
    start = 0
    for _, run in groupby(target.converters, lambda converter: converter.column.is_coded):
        columns = tuple(converter.column.name for converter in run)
        yield Branch(target, columns, [category_codes], True, np.arange(len(columns)), start)
        start += len(columns)


def width_of(branches: Sequence[Branch]) -> int:
    """Count the features that some branches give."""
    return sum(len(branch.sources) for branch in branches)


def narrowed(branches: Sequence[Branch], features: Ints) -> list[Branch]:
    """Keep only some of the estimator's features, which are sorted, and number those from 0."""
    narrow = []
    for branch in branches:
        start, stop = np.searchsorted(features, [branch.start, branch.start + len(branch.sources)])
        kept = features[start:stop] - branch.start
        narrow.append(replace(branch, sources=branch.sources[kept], start=int(start), kept=kept))
    return narrow


@dataclass(frozen=True)
class InputDomain:
    """What the preprocessing may be given."""

    example: Records
    """One record that the model takes, whose values stand in for those that do not matter."""
    codes: Mapping[str, range]
    """The codes that occur in each coded column."""

    def examples(self, names: Iterable[str], count: int) -> dict[str, Array]:
        """Repeat the example's value in each of some columns."""
        return {name: np.repeat(self.example[name], count) for name in names}

    def side_by_side(self, values: Mapping[str, Array], names: Iterable[str], run: slice) -> Records:
        """Make records of a run of each column's values, padded with its last. Other `names` get examples."""
        rows = np.arange(run.start, run.stop)
        given = {name: own.take(rows, mode="clip") for name, own in values.items()}
        return Records(rows, self.examples((name for name in names if name not in given), len(rows)) | given)


@dataclass(frozen=True)
class FeatureTable:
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
class KnownFeatures:
    """The known columns of some records, ready to be assembled."""

    key: Ints
    """Each record's row in `joint`. Records of one key are alike in most of their categories."""
    joint: Array
    separate: list[tuple[FeatureTable, Ints]]
    live: list[tuple[int, Array]]

    def similar_together(self, which: slice) -> Ints:
        """Sort similar records together. Trees predict faster when rows take the same branches."""
        return self.key[which].astype(np.uint16).argsort(kind="stable")

    def features(self, which: slice | Ints) -> Array:
        """Assemble a new matrix of (record, feature). The caller fills in the features of the axes."""
        matrix: Array = self.joint.take(self.key[which], axis=0)
        for encoded, values in self.separate:
            matrix[:, encoded.place] = encoded.table.take(values[which], axis=0)
        for start, numbers in self.live:
            if numbers.shape[1] > _NARROW:
                matrix[:, start : start + numbers.shape[1]] = numbers[which]
                continue
            for place, column in enumerate(numbers.T, start):
                matrix[:, place] = column[which]
        return matrix


class FeatureEncoder:
    """Encodes the known columns of records, and holds the encoded values of each axis.

    With `only`, it gives just those of the estimator's features, which are sorted.
    """

    def __init__(
        self,
        target: Target,
        domain: InputDomain,
        axes: Sequence[Axis],
        input_format: InputFormat,
        recoding: Recoding | None = None,
        only: Ints | None = None,
    ) -> None:
        self._domain, self._intake = domain, input_format
        branches = branches_of(target, domain.example, recoding)
        self.is_sparse = False
        self._tried = {name: values for axis in axes for name, values in axis.columns.items()}
        for branch in branches:
            tried = (name for name in branch.columns if name in self._tried)
            if any(len(self._tried[name]) * len(branch.outputs_of(name)) > _TABLE_CELLS for name in tried):
                raise NoShortcut("a column to be tried has too many encoded values")
        self.whole_width = width_of(branches)
        branches = branches if only is None else narrowed(branches, only)
        self.width = width_of(branches)
        self._live: list[Branch] = []
        found: dict[str, list[FeatureTable]] = {}
        for branch in branches:
            for name, encoded in self._tabulate(branch).items():
                found.setdefault(name, []).append(encoded)
        natural = np.result_type(*(encoded.table for parts in found.values() for encoded in parts))
        self.dtype = np.dtype(input_format.dtype or natural)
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
    def max_records(self) -> int:
        """The most records to give to `for_records`."""
        return max(1, CELLS // sum((len(branch.sources) for branch in self._live), 1))

    def for_records(self, records: Records) -> KnownFeatures:
        key = np.zeros(len(records), np.int32)
        for name in self._jointly:
            codes = self._domain.codes[name]
            key *= len(codes)
            key += records[name] - codes.start
        separate = [
            (encoded, records[name] - self._domain.codes[name].start)
            for name, encoded in self._coded.items()
            if name not in self._jointly
        ]
        filled = records.replace(self._domain.examples(self._tried, len(records)))
        live = [(branch.start, self._taken_in(branch.run(filled)[0])) for branch in self._live]
        return KnownFeatures(key, self._joint, separate, live)

    def _tabulate(self, branch: Branch) -> dict[str, FeatureTable]:
        """Run a branch over its columns' values, side by side.

        A branch with a known numeric column is run on the records themselves, so its known columns get no
        table.
        """
        outputs = {name: branch.outputs_of(name) for name in branch.columns}
        values = {name: self._tried[name] for name in branch.columns if name in self._tried}
        known = {name: self._domain.codes.get(name) for name in branch.columns if name not in values}
        if any(
            codes is None or len(codes) * len(outputs[name]) > _TABLE_CELLS for name, codes in known.items()
        ):
            self._live.append(branch)
        else:
            values |= {name: np.asarray(codes, np.int32) for name, codes in known.items()}

        longest, step = max(map(len, values.values()), default=1), CELLS // max(1, len(branch.sources))
        parts: dict[str, list[Array]] = {name: [] for name in branch.columns}
        for run in slices(longest, step):
            numbers, is_sparse = branch.run(self._domain.side_by_side(values, known, run))
            self.is_sparse |= is_sparse
            for name, kept in parts.items():
                kept.append(numbers[: max(0, len(values.get(name, ())) - run.start), outputs[name]])
        return {
            name: FeatureTable(branch.start + outputs[name], np.concatenate(parts[name])) for name in parts
        }

    def _join(self, parts: list[FeatureTable], values: int) -> FeatureTable:
        outputs = np.concatenate([np.empty(0, np.intp), *(part.outputs for part in parts)])
        tables = [np.empty((values, 0), self.dtype), *(self._taken_in(part.table) for part in parts)]
        return FeatureTable(outputs, np.hstack(tables))

    def _taken_in(self, numbers: Array) -> Array:
        numbers = numbers.astype(self.dtype, copy=False)
        if self.is_sparse and self._intake.sparse_zero_is_missing:
            numbers = np.where(numbers == 0, np.nan, numbers)
        if not np.isnan(self._intake.missing):
            numbers = np.where(numbers == self.dtype.type(self._intake.missing), np.nan, numbers)
        return numbers

    def _joint_table(self) -> tuple[list[str], Array]:
        """Tabulate whole rows for each combination of the smaller columns, to save look-ups."""
        names, joint = [], np.zeros((1, self.width), self.dtype)
        for name, encoded in sorted(self._coded.items(), key=lambda item: len(item[1].table)):
            if joint.size * len(encoded.table) <= _JOINT_CELLS:
                names.append(name)
                joint = np.repeat(joint, len(encoded.table), axis=0)
                joint.reshape(-1, len(encoded.table), self.width)[:, :, encoded.place] = encoded.table
        return names, joint
