"""Group a split's small files, and open each group with those that are alike in bundles."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from attrisk.data.readers import delimited_bundles, parquet
from attrisk.data.readers.bundle import BUNDLE_BYTES, BUNDLE_FILES, SMALL_FILE_BYTES, Bundle
from attrisk.data.readers.delimited import DelimitedFile
from attrisk.data.readers.part import Part
from attrisk.data.sources import File, Held
from attrisk.spec.sections import ReadOptions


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


def _kind(source: File | Held) -> tuple[str, ...] | None:
    """Give a small file's ending and the columns that its folders give; None for any other source."""
    if not isinstance(source, File) or source.is_stray or source.stamp[0] > SMALL_FILE_BYTES:
        return None
    return source.name.rpartition(".")[2] if "." in source.name else "", *source.keys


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
