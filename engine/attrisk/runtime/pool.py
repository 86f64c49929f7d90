"""Drives a stream of work units through a pool of lanes, and owns every retry."""

import logging
import pickle
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import ray
from ray import cloudpickle

from attrisk.errors import AttriskError, RunError, listing
from attrisk.runtime.lanes import Lane, Reference
from attrisk.runtime.worker import Failure, Reply

ATTEMPTS = 3
LOOK_AHEAD = 8  # the most units drawn before a lane is free for them
TICK_SECONDS = 1.0
QUIET_SECONDS = 60.0

_log = logging.getLogger("attrisk")


class WorkerTraceback(Exception):
    """The cause of a `RunError`: what the worker saw."""


@dataclass
class _Unit:
    name: str
    pickled: bytes
    suspect: bool = False
    failures: int = 0


class Pool:
    """Keeps up to `size()` lanes busy, with up to `depth` units in each.

    When a lane dies, all its units become suspects, and each is tried again with a lane to itself. Only a
    failure that is surely a unit's own counts against it, so one bad unit cannot use up the others' attempts.
    """

    def __init__(
        self, open_lane: Callable[[], Lane], size: Callable[[], int], depth: int, stall_seconds: float
    ) -> None:
        self._open_lane, self._size, self._depth, self._stall_seconds = open_lane, size, depth, stall_seconds
        self._lanes: dict[Lane, dict[Reference, _Unit]] = {}
        self._waiting: deque[_Unit] = deque()
        self._source: Iterator[Any] | None = None
        self._failed_starts = 0
        self._next_start = 0.0

    def run(self, units: Iterable[Any]) -> Iterator[Any]:
        self._source = iter(units)
        try:
            stalled = 0.0  # counts waiting only, not the time that the caller spends on a result
            while True:
                self._dispatch()
                if not self._waiting and not any(self._lanes.values()):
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
                for lane in list(self._lanes):
                    self._close(lane)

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
            for lane in [lane for lane in self._lanes if lane.starting is not None]:
                self._close(lane)

    def _feed(self, depth: int, ahead: int) -> None:
        self._draw(ahead)
        for lane, sent in self._lanes.items():
            if lane.starting is not None or len(sent) >= depth or not self._waiting:
                continue
            # Near the end nothing queues behind a running unit, since another lane may come free first.
            if sent and (self._source is None or any(u.suspect for u in (self._waiting[0], *sent.values()))):
                continue
            unit = self._waiting.popleft()
            sent[lane.send(unit.pickled)] = unit
            self._draw(ahead)

    def _grow(self, size: int) -> bool:
        """Open lanes for the waiting units. While more are to come, the pool may double at each step."""
        if time.monotonic() < self._next_start:
            return False
        starting = sum(lane.starting is not None for lane in self._lanes)
        wanted = len(self._waiting)
        if self._source is not None:
            wanted = max(wanted, len(self._lanes) - starting)
        count = min(wanted - starting, size - len(self._lanes))
        for _ in range(count):
            self._lanes[self._open_lane()] = {}
        return count > 0

    def _wait(self) -> tuple[Lane, Reference] | None:
        # A lane answers in order, so its oldest call is the one to wait for.
        calls = {
            next(iter(sent), lane.starting): lane
            for lane, sent in self._lanes.items()
            if sent or lane.starting is not None
        }
        if not calls:
            time.sleep(TICK_SECONDS)
            return None
        done, _ = ray.wait(list(calls), timeout=TICK_SECONDS)
        return (calls[done[0]], done[0]) if done else None

    def _receive(self, lane: Lane, reference: Reference) -> bytes | None:
        """A unit's pickled result, if that is what arrived."""
        reply: Reply
        try:
            reply, died = ray.get(reference), False
        except ray.exceptions.RayError as error:
            out_of_memory = isinstance(error, ray.exceptions.OutOfMemoryError)
            summary = "its worker ran out of memory" if out_of_memory else "its worker died"
            reply, died = Failure(summary, str(error)), True
        unit = self._lanes[lane].pop(reference, None)
        if isinstance(reply, AttriskError):
            raise reply
        if unit is None:
            self._started(lane, reply)
            return None
        if isinstance(reply, bytes):
            return reply
        others = self._close(lane) if died else []
        unit.failures += not others
        if unit.failures >= ATTEMPTS:
            raise RunError(
                f"Work unit {unit.name} failed {ATTEMPTS} times: {reply.summary}.\n"
                "Finished units are kept. Run the same command with --executor local to see the error itself."
            ) from WorkerTraceback(reply.details)
        for suspect in (*others, unit):
            suspect.suspect = True
            self._waiting.appendleft(suspect)
        return None

    def _started(self, lane: Lane, reply: bytes | Failure) -> None:
        if isinstance(reply, bytes):
            lane.starting = None
            self._failed_starts = 0
            return
        self._close(lane)
        self._failed_starts += 1
        if all(other.starting is not None for other in self._lanes):
            if self._failed_starts >= ATTEMPTS:
                raise RunError(
                    f"No worker could start: {reply.summary}.\n"
                    "Each node needs the libraries that load the model, at the versions used here."
                ) from WorkerTraceback(reply.details)
        else:  # Probably one bad node: go on with the others, and try it again ever more rarely.
            self._next_start = time.monotonic() + 2 ** min(self._failed_starts, 6)

    def _close(self, lane: Lane) -> list[_Unit]:
        sent = self._lanes.pop(lane)
        lane.close(list(sent))
        return list(sent.values())

    def _check_progress(self, before: float, stalled: float) -> None:
        if stalled >= self._stall_seconds:
            running = [unit.name for sent in self._lanes.values() for unit in sent.values()]
            cause = f"Unfinished: {listing(running, 3)}" if running else "No worker has started"
            raise RunError(
                f"No work unit has finished in {self._stall_seconds:g} s. {cause}.\n"
                "Check that Ray has free CPUs, or raise ATTRISK_STALL_SECONDS; the same command resumes."
            )
        if before < QUIET_SECONDS <= stalled and not any(self._lanes.values()):
            _log.warning("Waiting for Ray to start a worker: it needs a free CPU.")
