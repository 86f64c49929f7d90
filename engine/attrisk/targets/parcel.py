"""A target made ready to travel to a worker, which may see none of the driver's files."""

import os
import pickle
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
from threadpoolctl import threadpool_limits

from attrisk.errors import InputError
from attrisk.targets.bound import BoundTarget
from attrisk.targets.failures import about, gist
from attrisk.targets.target import Target
from attrisk.targets.usercode import UserCode

_THIS_PROCESS = os.urandom(8)


@dataclass
class Parcel:
    """Holds the target itself until it is pickled, so an audit that stays in one process copies nothing."""

    name: str
    code: UserCode
    target: BoundTarget | None = None
    content: bytes = field(default=b"", repr=False)
    packed_by: bytes = _THIS_PROCESS

    def __getstate__(self) -> dict[str, Any]:
        if not self.content:
            try:
                self.content = cloudpickle.dumps(self.target)
            except Exception as error:
                raise InputError(
                    f"Model {self.name!r} cannot be sent to workers ({gist(error)}).\n"
                    "Audit it in this process with the local executor, or give it as module:function."
                ) from None
        return {**self.__dict__, "target": None}

    def open(self) -> Target:
        if self.target is None:
            with about(self.name):
                self.target = self._unpack()
            self.target.model.adapter.use_one_thread()
            if self.packed_by != _THIS_PROCESS:  # the limit is for the whole process, so spare the user's own
                threadpool_limits(1)
        return self.target

    def _unpack(self) -> BoundTarget:
        try:
            self.code.restore()
            target: BoundTarget = pickle.loads(self.content)
        except (ImportError, AttributeError) as error:
            raise InputError(
                f"A worker cannot load it ({gist(error)}).\n"
                "Install its libraries on every node, and list your own modules under `imports:`."
            ) from None
        return target


def pack(target: Target) -> Parcel:
    assert isinstance(target, BoundTarget), "only a bound target can travel"
    assert not target.is_remote, "an endpoint is asked from the driver"
    return Parcel(target.name, target.model.code, target)
