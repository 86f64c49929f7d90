"""What runs inside a worker. Everything arrives and leaves as pickled bytes.

Ray would hand over arrays as read-only views of its object store, and would unpickle before any of our code
has run. With bytes, a unit sees on Ray just what it sees in process, and every failure can be told apart.
"""

import os
import pickle
import signal
import sys
import time
import traceback
from dataclasses import dataclass
from typing import Any

import cloudpickle

from attrisk.core.errors import AttriskError, RunError, is_disk_full, kind_and_place
from attrisk.core.threads import allowing, within_allowed
from attrisk.runtime.capacity import VISIBLE_GPUS

REAL_HOME = "ATTRISK_REAL_HOME"
"""Set for the processes of an embedded Ray, whose HOME points elsewhere."""

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
"""What a library reads when it is loaded."""

OUT_OF_MEMORY = "its worker ran out of memory"


@dataclass(frozen=True)
class WorkerContext:
    """What a worker sets up before the first of some units."""

    key: str
    holds_model: bool
    set_up: Any
    """A pickled function that gives the state. It is an array, which Ray hands over without a copy."""
    has_gpu: bool = False


@dataclass(frozen=True)
class Success:
    """A unit's pickled result, and how long the unit took."""

    pickled: bytes = b""
    seconds: float = 0


@dataclass(frozen=True)
class Failure:
    """An exception or a crash that another attempt may not meet."""

    summary: str
    """Its type and place, without its message, which may quote records."""
    details: str = ""
    in_set_up: bool = False
    has_died: bool = False


WorkerMessage = Success | Failure | AttriskError


class Worker:
    """Runs units. It keeps the last model that it was sent, and the last state of any other kind."""

    def __init__(self) -> None:
        self._states: dict[bool, tuple[str, Any]] = {}

    def start(self, module_path: tuple[str, ...], driver_folder: str, has_gpu: bool = False) -> WorkerMessage:
        """Find modules where the driver does, and die at once when told to end."""
        if not has_gpu:  # Ray leaves them all in sight, and each worker could put a model on the same card
            os.environ[VISIBLE_GPUS] = ""
        # A user's `trainer` may ask for a thread for each CPU, as LightGBM does by default, or for several.
        # Threads that wait by spinning would then starve the other workers.
        os.environ.update(LOKY_MAX_CPU_COUNT="1", OMP_WAIT_POLICY="PASSIVE")
        # Ray's handler raises `SystemExit` in whatever code runs, which would pass for the model's own.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if REAL_HOME in os.environ:
            os.environ["HOME"] = os.environ.pop(REAL_HOME)
        if driver_folder not in module_path:
            # Ray puts it first, where a stray `xgboost.py` would shadow the library in workers alone.
            sys.path[:] = [folder for folder in sys.path if folder != driver_folder]
        sys.path.extend(folder for folder in module_path if folder not in sys.path)
        return Success()

    def run(self, context: WorkerContext, unit: bytes, threads: int) -> WorkerMessage:
        """Run a pickled pair of a function and its unit, with the context's state and so many threads."""
        in_set_up = True
        os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)))
        try:
            with allowing(threads, gpu=context.has_gpu):
                state = self._state(context)
                in_set_up, started = False, time.perf_counter()
                work, argument = pickle.loads(unit)
                with within_allowed():
                    return Success(cloudpickle.dumps(work(state, argument)), time.perf_counter() - started)
        except AttriskError as error:
            return error
        except (Exception, SystemExit) as error:
            if is_disk_full(error):
                return RunError("The disk is full. Free some space, then run the same command to resume.")
            summary = OUT_OF_MEMORY if isinstance(error, MemoryError) else kind_and_place(error)
            return Failure(summary, traceback.format_exc(), in_set_up)

    def _state(self, context: WorkerContext) -> Any:
        kind = context.holds_model
        if kind not in self._states or self._states[kind][0] != context.key:
            self._states.pop(kind, None)  # so that memory never holds two
            self._states[kind] = context.key, pickle.loads(context.set_up)()
        return self._states[kind][1]
