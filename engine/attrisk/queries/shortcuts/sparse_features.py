"""Assemble many sparse features by look-up, at a cost that follows the stored numbers and not the width."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from attrisk.arrays import Ints
from attrisk.data.records import Records
from attrisk.queries.enumeration import slices
from attrisk.queries.grid import Axis
from attrisk.queries.shortcuts.features import Branch, InputDomain, width_of


@dataclass(frozen=True)
class _Fragment:
    """Some of the estimator's features, for each value of one column or for each record."""

    rows: Any
    """A sparse matrix that has the estimator's whole width."""
    first_output: int
    axis: int | None = None
    """The axis whose value picks the row."""
    column: str | None = None
    """The known column whose code picks the row. With neither, each record has its own."""


@dataclass(frozen=True)
class KnownSparseFeatures:
    """The known columns of some records, ready to be assembled."""

    stacked: Any
    """The rows of all fragments, end to end."""
    known: Ints
    """Of (record, fragment): the row in `stacked`. For the fragment of an axis it is the first row."""
    axes: Sequence[int | None]

    def fanned_out(self, which: slice, picks: Sequence[Ints]) -> Any:
        """Assemble the features of each record with each variant in turn, as a sparse matrix."""
        from scipy import sparse

        picked = [np.zeros_like(picks[0]) if axis is None else picks[axis] for axis in self.axes]
        rows = self.stacked[(self.known[which, None] + np.column_stack(picked)).ravel()]
        # A query's fragments lie next to each other, so dropping the bounds between them joins them.
        bounds = rows.indptr[:: len(self.axes)].copy()
        features = sparse.csr_matrix((rows.data, rows.indices, bounds), (len(bounds) - 1, rows.shape[1]))
        features.sort_indices()
        return features


class SparseEncoder:
    """Holds the encoded values of each axis and coded column, and encodes the other columns of records.

    The preprocessing is given at most `max_records` at once.
    """

    def __init__(
        self, branches: Sequence[Branch], domain: InputDomain, axes: Sequence[Axis], max_records: int
    ) -> None:
        self._domain, self.max_records = domain, max_records
        self._width = width_of(branches)
        self._axis_of = {name: place for place, axis in enumerate(axes) for name in axis.columns}
        self._tried = {name: values for axis in axes for name, values in axis.columns.items()}
        self._live = [
            branch
            for branch in branches
            if not all(name in self._tried or name in domain.codes for name in branch.columns)
        ]
        self._tables = [fragment for branch in branches for fragment in self._tabulate(branch)]

    def for_records(self, records: Records) -> KnownSparseFeatures:
        from scipy import sparse

        filled = records.replace(self._domain.examples(self._tried, len(records)))
        fragments = list(self._tables)
        for branch in self._live:
            is_known = np.array([name not in self._tried for name in branch.columns])
            outputs = np.flatnonzero(is_known[branch.sources])
            fragments.append(self._fragment(branch, branch.run_sparse(filled), outputs))
        fragments.sort(key=lambda fragment: fragment.first_output)
        known, start = np.empty((len(records), len(fragments)), np.intp), 0
        for fragment, rows in zip(fragments, known.T, strict=True):
            if fragment.column is not None:
                rows[:] = start + records[fragment.column] - self._domain.codes[fragment.column].start
            else:
                rows[:] = start + (np.arange(len(records)) if fragment.axis is None else 0)
            start += fragment.rows.shape[0]
        stacked = sparse.vstack([fragment.rows for fragment in fragments], "csr")
        return KnownSparseFeatures(stacked, known, [fragment.axis for fragment in fragments])

    def _tabulate(self, branch: Branch) -> list[_Fragment]:
        """Run a branch over its columns' values, side by side. A live one gets tables for its axes alone."""
        from scipy import sparse

        is_live = any(branch is live for live in self._live)
        values = {
            name: self._tried[name] if name in self._tried else np.asarray(self._domain.codes[name], np.int32)
            for name in branch.columns
            if name in self._tried or not is_live
        }
        if not values:
            return []
        runs = slices(max(map(len, values.values())), self.max_records)
        encoded = sparse.vstack(
            [branch.run_sparse(self._domain.side_by_side(values, branch.columns, run)) for run in runs], "csr"
        )
        return [
            self._fragment(branch, encoded[: len(own)], branch.outputs_of(name), name)
            for name, own in values.items()
        ]

    def _fragment(self, branch: Branch, encoded: Any, outputs: Ints, name: str | None = None) -> _Fragment:
        """Keep some of a branch's outputs, and move them to their places among all features."""
        from scipy import sparse

        kept, places = encoded[:, outputs], branch.start + outputs
        rows = sparse.csr_matrix((kept.data, places[kept.indices], kept.indptr), (kept.shape[0], self._width))
        axis = self._axis_of.get(name or "")
        return _Fragment(rows, int(places.min(initial=self._width)), axis, name if axis is None else None)
