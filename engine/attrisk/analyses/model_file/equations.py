"""Solve for who is a member: each leaf's count, and each leaf's value, is an equation over the candidates."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from attrisk.contents.leaves import MOST_CELLS, Outcomes, equations_of, leaves_of, matrix_of
from attrisk.contents.views import Features, quietly
from attrisk.core.arrays import Bools, Floats, Ints
from attrisk.models.insides import Splits

_DAMPING = 0.3
_STEPS = 60
_RECORDS_TO_A_LEAF = 100  # so few equations say nothing of anybody


@dataclass
class System:
    """Equations on how much likelier than the others each candidate is to be a member."""

    rows: list[sparse.csr_matrix] = field(default_factory=list)
    misses: list[Floats] = field(default_factory=list)
    parts: list[str] = field(default_factory=list)

    def add(self, part: str, matrix: sparse.csr_matrix, misses: Floats, noise: float = 0) -> None:
        """Weigh each equation by how far chance would move it, and by how `noisy` it is besides."""
        squares = matrix.power(2) @ np.ones(matrix.shape[1])
        scale = (squares > 0) / np.sqrt(squares + 1e-12) * _DAMPING / np.hypot(_DAMPING, noise)
        self.rows.append(sparse.diags(scale) @ matrix)
        self.misses.append(misses * scale)
        self.parts += [part] * (part not in self.parts)

    def solved(self) -> Floats:
        from scipy.sparse.linalg import lsqr

        with quietly():
            whole = sparse.vstack(self.rows, "csr")
            return np.asarray(lsqr(whole, np.concatenate(self.misses), _DAMPING, iter_lim=_STEPS)[0])


def systems_of(
    woods: Sequence[tuple[str, Splits, Features]], outcomes: Outcomes, is_member: Bools
) -> dict[str, System]:
    """Set up those of the counts and those of the values, from as many trees as is affordable."""
    records, found = len(is_member), {"counts": System(), "leaves": System()}
    sizes = (sum(map(len, splits.values or splits.counts)) for _, splits, _ in woods)
    room = 2 * MOST_CELLS // records + 1 if sum(sizes) * _RECORDS_TO_A_LEAF > records else 0
    for part, splits, features in woods:
        width = splits.values[0].shape[1] if splits.values else 1
        if not (count := min(len(splits.values or splits.counts), -(-room // width))) > 0:
            continue
        leaves, room = leaves_of(splits, features, np.arange(records), count), room - count * width
        if splits.counts and not splits.has_coarse_counts:
            found["counts"].add(part, *_of_counts(splits, leaves))
        if equations := equations_of(splits, leaves, outcomes, is_member):
            matrix = matrix_of(equations.cells, equations.terms, len(equations.wanted))
            misses = equations.wanted - is_member.mean() * (matrix @ np.ones(records))
            found["leaves"].add(part, matrix, misses, (2 * equations.misfit) ** 0.5)
    return {name: system for name, system in found.items() if system.rows}


def _of_counts(splits: Splits, leaves: Ints) -> tuple[sparse.csr_matrix, Floats]:
    """Set each tree's counts against the candidates', which are scaled to the same total."""
    counts = splits.counts[: leaves.shape[1]]
    starts = np.cumsum([0, *map(len, counts)])
    added = splits.counted_as(leaves) if splits.counted_as else np.ones(leaves.shape)
    matrix = matrix_of(leaves + starts[:-1], added, starts[-1])
    pooled, observed = matrix @ np.ones(len(leaves)), np.concatenate(counts)
    scales = np.add.reduceat(pooled, starts[:-1]) / np.add.reduceat(observed, starts[:-1]).clip(1e-12)
    return matrix, observed * np.repeat(scales, np.diff(starts)) - pooled
