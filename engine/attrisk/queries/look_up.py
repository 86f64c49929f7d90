"""The look-up path: skip a column-wise pipeline, and give its estimator the assembled features."""

import contextlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from attrisk.arrays import Array, Ints
from attrisk.data.table import Records
from attrisk.queries.asking import Ask, PlainAsker
from attrisk.queries.branches import estimator_of
from attrisk.queries.encoder import CELLS, Domain, Encoder, Intake
from attrisk.queries.grid import Axis
from attrisk.queries.owners import NoShortcut, sklearn_class, steps_of
from attrisk.queries.trees.from_sklearn import SINGLE_TREES
from attrisk.queries.trees.libraries import library_of
from attrisk.targets.target import Answers, Target

_WIDEST_SPARSE = 1_000  # beyond this, dense rows cost more than the pipeline's sparse ones
_BATCH_QUERIES = 8_192  # the features stay in the processor's cache
_FOREST_BATCH_QUERIES = 65_536  # there it is each tree that should stay
_DENSE_AS_SPARSE = ("sklearn.linear_model.", "sklearn.neural_network.")


def gains_by_look_up(target: Target) -> bool:
    """Whether the model has preprocessing to skip, or is a tree, whose checks cost more than its answers."""
    return target.native is not None and (len(steps_of(target.native)) > 1 or is_single_tree(target))


def is_single_tree(target: Target) -> bool:
    return target.native is not None and sklearn_class(estimator_of(target)) in SINGLE_TREES


class LookUpAsker:
    """Asks the pipeline's estimator directly."""

    def __init__(self, target: Target, domain: Domain, axes: Sequence[Axis]) -> None:
        estimator = estimator_of(target)
        library = library_of(estimator)
        self._plain = PlainAsker(target, axes)
        self._encoder = Encoder(target, domain, axes, library.intake(estimator) if library else Intake())
        if self._encoder.is_sparse and self._encoder.width > _WIDEST_SPARSE:
            raise NoShortcut("its features are many and sparse")
        takes_dense = library is not None or type(estimator).__module__.startswith(_DENSE_AS_SPARSE)
        if is_single_tree(target):
            self._answer = _by_leaf(estimator.tree_)
        else:
            self._answer = _by_estimator(estimator, as_sparse=self._encoder.is_sparse and not takes_dense)
        is_forest = type(estimator).__module__ == "sklearn.ensemble._forest"
        widest = max(self._encoder.width, len(target.classes))
        self.batch = max(1, min(_FOREST_BATCH_QUERIES if is_forest else _BATCH_QUERIES, CELLS // widest))
        self.stretch = self._encoder.stretch

    def about(self, records: Records) -> Ask:
        """Whatever goes wrong is left to the plain path, which words the model's errors without values."""
        plain = self._plain.about(records)
        try:
            known = self._encoder.about(records)
        except Exception:
            return plain

        def ask(which: slice, picks: Sequence[Ints]) -> Answers:
            features = np.repeat(known(which), len(picks[0]), axis=0)
            by_variant = features.reshape(-1, len(picks[0]), features.shape[1])
            for axis, pick in zip(self._encoder.axes, picks, strict=True):
                by_variant[:, :, axis.place] = axis.table.take(pick, axis=0)
            with contextlib.suppress(Exception):
                return self._answer(features)
            return plain(which, picks)

        return ask


def _by_leaf(tree: Any) -> Callable[[Array], Answers]:
    probabilities = np.ascontiguousarray(tree.value[:, 0])
    labels = probabilities.argmax(axis=1)

    def answer(features: Array) -> Answers:
        leaves = tree.apply(features)
        return Answers(labels.take(leaves), probabilities.take(leaves, axis=0))

    return answer


def _by_estimator(estimator: Any, *, as_sparse: bool) -> Callable[[Array], Answers]:
    from scipy import sparse

    names = getattr(estimator, "feature_names_in_", None) if sklearn_class(estimator) else None

    def answer(features: Array) -> Answers:
        given = sparse.csr_matrix(features) if as_sparse else features
        given = given if names is None else pd.DataFrame(given, columns=names, copy=False)
        with warnings.catch_warnings(action="ignore"):
            probabilities = np.asarray(estimator.predict_proba(given), np.float64)
        if not np.isfinite(probabilities.sum()):
            raise NoShortcut("it gave a probability that is not a number")
        return Answers(probabilities.argmax(axis=1), probabilities)

    return answer
