"""A text file as blocks of whole lines, whatever its compression, encoding and line endings."""

import codecs
import io
import re
from collections.abc import Generator
from dataclasses import dataclass

import pyarrow as pa

from attrisk import limits
from attrisk.errors import InputError
from attrisk.locations import Location

BLOCK_CHARACTERS = 1 << 21
HEAD_CHARACTERS = 1 << 16
LINE_CHARACTERS = 16 * limits.CELL_BYTES

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_COMPRESSIONS = {rb"\x1f\x8b": "gzip", rb"BZh\d1AY&": "bz2", rb"\x28\xb5\x2f\xfd": "zstd"}


@dataclass(frozen=True)
class Block:
    """Whole lines, each ending in a line feed."""

    text: str
    line: int
    """The first one's number in the file, from 1."""

    def line_at(self, place: int) -> int:
        return self.line + self.text.count("\n", 0, place)


def compression_of(start: bytes) -> str | None:
    return next((name for magic, name in _COMPRESSIONS.items() if re.match(magic, start)), None)


def read_blocks(
    file: Location, encoding: str | None, notes: list[str], size: int | None = None
) -> Generator[Block, None, None]:
    """Without an encoding or a sign of one, the file is UTF-8 until it proves to be Windows-1252."""
    encoding = encoding or _evident_encoding(file)
    guess = None if encoding else _Guess(file.name, notes)
    errors = "surrogateescape" if guess else "strict"
    line = 1
    with io.TextIOWrapper(_bytes_of(file), encoding or "utf-8", errors) as stream:
        try:
            while text := stream.read(size or BLOCK_CHARACTERS):
                rest = stream.readline(LINE_CHARACTERS)
                text = (text.removeprefix("\ufeff") if line == 1 else text) + rest
                block = Block(text if text.endswith("\n") else text.removesuffix("\x1a") + "\n", line)
                _check(file.name, block, cut_short=len(rest) == LINE_CHARACTERS)
                yield guess.decoded(block) if guess else block
                line += text.count("\n")
        except UnicodeError:
            raise InputError(f"{file.name} is not valid {encoding}. Set data.encoding to its own.") from None


def _check(name: str, block: Block, *, cut_short: bool) -> None:
    if (place := block.text.find("\0")) >= 0:
        raise InputError(
            f"{name}, line {block.line_at(place)}: this is not text. "
            "Give a CSV, TSV, Parquet, Excel or JSON Lines file, or set data.encoding."
        )
    if cut_short:
        raise InputError(
            f"{name}, line {block.line_at(-1)}: the line passes the limit of {LINE_CHARACTERS >> 20} MiB. "
            "Check that the file is a table, with one record on each line."
        )


def _bytes_of(file: Location) -> pa.NativeFile:
    stream = file.open()
    compression = compression_of(bytes(stream.read(8)))
    stream.seek(0)
    return pa.CompressedInputStream(stream, compression) if compression else stream


def _evident_encoding(file: Location) -> str | None:
    with _bytes_of(file) as stream:
        start = bytes(stream.read(1024))
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 + min(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


class _Guess:
    """Chooses between UTF-8 and Windows-1252 at the first text that is not ASCII, however late it comes."""

    def __init__(self, name: str, notes: list[str]) -> None:
        self._name = name
        self._notes = notes
        self._is_utf8: bool | None = None

    def decoded(self, block: Block) -> Block:
        if block.text.isascii():
            return block
        stray = re.search("[\udc80-\udcff]", block.text)
        if self._is_utf8 is None:
            self._is_utf8 = not stray or not _looks_single_byte(block.text)
            if not self._is_utf8:
                note = f"{self._name} is not UTF-8, so it was read as Windows-1252 (data.encoding)."
                self._notes.append(note)
        if self._is_utf8:
            if stray:
                raise self._refusal(block.line_at(stray.start()))
            return block
        raw = block.text.encode(errors="surrogateescape")
        try:
            return Block(raw.decode("cp1252"), block.line)
        except UnicodeDecodeError as error:
            raise self._refusal(block.line + raw.count(b"\n", 0, error.start)) from None

    def _refusal(self, line: int) -> InputError:
        return InputError(
            f"{self._name}, line {line}: the file is neither all UTF-8 nor all Windows-1252. "
            "Set data.encoding, or save it as UTF-8."
        )


def _looks_single_byte(text: str) -> bool:
    """Whether bytes that are not UTF-8 far outnumber the characters that are, as chance alone gives some."""
    valid = text.encode(errors="ignore").decode()
    characters = len(valid) - len(valid.encode("ascii", errors="ignore"))
    return len(text) - len(valid) > 10 * characters
