"""Records that are equal on the known columns, and so share their queries."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from attrisk.arrays import Array, Ints


@dataclass(frozen=True)
class Patterns:
    """The distinct rows of some columns, numbered in order of first appearance."""

    of: Ints
    """Each row's pattern."""
    first: Ints
    """Each pattern's first row."""

    def __len__(self) -> int:
        return len(self.first)


def find_patterns(columns: Iterable[Array], rows: int) -> Patterns:
    """Group equal rows. Integer columns hold codes from -1 up, and NaN equals NaN."""
    key, span = np.zeros(rows, np.int64), 1
    for held in columns:
        codes = pd.factorize(held)[0] if held.dtype.kind == "f" else held.astype(np.int64, copy=False)
        size = int(codes.max(initial=0)) + 2
        if span * size >= 2**62:
            key, span = pd.factorize(key)[0], rows
        key, span = key * size + codes + 1, span * size
    of = pd.factorize(key)[0]
    return Patterns(of, np.flatnonzero(np.diff(np.maximum.accumulate(of), prepend=-1)))
