"""A bundle: several small files of one form, which are read as one chunk."""

from collections.abc import Sequence
from dataclasses import dataclass

from attrisk.data.readers.part import Part
from attrisk.locations import Location

SMALL_FILE_BYTES = 1 << 20
BUNDLE_BYTES = 4 << 20
BUNDLE_FILES = 128  # more would save little, and leave workers idle while one waits for object storage


@dataclass
class Bundle(Part):
    """Consecutive files that give one chunk, as a chunk's fixed cost far outweighs a small file's records.

    It is named after its first file.
    """

    files: Sequence[Location]
    sizes: Sequence[int]
    """The number of records in each file."""
