"""What runs inside a Ray worker. Everything arrives and leaves as pickled bytes.

Ray would hand over arrays as read-only views of its object store, and would unpickle before any of our code
has run. With bytes, a unit sees on Ray just what it sees in process, and every failure can be told apart.
"""

import os
import pickle
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ray import cloudpickle
from threadpoolctl import threadpool_limits

from attrisk.errors import AttriskError, RunError, is_disk_full, kind_and_place

REAL_HOME = "ATTRISK_REAL_HOME"
"""Set for the processes of an embedded Ray, whose HOME points elsewhere."""


@dataclass(frozen=True)
class WorkerContext:
    """What a worker needs before its first unit."""

    key: str
    module_path: tuple[str, ...]
    driver_folder: str
    pickled: bytes
    """A pair: the function that gives the state, and the function that runs a unit with it."""


@dataclass(frozen=True)
class Failure:
    """An exception that another attempt may not raise."""

    summary: str
    """Its type and place, without its message, which may quote records."""
    details: str = ""


WorkerMessage = bytes | Failure | AttriskError


class Worker:
    """Holds one context's state, and runs units with it."""

    _key = ""
    _state: Any
    _work: Callable[[Any, Any], Any]

    def start(self, context: WorkerContext) -> WorkerMessage:
        """Set up the context's state, unless this worker holds it already."""
        # Not in __init__, where Ray would lose the type of an exception.
        return _message(lambda: self._load(context))

    def run(self, unit: bytes) -> WorkerMessage:
        return _message(lambda: self._work(self._state, pickle.loads(unit)))

    def _load(self, context: WorkerContext) -> None:
        if context.key == self._key:
            return
        self._key, self._state = "", None
        if REAL_HOME in os.environ:
            os.environ["HOME"] = os.environ.pop(REAL_HOME)
        if context.driver_folder not in context.module_path:
            # Ray puts it first, where a stray `xgboost.py` would shadow the library in workers alone.
            sys.path[:] = [folder for folder in sys.path if folder != context.driver_folder]
        sys.path.extend(folder for folder in context.module_path if folder not in sys.path)
        set_up, self._work = pickle.loads(context.pickled)
        self._state = set_up()
        threadpool_limits(1)
        self._key = context.key


_TASK_WORKER = Worker()


def run_task(context: WorkerContext, unit: bytes) -> WorkerMessage:
    """Run one unit. Ray reuses the process, which then unpickles the context only once."""
    started = _TASK_WORKER.start(context)
    return _TASK_WORKER.run(unit) if isinstance(started, bytes) else started


def _message(action: Callable[[], Any]) -> WorkerMessage:
    try:
        return bytes(cloudpickle.dumps(action()))
    except AttriskError as error:
        return error
    except (Exception, SystemExit) as error:
        if is_disk_full(error):
            return RunError("The disk is full. Free some space, then run the same command to resume.")
        return Failure(kind_and_place(error), traceback.format_exc())
