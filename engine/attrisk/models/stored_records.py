"""Find the parts of a live model that keep training records, or leaves that describe very few."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from attrisk.core.arrays import Array
from attrisk.models.adapter import FEW_RECORDS, Adapter, StoredRecords, parts_of, type_names
from attrisk.models.kinds import KINDS, library_of

_RECORDS = {
    "_fit_X": None,  # nearest neighbours, also inside Isomap and samplers; KNNImputer
    "support_vectors_": None,
    "X_train_": None,  # Gaussian processes
    "X_fit_": None,  # kernel ridge, KernelPCA
    "X_": None,  # label propagation
    "components_": {"sklearn.Nystroem", "sklearn.DBSCAN"},
    "cluster_centers_": {"sklearn.AffinityPropagation"},
    "orig_exog": {"statsmodels.ModelData"},
    "exog": {"statsmodels.ModelData"},
    "frame": {"statsmodels.ModelData"},  # a formula's whole table, which `remove_data` leaves
}
"""The attributes with a row for each record, and their classes if others use the name for something else."""

_WHOLES = {
    "sklearn.BaseEnsemble", "sklearn.GaussianProcessClassifier", "sklearn.Isomap",
    "sklearn.LocallyLinearEmbedding", "sklearn.BaseDecisionTree", "sklearn.BaseHistGradientBoosting",
    "imblearn.SamplerMixin", *(name for kind in KINDS for name in kind.other_types),
}  # fmt: skip
"""Classes under whose name everything inside them is reported."""


def records_in(adapter: Adapter) -> list[StoredRecords]:
    """Look for training records inside a model."""
    return adapter.stored_records() or find_stored_records(adapter.fitted())


def find_stored_records(model: Any) -> list[StoredRecords]:
    """List what a model stores, with one entry for each class of part and kind of finding."""
    names: dict[int, str] = {}
    tables: dict[str, list[Any]] = defaultdict(list)
    leaves: Counter[str] = Counter()
    for part in parts_of(model):  # a whole comes before its parts
        types, name = type_names(part), names.get(id(part), type(part).__name__)
        if id(part) not in names and types & _WHOLES:
            names |= dict.fromkeys(map(id, parts_of(part)), name)
        tables[name] += _tables(part, types)
        sizes = library_of(part).leaf_sizes(part)
        leaves[name] += int(np.count_nonzero((sizes > 0) & (sizes < FEW_RECORDS)))
    found = [StoredRecords(name, "records", _distinct(own)) for name, own in tables.items() if own]
    found += [StoredRecords(name, "small-leaves", count) for name, count in leaves.items() if count]
    return sorted(found, key=lambda one: (one.kind, one.part))


def whole_counts(weights: Array) -> Array:
    """Take leaves' weights for numbers of records if they are whole, and give none otherwise."""
    counts: Array = np.round(weights)
    return counts if np.allclose(weights, counts, rtol=1e-4, atol=1e-3) else counts[:0]


def _tables(part: Any, types: set[str]) -> list[Any]:
    state = getattr(part, "__dict__", {})
    if "sklearn.KernelDensity" in types and "tree_" in state:
        return [np.asarray(part.tree_.data)]
    held: Iterator[Any] = (
        state.get(name, ()) for name, classes in _RECORDS.items() if classes is None or classes & types
    )
    return [table for table in held if len(getattr(table, "shape", ())) == 2 and table.shape[0]]


def _distinct(tables: list[Any]) -> int:
    """Count the records in several tables, each once.

    A table that shares no row with the largest may hold the same records in another scale, and adds nothing.
    """
    largest = max(tables, key=lambda table: table.shape[0])
    if len(tables) == 1:
        return int(largest.shape[0])
    known = _fingerprints(largest)
    alike = [rows for rows in map(_fingerprints, tables) if np.isin(rows, known).any()]
    return max(int(largest.shape[0]), len(np.unique(np.concatenate([known, *alike]))))


def _fingerprints(table: Any) -> Array:
    """Reduce each row to one number, which equal rows share. A table that is not numeric gives none."""
    if getattr(getattr(table, "dtype", None), "kind", "O") not in "biuf":
        return np.zeros(0)
    direction = np.random.default_rng(0).random(table.shape[1])
    # BLAS would round a row by its place in the table.
    return np.asarray(table @ direction if sparse.issparse(table) else np.einsum("ij,j->i", table, direction))
