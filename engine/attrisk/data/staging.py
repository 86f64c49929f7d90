"""Reads the training split and the holdout once, into a `Table`."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from attrisk.arrays import Array
from attrisk.data.cells import Cells, UnfitColumnError
from attrisk.data.encoding import Encoder, Stored
from attrisk.data.formats.part import Part, no_records
from attrisk.data.names import find, match
from attrisk.data.scratch import Scratch, Spool
from attrisk.data.sources import Source, describe, parts_of, reading
from attrisk.data.table import Split, Table
from attrisk.errors import InputError
from attrisk.spec.sections import ReadOptions

_MOST_NOTES = 20


def header(source: Source, options: ReadOptions | None = None) -> tuple[str, ...]:
    """A table's column names, from the start of its first file."""
    return next(parts_of(source, options or ReadOptions())).names


def stage(
    sources: Mapping[Split, Source],
    options: ReadOptions | None = None,
    wanted: Sequence[str] | None = None,
    *,
    others: bool = False,
) -> Table:
    """Stages the `wanted` columns, under those names and in that order.

    With `others`, or when none is wanted, every column is staged, in the table's own order. Of those not
    wanted, any that cannot be, such as identifiers and free text, is named in `Table.left_out`.
    """
    options = options or ReadOptions()
    needed = dict.fromkeys(wanted or ())
    gathered = _Gathered(options, tuple(needed), others=others or not needed)
    sizes = {split: gathered.add(sources[split]) for split in sorted(sources, key=lambda one: one != "train")}
    store = Scratch() if gathered.scratch else None
    encoder = Encoder(tuple(sizes.values()), store, gathered.scratch, gathered.notes)
    stored = {}
    for name, column in gathered.columns.items():
        try:
            stored[name] = encoder.encode(column, as_text=name in gathered.as_text, is_needed=name in needed)
        except UnfitColumnError as error:
            if name in needed:
                raise
            gathered.left_out[name] = error.reason
    pa.default_memory_pool().release_unused()
    columns = {name: one.column for name, one in stored.items()}
    return Table(
        columns, sizes, _Loader(stored, sizes), _shortened(encoder.notes), left_out=gathered.left_out
    )


@dataclass(frozen=True)
class _Loader:
    stored: Mapping[str, Stored]
    sizes: Mapping[Split, int]

    def __call__(self, split: Split, name: str, start: int, stop: int) -> Array:
        first = 0 if split == "train" else self.sizes.get("train", 0)
        stored = self.stored[name]
        held = stored.held[first + start : first + min(stop, self.sizes[split])]
        return held.astype(np.int32, copy=False) if stored.column.is_coded else held


class _Gathered:
    """The cells of every part, column by column. The first part says which columns there are."""

    def __init__(self, options: ReadOptions, needed: tuple[str, ...], *, others: bool) -> None:
        self.columns: dict[str, list[Cells]] = {}
        self.as_text: set[str] = set()
        self.left_out: dict[str, str] = {}
        self.notes: list[str] = []
        self.scratch: Scratch | None = None
        self._options = options
        self._needed = needed
        self._others = others
        self._replacements: dict[str, Mapping[str, str | None]] = {}
        self._count = 0

    def add(self, source: Source) -> int:
        """Reads one split, and gives its number of records."""
        before = self._count
        for part in parts_of(source, self._options):
            if not part.names:
                raise InputError(f"{part.name} has no columns. Give a table with a label and inputs.")
            if not self.columns:
                self._choose_columns(part)
            self._read(part)
        if self._count == before:
            raise no_records(describe(source))
        return self._count - before

    def _choose_columns(self, part: Part) -> None:
        own = {name: find(name, part.names, part.name) for name in self._needed}
        if self._others:
            place = {name: index for index, name in enumerate(part.names)}
            own |= {name: name for name in place.keys() - own.values()}
            own = dict(sorted(own.items(), key=lambda pair: place[pair[1]]))
        self.columns = {name: [] for name in own}
        texts = {find(name, part.names, f"{part.name} (data.as_text)") for name in self._options.as_text}
        self.as_text = {name for name in own if own[name] in texts}
        for given, replacements in self._options.replace.items():
            found = find(given, part.names, f"{part.name} (data.replace)")
            self._replacements |= {name: replacements for name in own if own[name] == found}

    def _read(self, part: Part) -> None:
        own = self._own_names(part)
        if not part.in_memory:
            self.scratch = self.scratch or Scratch()
        spools = {name: Spool(None if part.in_memory else self.scratch) for name in own.values()}
        start = self._count
        with reading(part.name):
            for batch in part.batches(list(spools)):
                self._count += len(batch[0])
                for spool, cells in zip(spools.values(), batch, strict=True):
                    spool.append(cells)
        self.notes.extend(part.notes)
        finished = dataclasses.replace(part, batches=lambda _: iter(()))  # Lets go of an open workbook.
        for name, there in own.items():
            replacements = self._replacements.get(name, {})
            self.columns[name].append(
                Cells(name, finished, spools[there], start, there in part.typed, replacements, self._options)
            )

    def _own_names(self, part: Part) -> dict[str, str]:
        """What this part calls each column."""
        own = {}
        for name in list(self.columns):
            if name in self._needed or len(self.columns) == 1:
                own[name] = find(name, part.names, part.name)
            elif (found := match(name, part.names)) is not None:
                own[name] = found
            else:
                self.left_out[name] = f"not in {part.name}"
                del self.columns[name]
        return own


def _shortened(notes: Sequence[str]) -> tuple[str, ...]:
    distinct = tuple(dict.fromkeys(notes))
    if len(distinct) <= _MOST_NOTES:
        return distinct
    return (*distinct[:_MOST_NOTES], f"Reading the tables gave {len(distinct) - _MOST_NOTES:,} more notes.")
