"""A simulation: how busy the real scheduler keeps 100 workers on the plan of a billion records.

A default audit of a million records runs first, and each unit's time and result are noted. Its table is then
repeated a thousand times, and that plan goes through the real graph, scheduler and pool. The workers only
sleep for the noted time and hand the noted result back, and storage only sleeps. There is no Ray or network.
"""

import copy
import heapq
import itertools
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

import cloudpickle
import numpy as np
from threadpoolctl import threadpool_limits

from attrisk.analyses.analysis import Plan
from attrisk.analyses.attribute.analysis import AttributeInference
from attrisk.core.locations import Location
from attrisk.core.progress import Progress
from attrisk.data.records import BLOCK_ROWS
from attrisk.data.shard_runs import ShardRun
from attrisk.formats.tables import MOST_RANKED
from attrisk.pipeline.load import InMemory, load_audit
from attrisk.pipeline.plan import plan_audit
from attrisk.pipeline.run import run_graph
from attrisk.runtime.capacity import Amount, Capacity
from attrisk.runtime.executor import Executor
from attrisk.runtime.pool import Pool
from attrisk.runtime.worker import Success
from attrisk.spec.loading import load_spec
from attrisk.store.run_folder import RunFolder
from attrisk.store.units import Done, RunContext
from benchmarks.shapes import write_audit
from benchmarks.support import Figure, adult_shaped, at_least, seconds

WORKERS = 100
RECORDS = 10**9
MEASURED_RECORDS = 16 * BLOCK_ROWS
COMMIT_SECONDS = 0.05  # assumed for object storage


def cluster_of(workers: int, open_slot) -> Executor:
    """An executor whose workers are the slots of a real pool."""
    capacity = Capacity((Amount(1),) * workers)
    return Executor(Pool(open_slot, lambda: capacity, 600))


def kind_of(work, unit) -> str:
    """Name a pass over shards by its function, and any other unit as messages do."""
    return work.args[0].__name__ if isinstance(unit, ShardRun) else str(unit)


def size_of(unit) -> int:
    return sum(len(shard) for shard, _ in unit.work) if isinstance(unit, ShardRun) else 1


class MeasuringSlot:
    """Does each unit at once in this process, and notes its time and the first result of each kind."""

    def __init__(self) -> None:
        self.started, self.results, self.seconds, self.sizes = Future(), {}, Counter(), Counter()
        self.started.set_result(Success())

    def send(self, shared, pickled, threads):
        (work, unit), state, started = pickle.loads(pickled), shared.state, time.process_time()
        result, kind, message = work(state, unit), kind_of(work, unit), Future()
        message.set_result(Success(cloudpickle.dumps(result)))
        self.seconds[kind] += time.process_time() - started
        self.sizes[kind] += size_of(unit)
        self.results.setdefault(kind, result)
        return message

    def close(self) -> None:
        pass


class Clock(threading.Thread):
    """Delivers each message when its time has come."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self._due, self._changed, self._order = [], threading.Condition(), itertools.count()
        self.start()

    def deliver(self, moment: float, message: Success) -> Future:
        with self._changed:
            heapq.heappush(self._due, (moment, next(self._order), arrival := Future(), message))
            self._changed.notify()
        return arrival

    def run(self) -> None:
        with self._changed:
            while True:
                while self._due and self._due[0][0] <= time.monotonic():
                    *_, arrival, message = heapq.heappop(self._due)
                    arrival.set_result(message)
                self._changed.wait(self._due[0][0] - time.monotonic() if self._due else None)


class Replay:
    """Makes up a unit's result on the large table from the measured ones, at the size that it would have."""

    def __init__(self, measured: MeasuringSlot, repeats: int) -> None:
        self._measured, self._set_ups = measured, {}
        sampled, guessed = (measured.results[kind].results[0] for kind in ("sample_shard", "guess_shard"))
        few = np.arange(len(sampled.records) // repeats + 1)
        self._sampled = replace(
            sampled,
            records=sampled.records.take(few),
            logged=sampled.logged.take(few),
            inferred=sampled.inferred[few],
        )
        self._guessed, self._attempts = guessed.value, guessed.attempts[:2]
        self._repeats, risks = repeats * len(self._guessed.shards), self._guessed.risks
        self._risks = risks.take(np.argsort(risks.risk))

    def set_up_seconds(self, shared) -> float:
        """Pickle a shared state once, as the driver does for Ray, and time a worker's setting it up."""
        if shared.key not in self._set_ups:
            pickled = cloudpickle.dumps(shared.set_up)
            started = time.thread_time()
            pickle.loads(pickled)()
            self._set_ups[shared.key] = time.thread_time() - started
        return self._set_ups[shared.key]

    def __call__(self, pickled: bytes) -> Success:
        work, unit = pickle.loads(pickled)
        kind, measured = kind_of(work, unit), self._measured
        result = measured.results[kind]
        if kind == "guess_shard":
            result = replace(result, results=[self._guessed_run([item for _, item in unit.work])])
        elif isinstance(unit, ShardRun):
            result = replace(
                result, results=[self._of_shard(kind, *pair, result.results[0]) for pair in unit.work]
            )
        return Success(pickle.dumps(result), size_of(unit) * measured.seconds[kind] / measured.sizes[kind])

    def _of_shard(self, kind, shard, item, measured):
        if kind == "sample_shard":
            return replace(self._sampled, start=shard.start)
        if kind == "answer":
            file = replace(measured.value.file, unit=item.unit)
            value, place = measured.value._replace(file=file), file.location
        else:
            value, place = {shard: item.places[0]}, item.places[0]
        return Done(value, [replace(measured.attempts[0], destination=place)])

    def _guessed_run(self, items):
        guessed, risks = self._guessed, self._risks
        attempts = [
            replace(attempt, destination=place)
            for item in items
            for attempt, place in zip(self._attempts, reversed(item.places), strict=True)
        ]
        above = np.arange(np.searchsorted(risks.risk, items[0].lowest_risk, "right"), len(risks.risk))
        above = np.resize(above, min(len(above) * len(items) // len(guessed.shards), MOST_RANKED))
        few = np.arange(len(guessed.sample) * len(items) // self._repeats + 1)
        shards = tuple(item.shard for item in items)
        return Done(
            guessed._replace(shards=shards, risks=risks.take(above), sample=guessed.sample.take(few)),
            attempts,
        )


class SleepingSlot:
    """A worker that takes the measured time to start, to set up each shared state, and for each unit."""

    def __init__(self, clock: Clock, replay: Replay, start_seconds: float) -> None:
        self._clock, self._replay, self._states = clock, replay, {}
        self._free = time.monotonic() + start_seconds
        self.started = clock.deliver(self._free, Success())

    def send(self, shared, pickled, threads):
        message, is_new = self._replay(pickled), self._states.get(shared.holds_model) != shared.key
        self._states[shared.holds_model] = shared.key
        set_up = self._replay.set_up_seconds(shared) if is_new else 0
        self._free = max(self._free, time.monotonic()) + set_up + message.seconds
        return self._clock.deliver(self._free, message)

    def close(self) -> None:
        pass


class SleepingFolder(RunFolder):
    def write(self, *_) -> None:
        time.sleep(COMMIT_SECONDS)

    commit = write


def repeated(plan: Plan, repeats: int) -> Plan:
    """The plan for a table that has its training files so many times."""
    table = plan.audit.table
    table = replace(table, pieces={**table.pieces, "train": [*table.pieces["train"]] * repeats})
    (analysis,) = (copy.copy(one) for one in plan.analyses if isinstance(one, AttributeInference))
    (planned,), (scenario,), (log,) = analysis.findings, analysis.scenarios, analysis.logs
    log = replace(log, shards=tuple(table.blocks()), seconds=log.seconds * repeats)
    analysis.audit, analysis.logs = replace(plan.audit, table=table), [log]
    analysis.scenarios = [replace(scenario, queries=log)]
    analysis.findings = [replace(planned, scenarios=tuple(analysis.scenarios))]
    return replace(plan, audit=analysis.audit, analyses=(analysis,))


def measure(scale: float) -> Iterable[Figure]:
    quiet, measured, repeats = (
        Progress(quiet=True),
        MeasuringSlot(),
        -(-int(RECORDS * scale) // MEASURED_RECORDS),
    )
    with tempfile.TemporaryDirectory() as temporary, threadpool_limits(1):
        folder, one = Path(temporary), cluster_of(1, lambda _: measured)
        train = adult_shaped(MEASURED_RECORDS)
        spec = write_audit(folder, train, adult_shaped(BLOCK_ROWS, 1), "tree", subgroups=["sex", "race"])
        train.to_parquet(folder / "train.parquet", row_group_size=2 * BLOCK_ROWS)
        plan = plan_audit(load_audit(load_spec(spec), InMemory(), quiet, lambda _: one), BLOCK_ROWS)
        run_graph(plan, RunContext(plan.audit.table, RunFolder(Location.of(folder / "run")), one, quiet))

        imports = [sys.executable, "-c", "import attrisk.pipeline.run, sklearn.ensemble, xgboost"]
        start, replay, clock = (
            seconds(lambda: subprocess.run(imports, check=True)),
            Replay(measured, repeats),
            Clock(),
        )
        many = cluster_of(WORKERS, lambda _: SleepingSlot(clock, replay, start))
        large = repeated(plan, repeats)
        run = RunContext(large.audit.table, SleepingFolder(Location.of(folder / "none")), many, quiet)
        cpu, taken = time.process_time(), seconds(lambda: run_graph(large, run))

    busy = sum(run.scheduler.seconds.values())
    yield Figure("records in the simulated plan", large.audit.table.sizes["train"])
    yield Figure("units sent to workers", run.scheduler.units.total())
    yield Figure("their measured time", busy, unit="s")
    yield Figure(f"the simulated run on {WORKERS} workers", taken, unit="s")
    yield Figure("the driver's CPU, with that of making up the results", time.process_time() - cpu, unit="s")
    yield Figure("the workers are busy", 100 * busy / (WORKERS * taken), at_least(80), "%")
