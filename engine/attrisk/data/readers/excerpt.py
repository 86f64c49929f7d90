"""Some of a staged table's training records, as a source from which another table can be staged."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from attrisk.arrays import Bools
from attrisk.data.cells import Cells
from attrisk.data.readers.part import Part


class _Chunked(Protocol):
    def chunks(self, names: Sequence[str]) -> Iterator[list[Cells]]: ...


@dataclass
class Excerpt(Part):
    """The `kept` records of a split's pieces. Its cells are those of the source, so they read the same."""

    pieces: Sequence[_Chunked]
    kept: Bools
    is_from_file: bool

    def chunks(self, names: Sequence[str]) -> Iterator[list[Cells]]:
        start = 0
        for piece in self.pieces:
            for chunk in piece.chunks(names):
                rows = np.flatnonzero(self.kept[start : (start := start + len(chunk[0]))])
                if len(rows):
                    yield [cells.take(rows) for cells in chunk]
