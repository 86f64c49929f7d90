"""A model's column-wise preprocessing, cut into branches that can be run apart."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from attrisk.arrays import Array, Ints
from attrisk.data.table import Records
from attrisk.queries.owners import NoShortcut, owners_after, parts_of, sklearn_class, steps_of
from attrisk.targets.target import Target


class HoldsCategories(NoShortcut):
    """The preprocessing leaves pandas categories for the estimator to encode."""


@dataclass(frozen=True)
class Recoding:
    """An estimator's own last step, which turns categories into the numbers that its trees compare."""

    transform: Callable[[Any], Any]
    order: Ints | None = None
    """Where each output comes from, if the step moves columns."""


@dataclass(frozen=True)
class Branch:
    """Some of the table's columns, and the run of the estimator's features that they alone decide."""

    target: Target
    columns: tuple[str, ...]
    transforms: Sequence[Callable[[Any], Any]]
    by_name: bool
    """Whether the model was trained on a DataFrame."""
    owners: Ints
    """The column that decides each output, as a place in `columns`."""
    start: int = 0
    joined_sparsely: bool | None = None
    """For a part of a `ColumnTransformer`, whether that gives a sparse matrix."""

    def outputs_of(self, column: str) -> Ints:
        """A column's places among this branch's outputs."""
        return np.flatnonzero(self.owners == self.columns.index(column))

    def run(self, records: Records) -> tuple[Array, bool]:
        """The outputs as a dense array, and whether the estimator would be given a sparse one."""
        own = records.select(self.columns)
        held, order = self.target.frame(own), [name for name in self.target.inputs if name in own.columns]
        if order != list(self.columns):
            held = held.iloc[:, pd.Index(order).get_indexer(self.columns)]
        held = held if self.by_name else held.to_numpy()
        with warnings.catch_warnings(action="ignore"):
            for transform in self.transforms:
                held = transform(held)
        if isinstance(held, pd.DataFrame) and any(isinstance(t, pd.CategoricalDtype) for t in held.dtypes):
            raise HoldsCategories("it hands categories to its estimator")
        is_sparse = hasattr(held, "toarray")
        numbers = held.toarray() if is_sparse else np.asarray(held)
        if numbers.shape != (len(records), len(self.owners)):
            raise NoShortcut("its preprocessing gave other columns than its structure shows")
        is_sparse = is_sparse if self.joined_sparsely is None else self.joined_sparsely
        try:
            return (numbers if numbers.dtype.kind in "biuf" else numbers.astype(np.float64)), is_sparse
        except (TypeError, ValueError):
            raise NoShortcut("it hands text to its estimator") from None


def estimator_of(target: Target) -> Any:
    """The pipeline's last step, or the bare model."""
    return steps_of(target.native)[-1]


def branches_of(target: Target, example: Records, recoding: Recoding | None = None) -> list[Branch]:
    """The branches in the order of their outputs.

    A lone `ColumnTransformer` has a branch for each part. Anything else is one branch, ending in `recoding`.
    """
    steps = steps_of(target.native)[:-1]
    names = target.frame(example).columns
    by_name = isinstance(names[0], str)
    places: Ints = np.arange(len(names))
    by_columns = steps[0] if steps and sklearn_class(steps[0]) == "ColumnTransformer" else None
    if by_columns is not None and by_name:
        places = names.get_indexer(by_columns.feature_names_in_)  # -1 for a column that it drops

    if recoding or len(steps) != 1 or by_columns is None or by_columns.transformer_weights:
        owners, transforms = owners_after(steps, places), [step.transform for step in steps]
        if recoding:
            owners = owners if recoding.order is None else owners[recoding.order]
            transforms.append(recoding.transform)
        return [Branch(target, target.inputs, transforms, by_name, owners)]

    branches, start = [], 0
    for chain, positions in parts_of(by_columns):
        columns = tuple(target.inputs[place] for place in places[positions])
        owners, transforms = owners_after(chain, np.arange(len(columns))), [step.transform for step in chain]
        branches.append(
            Branch(target, columns, transforms, by_name, owners, start, by_columns.sparse_output_)
        )
        start += len(owners)
    return branches
