"""From what the user names (a file, a folder, a pattern, a DataFrame) to the parts of a table."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import TypeAlias

import pandas as pd
import pyarrow as pa

from attrisk.data.formats import delimited, excel, frames, json_lines, parquet
from attrisk.data.formats.lines import compression_of
from attrisk.data.formats.part import Part
from attrisk.errors import InputError, did_you_mean
from attrisk.locations import Location
from attrisk.spec.sections import ReadOptions

OneSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame
Source: TypeAlias = OneSource | Sequence[OneSource]

_TABLE_NAME = re.compile(r"\.(parquet|pq|csv|tsv|jsonl|ndjson|xls[xmb]?|ods)(\.(gz|bz2|zst))?$", re.I)
_WILDCARD = re.compile(r"[*?[]")


def describe(source: Source) -> str:
    """A source's short name, for messages."""
    first, *rest = _each(source)
    name = frames.NAME if isinstance(first, pd.DataFrame) else Location.of(first).name
    return f"{name} and {len(rest)} more" if rest else name


def files_of(source: Source) -> list[Location]:
    """Every file that a source stands for, in the order in which they are read."""
    paths = (one for one in _each(source) if not isinstance(one, pd.DataFrame))
    return [file for path in paths for file in _located(path)[1]]


def parts_of(source: Source, options: ReadOptions) -> Iterator[Part]:
    """Each file or DataFrame of a source, in order. A file is opened when its turn comes."""
    for one in _each(source):
        if isinstance(one, pd.DataFrame):
            yield frames.open_frame(one)
            continue
        root, files = _located(one)
        for file in files:
            with reading(file.name):
                part = _open(file, root, options)
            yield part


@contextlib.contextmanager
def reading(name: str) -> Iterator[None]:
    """Turns a failure to read into a message. Arrow's own may quote records, so it is not passed on."""
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        if number := getattr(error, "errno", None):
            cause = os.strerror(number)
        elif refusal := re.search(r"AWS Error (\w+)", str(error)):
            cause = f"the store answered {refusal[1]}. Check the address and the AWS_* variables"
        else:
            cause = "it is damaged or cut short. Export it again"
        raise InputError(f"Cannot read {name}: {cause}.") from None


def _each(source: Source) -> Sequence[OneSource]:
    several = source if isinstance(source, list | tuple) else [source]
    for one in several:
        if not isinstance(one, str | os.PathLike | pd.DataFrame):
            raise InputError(f"A table must be a path or a pandas DataFrame, not {type(one).__name__}.")
    if not several:
        raise InputError("The list of tables is empty. Name at least one file.")
    return several


def _located(path: str | os.PathLike[str]) -> tuple[Location, list[Location]]:
    with reading(os.fspath(path)):
        return _files(Location.of(path))


def _files(location: Location) -> tuple[Location, list[Location]]:
    """The files that a location stands for, and the folder that they were looked for in."""
    if location.is_file():
        return location.parent, [location]
    if location.is_folder():
        found = _visible(location)
        tables = [name for name in found if _TABLE_NAME.search(name)] or found
        if not tables:
            raise InputError(f"The folder {location} holds no files. Check the path.")
        return location, [location / name for name in tables]
    if not _WILDCARD.search(location.uri):
        hint = did_you_mean(location.name, location.parent.names()) if location.parent.is_folder() else ""
        raise InputError(f"No such file: {location}.{hint or ' Check the path.'}")
    root = location.parent
    while _WILDCARD.search(root.uri) and not root.is_folder():
        root = root.parent
    matches = sorted(set(_matching(root, location.uri[len(root.uri) :].strip("/").split("/"))))
    if not matches:
        raise InputError(f"No file matches {location}. Check the pattern.")
    return root, [Location(uri) for uri in matches]


def _is_visible(name: str) -> bool:
    """Whether it is anything but a marker, a checksum, unfinished output or a spreadsheet's lock."""
    return not name.startswith((".", "_", "~$"))


def _visible(folder: Location) -> list[str]:
    return [name for name in folder.files() if all(map(_is_visible, name.split("/")))]


def _matching(place: Location, steps: Sequence[str]) -> Iterator[str]:
    if not steps:
        yield from [place.uri] if place.is_file() else [(place / name).uri for name in _visible(place)]
    elif place.is_folder():
        step, deep = steps[0], steps[0] == "**"
        if deep:
            yield from _matching(place, steps[1:])
        for name in place.names():
            if fnmatchcase(name, step) and (_is_visible(name) or name[0] == step[0]):
                yield from _matching(place / name, steps if deep else steps[1:])


def _open(file: Location, root: Location, options: ReadOptions) -> Part:
    """A file's first bytes tell its format, whatever its name."""
    with file.open() as stream:
        start = bytes(stream.read(8))
    if start.startswith(b"PAR1"):
        return parquet.open_parquet(file, root)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return excel.open_sheet(file, options)
    if start and not compression_of(start) and file.name.lower().endswith((".parquet", ".pq")):
        raise InputError(f"{file.name} is not a Parquet file. Export it again, or correct its name.")
    if json_lines.is_json(file, options):
        return json_lines.open_json_lines(file, options)
    return delimited.open_delimited(file, options)
