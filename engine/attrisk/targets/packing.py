"""Send a model, or its recipe, to a worker that may see none of the driver's files."""

import os
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import cloudpickle

from attrisk.errors import InputError
from attrisk.targets.diagnostics import error_summary, naming_model
from attrisk.targets.model_source import UserCode
from attrisk.threads import one_thread

Content = TypeVar("Content")

_THIS_PROCESS = os.urandom(8)


@dataclass
class Packed(Generic[Content]):
    """Something that can be unpickled only once the user's own modules are imported.

    It holds the thing itself until it is pickled, so an audit that stays in one process copies nothing.
    """

    name: str
    """The model's."""
    code: UserCode
    content: Content | None
    on_arrival: Callable[[Content], object] | None = None
    pickled: bytes = field(default=b"", repr=False)
    packed_by: bytes = _THIS_PROCESS

    def __getstate__(self) -> dict[str, Any]:
        if not self.pickled:
            try:
                self.pickled = cloudpickle.dumps(self.content)
            except Exception as error:
                raise InputError(
                    f"Model {self.name!r} cannot be sent to workers ({error_summary(error)}).\n"
                    "Audit it in this process with the local executor, or give it as module:function."
                ) from None
        return {**self.__dict__, "content": None}

    def open(self) -> Content:
        """Unpickle it on a worker, and limit the worker to one thread."""
        if self.content is None:
            with naming_model(self.name):
                self.content = self._unpack()
            if self.on_arrival:
                self.on_arrival(self.content)
            if self.packed_by != _THIS_PROCESS:  # the limit is for the whole process, so spare the user's own
                one_thread()
        return self.content

    def _unpack(self) -> Content:
        try:
            self.code.restore()
            content: Content = pickle.loads(self.pickled)
        except (ImportError, AttributeError) as error:
            raise InputError(
                f"A worker cannot load it ({error_summary(error)}).\n"
                "Install its libraries on every node, and list your own modules under `imports:`."
            ) from None
        return content
