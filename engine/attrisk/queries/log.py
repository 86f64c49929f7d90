"""A query log: its columns, where its files lie, and how they are written, checked and read back."""

import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from attrisk.core.arrays import Array, Floats, Ints, PerRecord, stack_last
from attrisk.core.errors import RunError
from attrisk.core.locations import Location
from attrisk.data.records import BLOCK_ROWS, Shard, Split
from attrisk.formats.tables import TALLIED, LogLayout
from attrisk.models.answers import Answers, ClassAnswers, NumericAnswers
from attrisk.models.task import Task
from attrisk.queries.tallies import ClassTallies, NumericTallies, Tallies
from attrisk.store.run_folder import QUERIES

Columns: TypeAlias = dict[str, Array]
_FILE_NAME = re.compile(r"(train|holdout)-\d+/(\d+)-(\d+)-(\d+)of(\d+)-([0-9a-f]{8})\.parquet")


_SAMPLE = 4_096


@dataclass(frozen=True)
class ClassColumns:
    """The columns of a classifier's log: three for each class, and the answer on the real record."""

    classes: int
    has_scores: bool
    is_averaged: bool
    """Whether its grid has several points. With one, the confidence follows from the other two columns."""

    @property
    def tallied(self) -> list[str]:
        """The columns that the tallies are read from."""
        stems = ["share", "probability", "confidence"][: 1 + self.has_scores * (1 + self.is_averaged)]
        return [f"{stem}_{index}" for stem in stems for index in range(self.classes)]

    @property
    def real(self) -> list[str]:
        """The columns that the answers on the real records are read from."""
        return ["record_label", *(f"record_probability_{c}" for c in range(self.classes * self.has_scores))]

    def of_tallies(self, tallies: Tallies) -> Columns:
        return {
            f"{stem}_{index}": part[:, :, index].ravel()
            for stem, part in vars(tallies).items()
            if part is not None
            for index in range(self.classes)
        }

    def of_answers(self, answers: Answers) -> Columns:
        """Lay single answers out as tallies over one point each."""
        assert isinstance(answers, ClassAnswers)
        columns: Columns = {}
        for index in range(self.classes):
            share = columns[f"share_{index}"] = (answers.labels == index).astype(np.float64)
            if answers.probabilities is not None:
                scores = columns[f"probability_{index}"] = np.ascontiguousarray(
                    answers.probabilities[:, index]
                )
                columns[f"confidence_{index}"] = share * scores
        return columns

    def of_real(self, answers: Answers) -> Columns:
        """Lay out the answers on the real records."""
        assert isinstance(answers, ClassAnswers)
        columns: Columns = {"record_label": answers.labels.astype(np.int32)}
        if answers.probabilities is not None:
            columns |= {f"record_probability_{c}": scores for c, scores in enumerate(answers.probabilities.T)}
        return columns

    def tallies(self, read: Callable[[str], Array]) -> Tallies:
        """Read the tallies. `read` gives a column as (record, candidate)."""
        share = self._by_class(read, "share")
        if not self.has_scores:
            return ClassTallies(share, None, None)
        probability = self._by_class(read, "probability")
        confidence = self._by_class(read, "confidence") if self.is_averaged else share * probability
        return ClassTallies(share, confidence, probability)

    def real_tallies(self, read: Callable[[str], Array]) -> Tallies:
        """Read the answers on the real records. `read` gives a column as (record, 1)."""
        labels = read("record_label")
        share = stack_last([labels == index for index in range(self.classes)]).astype(float)
        if not self.has_scores:
            return ClassTallies(share, None, None)
        probability = self._by_class(read, "record_probability")
        return ClassTallies(share, share * probability, probability)

    def _by_class(self, read: Callable[[str], Array], stem: str) -> Floats:
        return stack_last([read(f"{stem}_{index}") for index in range(self.classes)])


@dataclass(frozen=True)
class NumericColumns:
    """The columns of a regressor's log. Its methods are those of `ClassColumns`."""

    is_averaged: bool
    """Whether its grid has several points. With one, the answer tells all."""

    @property
    def tallied(self) -> list[str]:
        return ["answer", "share_near", "distance"] if self.is_averaged else ["answer"]

    @property
    def real(self) -> list[str]:
        return ["record_answer"]

    def of_tallies(self, tallies: Tallies) -> Columns:
        return {name: part.ravel() for name, part in zip(self.tallied, vars(tallies).values(), strict=False)}

    def of_answers(self, answers: Answers) -> Columns:
        assert isinstance(answers, NumericAnswers)
        return {"answer": answers.values}

    def of_real(self, answers: Answers) -> Columns:
        return {"record_answer": self.of_answers(answers)["answer"]}

    def tallies(self, read: Callable[[str], Array]) -> Tallies:
        return NumericTallies(*map(read, self.tallied))

    def real_tallies(self, read: Callable[[str], Array]) -> Tallies:
        return NumericTallies(read("record_answer"))


LogColumns: TypeAlias = ClassColumns | NumericColumns


def log_columns(task: Task, points: int) -> LogColumns:
    """Choose the columns for a task's answers over a grid of so many points."""
    return (
        NumericColumns(points > 1)
        if task.is_regressor
        else ClassColumns(task.width, task.has_scores, points > 1)
    )


@dataclass(frozen=True)
class WorkUnit:
    """What one file of a log holds: a shard's records, or one of several parts of them.

    Its shard never crosses a multiple of `BLOCK_ROWS`.
    """

    shard: Shard
    part: int = 0
    parts: int = 1

    def __str__(self) -> str:
        return f"{self.shard.start:012d}-{self.shard.stop:012d}-{self.part + 1}of{self.parts}"


@dataclass(frozen=True)
class LogFile:
    """A committed work unit's file. Its name has a checksum, since Parquet's own skip headers and footer."""

    log: Location
    unit: WorkUnit
    checksum: int

    @property
    def location(self) -> Location:
        return shard_folder(self.log, self.unit.shard) / f"{self.unit}-{self.checksum:08x}.parquet"

    def content(self) -> Any | None:
        """Read the file as a `pyarrow.Buffer`; None if it is not what was committed."""
        with self.location.open() as file:
            content = file.read_buffer()
        return content if checksum_of(self.log.name, self.unit, content) == self.checksum else None


def checksum_of(query_hash: str, unit: WorkUnit, content: Any) -> int:
    """Compute a file's checksum, which also covers the log and the work unit that it belongs to."""
    return zlib.crc32(content, zlib.crc32(f"{query_hash}/{unit.shard.split}/{unit}".encode()))


def shard_folder(log: Location, shard: Shard) -> Location:
    """Name the folder of a shard's files. Each holds few, so listing is quick for any table."""
    return log / f"{shard.split}-{shard.start // BLOCK_ROWS:06d}"


def committed(log: Location, shard: Shard) -> list[LogFile]:
    """List the files that hold any of a shard's rows, in row order."""
    folders = (shard_folder(log, block) for block in shard.cut(BLOCK_ROWS))
    files = _log_files(log, (f"{folder.name}/{name}" for folder in folders for name in folder.names()))
    return [
        file for file in files if file.unit.shard.start < shard.stop and shard.start < file.unit.shard.stop
    ]


def all_committed(log: Location) -> list[LogFile]:
    """List all of a log's files with one request. Each split's are in row order."""
    return list(_log_files(log, log.files()))


def _log_files(log: Location, names: Iterable[str]) -> Iterator[LogFile]:
    for found in filter(None, map(_FILE_NAME.fullmatch, names)):
        start, stop, number, parts = map(int, found.groups()[1:5])
        unit = WorkUnit(Shard(cast(Split, found[1]), start, stop), number - 1, parts)
        if found[0].startswith(shard_folder(log, unit.shard).name):
            yield LogFile(log, unit, int(found[6], 16))


def gaps(shard: Shard, units: list[WorkUnit]) -> list[Shard]:
    """Find the rows of a shard that none of these work units, given in row order, covers."""
    found, at = [], shard.start
    for unit in units:
        found.append(Shard(shard.split, at, max(at, min(unit.shard.start, shard.stop))))
        at = max(at, unit.shard.stop)
    found.append(Shard(shard.split, at, max(at, shard.stop)))
    return [gap for gap in found if len(gap)]


def missing_parts(units: list[WorkUnit]) -> list[WorkUnit]:
    """List the other parts of the shards that these work units began."""
    begun = {unit.shard: unit.parts for unit in units}
    every = (WorkUnit(shard, part, parts) for shard, parts in begun.items() for part in range(parts))
    have = set(units)
    return [unit for unit in every if unit not in have]


@dataclass(frozen=True)
class Log:
    """The name and shape of the log of one model, sensitive column and scenario."""

    hash: str
    model: str
    sensitive: str
    unknown: tuple[str, ...]
    candidates: int
    """0 when the model does not take the sensitive column."""
    columns: LogColumns

    @property
    def has_answers(self) -> bool:
        """Whether it holds the answer on each real record."""
        return not self.unknown or not self.candidates

    def __str__(self) -> str:
        scenario = f" without {'+'.join(self.unknown)}" if self.unknown else ""
        return f"{self.model} on {self.sensitive}{scenario}"

    def without_probabilities(self) -> "Log":
        """View the log as that of a model that gives only labels, which is quicker to read."""
        columns = self.columns
        return (
            replace(self, columns=replace(columns, has_scores=False))
            if isinstance(columns, ClassColumns)
            else self
        )

    def location(self, folder: Location) -> Location:
        return folder / QUERIES / self.hash


@dataclass(frozen=True)
class LoggedAnswers(PerRecord):
    """What a log holds about those of a shard's records that have a label and a sensitive value."""

    rows: Ints
    tallies: Tallies | None
    """None when the model does not take the sensitive column."""
    real: Tallies | None
    """The answer on each real record, as that of one candidate; None under partial knowledge."""


def read_shard(folder: Location, log: Log, shard: Shard) -> LoggedAnswers:
    """Read the logged answers about a shard's records, in row order. `folder` is the run folder."""
    files = committed(log.location(folder), shard)
    units = [file.unit for file in files]
    if not files or gaps(shard, units) or missing_parts(units):
        raise RunError(f"The query log {log.location(folder)} is incomplete. Run the same command again.")
    logged = _decode(log, pa.concat_tables([_tally_rows(file, _needed(log)) for file in files]))
    if all(unit.parts == 1 for unit in units) and _inside(logged.rows, shard).all():
        return logged
    kept = np.flatnonzero(_inside(logged.rows, shard))
    return logged.take(kept[np.argsort(logged.rows[kept], kind="stable")])


def _inside(rows: Ints, shard: Shard) -> Array:
    return (rows >= shard.start) & (rows < shard.stop)


def _needed(log: Log) -> list[str]:
    return [
        "row",
        *(log.columns.tallied if log.candidates else ()),
        *(log.columns.real if log.has_answers else ()),
    ]


def _tally_rows(file: LogFile, columns: list[str]) -> Any:
    content = file.content()
    if content is None:
        raise RunError(f"The query log {file.location} is damaged. Run the same command again to mend it.")
    return pq.ParquetFile(content).read_row_group(0, columns, use_threads=False)


def _decode(log: Log, table: Any) -> LoggedAnswers:
    def by_candidate(name: str) -> Array:
        return np.reshape(table[name].to_numpy(), (-1, max(log.candidates, 1)))

    def by_record(name: str) -> Array:
        return by_candidate(name)[:, :1].copy()

    return LoggedAnswers(
        by_record("row")[:, 0],
        log.columns.tallies(by_candidate) if log.candidates else None,
        log.columns.real_tallies(by_record) if log.has_answers else None,
    )


def key_columns(rows: Ints, candidates: int, points: int | None = None) -> Columns:
    """Build the row, candidate and point columns: of tallies, or of single queries over so many points."""
    codes = np.arange(candidates, dtype=np.int32) if candidates else np.array([-1], np.int32)
    places = np.array([TALLIED], np.int32) if points is None else np.arange(points, dtype=np.int32)
    return {
        "row": np.repeat(rows, len(codes) * len(places)),
        "candidate": np.tile(np.repeat(codes, len(places)), len(rows)),
        "point": np.tile(places, len(rows) * len(codes)),
    }


def encode_log(log: Log, split: Split, groups: Sequence[Columns], layout: LogLayout) -> Any:
    """Encode one Parquet file, with all of a run's columns. The first row group holds the tallies."""
    texts = {"model": log.model, "sensitive": log.sensitive, "unknown": "+".join(log.unknown), "split": split}
    # Texts are handed over as dictionaries, which is several times quicker, and are stored as plain strings.
    coded = pa.dictionary(pa.int8(), pa.string())
    schema = pa.schema(field.with_type(coded) if field.name in texts else field for field in layout.schema)
    numbers = [name for name in schema.names if name in groups[-1] and groups[-1][name].dtype.kind == "f"]
    varying = [name for name in numbers if log.unknown or not name.startswith("share")]  # else 0 or 1
    repetitive = [name for name in varying if _has_few_values(groups[-1][name])]
    # Varied probabilities shrink too little to be worth the time.
    as_they_are = {*repetitive, *(name for name in numbers if "probability" in name or "answer" in name)}
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        schema,
        compression={name: "none" if name in as_they_are else "lz4" for name in schema.names},
        use_dictionary=[*texts, *repetitive],
        column_encoding={"row": "DELTA_BINARY_PACKED"},
        write_statistics=["point"],
        write_page_checksum=True,
        write_batch_size=16_384,
        store_schema=False,
    ) as writer:
        for group in groups:
            size = len(group["row"])
            first = pa.array(np.zeros(size, np.int8))
            given = {
                name: pa.DictionaryArray.from_arrays(first, pa.array([text], pa.string()), safe=False)
                for name, text in texts.items()
            }
            given |= group
            arrays = [given[field.name] if field.name in given else _absent(field, size) for field in schema]
            writer.write_table(pa.Table.from_arrays(arrays, schema=schema), row_group_size=max(size, 1))
    return sink.getvalue()


def _has_few_values(numbers: Array) -> bool:
    """Tell whether a dictionary pays, as it does for a tree's answers."""
    sample = np.sort(numbers[:_SAMPLE])
    return 3 * int(np.count_nonzero(sample[1:] > sample[:-1])) <= len(sample)


def _absent(field: Any, size: int) -> Array:
    return np.full(size, np.nan) if pa.types.is_floating(field.type) else np.full(size, -1, np.int32)


def with_layout(log: Log, split: Split, content: Any, layout: LogLayout) -> Any | None:
    """Encode a file again with all of a run's columns; None if it has just those already."""
    file = pq.ParquetFile(content)
    if file.schema_arrow.names == layout.schema.names:
        return None
    numbers = [field.name for field in file.schema_arrow if field.type != pa.string()]
    tables = (file.read_row_group(index, numbers) for index in range(file.num_row_groups))
    groups = [{name: table[name].to_numpy() for name in numbers} for table in tables]
    return encode_log(log, split, groups, layout)
