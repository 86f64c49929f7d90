"""Scan a split: profile each file (the map), and add the profiles in the order of the rows (the reduce).

Whoever scans a file reads it from then on. The driver scans, and holds, what workers cannot or need not read.
"""

import contextlib
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, groupby

from attrisk.core.errors import AttriskError, InputError
from attrisk.data.cells import CellRules, UnfitColumnError
from attrisk.data.column import find, match
from attrisk.data.pieces import HeldPiece, Piece, SourcePiece, SplitFilter, Spool
from attrisk.data.profiles import Profile, profile_of
from attrisk.data.readers import delimited_bundles, parquet
from attrisk.data.readers.delimited import DelimitedFile
from attrisk.data.readers.excel import Sheet
from attrisk.data.readers.part import (
    BUNDLE_BYTES,
    BUNDLE_FILES,
    SMALL_FILE_BYTES,
    AccessError,
    Bundle,
    Excerpt,
    Part,
)
from attrisk.data.sources import File, Held, is_leftover, open_held
from attrisk.runtime.executor import Executor
from attrisk.spec.sections import ReadOptions

_LARGE_FILE_BYTES = 32 << 20  # the row groups of a larger one are scanned by several workers


@dataclass
class SplitProfile:
    """What some consecutive records of a split hold, and the pieces to read them by."""

    pieces: list[Piece] = field(default_factory=list)
    profiles: dict[str, Profile] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    """Columns that are not needed and cannot be staged, each with the reason."""
    notes: list[str] = field(default_factory=list)
    strays: Counter[str | None] = field(default_factory=Counter)
    """The records that are of neither split, by their value."""
    columns: set[str] = field(default_factory=set)
    """All that its files have, staged or not."""
    labelled: set[str] = field(default_factory=set)

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)

    def add(self, later: "SplitProfile", rules: Mapping[str, CellRules]) -> None:
        """Add the scan of the next records."""
        self.pieces += later.pieces
        self.notes += later.notes
        self.strays.update(later.strays)
        self.columns |= later.columns
        self.labelled |= later.labelled
        self.left_out = later.left_out | self.left_out
        for name, profile in later.profiles.items():
            with self.leaving_out(name, rules[name]):
                if name not in self.left_out:
                    earlier = self.profiles.get(name)
                    self.profiles[name] = earlier.followed_by(profile, rules[name]) if earlier else profile

    @contextlib.contextmanager
    def leaving_out(self, name: str, rules: CellRules) -> Iterator[None]:
        """Leave a column out if this block finds it unfit, or refuse it if it is needed."""
        try:
            yield
        except UnfitColumnError as error:
            if rules.is_needed:
                raise InputError(f"The column {name!r} {error}") from None
            self.left_out[name] = error.reason


@dataclass(frozen=True)
class _Unit:
    place: int
    source: Sequence[File] | Held
    """One file, a group of small ones, or a DataFrame."""
    part: Part | None = None
    """The part to scan, if it is open already. Without it, the unit is all of its files."""

    @property
    def files(self) -> Sequence[File]:
        return () if isinstance(self.source, Held) else self.source

    @property
    def is_for_workers(self) -> bool:
        return self.source.is_for_workers if isinstance(self.source, Excerpt) else bool(self.files)

    def __str__(self) -> str:
        if isinstance(self.source, Excerpt):
            return f"the scan of {self.source.name}, part {self.place + 1}"
        more = f" and {len(self.files) - 1} more" if len(self.files) > 1 else ""
        return f"the scan of {self.files[0].name}{more}"


@dataclass(frozen=True)
class SplitProfiler:
    """Scans the files of one split for some columns."""

    options: ReadOptions
    rules: Mapping[str, CellRules]
    header: Sequence[str]
    """All the columns of the training split's first file."""
    optional: frozenset[str] = frozenset()
    """Columns that count as blank where a file lacks them."""
    split: SplitFilter | None = None

    def scan(
        self,
        sources: Sequence[File | Held],
        workers: Executor | None,
        spool: Spool,
        first: Part | None = None,
    ) -> SplitProfile:
        """Scan a split's files and DataFrames, on `workers` if any. A lone one may be open as `first`."""
        units = (
            [_Unit(0, next(grouped(sources)), first)]
            if first
            else list(self._units(sources, workers is not None))
        )
        shared = [unit for unit in units if unit.is_for_workers] if workers else []
        arriving = workers.as_tasks(self, SplitProfiler._on_worker, shared) if workers else iter(())
        waiting, arrived, total = {unit.place for unit in shared}, {}, SplitProfile()
        for unit in units:
            while unit.place in waiting:
                place, arrived[place] = next(arriving)
                waiting.remove(place)
            total.add(arrived.pop(unit.place, None) or self._scan(unit, spool), self.rules)
        deque(arriving, 0)
        return total

    def _units(self, sources: Sequence[File | Held], are_shared: bool) -> Iterator[_Unit]:
        places = count()
        for source in grouped(sources):
            file = None if isinstance(source, Held) or len(source) > 1 else source[0]
            is_large = are_shared and file and file.stamp[0] > _LARGE_FILE_BYTES
            parts = file.open(self.options) if file and is_large and not file.is_stray else []
            for part in parts if len(parts) > 1 else [None]:
                yield _Unit(next(places), source, part)

    def _on_worker(self, unit: _Unit) -> tuple[int, SplitProfile | None]:
        """Scan a unit. None leaves it to the driver, which alone may see it, or can say what is wrong."""
        try:
            for file in unit.files:
                file.check()
            return unit.place, self._scan(unit, None)
        except (AttriskError, OSError):
            return unit.place, None

    def _scan(self, unit: _Unit, spool: Spool | None) -> SplitProfile:
        """Scan a unit. With a `spool` its records are held there."""
        file, scan = unit.files[0] if unit.files else None, SplitProfile()
        if file and file.is_stray and not self._fits(file):
            return SplitProfile(
                notes=[f"{file.name} lies in the table's folder, and was not read as part of it."]
            )
        for part, files in self._parts(unit):
            if isinstance(part, Sheet) and spool is None:
                raise InputError("A workbook is read whole, so the driver reads it once and holds it.")
            if part.names:
                scan.add(self._scan_part(self._piece(part, files), spool), self.rules)
            scan.notes += part.notes
            scan.columns.update(part.names)
        return scan

    def _parts(self, unit: _Unit) -> Iterable[tuple[Part, Sequence[File]]]:
        if unit.part:
            return [(unit.part, unit.files)]
        if isinstance(unit.source, Held):
            return [(open_held(unit.source), ())]
        return open_group(unit.files, self.options, is_filtered=self.split is not None)

    def _fits(self, file: File) -> bool:
        try:
            names = () if is_leftover(file) else file.columns(file.open(self.options)[0])
        except AccessError:  # it may hold records
            raise
        except InputError:
            return False
        return all(match(name, names) for name in self.header if name not in self.optional)

    def _piece(self, part: Part, files: Sequence[File]) -> SourcePiece:
        known = files[0].columns(part) if files else part.names
        names = {
            name: find(name, known, part.name)
            if rules.is_needed and name not in self.optional
            else match(name, known)
            for name, rules in self.rules.items()
        }
        split = self.split and replace(
            self.split, column=find(self.split.column, known, f"{part.name} (data.split)")
        )
        return SourcePiece(part, files, names, split)

    def _scan_part(self, piece: SourcePiece, spool: Spool | None) -> SplitProfile:
        lacking = [name for name, own in piece.names.items() if own is None and name not in self.optional]
        scan, rows = SplitProfile(left_out=dict.fromkeys(lacking, f"not in {piece.part.name}")), 0
        names = [name for name in piece.names if name not in lacking]
        source, on_disk = piece.in_files, spool if piece.files or piece.in_files else None
        for chunk in replace(piece, strays=scan.strays).chunks(names) if names else ():
            profiles, held = {}, {}
            longest = max(piece.part.sizes) if isinstance(piece.part, Bundle) else len(chunk[0])
            for name, cells in zip(names, chunk, strict=True):
                with scan.leaving_out(name, self.rules[name]):
                    if name not in scan.left_out:
                        profiles[name], compact = profile_of(cells, self.rules[name], longest)
                        held[name] = replace(cells, array=compact)
            rows += len(chunk[0])
            pieces: list[Piece] = [HeldPiece.of(len(chunk[0]), held, on_disk, source)] if spool else []
            scan.add(SplitProfile(pieces, profiles), self.rules)
        scan.labelled = {name for name, own in piece.names.items() if own in piece.part.labelled}
        if spool is None and rows:
            scan.pieces.append(replace(piece, rows=rows))
        return scan


def grouped(sources: Iterable[File | Held]) -> Iterator[Sequence[File] | Held]:
    """Group neighbouring small files that may be alike. Any other file is a group of one."""
    for kind, run in groupby(sources, _kind):
        if kind is None:
            yield from ([one] if isinstance(one, File) else one for one in run)
            continue
        group, size = list[File](), 0
        for file in (one for one in run if isinstance(one, File)):
            if len(group) == BUNDLE_FILES or size + file.stamp[0] > BUNDLE_BYTES:
                yield group
                group, size = [], 0
            group.append(file)
            size += file.stamp[0]
        yield group


def _kind(source: File | Held) -> tuple[object, ...] | None:
    """Give a small file's ending and the columns that its log and folders give; None for any other source."""
    if not isinstance(source, File) or source.is_stray or source.stamp[0] > SMALL_FILE_BYTES:
        return None
    return source.name.rpartition(".")[2] if "." in source.name else "", source.schema or (), *source.keys


def open_group(
    files: Sequence[File], options: ReadOptions, *, is_filtered: bool
) -> Iterator[tuple[Part, Sequence[File]]]:
    """Open a group as parts, each with its files. `is_filtered` says that only some records will be kept."""
    while files:
        parts = files[0].open(options)
        bundles = _leading_bundles(parts[0], files, is_filtered) if len(files) > 1 else []
        for place, bundle in enumerate(bundles or [None]):
            count = len(bundle.files) if bundle else 1
            for part in [bundle] if bundle else files[0].open(options) if place else parts:
                yield part, files[:count]
            files = files[count:]


def _leading_bundles(first: Part, files: Sequence[File], is_filtered: bool) -> list[Bundle | None]:
    locations = [file.location for file in files]
    if isinstance(first, DelimitedFile):
        return list(delimited_bundles.bundles_like(first, locations))
    if isinstance(first, parquet.RowGroups):
        return [parquet.bundle_like(first, locations, unites_categories=not is_filtered)]
    return []
