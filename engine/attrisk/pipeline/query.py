"""Stage 3: complete the query logs. Committed work units are kept, and the rest go to workers."""

import contextlib
import functools
from collections import Counter
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass

from attrisk.data.records import Shard
from attrisk.data.table import Table
from attrisk.formats.summary import Querying
from attrisk.locations import Location
from attrisk.queries.log import LogFile, WorkUnit, checksum_of, committed, with_width
from attrisk.queries.planner import QueryPlan, splits_of
from attrisk.queries.work_units import Attempt, QueryWorker, pending_units, runs_for
from attrisk.report.progress import Progress
from attrisk.runtime.executor import Executor, LocalExecutor
from attrisk.store.run_folder import ATTEMPTS, QUERIES, RunFolder
from attrisk.targets.target import Target, pack


@dataclass(frozen=True)
class CompletedLog:
    """A query log that is whole, and what completing it took."""

    plan: QueryPlan
    physical: int
    """The queries put to the model just now. Those of reused units are not among them."""
    units: int
    reused: int
    """The work units that were committed already."""

    @property
    def querying(self) -> Querying:
        """The same, as the summary holds it."""
        plan = self.plan
        return Querying(method=plan.method, exact=plan.exact, logical=plan.logical, physical=self.physical)


def run_queries(
    plans: Sequence[QueryPlan],
    table: Table,
    targets: Mapping[str, Target],
    folder: RunFolder,
    executor: Executor,
    progress: Progress,
) -> Mapping[str, CompletedLog]:
    """Complete each plan's log in the run folder. The counts are keyed by query hash."""
    plans = list({plan.hash: plan for plan in plans}.values())
    width = _log_width(targets)
    reused, pending = {}, {}
    for plan in plans:
        _move_log(folder, folder / QUERIES / f"_{plan.hash}", plan.log.location(folder.location))
        done = {shard: _intact_units(plan, shard, folder, width, progress) for shard in splits_of(table)}
        reused[plan.hash] = sum(map(len, done.values()))
        pending[plan.hash] = [unit for shard in done for unit in pending_units(plan, shard, done[shard])]

    asked: Counter[str] = Counter()
    if any(pending.values()):
        attempts = folder / ATTEMPTS / QUERIES
        attempts.make_folder()
        unfinished = [(plan, pending[plan.hash]) for plan in plans if pending[plan.hash]]
        total = sum(map(len, pending.values()))
        with (
            progress.stage("Querying", total) as advance,
            contextlib.closing(_attempts(unfinished, table, targets, executor, attempts)) as run,
        ):
            for attempt in run:
                published = LogFile(
                    attempt.log.location(folder.location), attempt.unit, attempt.checksum
                ).location
                folder.commit(attempt.location, published)
                asked[attempt.log.hash] += attempt.asked
                advance(1)
        folder.remove(attempts)
    return {
        plan.hash: CompletedLog(
            plan, asked[plan.hash], reused[plan.hash] + len(pending[plan.hash]), reused[plan.hash]
        )
        for plan in plans
    }


def set_aside_other_logs(folder: RunFolder, plans: Iterable[QueryPlan]) -> None:
    """Hide the logs of earlier settings from readers of the folder, and keep them for a later run."""
    current = {plan.hash for plan in plans}
    for name in (folder / QUERIES).names():
        if name not in current and not name.startswith(("_", ".")):
            _move_log(folder, folder / QUERIES / name, folder / QUERIES / f"_{name}")


def _attempts(
    pending: Sequence[tuple[QueryPlan, list[WorkUnit]]],
    table: Table,
    targets: Mapping[str, Target],
    executor: Executor,
    attempts: Location,
) -> Generator[Attempt, None, None]:
    """Run the pending units. Endpoints are queried from the driver, which keeps their token and limits."""
    is_local = executor.name == LocalExecutor.name
    for in_driver in (False, True):
        own = [
            (plan, units)
            for plan, units in pending
            if (is_local or targets[plan.model].is_remote) == in_driver
        ]
        if not own:
            continue
        packed = {plan.model: pack(targets[plan.model]) for plan, _ in own}
        strategies = {plan.hash: plan.strategy for plan, _ in own}
        set_up = functools.partial(QueryWorker, packed, strategies, attempts, _log_width(targets))
        runs = (run for plan, units in own for run in runs_for(plan, units, table, targets[plan.model].label))
        runner = LocalExecutor() if in_driver and not is_local else executor
        yield from table.on_actors(runner, set_up, QueryWorker.answer, runs)


def _log_width(targets: Mapping[str, Target]) -> int:
    """Count the classes that every log of the run has room for, so that all read as one table."""
    return max(len(target.classes) for target in targets.values())


def _intact_units(
    plan: QueryPlan, shard: Shard, folder: RunFolder, width: int, progress: Progress
) -> list[WorkUnit]:
    """List the committed units that can stand. Drop damaged files, and rewrite those of another width."""
    units: list[WorkUnit] = []
    for file in committed(plan.log.location(folder.location), shard):
        content = file.content()
        if content is None:
            progress.say(f"The query log {file.location} is damaged, so its records are queried again.")
        if content is None or (units and units[-1] == file.unit):  # a rewrite was cut short
            folder.remove(file.location)
            continue
        rewritten = with_width(plan.log, shard.split, content, width)
        if rewritten is not None:
            checksum = checksum_of(plan.hash, file.unit, rewritten)
            folder.write(LogFile(file.log, file.unit, checksum).location, rewritten.to_pybytes())
            folder.remove(file.location)
        units.append(file.unit)
    return units


def _move_log(folder: RunFolder, source: Location, destination: Location) -> None:
    """Move file by file, since object storage cannot rename a folder."""
    names = source.files()
    for name in names:
        folder.commit(source / name, destination / name)
    if names:
        folder.remove(source)
