"""The results of work units that a later run may reuse: their keys, and their files in the run folder.

A unit's key is a hash of all that it is given, and of the code that runs it. Its file is named by that key
and by a checksum, so a file that is found and whole can stand for the unit, whatever else has changed.

Others may be able to write to a run folder, and a plain pickle would let them run code in whoever resumes it.
"""

import functools
import hashlib
import io
import json
import pickle
import re
import zlib
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from attrisk.core.locations import Location
from attrisk.formats.manifest import result_versions
from attrisk.runtime.graph import in_threads
from attrisk.store.run_folder import ATTACK_SETS, CHECKPOINTS, GUESSES, MEMBERSHIP_ANSWERS, Attempt, RunFolder

ANSWERING = ("core", "data", "models", "feed", "contents", "references")
"""The packages whose code decides a model's answers, and a reference model's."""
ATTACKING = (*ANSWERING, "formats", "queries", "learners", "analyses")
"""Those that decide what the attacks make of them."""
_FOLDERS = (ATTACK_SETS, CHECKPOINTS, GUESSES, MEMBERSHIP_ANSWERS)
_CHECKSUM = re.compile(r"-[0-9a-f]{8}(?=\.\w+$)")
# Code in these only computes: it opens no file, and loads no model.
_OWN = (
    "attrisk.learners.",
    "attrisk.models.error_model.",
    "attrisk.formats.summary.",
    "attrisk.references.likeness.",
    "attrisk.analyses.membership.scoring.",
    "attrisk.analyses.model_file.game.",
    *(f"attrisk.analyses.attribute.{name}." for name in ("attacks", "counts", "outcomes")),
)
_FOREIGN = {
    "numpy.dtype",
    "numpy.ndarray",
    *(
        f"numpy.{core}.{name}"
        for core in ("core", "_core")
        for name in ("multiarray._reconstruct", "multiarray.scalar", "numeric._frombuffer")
    ),
    "sklearn.tree._tree.Tree",
}


def key_of(*given: object, code: Sequence[str] = ATTACKING) -> str:
    """Hash what a unit is given, and the `code` that runs it. A dataclass counts as it compares."""
    return hashlib.sha256(json.dumps([_code_digest(code), given], default=_plain).encode()).hexdigest()[:24]


def _plain(value: Any) -> object:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if is_dataclass(value):
        return type(value).__name__, [getattr(value, one.name) for one in fields(value) if one.compare]
    raise TypeError(f"{type(value).__name__} cannot be part of a key")


@functools.cache
def _code_digest(code: Sequence[str]) -> str:
    """Hash some of attrisk's source and the libraries' versions, so that no mended fault lives on."""
    digest, package = hashlib.sha256(json.dumps(result_versions()).encode()), Path(__file__).parent.parent
    for file in sorted(file for part in code for file in package.glob(f"{part}/**/*.py")):
        digest.update(file.read_bytes())
    return digest.hexdigest()


def with_checksum(place: Location, content: Any) -> Location:
    """Name the file that holds this content: its place, with a checksum before the suffix."""
    stem, _, suffix = place.name.rpartition(".")
    return place.parent / f"{stem}-{zlib.crc32(content, zlib.crc32(stem.encode())):08x}.{suffix}"


def checked_content(file: Location) -> bytes | None:
    """Read a file; None if it is not what was committed."""
    content = file.read_bytes()
    return content if with_checksum(_place_of(file), content) == file else None


def _place_of(file: Location) -> Location:
    return Location(_CHECKSUM.sub("", file.uri))


class Checkpoints:
    """The committed files in a run folder, other than the logs, and which of them this run has a use for."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        listed = (folder / part / name for part in _FOLDERS for name in (folder / part).names())
        self._found = [file for file in listed if _CHECKSUM.search(file.name)]  # any other is the user's
        self._current = {_place_of(file): file for file in self._found}
        self._wanted: set[Location] = set()

    def claim(self, place: Location) -> Location | None:
        """Note that a place belongs to this run, and find the file that was committed there, if any."""
        self._wanted.add(place)
        return self._current.get(place)

    def commit(self, attempt: Attempt) -> None:
        self._current[_place_of(attempt.destination)] = attempt.destination
        if isinstance(attempt.source, bytes):
            self._folder.write(attempt.destination, attempt.source)
        else:
            self._folder.commit(attempt.source, attempt.destination)

    def discard(self, place: Location) -> None:
        """Remove what is committed at a place, since it no longer stands for its unit."""
        if file := self._current.pop(place, None):
            self._folder.remove(file)

    async def remove_outdated(self) -> None:
        """Remove what earlier runs left and this one has not claimed."""
        current = {self._current[place] for place in self._wanted if place in self._current}
        outdated = [file for file in self._found if file not in current]
        await in_threads(self._folder.remove, outdated)
        for part in {file.parent for file in outdated}:
            self._folder.remove_if_empty(part)


def pickled(value: object) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, "lz4") as stream:
        stream.write(pickle.dumps(value, protocol=5))
    return bytes(sink.getvalue())


def unpickled(content: bytes) -> Any:
    """Rebuild a value. Raises `pickle.UnpicklingError` if it names what no checkpoint holds."""
    return _Unpickler(io.BytesIO(pa.CompressedInputStream(pa.BufferReader(content), "lz4").read())).load()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" in _FOREIGN:
            return super().find_class(module, name)
        if f"{module}.".startswith(_OWN) and name.isidentifier() and not name.startswith("__"):
            found = super().find_class(module, name)
            if getattr(found, "__module__", None) == module:  # and not something that the module imports
                return found
        raise pickle.UnpicklingError(f"{module}.{name} has no place in a checkpoint")
