"""Networks: the part of a model that takes a matrix of numbers, and answers millions of rows on its device.

Its arrays are numpy's or PyTorch's. Code that serves both keeps to the functions that they spell alike.
"""

import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from attrisk.core.arrays import Array, Floats, on_host
from attrisk.models.answers import TOLERANCE, OtherOutputs, RawAnswers, from_log_odds
from attrisk.models.diagnostics import ModelError

Done = TypeVar("Done")

CACHED_ROWS = 4_096
"""So many rows of an ordinary layer stay in a processor's cache."""
WRITING = 4
"""Writing one number takes about as long as so many multiply-adds."""
_OUT_OF_MEMORY = re.compile(r"out of memory|failed to allocate|can't allocate memory|alloc_failed", re.I)


class Network(ABC):
    """A network on one device.

    Where it starts with a linear layer, `entered` goes through that. The layer's output for a query is then
    the sum of those for the query's parts, and each part is multiplied once.
    """

    batch: int = CACHED_ROWS
    """How many rows to `run` at once."""
    work: int | None = None
    """The multiply-adds that `run` takes for one row, if they are most of its cost."""
    is_on_gpu: bool = False
    can_use_gpu: bool = False
    has_front: bool = False
    """`matrix` does more than join the inputs."""
    exactly: Callable[[Array], Floats] | None = None
    """Gives the model's own probabilities for some features, if `run` has less precision than the model."""

    def matrix(self, encoded: Any) -> Array:
        """Turn what it is given into features, as (record, feature)."""
        return side_by_side(parts_of_input(encoded))

    @abstractmethod
    def entered(self, features: Array, *, is_first: bool = True) -> Any:
        """Put features on the device as rows for `run`. Rows add up as features do, if one `is_first`."""

    @abstractmethod
    def run(self, rows: Any) -> RawAnswers:
        """Answer some rows, and leave the answers on the device. It may overwrite the rows."""

    def within_memory(self, work: Callable[[], Done]) -> Done:
        """Do some work, and again with half the batch for as long as the device runs out of memory."""
        while True:
            try:
                return work()
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                if self.batch == 1:
                    raise no_room() from None
                self.batch //= 2


def is_out_of_memory(error: BaseException) -> bool:
    """Tell that by the message, since TorchScript and onnxruntime have no type for it."""
    return type(error).__name__ == "OutOfMemoryError" or bool(_OUT_OF_MEMORY.search(str(error)))


def no_room() -> ModelError:
    return ModelError(
        "Its device has no memory left for it, even for one query.\n"
        "Give it more of a GPU under `resources`, so that fewer workers share one."
    )


def wrong_width(taken: int | str, given: int | str) -> ModelError:
    return ModelError(
        f"It takes {taken} numbers for each record, and is given {given}.\n"
        "Its `preprocess` must be the encoder that it was trained behind, and give the same columns for any "
        "batch, which `get_dummies` does not. `inputs` lists the table's columns for it."
    )


def parts_of_input(encoded: Any) -> dict[str | int, Array]:
    """Give what an encoder made as an array for each of a network's inputs, by its name or place."""
    if isinstance(encoded, Mapping):
        return {name: _as_array(one) for name, one in encoded.items()}
    is_several = isinstance(encoded, tuple) or (isinstance(encoded, list) and hasattr(encoded[0], "shape"))
    return dict(enumerate(map(_as_array, encoded if is_several else [encoded])))


def _as_array(given: Any) -> Array:
    array = on_host(given.toarray() if hasattr(given, "toarray") else given)
    return array if array.dtype.kind in "biuf" else array.astype(float)


def side_by_side(parts: Mapping[Any, Array]) -> Array:
    """Join a network's inputs to one matrix."""
    flat = [one.reshape(len(one), -1) for one in parts.values()]
    return flat[0] if len(flat) == 1 else np.hstack(flat)


def are_probabilities(output: Array, *, is_squashed: bool) -> bool:
    """Tell whether some (record, column) output is probabilities, and not log-odds.

    A lone column of log-odds may lie between 0 and 1 too, so there only the network's last step tells.
    """
    adds_up = output.shape[1] > 1 and np.allclose(output.sum(axis=1), 1, atol=100 * TOLERANCE)
    return bool(((output >= 0) & (output <= 1 + TOLERANCE)).all() and (is_squashed or adds_up))


def other_outputs(scores: Array, others: Sequence[Array]) -> OtherOutputs:
    """Tell what a network's other outputs are. Labels, and its scores in another form, are nothing new."""

    def forms(table: Array) -> list[Array]:
        return [table, from_log_odds(table)[:, -table.shape[1] :]]

    def is_the_same(other: Array) -> bool:
        pairs = itertools.product(forms(scores), forms(other))
        return other.shape == scores.shape and any(np.allclose(*pair, atol=100 * TOLERANCE) for pair in pairs)

    new = [one for one in others if one.dtype.kind == "f" and not is_the_same(one)]
    return "answers" if any(one.shape == scores.shape for one in new) else "others" if new else None
