"""What a second Ray worker adds, what the machine allows it to add, and whether `auto` chooses well."""

import contextlib
import multiprocessing
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

import pandas as pd
from sklearn.ensemble import RandomForestClassifier

from attrisk.core.locations import Location
from attrisk.core.progress import Progress
from attrisk.pipeline.load import InMemory
from attrisk.pipeline.run import run_audit
from attrisk.runtime.executor import Execution, break_even_seconds, choose_executor
from attrisk.spec.audit import AuditSpec
from benchmarks.support import LABEL, SECRET, Figure, adult_shaped, at_least, at_most, seconds
from tests.support import fit_pipeline

UNIT_RECORDS = 4096
WARM_UP_SECONDS = 2.0  # after the first result, by when the second worker has started too


@dataclass(frozen=True)
class Timed(Execution):
    """Notes the estimate that `auto` goes by, and when each unit of queries comes back."""

    estimates: list[float] = field(default_factory=list)
    arrivals: list[float] = field(default_factory=list)

    @contextlib.contextmanager
    def open(self, estimated_seconds, storage):
        self.estimates.append(estimated_seconds)
        with super().open(estimated_seconds, storage) as executor:
            if pool := executor.pool:
                submit = pool.submit

                def timed(shared, work, unit):
                    outcome = submit(shared, work, unit)
                    if shared.holds_model:
                        outcome.add_done_callback(lambda _: self.arrivals.append(time.perf_counter()))
                    return outcome

                pool.submit = timed
            yield executor

    @property
    def rate(self) -> float:
        """Records a second, once the workers are up."""
        warm = min(self.arrivals[0] + WARM_UP_SECONDS, self.arrivals[len(self.arrivals) // 2])
        steady = [moment for moment in self.arrivals if moment >= warm]
        return UNIT_RECORDS * (len(steady) - 1) / (steady[-1] - steady[0])


def measure(scale: float) -> Iterable[Figure]:
    forest = fit_pipeline(RandomForestClassifier(300, random_state=0), adult_shaped(4_000), LABEL)
    unit = adult_shaped(UNIT_RECORDS, seed=1).drop(columns=LABEL)
    unit_seconds = 2 * seconds(lambda: forest.predict_proba(unit), 3)  # two candidates for each record

    def audit(model_seconds: float, executor: str, workers: int) -> tuple[Timed, float]:
        units = max(8, round(scale * model_seconds / unit_seconds))
        execution = Timed(executor, workers)
        return execution, _audit_seconds(forest, adult_shaped(units * UNIT_RECORDS), execution)

    rounds = max(2, round(scale * 8 / unit_seconds))
    ceiling = _plain_rate(forest, unit, rounds, 2) / _plain_rate(forest, unit, rounds, 1)
    yield Figure("two plain processes over one, the machine's ceiling", ceiling, unit="times")

    threshold = break_even_seconds(2)
    runs = {
        side: {executor: audit(share * threshold, executor, 2) for executor in ("local", "ray")}
        for side, share in (("below", 0.25), ("above", 2.5))
    }
    one, two = audit(8, "ray", 1)[0], runs["above"]["ray"][0]
    yield Figure("two Ray workers over one, start-up excluded", two.rate / one.rate, at_least(1.7), "times")
    yield Figure("the same, as a share of the ceiling", two.rate / one.rate / ceiling)

    yield Figure("auto's threshold for two workers", threshold, unit="s")
    for side, by_executor in runs.items():
        taken = {executor: run[1] for executor, run in by_executor.items()}
        estimate = by_executor["local"][0].estimates[0]
        chosen = choose_executor(estimate, 2)
        (other,) = set(taken) - {chosen}
        on_its_side = at_most(1) if side == "below" else at_least(1)
        yield Figure(f"{side} it: the estimate over the threshold", estimate / threshold, on_its_side)
        yield Figure(f"{side} it: the estimate over the time in process", estimate / taken["local"])
        yield Figure(
            f"{side} it: auto takes {chosen}; its time over {other}'s",
            taken[chosen] / taken[other],
            at_most(1),
        )

    # Ray's time is taken to be its overhead plus a share of the time in process. Two sizes give both.
    (small, small_ray), (large, large_ray) = ((run["local"][1], run["ray"][1]) for run in runs.values())
    share = (large_ray - small_ray) / (large - small)
    overhead = small_ray - share * small
    yield Figure("Ray's overhead", overhead, unit="s")
    yield Figure("the measured break-even", overhead / (1 - share) if share < 1 else float("inf"), unit="s")


def _audit_seconds(model: object, table: pd.DataFrame, execution: Execution) -> float:
    spec = AuditSpec.model_validate(
        {
            "data": {"train": "memory://table", "label": LABEL},
            "models": {"forest": {}},
            "sensitive": SECRET,
            "attacks": ["csmia"],
            "shard_rows": UNIT_RECORDS,
        }
    )
    in_memory, quiet = InMemory({"train": table}, {"forest": model}), Progress(quiet=True)
    with tempfile.TemporaryDirectory() as out:
        return seconds(
            lambda: run_audit(
                spec, Location.of(out), execution, quiet, in_memory=in_memory, draw_report=False
            )
        )


def _plain_rate(model: object, unit: pd.DataFrame, rounds: int, count: int) -> float:
    """Batches a second, when `count` processes do nothing but ask the model."""
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(count + 1, timeout=600)
    processes = [context.Process(target=_ask, args=(model, unit, rounds, barrier)) for _ in range(count)]
    for process in processes:
        process.start()
    barrier.wait()
    taken = seconds(barrier.wait)
    for process in processes:
        process.join()
    return count * rounds / taken


def _ask(model, unit, rounds, barrier) -> None:
    barrier.wait()
    for _ in range(rounds):
        model.predict_proba(unit)
    barrier.wait()
