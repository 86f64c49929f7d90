"""Work units that commit. A unit whose files are found whole under its key is not run again."""

import contextlib
import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from attrisk.core.locations import Location
from attrisk.core.progress import Meter, Progress
from attrisk.data.table import Table
from attrisk.runtime.executor import Executor
from attrisk.runtime.graph import THREADS, Node, Scheduler, Step, Units, Value, in_threads, together
from attrisk.runtime.pool import Shared, State
from attrisk.store.checkpoints import (
    ATTACKING,
    Checkpoints,
    checked_content,
    key_of,
    pickled,
    unpickled,
    with_checksum,
)
from attrisk.store.run_folder import CHECKPOINTS, Attempt, RunFolder


class Unit(Protocol):
    """Some work, with the places of the files that it commits."""

    @property
    def places(self) -> Sequence[Location]: ...


AnyUnit = TypeVar("AnyUnit", bound=Unit)


class Done(NamedTuple, Generic[Value]):
    """A unit's result, with the files to commit before it counts."""

    value: Value
    attempts: Sequence[Attempt]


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
        self.table, self.folder, self.executor, self.progress = table, folder, executor, progress
        self.scheduler = Scheduler(executor.pool, is_remote=not folder.location.is_local)
        self.checkpoints = Checkpoints(folder)
        self.querying, self.attacking = Meter("Querying"), Meter("Attacking")

    def wait_for(self, nodes: Iterable[Node[Value]], meter: Meter) -> list[Value]:
        """Run the graph until some nodes are done, and show that as a stage if it has any work."""

        async def results() -> list[Value]:
            return await together(nodes)

        with meter.shown(self.progress) if meter.total else contextlib.nullcontext():
            return self.scheduler.run(Step(results))

    def commit(self, done: Done[Any]) -> None:
        for attempt in done.attempts:
            self.checkpoints.commit(attempt)

    async def reuse(
        self,
        units: Sequence[AnyUnit],
        restore: Callable[[AnyUnit, Mapping[Location, bytes]], Value],
        accept: Callable[[Value], object],
    ) -> list[AnyUnit]:
        """Accept the results of the units that an earlier run committed, and list the other units.

        `restore` makes a unit's result from the contents of its files.
        """
        files = {unit: [self.checkpoints.claim(place) for place in unit.places] for unit in units}
        found = [unit for unit in units if all(files[unit])]

        def restored(unit: AnyUnit) -> list[Value]:
            contents = {file: checked_content(file) for file in filter(None, files[unit])}
            whole = {file: content for file, content in contents.items() if content is not None}
            for file in contents.keys() - whole.keys():
                self.progress.say(f"{file} is damaged, so its work is done again.")
            try:
                return [restore(unit, whole)] if len(whole) == len(contents) else []
            except pickle.UnpicklingError as error:
                self.progress.say(f"{[*whole][-1]} is not used, so its work is done again: {error}.")
                return []

        for start in range(0, len(found), THREADS):  # a few at a time, since results can be large
            some = found[start : start + THREADS]
            for unit, values in zip(some, await in_threads(restored, some), strict=True):
                for value in values:
                    accept(value)
                    del files[unit]
        return list(files)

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
        is_kept: If not, the work is done whatever is committed, and leaves that alone.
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
        is_kept: bool = True,
    ) -> None:
        self.key = key_of(kind, given, code=form.code)
        self.place = run.checkpoint(f"{kind}-{self.key}", form)
        self.is_committed = run.checkpoints.claim(self.place) is not None
        call = _Call(name, work, form, (self.place,))

        async def result() -> Value:
            values: list[Value] = []
            if not is_kept or await run.reuse(
                [call], lambda _, files: form.decode(*files.values()), values.append
            ):
                commit = run.commit if is_kept else None
                await Units(
                    kind,
                    await shared,
                    _Call.run,
                    [call],
                    lambda done: values.append(done.value),
                    commit,
                    in_driver,
                )
            return values[0]

        super().__init__(result)


@dataclass(frozen=True, eq=False)
class _Call(Generic[State, Value]):
    name: str
    work: Callable[[State], Value]
    form: FileForm[Value]
    places: tuple[Location]

    def __str__(self) -> str:
        return self.name

    @staticmethod
    def run(state: State, call: "_Call[State, Value]") -> Done[Value]:
        content = call.form.encode(value := call.work(state))
        return Done(value, [Attempt(content, with_checksum(call.places[0], content))] if content else [])
