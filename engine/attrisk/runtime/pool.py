"""A pool of long-lived workers: it keeps them busy, and retries the units that fail.

Ray's own retries are off. They count against every call queued behind a crash, and run out before a lost
node is known to be dead.
"""

import contextlib
import functools
import importlib
import itertools
import logging
import os
import pickle
import time
import uuid
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any, Generic, Protocol, TypeVar

import cloudpickle

from attrisk.core.errors import AttriskError, RunError, listing
from attrisk.core.threads import allowing, within_allowed
from attrisk.runtime.capacity import WORKERS, Amount, Capacity, this_machine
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
RESTART_SECONDS = 5.0  # about what a new worker costs, and so how long one of the wrong size is put up with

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

    @contextlib.contextmanager
    def in_process(self) -> Iterator[None]:
        """Give a unit in this process its threads. Unless `cpus` says otherwise, only fits keep to them."""
        has_gpu = bool(self.asked.gpus)
        threads = this_machine(WORKERS.get(), with_gpus=has_gpu).grant(self.asked, self.estimate).cpus
        with (
            allowing(threads, gpu=has_gpu),
            within_allowed() if self.asked.cpus else contextlib.nullcontext(),
        ):
            yield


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
    def of(state: State, needs: Needs | None = None) -> "Shared[State]":
        return Shared(lambda: state, needs=needs or Needs())

    @functools.cached_property
    def state(self) -> State:
        """The state in this process."""
        return self.set_up()


class Slot(Protocol):
    """One worker, which has reserved some `Amount`. It runs the units that it is sent in order."""

    started: Future[WorkerMessage]

    def send(self, shared: Shared[Any], unit: bytes, threads: int) -> Future[WorkerMessage]: ...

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


@dataclass
class _Load:
    """What a slot has reserved, and what it is doing with that."""

    amount: Amount
    sent: list[_Unit] = field(default_factory=list)
    wasted_seconds: float = 0
    """How long it has run only units for which it is too large."""


_Listed = defaultdict[Amount, dict[Slot, float]]


def _has_waited(listed: dict[Slot, float], seconds: float) -> bool:
    return bool(listed) and time.monotonic() - next(iter(listed.values())) > seconds


def _is_too_large(reserved: Amount, needed: Amount) -> bool:
    return (
        reserved.cpus > needed.cpus or reserved.gpus > needed.gpus or reserved.memory >= 2 * needed.memory > 0
    )


def _import(_: None, modules: Sequence[str]) -> None:
    for name in modules:
        importlib.import_module(name)


class Pool:
    """Keeps as many slots busy as there is capacity for, with up to two units in each.

    Units are sent in order, each to the smallest free slot that has reserved what it needs. None passes one
    that waits, so the slots in that one's way come free, and are closed to make room for its own.

    When a slot dies, all its units become suspects, and each is tried again with a slot to itself. Only a
    failure that is surely a unit's own counts against it, so one bad unit cannot use up the others' attempts.
    """

    def __init__(
        self, open_slot: Callable[[Amount], Slot], capacity: Callable[[], Capacity], stall_seconds: float
    ) -> None:
        self._open_slot, self._capacity, self._stall_seconds = open_slot, capacity, stall_seconds
        self._slots: dict[Slot, _Load] = {}
        self._held = Amount()
        self._granted: dict[str, Amount] = {}
        """By the keys of the shared states, for as long as the capacity is `_granted_by`."""
        self._granted_by: Capacity | None = None
        # Slots by what they are doing and by size, each with the time since when. A full one is in none.
        self._starting: _Listed = defaultdict(dict)
        self._idle: _Listed = defaultdict(dict)
        self._half_full: _Listed = defaultdict(dict)
        self._waiting: deque[_Unit] = deque()
        self._messages: SimpleQueue[tuple[Slot, _Unit | None, Future[WorkerMessage]] | None] = SimpleQueue()
        self._failed_starts: Counter[str] = Counter()
        self._proven: set[str] = set()
        """The keys of the shared states that some worker has set up."""
        self._next_start = self._stalled = 0.0

    @property
    def has_room(self) -> bool:
        """Whether another unit should be submitted now."""
        size = max(self._capacity().most_cpus(), 1)
        if not min(size, LOOK_AHEAD) <= len(self._waiting) < size:
            return len(self._waiting) < size
        running = self._held.cpus - sum(amount.cpus * len(own) for amount, own in self._starting.items())
        return len(self._waiting) < LOOK_AHEAD + max(size - running, 0)

    def warm_up(self, modules: Sequence[str]) -> None:
        """Start all the workers now, and have them import some modules. It does not wait for that."""
        for _ in range(self._capacity().most_cpus() - self._held.cpus):
            self._start_slot(Amount(1)).send(Shared.of(None), cloudpickle.dumps((_import, modules)), 1)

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

    def _amount(self, unit: _Unit) -> Amount:
        """Give what a unit needs of the nodes that there are now."""
        if (capacity := self._capacity()) is not self._granted_by:
            self._granted, self._granted_by = {}, capacity
        if (key := unit.shared.key) not in self._granted:
            self._granted[key] = capacity.grant(unit.shared.needs.asked, unit.shared.needs.estimate)
        return self._granted[key]

    def _dispatch(self) -> None:
        while self._waiting:
            unit = self._waiting[0]
            if unit.outcome.cancelled():
                self._waiting.popleft()
            elif (slot := self._free_slot(unit, amount := self._amount(unit))) is None:
                self._grow(amount)
                return
            elif self._is_in_the_way(self._slots[slot], amount):
                self._close(slot)
            else:
                self._slots[slot].sent.append(self._waiting.popleft())
                self._file(slot)
                self._listen(slot, unit, slot.send(unit.shared, unit.pickled, amount.cpus))

    def _free_slot(self, unit: _Unit, amount: Amount) -> Slot | None:
        # A model that asked for no GPU must see none. A unit without a model cannot use one.
        is_barred = bool(unit.shared.needs.model) and not amount.gpus

        def suits(size: Amount) -> bool:
            return size == amount or (size.holds(amount) > 0 and not (is_barred and size.gpus))

        if sizes := [size for size, own in self._idle.items() if own and suits(size)]:
            return next(iter(self._idle[min(sizes, key=lambda size: (size.gpus, size))]))
        for size, own in self._half_full.items():
            if own and suits(size) and not _is_too_large(size, amount):
                # Near the end nothing queues behind a running unit, since another slot may come free first.
                return None if unit.suspect or self.has_room else next(iter(own))
        return None

    def _is_in_the_way(self, load: _Load, amount: Amount) -> bool:
        """Tell whether an idle slot has for long enough done work that several smaller ones could share."""
        return (
            load.wasted_seconds >= RESTART_SECONDS
            and len(self._waiting) > 1
            and all(_is_too_large(load.amount, self._amount(unit)) for unit in self._waiting)
            and not self._capacity().total.plus(self._held, -1).holds(amount)
        )

    def _file(self, slot: Slot) -> None:
        """List a slot by the room that it has now."""
        self._unlist(slot)
        load = self._slots[slot]
        if not load.sent:
            self._idle[load.amount][slot] = time.monotonic()
        elif len(load.sent) == 1 and not load.sent[0].suspect:
            self._half_full[load.amount][slot] = time.monotonic()

    def _unlist(self, slot: Slot) -> None:
        amount = self._slots[slot].amount
        for listed in (self._starting, self._idle, self._half_full):
            listed[amount].pop(slot, None)

    def _listen(self, slot: Slot, unit: _Unit | None, call: Future[WorkerMessage]) -> None:
        call.add_done_callback(lambda done: self._messages.put((slot, unit, done)))

    def _grow(self, amount: Amount) -> None:
        """Open a slot for each of the first waiting units that need this amount, as far as there is room."""
        if time.monotonic() < self._next_start:
            return
        most = self._capacity().most(amount)
        others = [slot for size, own in self._starting.items() if size != amount for slot in own]
        idle = [slot for own in self._idle.values() for slot in own]
        if self._slots and not (others or idle) and self._held.cpus + amount.cpus > most.cpus:
            return
        wanted = len(list(itertools.takewhile(amount.__eq__, map(self._amount, self._waiting))))
        self._make_room(amount, wanted, others, idle)
        room = most.plus(self._held, -1).holds(amount) or not self._slots
        for _ in range(min(wanted - len(self._starting[amount]), room)):
            self._start_slot(amount)

    def _make_room(self, amount: Amount, wanted: int, others: list[Slot], idle: list[Slot]) -> None:
        """Close slots of other sizes that are yet to start, and then idle ones if that gains anything.

        Sums do not show that what is free lies on several nodes, or that another job has it. So all of
        them go once a slot of this size is slow to start.
        """
        coming, total = self._starting[amount], self._capacity().total
        is_stuck = _has_waited(coming, RESTART_SECONDS)

        def room(*freed: Slot) -> int:
            free = total.plus(self._held, -1).plus(amount, len(coming))
            return functools.reduce(Amount.plus, (self._slots[one].amount for one in freed), free).holds(
                amount
            )

        for slot in others:
            if is_stuck or room() < wanted:
                self._close(slot)
        wanted = min(wanted, room(*idle) or not self._is_running)
        for slot in sorted(idle, key=lambda one: -self._slots[one].amount.memory):
            if is_stuck or room() < wanted:
                self._close(slot)

    @property
    def _is_running(self) -> bool:
        return sum(map(len, (*self._idle.values(), *self._starting.values()))) < len(self._slots)

    def _start_slot(self, amount: Amount) -> Slot:
        slot = self._open_slot(amount)
        self._slots[slot], self._starting[amount][slot] = _Load(amount), time.monotonic()
        self._held = self._held.plus(amount)
        self._listen(slot, None, slot.started)
        return slot

    def _release_idle(self) -> None:
        for listed in () if self._waiting else (*self._idle.values(), *self._starting.values()):
            while _has_waited(listed, IDLE_SECONDS):
                self._close(next(iter(listed)))

    def _receive(self, slot: Slot, unit: _Unit | None, call: Future[WorkerMessage]) -> None:
        if slot not in self._slots:  # its units went back to wait when it was closed
            return
        message = call.result()
        if isinstance(message, Failure) and (unit is None or message.in_set_up):
            self._failed_to_start(slot, unit.shared.key if unit else "", message)
            return
        if unit is not None:
            (load := self._slots[slot]).sent.remove(unit)
            if not _is_too_large(load.amount, self._amount(unit)):
                load.wasted_seconds = 0
            elif isinstance(message, Success):
                load.wasted_seconds += message.seconds
        self._file(slot)
        self._proven.add(unit.shared.key if unit else "")
        if unit is None:
            return
        if isinstance(message, Failure):
            self._retry(unit, message, self._close(slot) if message.has_died else [])
        elif isinstance(message, OutOfSight) and unit.shared.instead:
            unit.shared = unit.shared.instead
            self._waiting.appendleft(unit)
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
        others = (unit.shared.key for load in self._slots.values() for unit in load.sent)
        if (key in self._proven or key in others) and len(self._slots) > sum(
            map(len, self._starting.values())
        ):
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
        load = self._slots.pop(slot)
        self._held = self._held.plus(load.amount, -1)
        return load.sent

    def _check_progress(self, before: float) -> None:
        if not self._waiting and not self._is_running:
            self._stalled = 0
        elif self._stalled >= self._stall_seconds:
            running = [unit.name for load in self._slots.values() for unit in load.sent]
            cause = f"Unfinished: {listing(running, 3)}" if running else f"Ray has no node with {self._lack}"
            raise RunError(
                f"No work unit has finished in {self._stall_seconds:g} s. {cause}.\n{STALL_ADVICE}"
            )
        elif before < QUIET_SECONDS <= self._stalled and not self._is_running:
            _log.warning("Waiting for Ray to start a worker: it needs a node with %s.", self._lack)

    @property
    def _lack(self) -> str:
        model = self._waiting[0].shared.needs.model
        return f"{self._amount(self._waiting[0])} free" + (f" for model {model!r}" if model else "")


def in_a_job() -> bool:
    """Tell whether the Ray Jobs API started this process."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
