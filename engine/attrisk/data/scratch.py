"""Room for staged columns: an unnamed temporary file, which no crash leaves behind."""

import contextlib
import os
import tempfile
import weakref
from array import array
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from attrisk.arrays import Array
from attrisk.errors import RunError


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(
            f"Cannot stage the table in the temporary folder: {error.strerror}. "
            "Free some space, or point TMPDIR at a larger disk."
        ) from None


class Scratch:
    """It is read with pread and not mapped, so that it never counts towards the process's memory."""

    def __init__(self) -> None:
        with _writing():
            file = tempfile.TemporaryFile(buffering=0, prefix="attrisk-")  # noqa: SIM115
        weakref.finalize(self, file.close)
        self._descriptor = file.fileno()
        self._end = 0

    def reserve(self, size: int) -> int:
        self._end += size
        return self._end - size

    def write(self, offset: int, content: Array) -> None:
        rest = content.view(np.uint8)
        with _writing():
            while len(rest):
                written = os.pwrite(self._descriptor, rest.data, offset)
                rest, offset = rest[written:], offset + written

    def read(self, offset: int, count: int, dtype: DTypeLike) -> Array:
        content = np.empty(count, dtype)
        rest = content.view(np.uint8)
        while len(rest):
            got = os.preadv(self._descriptor, [rest.data], offset)
            assert got, "only what was written is read"
            rest, offset = rest[got:], offset + got
        return content


@dataclass(frozen=True)
class DiskArray:
    """Stands in for a one-dimensional array that is written and read in slices."""

    scratch: Scratch
    offset: int
    size: int
    dtype: np.dtype[np.generic]

    def __setitem__(self, rows: slice, values: Array) -> None:
        self.scratch.write(self._at(rows), np.ascontiguousarray(values, self.dtype))

    def __getitem__(self, rows: slice) -> Array:
        return self.scratch.read(self._at(rows), len(range(self.size)[rows]), self.dtype)

    def _at(self, rows: slice) -> int:
        return self.offset + range(self.size)[rows].start * self.dtype.itemsize


def allocate(scratch: Scratch | None, size: int, dtype: DTypeLike) -> Array | DiskArray:
    """An array in the scratch file, or in memory when there is none."""
    if scratch is None:
        return np.empty(size, dtype)
    return DiskArray(scratch, scratch.reserve(size * np.dtype(dtype).itemsize), size, np.dtype(dtype))


class Spool:
    """One column's cells as they were read, kept so that they can be gone through more than once."""

    def __init__(self, scratch: Scratch | None) -> None:
        self._scratch = scratch
        self._kept: list[pa.Array] = []
        self._offsets = array("q")
        self._sizes = array("q")

    def append(self, cells: pa.Array) -> None:
        if self._scratch is None:
            self._kept.extend(cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells])
            return
        if pa.types.is_dictionary(cells.type) and len(cells.dictionary) > len(cells):
            cells = cells.dictionary_decode()
        batch = pa.record_batch([cells], names=[""])
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        content = np.frombuffer(sink.getvalue(), np.uint8)
        self._offsets.append(self._scratch.reserve(len(content)))
        self._sizes.append(len(content))
        self._scratch.write(self._offsets[-1], content)

    def __iter__(self) -> Iterator[pa.Array]:
        yield from self._kept
        for offset, size in zip(self._offsets, self._sizes, strict=True):
            assert self._scratch is not None
            content = pa.py_buffer(self._scratch.read(offset, size, np.uint8))
            yield pa.ipc.open_stream(content).read_next_batch().column(0)
