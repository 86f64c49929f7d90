"""Rows below the header that are not records: empty ones, the header again, and a closing total."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

import pyarrow as pa
import pyarrow.compute as pc

from attrisk.data.readers.layout import Layout

_TOTAL = re.compile(r"(grand )?totals?:?|sum|summe|gesamt|totaal|totale", re.I)


def only_records(
    name: str, batches: Iterable[pa.RecordBatch], layout: Layout, notes: list[str]
) -> Iterator[pa.RecordBatch]:
    """Leave the fillers out, and count them in `notes`."""
    fillers = _fillers(layout)
    skipped: Counter[str] = Counter()
    last = None
    for whole in batches:
        batch = whole
        for kind, cells in fillers.items():
            if (found := _rows_equal_to(cells, batch)) is not None:
                skipped[kind] += found.true_count
                batch = batch.filter(pc.invert(found))
        if len(batch):
            if last is not None:
                yield last
            last = batch
    if last is not None:
        if _ends_in_total(last):
            skipped["total"], last = 1, last[:-1]
        yield last
    notes.extend(
        f"{name}: {kind} rows are not records; {count:,} left out." for kind, count in skipped.items()
    )


def has_fillers(batch: pa.RecordBatch, layout: Layout, sizes: Sequence[int]) -> bool:
    """Tell whether any row is a filler, in the rows of several files with these `sizes`, none of them 0."""
    if any(_rows_equal_to(cells, batch) is not None for cells in _fillers(layout).values()):
        return True
    ends = accumulate(sizes)
    return any(_ends_in_total(batch.slice(end - size, size)) for end, size in zip(ends, sizes, strict=True))


def _fillers(layout: Layout) -> dict[str, list[str]]:
    fillers = {"empty": [""] * layout.width}
    if len(layout.header) == layout.width > 1:
        fillers["repeated header"] = [cell.strip() for cell in layout.header]
    return fillers


def _rows_equal_to(cells: Sequence[str], batch: pa.RecordBatch) -> pa.Array | None:
    found = None
    for place, cell in enumerate(cells):
        texts = pc.utf8_trim(batch.column(place).cast(pa.string()).fill_null(""), " \t\xa0\ufeff")
        found = pc.equal(texts, cell) if found is None else pc.and_(found, pc.equal(texts, cell))
        if not found.true_count:
            return None
    return found


def _ends_in_total(batch: pa.RecordBatch) -> bool:
    """Tell whether the last row has blanks, a word such as Total that its column lacks, and else numbers."""
    cells = [column[-1].as_py() for column in batch.columns]
    words = [
        place for place, cell in enumerate(cells) if isinstance(cell, str) and any(map(str.isalpha, cell))
    ]
    if len(words) != 1 or not _TOTAL.fullmatch(word := cells[words[0]].strip()):
        return False
    is_new = not pc.match_substring(batch.column(words[0])[:-1], word).true_count
    return is_new and any(cell is None or not str(cell).strip() for cell in cells)
