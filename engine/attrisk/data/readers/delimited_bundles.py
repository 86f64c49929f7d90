"""Small text files that start with the same header, which Arrow parses in one call.

Only plain files are joined: those with one record on each line and nothing to note. Any other is left to be
opened alone, which mends it or names its faulty line.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from attrisk.core.arrays import Bools, Ints
from attrisk.core.locations import Location
from attrisk.data.cells import Cells, holds
from attrisk.data.numerals import PATTERNS, Notation, notation_shown
from attrisk.data.readers import text
from attrisk.data.readers.delimited import DelimitedFile
from attrisk.data.readers.layout import SAMPLE_ROWS, TALLEST_HEADER, Row, any_like_header, has_fillers
from attrisk.data.readers.part import BUNDLE_BYTES, SMALL_FILE_BYTES, Bundle, reading

_FEWEST_HALVED = 8
_NO_RECORD = re.compile(rb'\xef\xbb\xbf|\s*\{|"?sep=')  # how a file without a header must not start


@dataclass
class DelimitedBundle(Bundle):
    like: DelimitedFile
    """A file that is laid out as all of these are."""
    head: bytes
    """What stands above the records in each file."""
    notation: Notation
    parsed: pa.RecordBatch | None = field(repr=False)
    """The records as they were parsed for bundling. The first reading takes them, so that none are kept."""

    def chunks(self, names: Sequence[str]) -> Iterator[list[Cells]]:
        batch, self.parsed = self.parsed, None
        if batch is None:
            batch = _parse(self.like, self.head, [_body(_content(file), self.head) for file in self.files])
        yield [Cells(batch.column(self.like.layout.places[name]), self.notation) for name in names]


def bundles_like(first: DelimitedFile, files: Sequence[Location]) -> Iterator[Bundle | None]:
    """Bundle the leading files that are laid out as the first is. None stands for one to be opened alone."""
    if first.notes or first.dialect.has_escapes or first.layout.width < 2 or not first.names:
        return
    head = b"".join(_content(files[0]).splitlines(keepends=True)[: first.layout.first_line - 1])
    bodies, size = [], 0
    for content in map(_content, files):
        if size > BUNDLE_BYTES or not _is_plain(content, head, first):
            break
        bodies.append(_body(content, head))
        size += len(content)
    yield from _bundles(first, head, files[: len(bodies)], bodies)


def _content(file: Location) -> bytes:
    """Read a file, or just enough to show that it is not small once it is decompressed."""
    with reading(file.name), text.open_bytes(file) as stream:
        return bytes(stream.read(1 + (stream.size() if stream.seekable() else SMALL_FILE_BYTES)))


def _body(content: bytes, head: bytes) -> bytes:
    lines = content[len(head) :].strip(b"\r\n")
    return lines and lines + b"\n"


def _is_plain(content: bytes, head: bytes, like: DelimitedFile) -> bool:
    """Tell whether a file has this head and encoding, and no byte that Arrow would misread."""
    if len(content) > SMALL_FILE_BYTES or not content.startswith(head) or b"\0" in content:
        return False
    if b"\x1a" in content or (b"\r" in content and content.count(b"\r") != content.count(b"\r\n")):
        return False
    if b'"' in content:
        spaced_quote = rb'[\n%b] +"' % re.escape(like.dialect.separator.encode())
        if b'\\"' in content or (b' "' in content and re.search(spaced_quote, b"\n" + content)):
            return False
    try:
        content.decode(like.options.encoding or "utf_8")
    except UnicodeError:
        return False
    return not _NO_RECORD.match(content, len(head))


def _parse(like: DelimitedFile, head: bytes, bodies: Sequence[bytes]) -> pa.RecordBatch:
    content = b"".join([head, *bodies])
    options = like.arrow_options(like.options.encoding or "utf_8", len(content) + 1)
    table = pyarrow.csv.read_csv(pa.BufferReader(content), *options)
    return pa.record_batch([column.combine_chunks() for column in table.columns], table.column_names)


def _bundles(
    like: DelimitedFile, head: bytes, files: Sequence[Location], bodies: Sequence[bytes]
) -> Iterator[Bundle | None]:
    """Make a bundle of each run of files with one notation. Halve the files to get around an odd one."""
    sizes = np.array([body.count(b"\n") for body in bodies], np.intp)
    batch = _records(like, head, bodies, sizes) if len(files) > 1 else None
    if batch is None and len(files) < _FEWEST_HALVED:
        yield from [None] * len(files)
    elif batch is None:
        for half in (slice(len(files) // 2), slice(len(files) // 2, None)):
            yield from _bundles(like, head, files[half], bodies[half])
    else:
        start = 0
        for notation, run in groupby(_notations(like, batch, sizes)):
            own = slice(start, start := start + len(list(run)))
            records = batch.slice(sizes[: own.start].sum(), sizes[own].sum())
            name = files[own.start].name
            yield DelimitedBundle(
                name, like.names, files[own], sizes[own].tolist(), like, head, notation, records
            )


def _records(like: DelimitedFile, head: bytes, bodies: Sequence[bytes], sizes: Ints) -> pa.RecordBatch | None:
    """Parse the files' lines; None unless each is one record, as it would be in a file opened alone."""
    try:
        batch = _parse(like, head, bodies)
    except pa.ArrowInvalid:
        return None
    if not 0 < len(batch) == sizes.sum() or any(holds(column, "\n\r") for column in batch.columns):
        return None
    layout, sizes = like.layout, sizes[sizes > 0]
    if has_fillers(batch, layout, sizes.tolist()):
        return None
    for place, cell in enumerate(() if like.options.columns else layout.header):
        if not cell.strip():  # a column without a name counts only in the files that fill it
            blanks = pc.equal(pc.utf8_trim_whitespace(batch.column(place)), "").true_count
            if blanks != (0 if place in layout.places.values() else len(batch)):
                return None
    lines = _lines_within(sizes)
    below_any_header = np.flatnonzero(lines >= np.repeat(np.minimum(sizes, TALLEST_HEADER) - 1, sizes))
    sample = below_any_header[:: len(below_any_header) // SAMPLE_ROWS + 1]
    is_doubtful = any_like_header(
        _rows(batch, np.flatnonzero(lines == 0)), _rows(batch, sample), like.options
    )
    return None if is_doubtful else batch


def _lines_within(sizes: Ints) -> Ints:
    """Give each record's place in its file."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)


def _rows(batch: pa.RecordBatch, places: Ints) -> list[Row]:
    columns = (column.to_numpy(zero_copy_only=False) for column in batch.take(places).columns)
    return [Row(0, cells) for cells in zip(*columns, strict=True)]


def _notations(like: DelimitedFile, batch: pa.RecordBatch, sizes: Ints) -> list[Notation]:
    """Find each file's notation from its first records, as `find_notation` does for one.

    A file in which no number has a mark reads the same in any notation, so it takes that of the file before.
    """
    if like.options.decimal:
        return [like.notation] * len(sizes)
    sampled = SAMPLE_ROWS - (like.options.header_rows or bool(like.layout.header))
    places = np.flatnonzero(_lines_within(sizes) < sampled)
    file_of = np.repeat(np.arange(len(sizes)), sizes)[places]
    needs_point, needs_comma, has_mark = np.zeros((3, len(sizes)), bool)
    for column in (column for column in batch.columns if holds(column, ".,")):
        texts = pc.utf8_trim_whitespace(column.take(places))
        comma = _is_marked_number(texts, ",")
        point, can_tell = np.zeros_like(comma), np.flatnonzero(comma | ~needs_point[file_of])
        point[can_tell] = _is_marked_number(texts.take(can_tell), ".")
        needs_point[file_of[point & ~comma]] = True
        needs_comma[file_of[comma & ~point]] = True
        has_mark[file_of[point | comma]] = True
    notations: list[Notation] = []
    for by_point, by_comma, matters in zip(
        needs_point, needs_comma, has_mark | (sizes > sampled), strict=True
    ):
        is_own = matters or not notations
        notations.append(
            notation_shown(by_point, by_comma, like.dialect.separator) if is_own else notations[-1]
        )
    return notations


def _is_marked_number(texts: pa.Array, decimal: str) -> Bools:
    """Tell which texts are numbers with this decimal mark, and have a point or a comma."""
    found = np.array(pc.match_substring_regex(texts, PATTERNS[decimal]))
    found[found] = pc.match_substring_regex(texts.filter(found), "[.,]")
    return found
