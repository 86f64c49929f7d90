"""Run work units on Ray, in a pool of actors.

One pool serves every kind of unit. Actors that hold every CPU would leave tasks waiting for ever, and ending
them in between would cost each worker its imports and its model.
"""

import logging
import sys
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import ray

from attrisk.core.locations import Location
from attrisk.runtime.cluster import probe_nodes, require_visible
from attrisk.runtime.pool import TICK_SECONDS, Pool, Shared, State, Unit, UnitResult
from attrisk.runtime.watchdog import stall_seconds
from attrisk.runtime.worker import OUT_OF_MEMORY, Failure, Worker, WorkerContext, WorkerMessage

Reference = Any
"""A `ray.ObjectRef`."""

_Actor = ray.remote(num_cpus=1, max_restarts=0)(Worker)
_DIED = "its worker died, from a crash in native code, a lack of memory or the loss of its node"

_log = logging.getLogger("attrisk")


class ActorSlot:
    """A process of its own, which holds its CPU until it is closed."""

    def __init__(self, context_of: Callable[[Shared[Any]], Reference], folder: Path) -> None:
        self._actor, self._context_of = _Actor.remote(), context_of
        module_path = tuple(str(folder / one) for one in sys.path)
        self.started = _message_of(self._actor.start.remote(module_path, str(folder)))

    def send(self, shared: Shared[Any], unit: bytes) -> Future[WorkerMessage]:
        return _message_of(self._actor.run.remote(self._context_of(shared), unit))

    def close(self) -> None:
        if ray.is_initialized():
            ray.kill(self._actor)


def _message_of(call: Reference) -> Future[WorkerMessage]:
    """Await a call's message, in which a worker's death is a `Failure`."""
    message: Future[WorkerMessage] = Future()

    def arrive(done: Future[WorkerMessage]) -> None:
        if (error := done.exception()) is None:
            message.set_result(done.result())
        else:
            summary = OUT_OF_MEMORY if isinstance(error, ray.exceptions.OutOfMemoryError) else _DIED
            message.set_result(Failure(summary, str(error), has_died=True))

    call.future().add_done_callback(arrive)
    return message


class RayExecutor:
    """Runs work units on the Ray that this process is connected to, on up to `workers` CPUs or on all.

    On an `elastic` cluster it asks for more CPUs than there are while work is waiting, which is what makes
    Ray's autoscaler add nodes.
    """

    name = "ray"

    def __init__(self, workers: int | None = None, *, elastic: bool = False) -> None:
        self._workers, self._elastic = workers, elastic
        self._storage: Location | None = None
        self._contexts: weakref.WeakKeyDictionary[Shared[Any], Reference] = weakref.WeakKeyDictionary()
        self._cpus, self._counted_at = 0, -float("inf")
        folder = Path.cwd()
        self.pool = Pool(lambda: ActorSlot(self._context_of, folder), self._size, stall_seconds())
        if not self._count_cpus():
            _log.warning(
                "The Ray cluster has no CPU for work. Waiting for a worker node; "
                "if none comes, read the autoscaler's log (`ray status`)."
            )

    def as_tasks(
        self, shared: State, work: Callable[[State, Unit], UnitResult], units: Iterable[Unit]
    ) -> Iterator[UnitResult]:
        return self.pool.map(Shared.of(shared), work, units)

    def write_to(self, storage: Location) -> None:
        if self._elastic:  # a node that joins later checks for itself
            self._storage = storage if storage.is_folder() else None
            probe_nodes(storage)

    def _context_of(self, shared: Shared[Any]) -> Reference:
        storage, set_up = self._storage, shared.set_up

        def checked_set_up() -> Any:
            if storage is not None:
                require_visible(storage)
            return set_up()

        if shared not in self._contexts:
            pickled = np.frombuffer(cloudpickle.dumps(checked_set_up), np.uint8)
            self._contexts[shared] = ray.put(WorkerContext(shared.key, shared.holds_model, pickled))
        return self._contexts[shared]

    def _size(self) -> int:
        cpus = self._count_cpus()
        size = cpus + (max(1, cpus // 2) if self._elastic else 0)
        return min(size, self._workers or size)

    def _count_cpus(self) -> int:
        if time.monotonic() - self._counted_at > TICK_SECONDS:
            self._cpus, self._counted_at = int(ray.cluster_resources().get("CPU", 0)), time.monotonic()
        return self._cpus
