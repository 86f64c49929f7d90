"""The pool gives each unit what it needs, on a made-up cluster with a clock of its own."""

import pickle
import random
from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from attrisk.core.errors import InputError, RunError
from attrisk.runtime import pool as pools
from attrisk.runtime.capacity import Amount, Capacity
from attrisk.runtime.pool import Needs, Pool, Shared
from attrisk.runtime.worker import Failure, Success
from attrisk.spec.model import Resources

GIB = 2**30


def asking(cpus=None, gib=None):
    return Shared.of(None, Needs("m", Resources(cpus=cpus, memory=gib and gib * GIB)))


class FakeSlot:
    def __init__(self, cluster, amount):
        self.cluster, self.amount, self.node = cluster, amount, None
        self.started, self.calls = Future(), []

    def send(self, shared, unit, threads):
        granted = self.cluster.capacity.grant(shared.needs.asked, shared.needs.estimate)
        assert self.amount.holds(granted)
        assert threads == granted.cpus
        self.cluster.sent.append(number := pickle.loads(unit)[1])
        self.calls.append((Future(), number))
        return self.calls[-1][0]

    def close(self):
        self.cluster.slots.remove(self)


class Cluster:
    """Like Ray, it starts any slot that fits on any node, and leaves the others pending."""

    def __init__(self, monkeypatch, nodes, workers=None, *, is_elastic=False, seed=0, deaths=0):
        self.capacity, self.random = Capacity(tuple(nodes), workers, is_elastic), random.Random(seed)
        self.slots, self.opened, self.sent, self.now, self.deaths = [], [], [], 0, deaths
        self.most_at_once, self.taken_by_others = 0, Amount()
        monkeypatch.setattr(pools, "time", SimpleNamespace(monotonic=lambda: self.now))
        self.pool = Pool(self._open, lambda: self.capacity, 1e9)

    def _open(self, amount):
        self.slots.append(FakeSlot(self, amount))
        self.opened.append(amount)
        asked, total = self._sum(self.slots), self.capacity.total
        assert asked.cpus <= (self.capacity.workers or asked.cpus)
        assert self.capacity.is_elastic or total.holds(asked)
        return self.slots[-1]

    @staticmethod
    def _sum(slots):
        return Amount(sum(one.amount.cpus for one in slots), sum(one.amount.memory for one in slots))

    def tick(self):
        """Let a second pass, in which most slots start or finish a unit."""
        self.now += 1
        self.most_at_once = max(self.most_at_once, sum(bool(slot.calls) for slot in self.slots))
        for slot in self.random.sample(self.slots, len(self.slots)):
            if self.random.random() < 0.2:
                continue
            if slot.node is None:
                self._place(slot)
            elif slot.calls and self.deaths and self.random.random() < 0.1:
                self.deaths -= 1
                slot.calls.pop(0)[0].set_result(Failure("died", has_died=True))
            elif slot.calls:
                call, number = slot.calls.pop(0)
                call.set_result(Success(pickle.dumps(number), 1))
        self.pool.wait(0)

    def _place(self, slot):
        for place, node in self.random.sample(list(enumerate(self.capacity.nodes)), len(self.capacity.nodes)):
            taken = self._sum([one for one in self.slots if one.node == place]).plus(self.taken_by_others)
            if node.plus(taken, -1).holds(slot.amount):
                slot.node = place
                slot.started.set_result(Success())
                return

    def run(self, shareds):
        """Submit a unit of each as the scheduler does, and see that all finish."""
        outcomes, deadline = [], self.now + 30 * len(shareds)
        while len(outcomes) < len(shareds) or not all(one.done() for one in outcomes):
            assert self.now < deadline
            if len(outcomes) < len(shareds) and self.pool.has_room:
                outcomes.append(self.pool.submit(shareds[len(outcomes)], max, len(outcomes)))
            else:
                self.tick()
        assert [one.result()[0] for one in outcomes] == list(range(len(shareds)))


def test_mixed_units_all_finish_in_order_and_within_capacity(monkeypatch):
    for seed in range(300):
        draw = random.Random(seed)
        nodes = [Amount(draw.randint(1, 6), draw.randint(1, 12) * GIB) for _ in range(draw.randint(1, 3))]
        workers, deaths = draw.choice([None, None, 1, 3, 5]), draw.choice([0, 0, 2])
        kinds = [Shared.of(None), Shared.of(None, Needs(estimate=draw.randint(0, 20 * GIB)))]
        for node in draw.choices(nodes, k=3):
            cpus = draw.randint(1, min(node.cpus, workers or node.cpus))
            kinds.append(asking(cpus, draw.choice([None, draw.randint(1, node.memory // GIB)])))
        units = [kind for kind in draw.choices(kinds, k=10) for _ in range(draw.choice([1, 1, 3, 12]))]
        cluster = Cluster(monkeypatch, nodes, workers, is_elastic=seed % 2, seed=seed, deaths=deaths)
        cluster.run(units)
        assert list(dict.fromkeys(cluster.sent)) == list(range(len(units))), seed


def test_small_estimates_share_one_kind_of_slot(monkeypatch):
    cluster = Cluster(monkeypatch, [Amount(4, 8 * GIB)])
    cluster.run([Shared.of(None, Needs(estimate=size << 20)) for size in (0, 200, 10)] * 20)
    assert cluster.opened == [Amount(1)] * 4


def test_only_the_idle_slots_that_are_in_the_way_are_closed(monkeypatch):
    cluster = Cluster(monkeypatch, [Amount(6, 8 * GIB)])
    cluster.run([asking()] * 40)
    cluster.run([asking(2, 5)] * 20)  # the memory holds one of these
    assert sorted(slot.amount for slot in cluster.slots) == [*[Amount(1)] * 4, Amount(2, 5 * GIB)]
    assert len(cluster.opened) == 7


def test_a_large_slot_takes_a_few_small_units_and_makes_way_for_many(monkeypatch):
    cluster = Cluster(monkeypatch, [Amount(4, 8 * GIB)])
    cluster.run([asking(4), *[asking()] * 3] * 5)
    assert (cluster.opened, cluster.most_at_once) == ([Amount(4)], 1)
    cluster.run([asking()] * 40)
    assert (cluster.opened[1:], cluster.most_at_once) == ([Amount(1)] * 4, 4)


def test_idle_slots_make_way_when_another_job_has_the_rest(monkeypatch):
    cluster = Cluster(monkeypatch, [Amount(8, GIB)], is_elastic=True)
    cluster.taken_by_others = Amount(6)
    cluster.run([asking()] * 2)
    cluster.run([asking(2)])
    assert [slot.amount for slot in cluster.slots] == [Amount(2)]


@pytest.mark.parametrize("nodes", [[], [Amount(2, GIB)]])
def test_the_autoscaler_is_asked_for_a_node_that_is_not_there_yet(monkeypatch, nodes):
    cluster = Cluster(monkeypatch, nodes, is_elastic=True)
    cluster.run([asking()] * 9 * len(nodes))
    outcome = cluster.pool.submit(asking(8, 4), max, 0)
    assert [slot.amount for slot in cluster.slots if slot.node is None] == [Amount(8, 4 * GIB)]
    cluster.capacity = Capacity((*nodes, Amount(8, 4 * GIB)), is_elastic=True)
    for _ in range(10):
        cluster.tick()
    assert outcome.done()


def test_a_wait_for_a_node_names_what_is_lacking():
    capacity = Capacity((Amount(1, GIB),), is_elastic=True)
    pool = Pool(lambda amount: FakeSlot(None, amount), lambda: capacity, 0.01)
    pool.submit(asking(2, 3), max, 0)
    with pytest.raises(RunError, match=r"no node with 2 CPUs and 3\.00 GiB free for model 'm'"):
        pool.wait(0.02)


@pytest.mark.parametrize(
    ("asked", "estimate", "workers", "granted"),
    [
        ({}, 255 << 20, None, (1, 0)),
        ({}, 4 * GIB - 1, None, (1, 4 * GIB - 1)),
        ({}, 9 * GIB, None, (1, 9 * GIB)),
        ({}, 12 * GIB, None, (2, 12 * GIB)),
        ({}, 20 * GIB, 2, (2, 20 * GIB)),
        ({}, 99 * GIB, None, (4, 30 * GIB)),
        ({"cpus": 8}, 20 * GIB, None, (8, 10 * GIB)),
        ({"memory": "1GiB"}, 9 * GIB, None, (1, GIB)),
    ],
)
def test_an_estimate_fills_in_what_was_not_asked_as_far_as_one_node_has_it(asked, estimate, workers, granted):
    capacity = Capacity((Amount(8, 10 * GIB), Amount(4, 30 * GIB)), workers)
    assert capacity.grant(Resources(**asked), estimate) == Amount(*granted)


def test_one_node_must_have_all_that_is_asked():
    capacity = Capacity((Amount(8, 10 * GIB), Amount(4, 30 * GIB)))
    capacity.require("it asks for", Resources(cpus=4, memory="30GiB"), "it", "grow.")
    with pytest.raises(InputError, match=r"asks for 8 CPUs and 20\.00 GiB, but it has 8 CPUs and 10\.00 GiB"):
        capacity.require("it asks for", Resources(cpus=8, memory="20GiB"), "it", "grow.")
