"""A pool of long-lived workers: it keeps them busy, and retries the units that fail.

Ray's own retries are off. They count against every call queued behind a crash, and run out before a lost
node is known to be dead.
"""

import contextlib
import functools
import importlib
import logging
import os
import pickle
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any, Generic, Protocol, TypeVar

import cloudpickle

from attrisk.core.errors import AttriskError, RunError, listing
from attrisk.runtime.watchdog import STALL_ADVICE
from attrisk.runtime.worker import Failure, Success, WorkerMessage
from attrisk.spec.model import Resources

State = TypeVar("State")
Unit = TypeVar("Unit")
UnitResult = TypeVar("UnitResult")

MOST_ATTEMPTS = 3
LOOK_AHEAD = 8  # the most units that wait, besides one for each slot that is yet to start
TICK_SECONDS = 1.0
QUIET_SECONDS = 60.0
IDLE_SECONDS = 30.0  # after which a worker gives its CPU back, so that a cluster can shrink

_log = logging.getLogger("attrisk")


@dataclass(frozen=True)
class Needs:
    """What a worker reserves to run some units."""

    model: str = ""
    """Whose units they are."""
    asked: Resources = field(default_factory=Resources)
    """By the user. A cluster that can never supply it is refused."""
    estimate: int = 0
    """The plan's, in bytes. It decides what was not asked for, as far as a node has that much."""


@dataclass(eq=False)
class Shared(Generic[State]):
    """What some units have in common. It is sent to each node once, and each worker sets it up once."""

    set_up: Callable[[], State]
    holds_model: bool = False
    needs: Needs = Needs()
    instead: "Shared[State] | None" = None
    """Takes its place once a worker finds that it names files which are `OutOfSight`."""
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    @staticmethod
    def of(state: State) -> "Shared[State]":
        return Shared(lambda: state)

    @functools.cached_property
    def state(self) -> State:
        """The state in this process."""
        return self.set_up()


class Slot(Protocol):
    """One worker, on one CPU. It runs the units that it is sent in order."""

    started: Future[WorkerMessage]

    def send(self, shared: Shared[Any], unit: bytes) -> Future[WorkerMessage]: ...

    def close(self) -> None: ...


class OutOfSight(AttriskError):
    """A worker does not see some files as the driver saw them."""


class WorkerTraceback(Exception):
    """The cause of a `RunError`: what the worker saw."""


@dataclass(eq=False)
class _Unit:
    name: str
    shared: Shared[Any]
    pickled: bytes
    outcome: Future[tuple[Any, float]] = field(default_factory=Future)
    suspect: bool = False
    failures: int = 0


def _import(_: None, modules: Sequence[str]) -> None:
    for name in modules:
        importlib.import_module(name)


class Pool:
    """Keeps up to `size()` slots busy, with up to two units in each. Any slot takes any kind of unit.

    When a slot dies, all its units become suspects, and each is tried again with a slot to itself. Only a
    failure that is surely a unit's own counts against it, so one bad unit cannot use up the others' attempts.
    """

    def __init__(self, open_slot: Callable[[], Slot], size: Callable[[], int], stall_seconds: float) -> None:
        self._open_slot, self._size, self._stall_seconds = open_slot, size, stall_seconds
        self._slots: dict[Slot, list[_Unit]] = {}
        # Slots by what they are doing, each with the time since when. A full one is in none of these.
        self._starting: dict[Slot, float] = {}
        self._idle: dict[Slot, float] = {}
        self._half_full: dict[Slot, float] = {}
        self._waiting: deque[_Unit] = deque()
        self._messages: SimpleQueue[tuple[Slot, _Unit | None, Future[WorkerMessage]] | None] = SimpleQueue()
        self._failed_starts: Counter[str] = Counter()
        self._proven: set[str] = set()
        """The keys of the shared states that some worker has set up."""
        self._next_start = self._stalled = 0.0

    @property
    def has_room(self) -> bool:
        """Whether another unit should be submitted now."""
        size, running = max(self._size(), 1), len(self._slots) - len(self._starting)
        return len(self._waiting) < min(size, LOOK_AHEAD + max(size - running, 0))

    def warm_up(self, modules: Sequence[str]) -> None:
        """Start all the workers now, and have them import some modules. It does not wait for that."""
        for _ in range(self._size() - len(self._slots)):
            self._start_slot().send(Shared.of(None), cloudpickle.dumps((_import, modules)))

    def submit(
        self, shared: Shared[State], work: Callable[[State, Unit], UnitResult], unit: Unit
    ) -> Future[tuple[UnitResult, float]]:
        """Hand over a unit. Its result, with the seconds that it took, arrives during some `wait`."""
        self._waiting.append(new := _Unit(str(unit), shared, cloudpickle.dumps((work, unit))))
        self._dispatch()
        return new.outcome

    def wait(self, seconds: float = TICK_SECONDS) -> None:
        """Handle the workers' messages. If there is none, wait up to so long for one, or for `wake`."""
        began = time.monotonic()
        with contextlib.suppress(Empty):
            self._messages.put(self._messages.get(timeout=seconds))
        before = self._stalled  # it counts waiting only, not the time that the caller spends on a result
        self._stalled += min(time.monotonic() - began, 2 * TICK_SECONDS)
        for _ in range(self._messages.qsize()):
            if arrived := self._messages.get():
                self._receive(*arrived)
        self._dispatch()
        self._release_idle()
        self._check_progress(before)

    def wake(self) -> None:
        """End a `wait` early. Any thread may call this."""
        self._messages.put(None)

    def map(
        self, shared: Shared[State], work: Callable[[State, Unit], UnitResult], units: Iterable[Unit]
    ) -> Iterator[UnitResult]:
        """Run some units, drawn lazily, and yield each one's result as it comes."""
        pending: set[Future[tuple[UnitResult, float]]] = set()
        arrived: deque[Future[tuple[UnitResult, float]]] = deque()

        def results_until(is_enough: Callable[[], bool]) -> Iterator[UnitResult]:
            while arrived or not is_enough():
                if not arrived:
                    self.wait()
                    continue
                pending.remove(done := arrived.popleft())
                yield done.result()[0]

        try:
            for unit in units:
                pending.add(outcome := self.submit(shared, work, unit))
                outcome.add_done_callback(arrived.append)
                yield from results_until(lambda: self.has_room)
            yield from results_until(lambda: not pending)
        finally:
            for outcome in pending:
                outcome.cancel()

    def close(self) -> None:
        """End every worker, and drop the unfinished units."""
        self._waiting.clear()
        for slot in list(self._slots):
            self._close(slot)

    def _dispatch(self) -> None:
        while self._waiting:
            unit = self._waiting[0]
            # Near the end nothing queues behind a running unit, since another slot may come free first.
            may_queue = not self.has_room and not unit.suspect
            if self._idle or (may_queue and self._half_full):
                self._send(next(iter(self._idle or self._half_full)), self._waiting.popleft())
            else:
                self._grow()
                return

    def _send(self, slot: Slot, unit: _Unit) -> None:
        if unit.outcome.cancelled():
            return
        self._slots[slot].append(unit)
        self._file(slot)
        self._listen(slot, unit, slot.send(unit.shared, unit.pickled))

    def _file(self, slot: Slot) -> None:
        """List a slot by the room that it has now."""
        self._unlist(slot)
        sent = self._slots[slot]
        if not sent:
            self._idle[slot] = time.monotonic()
        elif len(sent) == 1 and not sent[0].suspect:
            self._half_full[slot] = time.monotonic()

    def _unlist(self, slot: Slot) -> None:
        for listed in (self._starting, self._idle, self._half_full):
            listed.pop(slot, None)

    def _listen(self, slot: Slot, unit: _Unit | None, call: Future[WorkerMessage]) -> None:
        call.add_done_callback(lambda done: self._messages.put((slot, unit, done)))

    def _grow(self) -> None:
        """Open a slot for each waiting unit, as far as the size allows."""
        if time.monotonic() < self._next_start:
            return
        for _ in range(
            min(len(self._waiting) - len(self._starting), max(self._size(), 1) - len(self._slots))
        ):
            self._start_slot()

    def _start_slot(self) -> Slot:
        slot = self._open_slot()
        self._slots[slot], self._starting[slot] = [], time.monotonic()
        self._listen(slot, None, slot.started)
        return slot

    def _release_idle(self) -> None:
        for listed in () if self._waiting else (self._idle, self._starting):
            while listed and time.monotonic() - next(iter(listed.values())) > IDLE_SECONDS:
                self._close(next(iter(listed)))

    def _receive(self, slot: Slot, unit: _Unit | None, call: Future[WorkerMessage]) -> None:
        if slot not in self._slots:  # its units went back to wait when it was closed
            return
        message = call.result()
        if isinstance(message, Failure) and (unit is None or message.in_set_up):
            self._failed_to_start(slot, unit.shared.key if unit else "", message)
            return
        if unit is not None:
            self._slots[slot].remove(unit)
        self._file(slot)
        self._proven.add(unit.shared.key if unit else "")
        if unit is None:
            return
        if isinstance(message, Failure):
            self._retry(unit, message, self._close(slot) if message.has_died else [])
        elif not unit.outcome.cancelled():
            self._finish(unit, message)

    def _finish(self, unit: _Unit, message: Success | AttriskError) -> None:
        self._stalled = 0
        if isinstance(message, Success):
            unit.outcome.set_result((pickle.loads(message.pickled), message.seconds))
        else:
            unit.outcome.set_exception(message)

    def _retry(self, unit: _Unit, failure: Failure, others: list[_Unit]) -> None:
        unit.failures += not others
        if unit.failures >= MOST_ATTEMPTS:
            raise RunError(
                f"Work unit {unit.name} failed {MOST_ATTEMPTS} times: {failure.summary}.\n"
                "Finished units are kept. Run the same command with --executor local to see the error itself."
            ) from WorkerTraceback(failure.details)
        for suspect in (*others, unit):
            suspect.suspect = True
            self._waiting.appendleft(suspect)

    def _failed_to_start(self, slot: Slot, key: str, failure: Failure) -> None:
        """Close a slot that did not start, or could not set up the shared state with this key."""
        self._waiting.extendleft(self._close(slot))
        self._failed_starts[key] += 1
        others = (unit.shared.key for sent in self._slots.values() for unit in sent)
        if (key in self._proven or key in others) and len(self._slots) > len(self._starting):
            # Probably one bad node: go on with the others, and try it again ever more rarely.
            self._next_start = time.monotonic() + 2 ** min(self._failed_starts[key], 6)
        elif self._failed_starts[key] >= MOST_ATTEMPTS:
            raise RunError(
                f"No worker could start: {failure.summary}.\n"
                "Each node needs the libraries that load the model, at the versions used here."
            ) from WorkerTraceback(failure.details)

    def _close(self, slot: Slot) -> list[_Unit]:
        self._unlist(slot)
        slot.close()
        return self._slots.pop(slot)

    def _check_progress(self, before: float) -> None:
        is_running = len(self._idle) + len(self._starting) < len(self._slots)
        if not is_running and not self._waiting:
            self._stalled = 0
        elif self._stalled >= self._stall_seconds:
            running = [unit.name for sent in self._slots.values() for unit in sent]
            cause = f"Unfinished: {listing(running, 3)}" if running else "Ray has no free CPU for a worker"
            raise RunError(
                f"No work unit has finished in {self._stall_seconds:g} s. {cause}.\n{STALL_ADVICE}"
            )
        elif before < QUIET_SECONDS <= self._stalled and not is_running:
            _log.warning("Waiting for Ray to start a worker: it needs a free CPU.")


def in_a_job() -> bool:
    """Tell whether the Ray Jobs API started this process."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
