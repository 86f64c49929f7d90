"""The values tried for the columns that an attacker does not know."""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from attrisk.core.arrays import Array, Floats, Ints
from attrisk.data.secret import Secret
from attrisk.data.table import Table

# Fixed rather than taken from the spec, so that a new seed reuses the logs.
_SAMPLE_SEED = 0


@dataclass(frozen=True)
class Axis:
    """The values of one column, or of a one-hot group, whose columns change together."""

    columns: Mapping[str, Array]

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def take(self, which: Ints) -> "Axis":
        return Axis({name: values[which] for name, values in self.columns.items()})

    @property
    def digest(self) -> list[tuple[str, str]]:
        return [(name, _digest(values)) for name, values in sorted(self.columns.items())]


@dataclass(frozen=True)
class Points:
    """Some points of a grid."""

    picks: tuple[Ints, ...]
    """Each point's place on each axis."""
    weights: Floats
    """Each point's share of the grid."""
    start: int = 0
    """The first point's place in the grid."""

    def __len__(self) -> int:
        return len(self.weights)


@dataclass(frozen=True)
class Grid:
    """The Cartesian product of some axes, or a sample of it. With no axes it has one point."""

    axes: tuple[Axis, ...] = ()
    shares: tuple[Floats, ...] | None = None
    """Each value's share of its axis, where values were merged; equal shares otherwise."""
    sample: Points | None = None

    @property
    def size(self) -> int:
        """How many points there are to answer. This may pass 64 bits."""
        return math.prod(map(len, self.axes)) if self.sample is None else len(self.sample)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(name for axis in self.axes for name in axis.columns)

    @property
    def digest(self) -> list[object]:
        sampled = () if self.sample is None else (*self.sample.picks, self.sample.weights)
        return [[axis.digest for axis in self.axes], [_digest(part) for part in sampled]]

    def shares_of(self, axis: int) -> Floats:
        size = len(self.axes[axis])
        return np.full(size, 1 / size) if self.shares is None else self.shares[axis]

    def chunks(self, size: int) -> Iterator[Points]:
        """Yield the points in order, `size` at a time. The last axis changes fastest."""
        shares = [self.shares_of(axis) for axis in range(len(self.axes))]
        for start in range(0, self.size, size):
            rest = np.arange(start, min(start + size, self.size))
            if self.sample is not None:
                yield Points(
                    tuple(pick[rest] for pick in self.sample.picks), self.sample.weights[rest], start
                )
                continue
            picks, weights = [], np.ones(len(rest))
            for share in reversed(shares):
                rest, pick = np.divmod(rest, len(share))
                picks.append(pick)
                weights *= share[pick]
            yield Points(tuple(reversed(picks)), weights, start)

    def sampled(self, size: int) -> "Grid":
        """Sample at most `size` points by a Sobol sequence, ranked so that each axis is balanced."""
        from scipy.stats import qmc

        sequence = qmc.Sobol(len(self.axes), seed=_SAMPLE_SEED).random_base2(math.ceil(math.log2(size)))
        middles = 2 * sequence[:size].argsort(axis=0, kind="stable").argsort(axis=0) + 1
        places = middles * np.array([len(axis) for axis in self.axes]) // (2 * size)
        points, counts = np.unique(places, axis=0, return_counts=True)
        used = [np.unique(column, return_inverse=True) for column in points.T]
        axes = tuple(axis.take(kept) for axis, (kept, _) in zip(self.axes, used, strict=True))
        return Grid(axes, sample=Points(tuple(pick.astype(np.int32) for _, pick in used), counts / size))


def grid_of(
    table: Table, unknown: Sequence[str], inputs: Sequence[str], others: Sequence[Secret], *, blank: bool
) -> Grid:
    """Build the grid of the unknown inputs: their distinct training values, or one blank each."""
    groups = [other for other in others if len(other.columns) > 1]
    axes: list[Axis] = []
    left = set(inputs)
    for name in sorted(unknown):
        group = next((other for other in groups if name in (other.name, *other.columns)), None)
        names = [column for column in (group.columns if group else [name]) if column in left]
        if not names:
            continue
        left.difference_update(names)
        if blank:
            axes.append(Axis({column: np.array([table.columns[column].blank]) for column in names}))
        elif group:
            axes.append(Axis({column: group.candidates[column] for column in names}))
        else:
            axes.append(Axis({name: table.distinct(name, "train")[0]}))
    return Grid(tuple(axes))


def _digest(numbers: Array) -> str:
    return hashlib.sha256(np.nan_to_num(numbers.astype("<f8"), nan=np.inf).tobytes()).hexdigest()
