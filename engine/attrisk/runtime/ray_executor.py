"""The executor that runs work units on the Ray that this process is connected to."""

import functools
import os
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import ray
from ray import cloudpickle

from attrisk.errors import InputError
from attrisk.locations import Location
from attrisk.runtime.executor import Result, State, Unit
from attrisk.runtime.lanes import ActorLane, Reference, TaskLane
from attrisk.runtime.pool import TICK_SECONDS, Pool
from attrisk.runtime.visibility import require_visible
from attrisk.runtime.worker import Duty

STALL_SECONDS = 1800.0


class RayExecutor:
    """Uses up to `workers` CPUs, or all that the cluster has and gains.

    On an `elastic` cluster it asks for more CPUs than there are while work is waiting, which is what makes
    Ray's autoscaler add nodes. Each new worker first checks that it sees `storage`.
    """

    name = "ray"

    def __init__(
        self, workers: int | None = None, *, elastic: bool = False, storage: Location | None = None
    ) -> None:
        self._workers, self._elastic, self._storage = workers, elastic, storage
        self._folder = Path.cwd()
        self._stall_seconds = _stall_seconds()
        self._cpus, self._counted_at = 0, -float("inf")

    def on_actors(
        self, set_up: Callable[[], State], work: Callable[[State, Unit], Result], units: Iterable[Unit]
    ) -> Iterator[Result]:
        open_lane = functools.partial(ActorLane, self._duty(set_up, work))
        yield from Pool(open_lane, self._size, 2, self._stall_seconds).run(units)

    def as_tasks(
        self, shared: State, work: Callable[[State, Unit], Result], units: Iterable[Unit]
    ) -> Iterator[Result]:
        open_lane = functools.partial(TaskLane, self._duty(lambda: shared, work))
        # Tasks beyond the CPUs wait inside Ray and keep it fed, but they would overrun a stated limit.
        spare = 1 if self._workers else 2
        yield from Pool(open_lane, lambda: spare * self._size(), 1, self._stall_seconds).run(units)

    def _duty(self, set_up: Callable[[], State], work: Callable[[State, Unit], Result]) -> Reference:
        storage = self._storage

        def checked_set_up() -> State:
            if storage is not None:
                require_visible(storage)
            return set_up()

        module_path = tuple(str(self._folder / folder) for folder in sys.path)
        pickled = cloudpickle.dumps((checked_set_up, work))
        return ray.put(Duty(uuid.uuid4().hex, module_path, str(self._folder), pickled))

    def _size(self) -> int:
        if time.monotonic() - self._counted_at > TICK_SECONDS:
            self._cpus, self._counted_at = int(ray.cluster_resources().get("CPU", 0)), time.monotonic()
        size = max(1, self._cpus + (max(1, self._cpus // 2) if self._elastic else 0))
        return min(size, self._workers or size)


def _stall_seconds() -> float:
    given = os.environ.get("ATTRISK_STALL_SECONDS")
    try:
        if (seconds := float(given or STALL_SECONDS)) > 0:
            return seconds
    except ValueError:
        pass
    raise InputError(f"ATTRISK_STALL_SECONDS must be a number above 0, not {given!r}.")
