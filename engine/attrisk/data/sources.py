"""From what the user names (a file, folder, pattern or table in memory) to its files and their readers."""

import functools
import hashlib
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, TypeAlias
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from attrisk.core.errors import InputError, did_you_mean, raise_if_passing
from attrisk.core.locations import Location
from attrisk.data.readers import delimited, excel, frames, json_lines, parquet, statistical
from attrisk.data.readers.part import Excerpt, Part, reading
from attrisk.data.readers.text import compression_of, open_bytes
from attrisk.spec.sections import ReadOptions

Held: TypeAlias = pd.DataFrame | Excerpt
"""A source that is no file."""
OneSource: TypeAlias = str | os.PathLike[str] | Held
Source: TypeAlias = OneSource | Sequence[OneSource]

_TABLE_NAME = re.compile(
    r"\.(parquet|pq|csv|tsv|jsonl|ndjson|xls[xmb]?|ods|dta|sas7bdat|xpt|z?sav)(\.(gz|bz2|zst))?$", re.I
)
_LEFTOVER_NAME = re.compile(r"(\.(te?mp|bak|old|orig|crc|inprogress|part|partial|_copying_)|~)$", re.I)
_WILDCARD = re.compile(r"[*?[]")
_TABLE_FORMATS = {
    "Delta": ("_delta_log", ""),
    "Hudi": (".hoodie", ""),
    "Iceberg": ("metadata", r".*\.metadata\.json(\.gz)?$"),
}
"""Tables that keep replaced and deleted records among their files: the log's folder, and a name in it."""
_OTHER_FORMATS = {
    rb"ORC[\n\x11]": ("an ORC file", "pandas.read_orc(path).to_parquet(...)"),
    rb"Obj\x01": ("an Avro file", "polars.read_avro(path).write_parquet(...)"),
    rb"ARROW1|FEA1": ("an Arrow IPC (Feather) file", "pandas.read_feather(path).to_parquet(...)"),
    rb"X\n\0\0\0": ("an R object (.rds)", "R's write.csv(readRDS(path), ..., row.names = FALSE)"),
    rb"RD[AX][23]\n": ("an R workspace (.RData)", "R's load(path) and write.csv(..., row.names = FALSE)"),
    rb"SQLite format 3": ("an SQLite database", "sqlite3 -header -csv FILE 'SELECT * FROM name'"),
    rb"(?s).{8}DUCK..\0\0": ("a DuckDB database", "DuckDB's COPY name TO 'name.parquet'"),
    rb"\0\x01\0\0Standard ": ("an Access database", "Access's External Data > Export"),
    rb"\*\*COMPRESSED\*\*": ("a SAS CPORT file", "SAS's PROC CIMPORT and PROC EXPORT"),
    rb"\x89HDF": ("an HDF5 file", "pandas.read_hdf(path).to_parquet(...)"),
    rb"\x80[\2-\5]": ("a Python pickle", "pandas.read_pickle(path).to_parquet(...), if you trust it"),
    rb"\xfd7zXZ\0": ("an xz archive", "xz --decompress, or with R if R wrote it"),
}
"""What is no table to us, by its first bytes once decompressed: what it is, and how to export it."""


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
    schema: pa.Schema | None = None
    """The stored columns of its Delta table. Those that were added after it was written are blank in it."""

    @property
    def name(self) -> str:
        return self.location.name

    def columns(self, part: Part) -> tuple[str, ...]:
        """List the columns of one of its parts, with those that its table's log and its folders give."""
        own = {name.lower(): name for name in part.names}
        stored = [own.get(name.lower(), name) for name in self.schema.names] if self.schema else part.names
        return tuple(dict.fromkeys([*stored, *self.keys]))

    def check(self) -> None:
        """Refuse a file that has changed since it was listed, since its records would be a mix or a part."""
        if self.location.stamp() != self.stamp:
            raise InputError(f"{self.name} changed while it was being read. Run again when it is whole.")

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
            content = start
            if compression_of(start):  # only then, as each opening is a request to object storage
                with open_bytes(self.location) as stream:
                    content = stream.read(16)
            for magic, reader in statistical.READERS.items():
                if re.match(magic, content):
                    return [statistical.open_dataset(self.location, reader, options)]
            for magic, (what, how) in _OTHER_FORMATS.items():
                if re.match(magic, content):
                    raise InputError(
                        f"{self.name} is {what}. Export its table as Parquet or CSV, with {how}."
                    )
            if start and not compression_of(start) and self.name.lower().endswith((".parquet", ".pq")):
                raise InputError(f"{self.name} is not a Parquet file. Export it again, or correct its name.")
            if json_lines.is_json(self.location, options):
                return [json_lines.open_json_lines(self.location, options)]
            return [delimited.open_delimited(self.location, options)]


def as_source(given: Any) -> Source:
    """Turn a lazy frame, or what offers Arrow's stream interface, into a DataFrame, so it is read once."""
    if isinstance(given, list | tuple):
        return [as_source(one) for one in given]
    is_lazy = hasattr(type(given), "collect_schema") and hasattr(type(given), "collect")  # as in polars
    if isinstance(given, pd.DataFrame | pd.Series) or not (is_lazy or hasattr(given, "__arrow_c_stream__")):
        return given
    try:
        return pa.RecordBatchReader.from_stream(given.collect() if is_lazy else given).read_all().to_pandas()
    except Exception as error:  # a query's own message may quote records
        raise_if_passing(error, f"The {type(given).__name__}'s source")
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
    logs = _Logs()
    for one in _each(source):
        if isinstance(one, Held):
            found.append(one)
            continue
        with reading(os.fspath(one)):
            found += _files(Location.of(one), logs)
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
            raise InputError(
                f"A table must be a path, a pandas DataFrame or an Arrow table, not {type(one).__name__}."
            )
    if not several:
        raise InputError("The list of tables is empty. Name at least one file.")
    return several


class _Logs:
    """Finds the Delta table that a place lies in, and its current files. Each question is asked once."""

    def __init__(self) -> None:
        self.around, self._current = functools.cache(self._around), functools.cache(_current_files)

    def _around(self, folder: Location) -> Location | None:
        """Find the Delta table that is this folder or lies above it. Refuse a table in another format."""
        title = _format_of(folder, [log for log, _ in _TABLE_FORMATS.values()])
        if title == "Delta":
            return folder
        if title:
            raise _old_records(folder, title)
        return self.around(folder.parent) if "/" in folder.path.rstrip("/") else None

    def files(self, table: Location, place: Location) -> list[File]:
        """List the current files that a table, one of its partitions or one of its files stands for."""
        current = self._current(table)
        if place in current:
            return [current[place]]
        inside = [file for file in current.values() if file.location.uri.startswith(f"{place}/")]
        if not inside and place != table:
            raise InputError(
                f"{place} is not in the latest version of the Delta table {table}, so its records may be "
                "deleted ones. Name the table's own folder, or export the version that you need."
            )
        named = _keys(place, table)
        if place != table and not (named and named.keys() <= inside[0].keys.keys()):
            return inside
        # The log says which partition a file is of, wherever it lies.
        return [
            file
            for file in current.values()
            if all(file.keys[name] == inside[0].keys[name] for name in named)
        ]


def _current_files(table: Location) -> dict[Location, File]:
    files, schema = parquet.current_files(table)
    return {file: File(file, file.stamp(), keys, schema=schema) for file, keys in files}


def _files(location: Location, logs: _Logs) -> list[File]:
    if location.is_file():
        if location.name.endswith(".parquet") and (table := logs.around(location.parent)):
            return logs.files(table, location)
        return [_file(location, location.parent)]
    if location.is_folder():
        if table := logs.around(location):
            return logs.files(table, location)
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
    if table := logs.around(root):
        raise _old_records(table, "Delta")
    matches = sorted(set(_matching(root, location.uri[len(root.uri) :].strip("/").split("/"))))
    if not matches:
        raise InputError(f"No file matches {location}. Check the pattern.")
    return [_file(Location(uri), root) for uri in matches]


def _file(location: Location, root: Location, is_stray: bool = False) -> File:
    return File(location, location.stamp(), _keys(location.parent, root), is_stray)


def _keys(folder: Location, root: Location) -> dict[str, str | None]:
    steps = folder.uri[len(root.uri) :].split("/")
    pairs = (map(unquote, step.split("=", 1)) for step in steps if "=" in step)
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}


def _is_visible(name: str) -> bool:
    """Tell whether it is anything but a marker, a checksum, unfinished output or a spreadsheet's lock."""
    return not name.startswith((".", "_", "~$")) or "=" in name


def _visible(folder: Location) -> list[str]:
    names = folder.files()
    for title, (log, entry) in _TABLE_FORMATS.items():
        if any(map(re.compile(f"(^|/){re.escape(log)}/{entry}").search, names)):
            raise _old_records(folder, title)
    return [name for name in names if all(map(_is_visible, name.split("/")))]


def _format_of(folder: Location, inside: Collection[str]) -> str | None:
    """Name the format of the table whose log is one of some folders `inside` this one."""
    for title, (log, entry) in _TABLE_FORMATS.items():
        try:
            is_there = log in inside and (folder / log).is_folder()
            if is_there and (not entry or any(re.match(entry, name) for name in (folder / log).names())):
                return title
        except (OSError, InputError) as error:  # one may be allowed a folder, and not those above it
            raise_if_passing(error, folder)
    return None


def _old_records(folder: Location, title: str) -> InputError:
    fix = "Name the table's own folder, or a partition's." if title == "Delta" else "Export it as Parquet."
    return InputError(f"{folder} holds a table in {title} format, whose files include old records. {fix}")


def _matching(place: Location, steps: Sequence[str]) -> Iterator[str]:
    if not steps:
        yield from [place.uri] if place.is_file() else [(place / name).uri for name in _visible(place)]
    elif place.is_folder():
        step, deep, names = steps[0], steps[0] == "**", place.names()
        if title := _format_of(place, names):
            raise _old_records(place, title)
        if deep:
            yield from _matching(place, steps[1:])
        for name in names:
            if fnmatchcase(name, step) and (_is_visible(name) or name[0] == step[0]):
                yield from _matching(place / name, steps if deep else steps[1:])
