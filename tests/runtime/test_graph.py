"""The scheduler, on a real pool whose workers are threads."""

import gc
import operator
import pickle
import random
import threading
import weakref
from concurrent.futures import Future, ThreadPoolExecutor

import pytest

from attrisk.core.errors import RunError
from attrisk.runtime.capacity import Amount, Capacity
from attrisk.runtime.graph import Scheduler, Step, Units, in_threads, together
from attrisk.runtime.pool import Pool, Shared
from attrisk.runtime.worker import Success


class ThreadSlot:
    def __init__(self, amount):
        self.started, self._thread = Future(), ThreadPoolExecutor(1)
        self.started.set_result(Success())

    def send(self, shared, unit, threads):
        work, argument = pickle.loads(unit)
        return self._thread.submit(lambda: Success(pickle.dumps(work(shared.state, argument))))

    def close(self):
        self._thread.shutdown(wait=False, cancel_futures=True)


def scheduler_with(workers):
    capacity = Capacity((Amount(workers),))
    return Scheduler(Pool(ThreadSlot, lambda: capacity, 60) if workers else None)


async def total(state, work, units, commit=None):
    found = []
    await Units("sum", Shared.of(state), work, units, found.append, commit)
    return sum(found)


@pytest.mark.parametrize("workers", [0, 1, 7])
@pytest.mark.parametrize("seed", range(5))
def test_a_random_graph_runs_each_needed_unit_once(workers, seed):
    draws, steps, needs, expected, committed = random.Random(seed), [], [], [], []

    async def step(earlier, size):
        return await total(sum(await together(earlier)) % 97, operator.add, range(size), committed.append)

    for place in range(30):
        earlier, size = draws.sample(range(place), min(place, draws.randint(0, 3))), draws.randint(0, 12)
        steps.append(Step(step, [steps[one] for one in earlier], size))
        needs.append({(place, size)}.union(*(needs[one] for one in earlier)))
        expected.append(sum(expected[one] for one in earlier) % 97 * size + sum(range(size)))
    last = max(range(30), key=lambda place: len(needs[place]))
    with scheduler_with(workers) as scheduler:
        assert scheduler.run(steps[last]) == expected[last]
    assert len(committed) == scheduler.units["sum"] == sum(size for _, size in needs[last])


def meet(barrier, _):
    barrier.wait(20)
    return 1


def test_units_of_independent_steps_run_at_the_same_time():
    async def all_three(barrier):
        return await together(Step(total, barrier, meet, [None]) for _ in range(3))

    with scheduler_with(3) as scheduler:
        assert scheduler.run(Step(all_three, threading.Barrier(3))) == [1, 1, 1]


def test_commits_and_checks_on_remote_storage_wait_side_by_side():
    barrier = threading.Barrier(16)
    with Scheduler(None, is_remote=True) as scheduler:
        assert scheduler.run(Step(total, 0, max, range(32), lambda _: barrier.wait(20))) == sum(range(32))
        assert scheduler.run(Step(in_threads, lambda item: item * meet(barrier, item), range(16))) == [
            *range(16)
        ]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_result_counts_only_once_it_is_committed(workers):
    def fail(_):
        raise RunError("no room")

    accepted = []
    with pytest.raises(RunError, match="no room"), scheduler_with(workers) as scheduler:
        scheduler.run(Units("sum", Shared.of(0), max, [1], accepted.append, fail))
    assert accepted == []


def test_a_finished_branch_frees_its_samples_before_the_next_begins():
    class Sample:
        pass

    made, alive = weakref.WeakSet(), []

    async def read(log):
        await log
        await total(0, max, [1])
        alive.append(len(made))
        made.add(sample := Sample())
        return sample

    async def fit(sample):
        await sample
        return await total(0, max, [1])

    async def audit(log):
        return await together(Step(fit, Step(read, log)) for _ in range(5))

    gc.disable()
    try:
        assert Scheduler(None).run(Step(audit, Step(total, 0, max, [1]))) == [1] * 5
    finally:
        gc.enable()
    assert alive == [0] * 5
