"""The one interface through which jobs run their work units."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

State = TypeVar("State")
Unit = TypeVar("Unit")
Result = TypeVar("Result")


class Executor(Protocol):
    """Runs work units and yields each one's result once, in any order.

    Units are drawn lazily, a few at a time, so a generator of shards never fills memory. A unit may run
    more than once after a fault. An `AttriskError` raised by a unit reaches the caller as it is, without
    retries. `str(unit)` names a unit in errors, so it must hold no record's values.
    """

    name: str

    def on_actors(
        self, set_up: Callable[[], State], work: Callable[[State, Unit], Result], units: Iterable[Unit]
    ) -> Iterator[Result]:
        """Run units on long-lived workers, each holding what `set_up` returns, such as loaded models."""

    def as_tasks(
        self, shared: State, work: Callable[[State, Unit], Result], units: Iterable[Unit]
    ) -> Iterator[Result]:
        """Run units as independent tasks. `shared` is sent to each node once."""


class LocalExecutor:
    """Runs units one after the other in this process."""

    name = "local"

    def on_actors(
        self, set_up: Callable[[], State], work: Callable[[State, Unit], Result], units: Iterable[Unit]
    ) -> Iterator[Result]:
        yield from self.as_tasks(set_up(), work, units)

    def as_tasks(
        self, shared: State, work: Callable[[State, Unit], Result], units: Iterable[Unit]
    ) -> Iterator[Result]:
        for unit in units:
            yield work(shared, unit)
