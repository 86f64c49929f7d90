"""A text file's bytes and lines, whatever its compression and encoding."""

import io
import re
from collections.abc import Generator
from itertools import count, islice

import charset_normalizer
import pyarrow as pa

from attrisk.core import limits
from attrisk.core.errors import InputError
from attrisk.core.locations import Location

BLOCK_BYTES = 1 << 21
LINE_CHARACTERS = 16 * limits.CELL_BYTES

_COMPRESSIONS = {rb"\x1f\x8b": "gzip", rb"BZh\d1AY&": "bz2", rb"\x28\xb5\x2f\xfd": "zstd"}
_NARROW, _WIDE = ["utf_8", "cp1252"], ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_8"]
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


def compression_of(start: bytes) -> str | None:
    """Name the compression that a file's first bytes show."""
    return next((name for magic, name in _COMPRESSIONS.items() if re.match(magic, start)), None)


def open_bytes(file: Location, *, plainly: bool = False) -> pa.NativeFile:
    """Open a file, and decompress it if need be."""
    stream = file.open_plainly() if plainly else file.open()
    compression = compression_of(bytes(stream.read(8)))
    stream.seek(0)
    return pa.CompressedInputStream(stream, compression) if compression else stream


def detect_encoding(file: Location, blocks: int | None = None) -> str:
    """Detect the encoding from the first block that is not plain ASCII, among so many `blocks` or all."""
    with open_bytes(file) as stream:
        read = islice(iter(lambda: stream.read(BLOCK_BYTES), b""), blocks)
        sample = next((block for block in read if not block.isascii() or b"\0" in block), b"")
        is_wide = b"\0" in sample
        while not is_wide and sample[-1:] >= b"\x80" and (more := stream.read(1)):  # half a character
            sample += more
    # A table is no prose, so however odd its text looks, that rules no encoding out.
    found = charset_normalizer.from_bytes(
        sample, cp_isolation=_WIDE if is_wide else _NARROW, threshold=100, preemptive_behaviour=False
    )
    # Windows-1252 reads any UTF-8 as nonsense, also where one stray line keeps a file from being all UTF-8.
    valid = sample.decode(errors="ignore")
    is_utf_8 = 10 * (len(valid) - len(valid.encode("ascii", "ignore"))) >= len(sample) - len(valid.encode())
    return "utf_8" if not found or (is_utf_8 and not is_wide) else found[0].encoding


def note_encoding(file: Location, notes: list[str]) -> str:
    """Detect a whole file's encoding, and note it if that is a guess."""
    encoding = detect_encoding(file)
    if encoding == "cp1252":
        notes.append(f"{file.name} is not UTF-8, so it was read as Windows-1252 (data.encoding).")
    return encoding


def read_lines(file: Location, encoding: str) -> Generator[str, None, None]:
    """Read a file's lines with their own endings, and refuse one that is no text or too long."""
    with io.TextIOWrapper(open_bytes(file), encoding, "surrogateescape", newline="") as stream:
        for number in count(1):
            try:
                line = stream.readline(LINE_CHARACTERS)
            except UnicodeError:
                raise InputError(
                    f"{file.name} is not valid {encoding}. Set data.encoding to its own."
                ) from None
            if not line:
                return
            if "\0" in line or (not line.isascii() and _NOT_TEXT.search(line)):
                raise InputError(
                    f"{file.name}, line {number}: this is not text, or not valid "
                    f"{encoding.replace('_', '-')}. "
                    "Set data.encoding, or save the table as UTF-8."
                )
            if len(line) == LINE_CHARACTERS:
                raise InputError(
                    f"{file.name}, line {number}: the line passes the limit of {LINE_CHARACTERS >> 20} MiB. "
                    "Check that the file is a table, with one record on each line."
                )
            yield (line.removeprefix("\ufeff") if number == 1 else line).removesuffix("\x1a")
