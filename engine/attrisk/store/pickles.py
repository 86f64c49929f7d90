"""The encoding of a checkpoint: a compressed pickle that may hold only attacks, counts and findings.

Others may be able to write to a run folder, and a plain pickle would let them run code in whoever resumes it.
"""

import io
import pickle
from typing import Any

import pyarrow as pa

# Code in these only computes: it opens no file, and loads no model.
_OWN = ("attrisk.attacks.", "attrisk.scoring.", "attrisk.formats.summary.")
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


def encode(value: object) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, "lz4") as stream:
        stream.write(pickle.dumps(value, protocol=5))
    return bytes(sink.getvalue())


def decode(content: bytes) -> Any:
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
