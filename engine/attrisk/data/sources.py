"""From what the user names (a file, folder, pattern or table in memory) to its files and their readers."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, TypeAlias
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from attrisk.core.errors import InputError, did_you_mean
from attrisk.core.locations import Location
from attrisk.data.readers import delimited, excel, frames, json_lines, parquet
from attrisk.data.readers.parquet import current_files
from attrisk.data.readers.part import Excerpt, Part, reading
from attrisk.data.readers.text import compression_of
from attrisk.spec.sections import ReadOptions

Held: TypeAlias = pd.DataFrame | Excerpt
"""A source that is no file."""
OneSource: TypeAlias = str | os.PathLike[str] | Held
Source: TypeAlias = OneSource | Sequence[OneSource]

_TABLE_NAME = re.compile(r"\.(parquet|pq|csv|tsv|jsonl|ndjson|xls[xmb]?|ods)(\.(gz|bz2|zst))?$", re.I)
_LEFTOVER_NAME = re.compile(r"(\.(te?mp|bak|old|orig|crc|inprogress|part|partial|_copying_)|~)$", re.I)
_WILDCARD = re.compile(r"[*?[]")
_DELTA_LOG = "_delta_log"
_TABLE_FORMATS = {
    "Delta": re.compile(rf"(^|/){_DELTA_LOG}/"),
    "Hudi": re.compile(r"(^|/)\.hoodie/"),
    "Iceberg": re.compile(r"(^|/)metadata/[^/]*\.metadata\.json(\.gz)?$"),
}
_OTHER_FORMATS = {
    b"ORC\n": "ORC",
    b"ORC\x11": "ORC",
    b"Obj\x01": "Avro",
    b"ARROW1": "Arrow IPC (Feather)",
    b"$FL2": "SPSS",
    b"$FL3": "SPSS",
    b"<stata_dta>": "Stata",
    b"HEADER RECORD*": "SAS transport",
    bytes(12) + b"\xc2\xea\x81\x60": "SAS",
    b"SQLite format 3": "SQLite",
}


class ChangedFileError(InputError):
    """A file is not what it was when it was listed."""


@dataclass(frozen=True)
class File:
    """One file of a table, as it was when it was listed."""

    location: Location
    stamp: tuple[int, int]
    """Its size, and when it was last changed."""
    keys: Mapping[str, str | None] = field(default_factory=dict)
    """The columns that the folders above it give, as in `year=2024/part-0.parquet`."""
    is_stray: bool = False
    """It lies beside files that are named like tables, and is not. It counts if it has their columns."""

    @property
    def name(self) -> str:
        return self.location.name

    def check(self) -> None:
        """Refuse a file that has changed since it was listed, since its records would be a mix or a part."""
        if self.location.stamp() != self.stamp:
            raise ChangedFileError(
                f"{self.name} changed while it was being read. Run again when it is whole."
            )

    def sha256(self) -> str:
        """Hash the file's bytes, as `sha256sum` does."""
        with reading(self.name), self.location.open() as opened:
            return hashlib.file_digest(opened, "sha256").hexdigest()

    def open(self, options: ReadOptions) -> list[Part]:
        """Open the file as one or more parts. Its first bytes tell its format, whatever its name."""
        with reading(self.name):
            with self.location.open() as stream:
                start = bytes(stream.read(16))
            if start.startswith(b"PAR1"):
                return parquet.open_parquet(self.location)
            if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                return [excel.open_sheet(self.location, options)]
            if other := next(
                (name for magic, name in _OTHER_FORMATS.items() if start.startswith(magic)), None
            ):
                raise InputError(f"{self.name} is in {other} format. Export it as Parquet or CSV.")
            if start and not compression_of(start) and self.name.lower().endswith((".parquet", ".pq")):
                raise InputError(f"{self.name} is not a Parquet file. Export it again, or correct its name.")
            if json_lines.is_json(self.location, options):
                return [json_lines.open_json_lines(self.location, options)]
            return [delimited.open_delimited(self.location, options)]


def as_source(given: Any) -> Source:
    """Turn what offers Arrow's stream interface into a DataFrame, since a stream can be read only once."""
    if isinstance(given, list | tuple):
        return [as_source(one) for one in given]
    if isinstance(given, pd.DataFrame | pd.Series) or not hasattr(given, "__arrow_c_stream__"):
        return given
    try:
        return pa.RecordBatchReader.from_stream(given).read_all().to_pandas()
    except pa.ArrowException as error:
        raise InputError(
            f"The {type(given).__name__} cannot be read as a table ({type(error).__name__}). Give a "
            "DataFrame."
        ) from None


def describe(source: Source) -> str:
    """Give a source's short name, for messages."""
    first, *rest = _each(source)
    name = open_held(first).name if isinstance(first, Held) else Location.of(first).name
    return f"{name} and {len(rest)} more" if rest else name


def listed(source: Source) -> list[File | Held]:
    """List a source's files and DataFrames, in the order in which they are read."""
    found: list[File | Held] = []
    for one in _each(source):
        if isinstance(one, Held):
            found.append(one)
            continue
        with reading(os.fspath(one)):
            found += _files(Location.of(one))
    return found


def open_held(source: Held) -> Part:
    return source if isinstance(source, Excerpt) else frames.open_frame(source)


def is_leftover(file: File) -> bool:
    """Tell whether a stray file is named like a backup or like unfinished output."""
    return file.is_stray and bool(_LEFTOVER_NAME.search(file.name))


def _each(source: Source) -> Sequence[OneSource]:
    several = source if isinstance(source, list | tuple) else [source]
    for one in several:
        if not isinstance(one, str | os.PathLike | Held):
            fix = " Call its collect() first." if hasattr(one, "collect") else ""
            raise InputError(
                "A table must be a path, a pandas DataFrame or an Arrow table, not "
                f"{type(one).__name__}.{fix}"
            )
    if not several:
        raise InputError("The list of tables is empty. Name at least one file.")
    return several


def _files(location: Location) -> list[File]:
    if location.is_file():
        return [_file(location, location.parent)]
    if location.is_folder():
        if (location / _DELTA_LOG).is_folder():
            return [File(file, file.stamp(), keys) for file, keys in current_files(location)]
        names = _visible(location)
        if not names:
            raise InputError(f"The folder {location} holds no files. Check the path.")
        has_tables = any(map(_TABLE_NAME.search, names))
        return [
            _file(location / name, location, has_tables and not _TABLE_NAME.search(name)) for name in names
        ]
    if not _WILDCARD.search(location.uri):
        hint = did_you_mean(location.name, location.parent.names()) if location.parent.is_folder() else ""
        raise InputError(f"No such file: {location}.{hint or ' Check the path.'}")
    root = location.parent
    while _WILDCARD.search(root.uri) and not root.is_folder():
        root = root.parent
    matches = sorted(set(_matching(root, location.uri[len(root.uri) :].strip("/").split("/"))))
    if not matches:
        raise InputError(f"No file matches {location}. Check the pattern.")
    return [_file(Location(uri), root) for uri in matches]


def _file(location: Location, root: Location, is_stray: bool = False) -> File:
    steps = location.parent.uri[len(root.uri) :].split("/")
    pairs = (map(unquote, step.split("=", 1)) for step in steps if "=" in step)
    keys = {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}
    return File(location, location.stamp(), keys, is_stray)


def _is_visible(name: str) -> bool:
    """Tell whether it is anything but a marker, a checksum, unfinished output or a spreadsheet's lock."""
    return not name.startswith((".", "_", "~$")) or "=" in name


def _visible(folder: Location) -> list[str]:
    names = folder.files()
    _refuse_table_formats(folder, names)
    return [name for name in names if all(map(_is_visible, name.split("/")))]


def _refuse_table_formats(folder: Location, names: Sequence[str]) -> None:
    """Refuse to read the files of a table that keeps replaced and deleted records among them."""
    for title, pattern in _TABLE_FORMATS.items():
        if any(map(pattern.search, names)):
            fix = "Name the table's own folder." if title == "Delta" else "Export it as Parquet."
            raise InputError(
                f"{folder} holds a table in {title} format, whose files include old records. {fix}"
            )


def _matching(place: Location, steps: Sequence[str]) -> Iterator[str]:
    if not steps:
        yield from [place.uri] if place.is_file() else [(place / name).uri for name in _visible(place)]
    elif place.is_folder():
        step, deep, names = steps[0], steps[0] == "**", place.names()
        _refuse_table_formats(place, [f"{name}/" for name in names])
        if deep:
            yield from _matching(place, steps[1:])
        for name in names:
            if fnmatchcase(name, step) and (_is_visible(name) or name[0] == step[0]):
                yield from _matching(place / name, steps if deep else steps[1:])
