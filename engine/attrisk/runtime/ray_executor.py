"""Run work units on Ray: keep a pool of actors or tasks busy, and retry the units that fail.

Ray's own retries are off. They count against every call queued behind a crash, and run out before a lost
node is known to be dead.
"""

import functools
import logging
import os
import pickle
import sys
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import ray
from ray import cloudpickle

from attrisk.errors import AttriskError, InputError, RunError, listing
from attrisk.locations import Location
from attrisk.runtime.cluster import probe_nodes, require_visible
from attrisk.runtime.executor import State, Unit, UnitResult
from attrisk.runtime.worker import Failure, Worker, WorkerContext, WorkerMessage, run_task

Reference = Any
"""A `ray.ObjectRef`."""


_Actor = ray.remote(num_cpus=1, max_restarts=0)(Worker)

MOST_ATTEMPTS = 3
LOOK_AHEAD = 8  # the most units drawn before a slot is free for them
TICK_SECONDS = 1.0
QUIET_SECONDS = 60.0

_log = logging.getLogger("attrisk")

STALL_SECONDS = 1800.0


def _run_task(context: Any, unit: bytes) -> Any:
    return run_task(context, unit)


_task = ray.remote(num_cpus=1, max_retries=0)(_run_task)


class ActorSlot:
    """A process of its own, which holds its CPU until it is closed."""

    def __init__(self, context: Reference) -> None:
        self._actor = _Actor.remote()
        self.starting: Reference | None = self._actor.start.remote(context)

    def send(self, unit: bytes) -> Reference:
        return self._actor.run.remote(unit)

    def close(self, unfinished: list[Reference]) -> None:
        ray.kill(self._actor)


class TaskSlot:
    """One task at a time, wherever Ray finds a free CPU."""

    starting: Reference | None = None

    def __init__(self, context: Reference) -> None:
        self._context = context

    def send(self, unit: bytes) -> Reference:
        return _task.remote(self._context, unit)

    def close(self, unfinished: list[Reference]) -> None:
        # Cancelling a task that has just finished can hang or abort this process.
        for reference in ray.wait(unfinished, timeout=0, fetch_local=False)[1] if unfinished else ():
            ray.cancel(reference, force=True)


Slot: TypeAlias = ActorSlot | TaskSlot
"""Runs the units that it is sent, in order, on one CPU. It takes units once `starting` is None."""


class WorkerTraceback(Exception):
    """The cause of a `RunError`: what the worker saw."""


@dataclass
class _Unit:
    name: str
    pickled: bytes
    suspect: bool = False
    failures: int = 0


class Pool:
    """Keeps up to `size()` slots busy, with up to `depth` units in each.

    When a slot dies, all its units become suspects, and each is tried again with a slot to itself. Only a
    failure that is surely a unit's own counts against it, so one bad unit cannot use up the others' attempts.
    """

    def __init__(
        self, open_slot: Callable[[], Slot], size: Callable[[], int], depth: int, stall_seconds: float
    ) -> None:
        self._open_slot, self._size, self._depth, self._stall_seconds = open_slot, size, depth, stall_seconds
        self._slots: dict[Slot, dict[Reference, _Unit]] = {}
        self._waiting: deque[_Unit] = deque()
        self._source: Iterator[Any] | None = None
        self._failed_starts = 0
        self._next_start = 0.0

    def run(self, units: Iterable[Any]) -> Iterator[Any]:
        """Run the units, and yield each one's result as it comes."""
        self._source = iter(units)
        try:
            stalled = 0.0  # counts waiting only, not the time that the caller spends on a result
            while True:
                self._dispatch()
                if not self._waiting and not any(self._slots.values()):
                    return
                began = time.monotonic()
                arrived = self._wait()
                before, stalled = stalled, stalled + min(time.monotonic() - began, 2 * TICK_SECONDS)
                if arrived and (result := self._receive(*arrived)) is not None:
                    stalled = 0.0
                    yield pickle.loads(result)
                else:
                    self._check_progress(before, stalled)
        finally:
            if ray.is_initialized():
                for slot in list(self._slots):
                    self._close(slot)

    def _draw(self, count: int) -> None:
        while self._source is not None and len(self._waiting) < count:
            try:
                unit = next(self._source)
            except StopIteration:
                self._source = None
            else:
                self._waiting.append(_Unit(str(unit), cloudpickle.dumps(unit)))

    def _dispatch(self) -> None:
        size = self._size()
        ahead = min(size, LOOK_AHEAD)
        self._feed(1, ahead)
        if self._grow(size):
            self._feed(1, ahead)
        self._feed(self._depth, ahead)
        if self._source is None and not self._waiting:
            for slot in [slot for slot in self._slots if slot.starting is not None]:
                self._close(slot)

    def _feed(self, depth: int, ahead: int) -> None:
        self._draw(ahead)
        for slot, sent in self._slots.items():
            if slot.starting is not None or len(sent) >= depth or not self._waiting:
                continue
            # Near the end nothing queues behind a running unit, since another slot may come free first.
            if sent and (self._source is None or any(u.suspect for u in (self._waiting[0], *sent.values()))):
                continue
            unit = self._waiting.popleft()
            sent[slot.send(unit.pickled)] = unit
            self._draw(ahead)

    def _grow(self, size: int) -> bool:
        """Open slots for the waiting units. While more are to come, the pool may double at each step."""
        if time.monotonic() < self._next_start:
            return False
        starting = sum(slot.starting is not None for slot in self._slots)
        wanted = len(self._waiting)
        if self._source is not None:
            wanted = max(wanted, len(self._slots) - starting)
        count = min(wanted - starting, size - len(self._slots))
        for _ in range(count):
            self._slots[self._open_slot()] = {}
        return count > 0

    def _wait(self) -> tuple[Slot, Reference] | None:
        # A slot answers in order, so its oldest call is the one to wait for.
        calls = {
            next(iter(sent), slot.starting): slot
            for slot, sent in self._slots.items()
            if sent or slot.starting is not None
        }
        if not calls:
            time.sleep(TICK_SECONDS)
            return None
        done, _ = ray.wait(list(calls), timeout=TICK_SECONDS)
        return (calls[done[0]], done[0]) if done else None

    def _receive(self, slot: Slot, reference: Reference) -> bytes | None:
        """Handle a worker's message. Returns a unit's pickled result, if that is what arrived."""
        message: WorkerMessage
        try:
            message, died = ray.get(reference), False
        except ray.exceptions.RayError as error:
            out_of_memory = isinstance(error, ray.exceptions.OutOfMemoryError)
            summary = "its worker ran out of memory" if out_of_memory else "its worker died"
            message, died = Failure(summary, str(error)), True
        unit = self._slots[slot].pop(reference, None)
        if isinstance(message, AttriskError):
            raise message
        if unit is None:
            self._started(slot, message)
            return None
        if isinstance(message, bytes):
            return message
        others = self._close(slot) if died else []
        unit.failures += not others
        if unit.failures >= MOST_ATTEMPTS:
            raise RunError(
                f"Work unit {unit.name} failed {MOST_ATTEMPTS} times: {message.summary}.\n"
                "Finished units are kept. Run the same command with --executor local to see the error itself."
            ) from WorkerTraceback(message.details)
        for suspect in (*others, unit):
            suspect.suspect = True
            self._waiting.appendleft(suspect)
        return None

    def _started(self, slot: Slot, message: bytes | Failure) -> None:
        if isinstance(message, bytes):
            slot.starting = None
            self._failed_starts = 0
            return
        self._close(slot)
        self._failed_starts += 1
        if all(other.starting is not None for other in self._slots):
            if self._failed_starts >= MOST_ATTEMPTS:
                raise RunError(
                    f"No worker could start: {message.summary}.\n"
                    "Each node needs the libraries that load the model, at the versions used here."
                ) from WorkerTraceback(message.details)
        else:  # Probably one bad node: go on with the others, and try it again ever more rarely.
            self._next_start = time.monotonic() + 2 ** min(self._failed_starts, 6)

    def _close(self, slot: Slot) -> list[_Unit]:
        sent = self._slots.pop(slot)
        slot.close(list(sent))
        return list(sent.values())

    def _check_progress(self, before: float, stalled: float) -> None:
        if stalled >= self._stall_seconds:
            running = [unit.name for sent in self._slots.values() for unit in sent.values()]
            cause = f"Unfinished: {listing(running, 3)}" if running else "No worker has started"
            raise RunError(
                f"No work unit has finished in {self._stall_seconds:g} s. {cause}.\n"
                "Check that Ray has free CPUs, or raise ATTRISK_STALL_SECONDS; the same command resumes."
            )
        if before < QUIET_SECONDS <= stalled and not any(self._slots.values()):
            _log.warning("Waiting for Ray to start a worker: it needs a free CPU.")


class RayExecutor:
    """Runs work units on the Ray that this process is connected to, on up to `workers` CPUs or on all.

    On an `elastic` cluster it asks for more CPUs than there are while work is waiting, which is what makes
    Ray's autoscaler add nodes.
    """

    name = "ray"

    def __init__(self, workers: int | None = None, *, elastic: bool = False) -> None:
        self._workers, self._elastic = workers, elastic
        self._storage: Location | None = None
        self._folder = Path.cwd()
        self._stall_seconds = _stall_seconds()
        self._cpus, self._counted_at = 0, -float("inf")

    def on_actors(
        self, set_up: Callable[[], State], work: Callable[[State, Unit], UnitResult], units: Iterable[Unit]
    ) -> Iterator[UnitResult]:
        open_slot = functools.partial(ActorSlot, self._context(set_up, work))
        yield from Pool(open_slot, self._size, 2, self._stall_seconds).run(units)

    def as_tasks(
        self, shared: State, work: Callable[[State, Unit], UnitResult], units: Iterable[Unit]
    ) -> Iterator[UnitResult]:
        open_slot = functools.partial(TaskSlot, self._context(lambda: shared, work))
        # Tasks beyond the CPUs wait inside Ray and keep it fed, but they would overrun a stated limit.
        spare = 1 if self._workers else 2
        yield from Pool(open_slot, lambda: spare * self._size(), 1, self._stall_seconds).run(units)

    def write_to(self, storage: Location) -> None:
        if self._elastic:  # a node that joins later checks for itself
            self._storage = storage if storage.is_folder() else None
            probe_nodes(storage)

    def _context(self, set_up: Callable[[], State], work: Callable[[State, Unit], UnitResult]) -> Reference:
        storage = self._storage

        def checked_set_up() -> State:
            if storage is not None:
                require_visible(storage)
            return set_up()

        module_path = tuple(str(self._folder / folder) for folder in sys.path)
        pickled = cloudpickle.dumps((checked_set_up, work))
        return ray.put(WorkerContext(uuid.uuid4().hex, module_path, str(self._folder), pickled))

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
