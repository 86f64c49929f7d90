"""The query stage: keep what is committed, send the rest to workers, and publish what they write."""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass

from attrisk.data.table import Table
from attrisk.locations import Location
from attrisk.queries.log_files import Block, LogFile, Piece, checksum_of, committed
from attrisk.queries.log_writing import with_width
from attrisk.queries.plan import QueryPlan, splits_of
from attrisk.queries.recipe import Recipe
from attrisk.queries.units import Attempt, Worker, pending_pieces, units_of
from attrisk.report.progress import Progress
from attrisk.runtime.executor import Executor, LocalExecutor
from attrisk.store.folder import ATTEMPTS, QUERIES
from attrisk.targets.parcel import Parcel, pack
from attrisk.targets.target import Target


@dataclass(frozen=True)
class QueryCounts:
    """What one plan took."""

    logical: int
    """The queries that an attacker with no shortcuts would send."""
    physical: int
    """The queries put to the model just now. Those of reused units are not among them."""
    units: int
    reused: int
    """The work units that were committed already."""


def run_queries(
    plans: Sequence[QueryPlan],
    table: Table,
    targets: Mapping[str, Target],
    folder: Location,
    executor: Executor,
    progress: Progress,
) -> Mapping[str, QueryCounts]:
    """Complete each plan's log in the run folder. The counts are keyed by query hash."""
    plans = list({plan.hash: plan for plan in plans}.values())
    width = max(len(target.classes) for target in targets.values())
    reused, pending = {}, {}
    for plan in plans:
        _move_log(folder / QUERIES / f"_{plan.hash}", plan.log.location(folder))
        done = {block: _whole_pieces(plan, block, folder, width, progress) for block in splits_of(table)}
        reused[plan.hash] = sum(map(len, done.values()))
        pending[plan.hash] = [piece for block in done for piece in pending_pieces(plan, block, done[block])]

    asked: Counter[str] = Counter()
    if any(pending.values()):
        attempts = folder / ATTEMPTS / QUERIES
        attempts.make_folder()
        stage = _Stage(table, targets, pending, attempts, width)
        total = sum(map(len, pending.values()))
        with (
            progress.stage("Querying", total) as advance,
            contextlib.closing(stage.run(plans, executor)) as run,
        ):
            for attempt in run:
                published = LogFile(attempt.log.location(folder), attempt.piece, attempt.checksum).location
                published.parent.make_folder()
                attempt.location.move_to(published)
                asked[attempt.log.hash] += attempt.asked
                advance(1)
        attempts.remove()
    return {
        plan.hash: QueryCounts(
            plan.logical, asked[plan.hash], reused[plan.hash] + len(pending[plan.hash]), reused[plan.hash]
        )
        for plan in plans
    }


def set_aside_other_logs(folder: Location, plans: Sequence[QueryPlan]) -> None:
    """Hide the logs of earlier settings from readers of the folder, and keep them for a later run."""
    current = {plan.hash for plan in plans}
    for name in (folder / QUERIES).names():
        if name not in current and not name.startswith(("_", ".")):
            _move_log(folder / QUERIES / name, folder / QUERIES / f"_{name}")


@dataclass(frozen=True)
class _Stage:
    table: Table
    targets: Mapping[str, Target]
    pending: Mapping[str, list[Piece]]
    attempts: Location
    width: int

    def run(self, plans: Sequence[QueryPlan], executor: Executor) -> Generator[Attempt, None, None]:
        """Remote targets are asked from here, which keeps their token and their one rate limit here."""
        unfinished = [plan for plan in plans if self.pending[plan.hash]]
        in_process = executor.name == LocalExecutor.name
        here = [plan for plan in unfinished if in_process or self.targets[plan.model].is_remote]
        away = [plan for plan in unfinished if not (in_process or self.targets[plan.model].is_remote)]
        if away:
            parcels = {name: pack(self.targets[name]) for name in {plan.model for plan in away}}
            yield from self._on(executor, functools.partial(_unpack, parcels), away)
        if here:
            local = executor if in_process else LocalExecutor()
            yield from self._on(local, functools.partial(Worker, self.targets), here)

    def _on(
        self, executor: Executor, hire: Callable[..., Worker], plans: list[QueryPlan]
    ) -> Iterator[Attempt]:
        recipes = {plan.hash: plan.recipe for plan in plans}
        units = (
            unit
            for plan in plans
            for unit in units_of(plan, self.pending[plan.hash], self.table, self.targets[plan.model])
        )
        set_up = functools.partial(hire, recipes, self.attempts, self.width)
        return executor.on_actors(set_up, Worker.answer, units)


def _unpack(
    parcels: Mapping[str, Parcel], recipes: Mapping[str, Recipe], attempts: Location, width: int
) -> Worker:
    return Worker({name: parcel.open() for name, parcel in parcels.items()}, recipes, attempts, width)


def _whole_pieces(
    plan: QueryPlan, block: Block, folder: Location, width: int, progress: Progress
) -> list[Piece]:
    """The committed pieces that can stand. A damaged file is dropped, one of another width rewritten."""
    pieces: list[Piece] = []
    for file in committed(plan.log.location(folder), block):
        content = file.content()
        if content is None:
            progress.say(f"The query log {file.location} is damaged, so its records are queried again.")
        if content is None or (pieces and pieces[-1] == file.piece):  # a rewrite was cut short
            file.location.remove()
            continue
        rewritten = with_width(plan.log, block.split, content, width)
        if rewritten is not None:
            checksum = checksum_of(plan.hash, file.piece, rewritten)
            LogFile(file.log, file.piece, checksum).location.write_bytes(rewritten.to_pybytes())
            file.location.remove()
        pieces.append(file.piece)
    return pieces


def _move_log(source: Location, destination: Location) -> None:
    """Move file by file, since object storage cannot rename a folder."""
    names = source.files()
    for name in names:
        (destination / name).parent.make_folder()
        (source / name).move_to(destination / name)
    if names:
        source.remove()
