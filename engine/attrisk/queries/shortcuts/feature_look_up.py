"""The look-up shortcut: skip a column-wise pipeline, and give its estimator the assembled features."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from attrisk.arrays import Array, Floats, Ints
from attrisk.data.records import Records
from attrisk.queries.enumeration import BATCH_QUERIES, PlainQuerier, QueryFunction, padded_rows, slices
from attrisk.queries.grid import Axis
from attrisk.queries.shortcuts.features import (
    CELLS,
    MANY_FEATURES,
    FeatureEncoder,
    FeatureTable,
    InputDomain,
    KnownFeatures,
    branches_of,
    calling_the_model,
    estimator_of,
    width_of,
)
from attrisk.queries.shortcuts.sparse_features import KnownSparseFeatures, SparseEncoder
from attrisk.targets.adapters import tree_reader_for
from attrisk.targets.adapters.sklearn import SINGLE_TREES
from attrisk.targets.adapters.sklearn_pipelines import sklearn_class, steps_of
from attrisk.targets.adapters.trees import InputFormat, NoShortcut, Recoding
from attrisk.targets.answers import Answers, probability_table
from attrisk.targets.target import Target

_MANY_CATEGORIES = 1_000
_CACHED_QUERIES = 16_384  # whose features stay in the processor's cache
_FEW_VARIANTS = 16
_DENSE_AS_SPARSE = ("sklearn.linear_model.", "sklearn.neural_network.")

_Answer: TypeAlias = Callable[[Any, slice, Sequence[Ints]], Answers]
"""Answers a run of the records that an encoder has got ready, with each variant in turn."""


def gains_by_look_up(target: Target) -> bool:
    """Tell whether the model has preprocessing to skip, or costly input checks."""
    if target.native is None:
        return False
    return len(steps_of(target.native)) > 1 or is_single_tree(target) or _recoding_of(target) is not None


def _recoding_of(target: Target) -> Recoding | None:
    """Find how a bare booster numbers its categories, if it has many: each call goes through them."""
    reader = tree_reader_for(target.native)
    categories = sum(len(getattr(converter.dtype, "categories", ())) for converter in target.converters)
    recoding = reader.recoding(target.native) if reader and categories > _MANY_CATEGORIES else None
    return recoding if recoding and recoding.order is None else None


def is_single_tree(target: Target) -> bool:
    """Tell whether the model's estimator is one decision tree."""
    return target.native is not None and sklearn_class(estimator_of(target)) in SINGLE_TREES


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
        input_format = reader.input_format(estimator) if reader else InputFormat()
        self._encoder = encoder = FeatureEncoder(target, domain, axes, input_format, _recoding_of(target))
        takes_dense = reader is not None or type(estimator).__module__.startswith(_DENSE_AS_SPARSE)
        if is_single_tree(target):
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
