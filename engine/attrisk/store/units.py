"""The two shapes of work in an audit's graph: a pass over shards, and a single unit with a checkpoint."""

import contextlib
import functools
import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias

from attrisk.core.locations import Location
from attrisk.core.progress import Meter, Progress
from attrisk.data.column_types import Encoder
from attrisk.data.records import Records
from attrisk.data.shard_runs import Delivery, Item, Result, ShardRun, ShardRunResults
from attrisk.data.table import Table
from attrisk.runtime.executor import Executor
from attrisk.runtime.graph import InThread, Node, Scheduler, Step, Units, Value, together
from attrisk.runtime.pool import Shared, State
from attrisk.store.checkpoints import ATTACKING, Checkpoints, checked_content, key_of, pickled, unpickled
from attrisk.store.run_folder import CHECKPOINTS, RunFolder

ForShards: TypeAlias = Shared[tuple[Mapping[str, Encoder], State]]


@dataclass(frozen=True)
class FileForm(Generic[Value]):
    """How a unit's result is kept in the run folder."""

    folder: str
    suffix: str
    encode: Callable[[Value], bytes | None]
    """None for a result that is not to be committed."""
    decode: Callable[[bytes], Value]
    code: Sequence[str] = ATTACKING
    """The packages whose code decides such a result."""


PICKLED: FileForm[Any] = FileForm(CHECKPOINTS, "lz4", pickled, unpickled)


class RunContext:
    """What all steps of one run work with. It stays in the driver."""

    def __init__(self, table: Table, folder: RunFolder, executor: Executor, progress: Progress) -> None:
        self.table, self.folder, self.progress = table, folder, progress
        self.scheduler = Scheduler(executor.pool, is_remote=not folder.location.is_local)
        self.checkpoints = Checkpoints(folder)
        self.querying, self.attacking = Meter("Querying"), Meter("Attacking")
        self._has_workers = executor.pool is not None

    def wait_for(self, nodes: Iterable[Node[Value]], meter: Meter) -> list[Value]:
        """Run the graph until some nodes are done, and show that as a stage if it has any work."""

        async def results() -> list[Value]:
            return await together(nodes)

        with meter.shown(self.progress) if meter.total else contextlib.nullcontext():
            return self.scheduler.run(Step(results))

    def for_shards(self, set_up: Callable[[], State], *, holds_model: bool = False) -> ForShards[State]:
        """Pair the state of some work on shards with what a worker needs to read those."""
        encoders = self.table.encoders
        return Shared(lambda: (encoders, set_up()), holds_model)

    async def over_shards(
        self,
        kind: str,
        shared: ForShards[State],
        work: Callable[[State, Item, Records], Result],
        runs: Iterable[ShardRun[Item]],
        accept: Callable[[Result], object],
        commit: Callable[[Result], object] | None = None,
        *,
        combine: Callable[[Sequence[Result]], Result] | None = None,
        in_driver: bool = False,
    ) -> None:
        """Do each item of the runs with its shard's records. The rest is as for `Units` and `Delivery`."""
        in_process = in_driver or not self._has_workers
        delivery = Delivery(self.table.encoders, work, runs, in_process=in_process, combine=combine)

        def accept_all(done: ShardRunResults[Result]) -> None:
            for result in delivery.accept(done):
                accept(result)

        def commit_all(done: ShardRunResults[Result]) -> None:
            assert commit is not None
            for result in done.results:
                commit(result)

        for units in delivery.rounds():
            await Units(kind, shared, delivery.work, units, accept_all, commit and commit_all, in_driver)

    def read(self, file: Location | None) -> bytes | None:
        """Read a committed file; None if there is none, or it is damaged."""
        if file is None:
            return None
        if (content := checked_content(file)) is None:
            self.progress.say(f"{file} is damaged, so its work is done again.")
        return content

    def load(self, file: Location | None, form: FileForm[Any] = PICKLED) -> Sequence[Any]:
        """Load the value in a checkpoint, as the only item of a list; or none, if it cannot be used."""
        try:
            return [] if (content := self.read(file)) is None else [form.decode(content)]
        except pickle.UnpicklingError as error:
            self.progress.say(f"{file} is not used, so its work is done again: {error}.")
            return []

    def checkpoint(self, name: str, form: FileForm[Any] = PICKLED) -> Location:
        """Name the place of a checkpoint."""
        return self.folder / form.folder / f"{name}.{form.suffix}"


class Checkpointed(Step[Value]):
    """One unit whose result is committed. If a run has done that already, nothing behind it is started.

    Args:
        run: The run that it belongs to.
        kind: The kind of work, such as `fit`.
        name: What messages call the unit.
        given: All that decides its result, with the keys of the results that it depends on.
        shared: Gives the state that it has in common with other units.
        work: Computes the result from that state, on a worker.
        form: How the result is kept.
        in_driver: Whether the work stays in the driver, as an endpoint's queries do.
    """

    def __init__(
        self,
        run: RunContext,
        kind: str,
        name: str,
        given: object,
        shared: Node[Shared[State]],
        work: Callable[[State], Value],
        form: FileForm[Value] = PICKLED,
        *,
        in_driver: bool = False,
    ) -> None:
        self.key = key_of(kind, given, code=form.code)
        place = run.checkpoint(f"{kind}-{self.key}", form)
        found = run.checkpoints.claim(place)

        async def result() -> Value:
            values: list[Value] = (
                list(await InThread(functools.partial(run.load, found, form))) if found else []
            )
            if not values:
                await Units(
                    kind,
                    await shared,
                    _encoded_result,
                    [_Call(name, work, form)],
                    accept=lambda done: values.append(done[0]),
                    commit=lambda done: run.checkpoints.write(place, done[1]) if done[1] else None,
                    in_driver=in_driver,
                )
            return values[0]

        super().__init__(result)


@dataclass(frozen=True)
class _Call(Generic[State, Value]):
    name: str
    work: Callable[[State], Value]
    form: FileForm[Value]

    def __str__(self) -> str:
        return self.name


def _encoded_result(state: State, call: _Call[State, Value]) -> tuple[Value, bytes | None]:
    value = call.work(state)
    return value, call.form.encode(value)
