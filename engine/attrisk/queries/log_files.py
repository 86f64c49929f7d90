"""Where a log's files lie, and which of them are committed and whole."""

import re
import zlib
from dataclasses import dataclass
from typing import Any

from attrisk.data.table import BLOCK_ROWS, Split
from attrisk.locations import Location

_NAME = re.compile(r"(\d+)-(\d+)-(\d+)of(\d+)-([0-9a-f]{8})\.parquet")


@dataclass(frozen=True)
class Block:
    """The rows of one split from `start` up to `stop`."""

    split: Split
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    def cut(self, size: int) -> list["Block"]:
        """Smaller blocks, which meet at the multiples of `size`."""
        starts = range(self.start - self.start % size, self.stop, size) if len(self) else ()
        return [Block(self.split, max(at, self.start), min(at + size, self.stop)) for at in starts]


@dataclass(frozen=True)
class Piece:
    """What one work unit answers and one file holds: a block's records, or one part of their patterns.

    A piece never crosses a multiple of `BLOCK_ROWS`.
    """

    block: Block
    part: int = 0
    parts: int = 1

    def __str__(self) -> str:
        return f"{self.block.start:012d}-{self.block.stop:012d}-{self.part + 1}of{self.parts}"


@dataclass(frozen=True)
class LogFile:
    """A committed piece. Its name carries a checksum, since Parquet's own leave out headers and footer."""

    log: Location
    piece: Piece
    checksum: int

    @property
    def location(self) -> Location:
        return shelf(self.log, self.piece.block) / f"{self.piece}-{self.checksum:08x}.parquet"

    def content(self) -> Any | None:
        """The file as a `pyarrow.Buffer`, or None when it is not what was committed."""
        with self.location.open() as file:
            content = file.read_buffer()
        return content if checksum_of(self.log.name, self.piece, content) == self.checksum else None


def checksum_of(query_hash: str, piece: Piece, content: Any) -> int:
    return zlib.crc32(content, zlib.crc32(f"{query_hash}/{piece.block.split}/{piece}".encode()))


def shelf(log: Location, block: Block) -> Location:
    """The folder of a block's files. Each holds few, so listing stays quick however long the table is."""
    return log / f"{block.split}-{block.start // BLOCK_ROWS:06d}"


def committed(log: Location, block: Block) -> list[LogFile]:
    """The files that hold any of a block's rows, in row order."""
    files = []
    for part in block.cut(BLOCK_ROWS):
        for found in filter(None, map(_NAME.fullmatch, shelf(log, part).names())):
            start, stop, number, parts = map(int, found.groups()[:4])
            if start < part.stop and part.start < stop:
                piece = Piece(Block(block.split, start, stop), number - 1, parts)
                files.append(LogFile(log, piece, int(found[5], 16)))
    return files


def gaps(block: Block, pieces: list[Piece]) -> list[Block]:
    """The rows of a block that none of these pieces, given in row order, touches."""
    found, at = [], block.start
    for piece in pieces:
        found.append(Block(block.split, at, max(at, min(piece.block.start, block.stop))))
        at = max(at, piece.block.stop)
    found.append(Block(block.split, at, max(at, block.stop)))
    return [gap for gap in found if len(gap)]


def missing_parts(pieces: list[Piece]) -> list[Piece]:
    """The other parts of the blocks that these pieces began."""
    begun = {piece.block: piece.parts for piece in pieces}
    every = (Piece(block, part, parts) for block, parts in begun.items() for part in range(parts))
    have = set(pieces)
    return [piece for piece in every if piece not in have]
