"""The look-up shortcut: skip a column-wise pipeline, and give its estimator the assembled features."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from attrisk.core.arrays import Array, Floats, Ints
from attrisk.data.records import Records
from attrisk.feed.target import Target
from attrisk.models.answers import Answers, probability_table
from attrisk.models.kinds import is_network, tree_reader_for
from attrisk.models.sklearn.pipelines import sklearn_class, steps_of
from attrisk.models.sklearn.trees import SINGLE_TREES
from attrisk.models.trees import InputFormat, NoShortcut, Recoding
from attrisk.queries.enumeration import BATCH_QUERIES, PlainQuerier, QueryFunction, padded_rows, slices
from attrisk.queries.grid import Axis
from attrisk.queries.shortcuts.features import (
    CELLS,
    MANY_FEATURES,
    Branch,
    FeatureEncoder,
    FeatureTable,
    InputDomain,
    KnownFeatures,
    branches_of,
    calling_the_model,
    estimator_of,
    width_of,
)

_MANY_CATEGORIES = 1_000
_CACHED_QUERIES = 16_384  # whose features stay in the processor's cache
_FEW_VARIANTS = 16
_DENSE_AS_SPARSE = ("sklearn.linear_model.", "sklearn.neural_network.")

_Answer: TypeAlias = Callable[[Any, slice, Sequence[Ints]], Answers]
"""Answers a run of the records that an encoder has got ready, with each variant in turn."""


def gains_by_look_up(target: Target) -> bool:
    """Tell whether the model has preprocessing to skip, or costly input checks."""
    if target.native is None or is_network(estimator_of(target)):
        return False
    return len(steps_of(target.native)) > 1 or is_single_tree(target) or _recoding_of(target) is not None


def _recoding_of(target: Target) -> Recoding | None:
    """Find how a bare booster numbers its categories, if it has many: each call goes through them."""
    reader = tree_reader_for(target.native)
    categories = sum(len(getattr(converter.dtype, "categories", ())) for converter in target.converters)
    recoding = reader.recoding if reader and categories > _MANY_CATEGORIES else None
    return recoding if recoding and recoding.order is None else None


def is_single_tree(target: Target) -> bool:
    """Tell whether the model's estimator is one decision tree."""
    return target.native is not None and sklearn_class(estimator_of(target)) in SINGLE_TREES


def is_perceptron(target: Target) -> bool:
    """Tell whether the model's estimator is one of scikit-learn's networks."""
    return target.has_network and target.native is not None and bool(sklearn_class(estimator_of(target)))


class LookUpQuerier:
    """Queries the pipeline's estimator directly, with features assembled by look-up."""

    def __init__(self, target: Target, domain: InputDomain, axes: Sequence[Axis]) -> None:
        self._plain = PlainQuerier(target, axes)
        self._encoder: FeatureEncoder | SparseEncoder
        self._answer: _Answer
        branches = branches_of(target, domain.example)
        if width_of(branches) > MANY_FEATURES and branches[0].gives_sparse(domain.example):
            self.batch = self._plain.batch
            self._encoder = SparseEncoder(branches, domain, axes, self.batch)
            self._answer = functools.partial(_by_sparse_rows, target)
        else:
            self._set_up_dense(target, domain, axes)
        self.max_records = self._encoder.max_records

    def _set_up_dense(self, target: Target, domain: InputDomain, axes: Sequence[Axis]) -> None:
        estimator = estimator_of(target)
        reader = tree_reader_for(estimator)
        input_format = reader.input_format if reader else InputFormat()
        self._encoder = encoder = FeatureEncoder(target, domain, axes, input_format, _recoding_of(target))
        takes_dense = reader is not None or type(estimator).__module__.startswith(_DENSE_AS_SPARSE)
        if is_single_tree(target) and reader and reader.recoding is None:
            self._answer = _ByLeaf(target, encoder.axes)
        else:
            self._answer = _ByEstimator(target, encoder.axes, encoder.is_sparse and not takes_dense)
        # In a larger batch, sorting brings more alike records together, which speeds trees up.
        widest = max(encoder.width, target.task.width)
        self.batch = max(1, min(BATCH_QUERIES if reader else _CACHED_QUERIES, CELLS // widest))

    def for_records(self, records: Records) -> QueryFunction:
        """Get ready to query these records.

        If the model refuses some, they go to the plain querier, which words the model's errors without
        values.
        """
        plain = self._plain.for_records(records)
        try:
            known = self._encoder.for_records(records)
        except NoShortcut:
            return plain

        def query(which: slice, picks: Sequence[Ints]) -> Answers:
            with contextlib.suppress(NoShortcut):
                return self._answer(known, which, picks)
            return plain(which, picks)

        return query


def _fanned_out(
    known: KnownFeatures, which: slice | Ints, axes: Sequence[FeatureTable], picks: Sequence[Ints]
) -> Array:
    """Assemble the features of each record with each variant in turn."""
    features = np.repeat(known.features(which), len(picks[0]), axis=0)
    by_variant = features.reshape(-1, len(picks[0]), features.shape[1])
    for axis, pick in zip(axes, picks, strict=True):
        by_variant[:, :, axis.place] = axis.table.take(pick, axis=0)
    return features


@dataclass(frozen=True)
class _ByEstimator:
    target: Target
    axes: Sequence[FeatureTable]
    as_sparse: bool

    def __call__(self, known: KnownFeatures, which: slice, picks: Sequence[Ints]) -> Answers:
        from scipy import sparse

        order = known.similar_together(which)
        features = _fanned_out(known, order + (which.start or 0), self.axes, picks)
        given = sparse.csr_matrix(features) if self.as_sparse else features[padded_rows(len(features))]
        ordered = _output(self.target, given)[: len(features)]
        output = np.empty(ordered.shape)
        output.reshape(len(order), -1)[order] = ordered.reshape(len(order), -1)
        return _checked(self.target, output)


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


def _by_sparse_rows(
    target: Target, known: KnownSparseFeatures, which: slice, picks: Sequence[Ints]
) -> Answers:
    features = known.fanned_out(which, picks)
    output = _output(target, features[padded_rows(features.shape[0])])
    return _checked(target, np.asarray(output[: features.shape[0]], np.float64))


def _output(target: Target, features: Any) -> Array:
    """Call the estimator on assembled features, and give its (row, column) output."""
    estimator, adapter, rows = estimator_of(target), target.model.adapter, features.shape[0]
    with calling_the_model():
        if hasattr(estimator, "get_params"):
            predict = estimator.predict if adapter.is_regressor else estimator.predict_proba
            return np.reshape(predict(features), (rows, -1))
        raw = adapter.predict(features)  # a bare booster, which its adapter knows how to call
        return (
            np.asarray(raw.labels)[:, None]
            if raw.probabilities is None
            else probability_table(raw.probabilities, rows)
        )


def _checked(target: Target, output: Floats) -> Answers:
    with calling_the_model():
        answers = target.from_native(output)
    if not all(np.isfinite(part.sum()) for part in vars(answers).values()):
        raise NoShortcut("it gave an answer that is not a number")
    return answers


class _ByLeaf:
    """Answers from a single tree's leaves. That is so fast that copying features is most of the cost."""

    def __init__(self, target: Target, axes: Sequence[FeatureTable]) -> None:
        self._tree, self._axes = estimator_of(target).tree_, axes
        self._answers = _checked(target, np.ascontiguousarray(self._tree.value[:, 0]))

    def __call__(self, known: KnownFeatures, which: slice, picks: Sequence[Ints]) -> Answers:
        if len(picks[0]) <= _FEW_VARIANTS:
            leaves = self._variant_by_variant(known, which, picks)
        else:
            leaves = self._tree.apply(_fanned_out(known, which, self._axes, picks))
        return self._answers.take(leaves)

    def _variant_by_variant(self, known: KnownFeatures, which: slice, picks: Sequence[Ints]) -> Ints:
        """Find the leaves one variant at a time, overwriting the features in place."""
        order = known.similar_together(which)
        leaves = np.empty((len(order), len(picks[0])), np.intp)
        for run in slices(len(order), _CACHED_QUERIES // 4):
            features = known.features(order[run] + (which.start or 0))
            for variant, its_leaves in enumerate(leaves.T):
                for axis, pick in zip(self._axes, picks, strict=True):
                    features[:, axis.place] = axis.table[pick[variant]]
                its_leaves[order[run]] = self._tree.apply(features)
        return leaves.ravel()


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
