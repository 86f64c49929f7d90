"""Run a graph of work units: as many at once as their dependencies and the workers allow.

The graph is written as coroutines. A `Step` awaits what it depends on: other steps, `Units` for the workers,
or `InThread` calls to storage. A node runs at most once, and only if something awaits it, so a step that
finds its result stored never starts the work behind it.

This is not asyncio, whose loop cannot start in a notebook and would break models that start their own.
"""

import functools
import itertools
import time
import types
from collections import Counter, defaultdict
from collections.abc import Callable, Coroutine, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, Generic, ParamSpec, Self, TypeAlias, TypeVar

from attrisk.runtime.pool import Pool, Shared, State, Unit, UnitResult
from attrisk.runtime.watchdog import doing

Value = TypeVar("Value")
Outcome = TypeVar("Outcome", covariant=True)
Arguments = ParamSpec("Arguments")

Priority: TypeAlias = tuple[int, ...]
"""The path by which a node was reached. Lower ones go first, so begun work ends and frees its memory."""

THREADS = 256
_MOST_UNCOMMITTED = 4 * THREADS
_END = object()


class Node(Generic[Outcome]):
    """Something in the graph that can be awaited, by any number of steps."""

    value: Outcome

    def __init__(self) -> None:
        self.is_started = self.is_done = False
        self._waiting: list[Callable[[], object]] = []

    def __await__(self) -> Generator[Sequence["Node[Any]"], None, Outcome]:
        if not self.is_done:
            yield [self]
        return self.value

    def when_done(self, then: Callable[[], object]) -> None:
        if self.is_done:
            then()
        else:
            self._waiting.append(then)

    def finish(self, value: Any) -> None:
        self.value, self.is_done = value, True
        waiting, self._waiting = self._waiting, []
        for then in waiting:
            then()


def ready(value: Value) -> Node[Value]:
    """Make a node that is done from the start."""
    node: Node[Value] = Node()
    node.finish(value)
    return node


class Step(Node[Value]):
    """A coroutine that runs in the driver, and plans and adds up the work that it awaits."""

    def __init__(
        self,
        work: Callable[Arguments, Coroutine[Any, Any, Value]],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> None:
        super().__init__()
        self.work = functools.partial(work, *arguments, **keywords)


class InThread(Node[Value]):
    """A call that waits for storage, and so runs beside others."""

    def __init__(self, call: Callable[[], Value]) -> None:
        super().__init__()
        self.call = call


@dataclass(eq=False)
class Units(Node[None], Generic[State, Unit, UnitResult]):
    """Work units that do not depend on each other. It is done when each has been committed and accepted."""

    kind: str
    shared: Shared[State]
    work: Callable[[State, Unit], UnitResult]
    units: Iterable[Unit]
    """They are drawn lazily, as workers come free."""
    accept: Callable[[UnitResult], object]
    """Takes each result, in the driver's own thread and in any order."""
    commit: Callable[[UnitResult], object] | None = None
    """Stores each result first, beside other commits."""
    in_driver: bool = False

    def __post_init__(self) -> None:
        Node.__init__(self)


@types.coroutine
def together(nodes: Iterable[Node[Value]]) -> Generator[Sequence[Node[Any]], None, list[Value]]:
    """Await several nodes at once. Where workers are scarce, the earlier ones go first."""
    awaited = list(nodes)
    yield awaited
    return [node.value for node in awaited]


async def in_threads(call: Callable[[Unit], Value], items: Iterable[Unit]) -> list[Value]:
    """Call storage about each item, many at a time, and give the answers in order."""
    remaining, answers = iter(items), []
    while some := list(itertools.islice(remaining, _MOST_UNCOMMITTED)):
        answers += await together(InThread(functools.partial(call, item)) for item in some)
    return answers


@dataclass(eq=False)
class _Stream:
    """The units of a `Units` node, while they run."""

    node: Units[Any, Any, Any]
    priority: Priority
    remaining: Iterator[Any]
    unfinished: int = 1
    """The units that were drawn and not yet accepted, and one more until the last is drawn."""


class Scheduler:
    """Runs a graph on a pool's workers, or without one in this thread.

    Calls to storage run in threads if there is a pool to keep busy, or the storage `is_remote`.
    """

    def __init__(self, pool: Pool | None, *, is_remote: bool = False) -> None:
        self._pool = pool
        self._threads = ThreadPoolExecutor(THREADS, "attrisk-storage") if pool or is_remote else None
        self._ready: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._for_workers: list[_Stream] = []
        self._for_driver: list[_Stream] = []
        self._uncommitted = 0
        self._roots = itertools.count()
        self.units: Counter[str] = Counter()
        """How many units of each kind have run."""
        self.seconds: defaultdict[str, float] = defaultdict(float)
        """How long they took, added over the workers."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        """Finish the commits that have begun. After an error the workers end first."""
        if failure and self._pool:
            self._pool.close()
        if self._threads:
            self._threads.shutdown()

    def start(self, nodes: Iterable[Node[Any]]) -> None:
        """Let some nodes run during later calls of `run`, behind those that were started before."""
        for node in nodes:
            self._start(node, (next(self._roots),))

    def run(self, node: Node[Value]) -> Value:
        """Run the started nodes and this one, until this one is done."""
        self.start([node])
        while not node.is_done:
            self._advance()
        return node.value

    def _advance(self) -> None:
        """Do the most urgent thing: what is ready, then feeding the workers, then the driver's own units."""
        pool, may_draw = self._pool, self._uncommitted < _MOST_UNCOMMITTED
        if not self._ready.empty():
            self._ready.get()()
        elif may_draw and self._for_workers and pool and pool.has_room:
            self._submit(self._for_workers[0], pool)
        elif may_draw and self._for_driver:
            self._run_here(self._for_driver[0])
            if pool:
                pool.wait(0)
        elif pool:
            pool.wait()
        else:
            self._ready.get()()

    def _start(self, node: Node[Any], priority: Priority) -> None:
        if node.is_started:
            return
        node.is_started = True
        if isinstance(node, Step):
            self._ready.put(functools.partial(self._resume, node, node.work(), priority))
            del node.work  # which holds the steps behind it, and their results
        elif isinstance(node, InThread):
            self._in_thread(node.call, node.finish)
        elif isinstance(node, Units):
            streams = self._for_driver if node.in_driver or not self._pool else self._for_workers
            streams.append(_Stream(node, priority, iter(node.units)))
            streams.sort(key=lambda stream: stream.priority)

    def _resume(self, step: Step[Value], coroutine: Coroutine[Any, Any, Value], priority: Priority) -> None:
        """Run a step until it awaits something, and arrange to go on when all of that is done."""
        try:
            awaited: Sequence[Node[Any]] = coroutine.send(None)
        except StopIteration as ended:
            step.finish(ended.value)
            return
        left = len(awaited) + 1

        def count_down() -> None:
            nonlocal left
            if not (left := left - 1):
                self._ready.put(functools.partial(self._resume, step, coroutine, priority))

        for place, node in enumerate(awaited):
            self._start(node, (*priority, place))
            node.when_done(count_down)
        count_down()

    def _draw(self, stream: _Stream, streams: list[_Stream]) -> Any:
        stream.unfinished += 1
        if (unit := next(stream.remaining, _END)) is _END:
            streams.remove(stream)
            self._count_off(stream, 2)
        return unit

    def _submit(self, stream: _Stream, pool: Pool) -> None:
        if (unit := self._draw(stream, self._for_workers)) is not _END:
            pool.submit(stream.node.shared, stream.node.work, unit).add_done_callback(
                lambda done: self._ready.put(lambda: self._commit(stream, *done.result()))
            )

    def _run_here(self, stream: _Stream) -> None:
        started, node = time.perf_counter(), stream.node
        if (unit := self._draw(stream, self._for_driver)) is not _END:
            with doing(f"Work unit {unit}"), node.shared.needs.in_process():
                result = node.work(node.shared.state, unit)
            self._commit(stream, result, time.perf_counter() - started)

    def _commit(self, stream: _Stream, result: Any, seconds: float) -> None:
        node = stream.node
        self.units[node.kind] += 1
        self.seconds[node.kind] += seconds
        self._uncommitted += 1

        def accept(_: object = None) -> None:
            self._uncommitted -= 1
            node.accept(result)
            self._count_off(stream, 1)

        if node.commit:
            self._in_thread(functools.partial(node.commit, result), accept)
        else:
            accept()

    def _count_off(self, stream: _Stream, units: int) -> None:
        stream.unfinished -= units
        if not stream.unfinished:
            stream.node.finish(None)

    def _in_thread(self, call: Callable[[], Value], then: Callable[[Value], object]) -> None:
        """Call storage, and hand its answer, or raise its error, in the driver's own thread."""

        def arrive(done: Future[Value]) -> None:
            self._ready.put(lambda: then(done.result()))
            if self._pool:
                self._pool.wake()

        if self._threads:
            self._threads.submit(call).add_done_callback(arrive)
        else:
            then(call())
