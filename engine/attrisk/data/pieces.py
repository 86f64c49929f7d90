"""Pieces: the runs of records that a split is read by. Workers read some, and the driver holds the others."""

import contextlib
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from attrisk.core.arrays import Bools
from attrisk.core.errors import RunError, listing
from attrisk.data.cells import CellRules, Cells
from attrisk.data.readers.excel import Sheet
from attrisk.data.readers.parquet import blank_cells
from attrisk.data.readers.part import Bundle, Excerpt, Part, reading
from attrisk.data.sources import File

_MOST_BYTES_IN_MEMORY = 16 << 20
_MOST_LABELS = 12
_FEWEST_WITH_A_LABEL = 3


@dataclass(frozen=True)
class SplitFilter:
    """Keeps the records that have some values in one column."""

    column: str
    values: Sequence[str]
    others: Sequence[str] = ()
    """Those of the other split."""

    def keeps(self, cells: Cells) -> Bools:
        codes, texts = cells.distinct()
        return _spell(texts, self.values).take(codes)

    def strays(self, cells: Cells) -> Counter[str | None]:
        """Count the records of neither split by their value. Too many values count as one, None."""
        codes, texts = cells.distinct()
        counts = np.bincount(codes, minlength=len(texts))
        counts[_spell(texts, [*self.values, *self.others])] = 0
        found = np.flatnonzero(counts)
        if len(found) > _MOST_LABELS:
            return Counter({None: int(counts.sum())})
        strays: Counter[str | None] = Counter()
        for place, text in zip(found, CellRules().written(texts.take(found)).to_pylist(), strict=True):
            strays[(text or "").strip()] += int(counts[place])
        return strays

    def note(self, strays: Counter[str | None]) -> str:
        """Say what was left out. Only a few repeated values are labels: others may identify somebody."""
        are_labels = None not in strays and len(strays) <= _MOST_LABELS
        shown = [
            f"{count:,} with {listing([label])}" if label else f"{count:,} blank"
            for label, count in strays.most_common()
            if are_labels and (not label or count >= _FEWEST_WITH_A_LABEL)
        ]
        counts = ", ".join([f"{strays.total():,} in all", *shown])
        return f"data.split left out records with another value in {self.column!r}: {counts}."


def _spell(texts: pa.Array, values: Sequence[str]) -> Bools:
    """Tell which texts spell one of some values."""
    spellings = pa.array(
        [one.strip().lower() + end for one in values for end in ("", ".0", ",0")], texts.type
    )
    return np.asarray(pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(CellRules().written(texts))), spellings))


@dataclass(frozen=True)
class SourcePiece:
    """A part of a file, a bundle or a DataFrame. It names its records, and holds none of a file's."""

    part: Part
    files: Sequence[File]
    names: Mapping[str, str | None]
    """What the part calls each column; None for one that it lacks, which is then blank."""
    split: SplitFilter | None = None
    rows: int = 0
    strays: Counter[str | None] | None = None
    """Where reading counts the records of neither split, if they are wanted."""

    @property
    def seconds(self) -> float:
        """About how long reading all of it takes."""
        return self.rows * self.part.seconds_per_record()

    @property
    def in_files(self) -> "SourcePiece | None":
        """The same records as a worker can read them; None if opening the part has read them all."""
        if isinstance(self.part, Excerpt):
            return replace(self, part=self.part.in_files) if self.part.in_files else None
        return self if self.files and not isinstance(self.part, Sheet) else None

    def chunks(self, names: Sequence[str]) -> Iterator[list[Cells]]:
        """Read some columns, a chunk of records at a time."""
        asked = [*(self.names[name] for name in names), *([self.split.column] if self.split else [])]
        stored = list(dict.fromkeys(name for name in asked if name in self.part.names)) or self.part.names[:1]
        with self._unchanged():
            for chunk in self.part.chunks(stored):
                self.check()
                read = dict(zip(stored, chunk, strict=True))
                cells = [
                    read[name] if name in read else self._from_folders(name, len(chunk[0])) for name in asked
                ]
                if self.split:
                    if self.strays is not None:
                        self.strays.update(self.split.strays(cells[-1]))
                    kept = np.flatnonzero(self.split.keeps(cells.pop()))
                    cells = [column.take(kept) for column in cells]
                if len(cells[0]):
                    yield cells

    def _from_folders(self, name: str | None, rows: int) -> Cells:
        """Fill a chunk's column that the part lacks with the value that its folders give, or blanks."""
        if self.files and (schema := self.files[0].schema) and name in schema.names:
            return blank_cells(schema.field(name), rows)
        values = pa.array([file.keys.get(name or "") for file in self.files] or [None], pa.string())
        sizes = self.part.sizes if isinstance(self.part, Bundle) else [rows]
        return Cells(values.take(np.repeat(np.arange(len(values)), sizes)))

    @contextlib.contextmanager
    def _unchanged(self) -> Iterator[None]:
        """Blame a change of the file, if there was one, for whatever else goes wrong."""
        with reading(self.part.name):
            try:
                yield
            except Exception:
                self.check()
                raise
            self.check()

    def check(self) -> None:
        """Refuse a file that is not as it was listed."""
        self.part.check()
        for file in self.files:
            file.check()


class Spool:
    """Keeps Arrow arrays in an unnamed file, which no crash leaves behind. A few megabytes stay in memory."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY, prefix="attrisk-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def put(self, array: pa.Array) -> tuple[int, int]:
        """Store an array, and return its offset and size."""
        content = pa.BufferOutputStream()
        with pa.ipc.new_stream(content, pa.schema([("", array.type)])) as writer:
            writer.write_batch(pa.record_batch([array], names=[""]))
        try:
            place = self._file.seek(0, 2), self._file.write(content.getvalue())
            self._file.flush()
        except OSError as error:
            raise RunError(
                f"Cannot stage the table in the temporary folder: {error.strerror}. "
                "Free some space, or point TMPDIR at a larger disk."
            ) from None
        return place

    def get(self, offset: int, size: int) -> pa.Array:
        self._file.seek(offset)
        return pa.ipc.open_stream(self._file.read(size)).read_next_batch().column(0)


@dataclass(frozen=True)
class HeldPiece:
    """One chunk that the driver has read and kept. A worker that needs its records is sent them."""

    rows: int
    cells: Mapping[str, Cells]
    spool: Spool | None = None
    places: Mapping[str, tuple[int, int]] | None = None
    """Where each column's array lies in the spool. `cells` then has only their notation."""
    source: SourcePiece | None = None
    """The part of a file that it is a chunk of, which a worker may read from its start."""

    @classmethod
    def of(
        cls, rows: int, cells: Mapping[str, Cells], spool: Spool | None, source: SourcePiece | None
    ) -> "HeldPiece":
        if spool is None:
            return cls(rows, cells, source=source)
        places = {name: spool.put(column.array) for name, column in cells.items()}
        return cls(
            rows, {name: replace(column, array=None) for name, column in cells.items()}, spool, places, source
        )

    def check(self) -> None:
        """Nothing can change it."""

    def chunks(self, names: Sequence[str]) -> Iterator[list[Cells]]:
        if self.spool is None or self.places is None:
            yield [self.cells[name] for name in names]
        else:
            yield [replace(self.cells[name], array=self.spool.get(*self.places[name])) for name in names]


Piece = SourcePiece | HeldPiece


def in_files(pieces: Sequence[Piece]) -> list[SourcePiece]:
    """Name the same records so that a worker can read them; none if the driver alone has some."""
    sources = [one.source if isinstance(one, HeldPiece) else one for one in pieces]
    rows: Counter[int] = Counter()
    for source, piece in zip(sources, pieces, strict=True):
        rows[id(source)] += piece.rows
    found = {id(one): replace(one, rows=rows[id(one)]) for one in sources if one}
    return list(found.values()) if all(sources) else []
