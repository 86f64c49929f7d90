"""Reading a query log back, a block of rows at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from attrisk.arrays import Array, Floats, Ints
from attrisk.errors import RunError
from attrisk.locations import Location
from attrisk.queries.log_files import Block, LogFile, committed, gaps, missing_parts
from attrisk.queries.tallies import Tallies
from attrisk.store.folder import QUERIES
from attrisk.targets.target import Answers


@dataclass(frozen=True)
class Log:
    """The name and shape of the log of one model, sensitive column and scenario."""

    hash: str
    model: str
    sensitive: str
    unknown: tuple[str, ...]
    candidates: int
    """0 when the model does not take the sensitive column."""
    classes: int
    has_scores: bool

    @property
    def has_answers(self) -> bool:
        """Whether it holds the answer on each real record."""
        return not self.unknown or not self.candidates

    def location(self, folder: Location) -> Location:
        return folder / QUERIES / self.hash


@dataclass(frozen=True)
class Logged:
    """What a log holds about the records of a block that have a label and a sensitive value."""

    rows: Ints
    tallies: Tallies | None
    """None when the model does not take the sensitive column."""
    answers: Answers | None
    """The answer on each real record; None under partial knowledge."""

    def take(self, which: Ints) -> "Logged":
        return Logged(
            self.rows[which],
            None if self.tallies is None else self.tallies.take(which),
            None if self.answers is None else self.answers.take(which),
        )

    @staticmethod
    def concat(parts: Sequence["Logged"]) -> "Logged":
        tallies = [part.tallies for part in parts if part.tallies is not None]
        answers = [part.answers for part in parts if part.answers is not None]
        return Logged(
            np.concatenate([part.rows for part in parts]),
            Tallies.concat(tallies) if tallies else None,
            Answers.concat(answers) if answers else None,
        )


def read_block(folder: Location, log: Log, block: Block) -> Logged:
    """The logged records of a block, in row order. `folder` is the run folder."""
    files = committed(log.location(folder), block)
    pieces = [file.piece for file in files]
    if not files or gaps(block, pieces) or missing_parts(pieces):
        raise RunError(f"The query log {log.location(folder)} is incomplete. Run the same command again.")
    logged = _decode(log, pa.concat_tables([_tally_rows(file, _needed(log)) for file in files]))
    if all(piece.parts == 1 for piece in pieces) and _inside(logged.rows, block).all():
        return logged
    kept = np.flatnonzero(_inside(logged.rows, block))
    return logged.take(kept[np.argsort(logged.rows[kept], kind="stable")])


def _inside(rows: Ints, block: Block) -> Array:
    return (rows >= block.start) & (rows < block.stop)


def _needed(log: Log) -> list[str]:
    """The columns to decode. Under full knowledge the confidence follows from the other two."""
    stems = ["share"] if log.candidates else []
    if log.candidates and log.has_scores:
        stems += ["probability", "confidence"] if log.unknown else ["probability"]
    if log.has_answers and log.has_scores:
        stems.append("record_probability")
    single = ["row", "record_label"] if log.has_answers else ["row"]
    return single + [f"{stem}_{index}" for stem in stems for index in range(log.classes)]


def _tally_rows(file: LogFile, columns: list[str]) -> Any:
    content = file.content()
    if content is None:
        raise RunError(f"The query log {file.location} is damaged. Run the same command again to mend it.")
    return pq.ParquetFile(content).read_row_group(0, columns, use_threads=False)


def _decode(log: Log, table: Any) -> Logged:
    step = max(log.candidates, 1)

    def by_class(stem: str, every: int = 1) -> Floats:
        return np.stack([table[f"{stem}_{c}"].to_numpy()[::every] for c in range(log.classes)], axis=-1)

    tallies = answers = None
    if log.candidates:
        share = by_class("share").reshape(-1, step, log.classes)
        tallies = Tallies(share, None, None)
        if log.has_scores:
            probability = by_class("probability").reshape(share.shape)
            confidence = by_class("confidence").reshape(share.shape) if log.unknown else share * probability
            tallies = Tallies(share, confidence, probability)
    if log.has_answers:
        labels = table["record_label"].to_numpy()[::step].astype(np.int64)
        answers = Answers(labels, by_class("record_probability", step) if log.has_scores else None)
    return Logged(table["row"].to_numpy()[::step].copy(), tallies, answers)
