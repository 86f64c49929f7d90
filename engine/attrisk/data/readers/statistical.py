"""A Stata, SAS or SPSS file. Value labels stand for their codes, as when pandas reads it."""

import codecs
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from attrisk.core.errors import InputError
from attrisk.core.locations import Location
from attrisk.data.cells import Cells
from attrisk.data.readers.frames import cells_of
from attrisk.data.readers.part import Part, chunk_rows
from attrisk.data.readers.text import open_bytes
from attrisk.spec.sections import ReadOptions

READERS = {
    rb"<stata_dta>|[h-s][\1\2]\x01": "read_dta",
    rb"\$FL[23]": "read_sav",
    rb"\0{12}\xc2\xea\x81\x60": "read_sas7bdat",
    rb"HEADER RECORD\*": "read_xport",
}
"""pyreadstat's function for each format, by a file's first bytes."""


@dataclass
class Dataset(Part):
    file: Location
    reader: str
    options: ReadOptions

    def chunks(self, names: Sequence[str]) -> Iterator[list[Cells]]:
        frame, about = _read(self.file, self.reader, self.options.encoding, usecols=list(names))
        labels = {} if self.options.value_labels is False else about.variable_value_labels
        if self.options.value_labels is None:
            self.labelled |= {
                name for name in names if name in labels and frame[name].isin(labels[name]).any()
            }
        for name in names:
            if about.readstat_variable_types[name] == "float":
                frame[name] = frame[name].astype("float32")
            frame[name] = frame[name].infer_objects()  # Stata's integers come as objects if some are missing
            if name in labels:
                frame[name] = _labelled(frame[name], labels[name], is_ordered=self.reader == "read_dta")
        for start in range(0, len(frame), size := chunk_rows(len(names))):
            yield [cells_of(frame[name].iloc[start : start + size]) for name in names]


def open_dataset(file: Location, reader: str, options: ReadOptions) -> Part:
    _, about = _read(file, reader, options.encoding, metadataonly=True)
    return Dataset(file.name, tuple(about.column_names), file, reader, options)


def _read(file: Location, reader: str, encoding: str | None, **only: Any) -> tuple[pd.DataFrame, Any]:
    try:
        import pyreadstat
    except ImportError:
        raise InputError(
            f"{file.name} is a Stata, SAS or SPSS file. To read it: pip install 'attrisk[readstat]'"
        ) from None
    with open_bytes(file) as stream:
        content = stream.read()
    damaged = InputError(
        f"Cannot read {file.name}: it is damaged or cut short, or its text needs another data.encoding. "
        "Export it again, or set that."
    )
    if reader == "read_xport" and len(content) % 80:  # it has no count of its records, only whole lines
        raise damaged
    try:
        frame, about = getattr(pyreadstat, reader)(
            io.BytesIO(content),
            encoding=encoding and codecs.lookup(encoding).name,
            dates_as_pandas_datetime=True,
            **only,
        )
    except MemoryError:
        raise
    except Exception:  # damage shows as errors of any type, and some quote the text
        raise damaged from None
    return frame, about


def _labelled(codes: pd.Series, labels: dict[Any, str], *, is_ordered: bool) -> pd.Categorical:
    """Make the categories that pandas would. Stata's are in the order of their codes, and SPSS's sorted."""
    named = {code: labels.get(code, code) for code in sorted(codes.dropna().unique().tolist())}
    return pd.Categorical(
        codes.map(named), [*dict.fromkeys(named.values())] if is_ordered else None, is_ordered
    )
