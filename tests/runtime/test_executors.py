"""Both executors keep one contract, and Ray's survives its workers."""

import errno
import os
import signal
import time
from collections import Counter

import joblib
import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

from attrisk.core.errors import InputError, RunError
from attrisk.runtime import executor as executors
from attrisk.runtime.executor import break_even_seconds, choose_executor, open_executor
from attrisk.runtime.pool import Shared
from tests.analyses.attribute.populations import Population

pytestmark = pytest.mark.slow


@pytest.fixture
def on_ray(shared_ray):
    with open_executor("ray", 2) as executor:
        yield executor


def note_attempt(folder, unit):
    """Count this attempt, and return how many the unit has had."""
    with (folder / str(unit)).open("a") as file:
        file.write(".")
    return len((folder / str(unit)).read_text())


def die():
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("kind", ["local", "ray"])
def test_large_units_are_drawn_lazily_and_each_gives_one_result(shared_ray, kind):
    drawn = []

    def units():
        for number in range(30):
            drawn.append(number)
            yield np.full(200_000, number)

    def work(factor, unit):
        unit *= factor  # fails on a read-only view
        return unit

    with open_executor(kind, 2) as executor:
        assert list(executor.as_tasks(3, work, [])) == []
        totals = []
        for result in executor.as_tasks(3, work, units()):
            assert result.flags.writeable
            totals.append(int(result.sum()))
            assert len(drawn) - len(totals) <= 6
    assert sorted(totals) == [600_000 * number for number in range(30)]


def test_code_that_asks_for_every_cpu_gets_one_in_a_worker(on_ray):
    def threads(_, unit):
        return joblib.effective_n_jobs(-1), joblib.cpu_count(only_physical_cores=True)  # LightGBM's default

    assert list(on_ray.as_tasks(None, threads, [0])) == [(1, 1)]


def test_two_long_units_do_not_queue_behind_the_first_actor(on_ray, tmp_path):
    def meet(folder, unit):
        note_attempt(folder, unit)
        while len(list(folder.iterdir())) < 2:
            time.sleep(0.05)
        return os.getpid()

    assert len(set(on_ray.as_tasks(tmp_path, meet, "ab"))) == 2
    # Both CPUs are held, so other work must go to the same actors.
    assert list(on_ray.as_tasks(1, lambda one, unit: one + unit, [1])) == [2]


def test_a_single_unit_starts_a_single_actor(on_ray, tmp_path):
    results = on_ray.pool.map(
        Shared(lambda: note_attempt(tmp_path, "set-up")), lambda count, _: count, [None]
    )
    assert list(results) == [1]
    assert (tmp_path / "set-up").read_text() == "."


def test_units_survive_a_killed_worker_and_a_passing_error(on_ray, tmp_path):
    def work(folder, unit):
        first = note_attempt(folder, unit) == 1
        if first and unit == 3:
            die()
        if first and unit == 7:
            raise ConnectionError
        return unit

    assert sorted(on_ray.as_tasks(tmp_path, work, range(12))) == list(range(12))
    attempts = Counter(len(file.read_text()) for file in tmp_path.iterdir())
    assert set(attempts) == {1, 2}
    assert attempts[2] <= 3


def test_a_unit_that_always_crashes_is_named_and_its_neighbours_are_not_blamed(shared_ray, tmp_path):
    def work(folder, unit):
        note_attempt(folder, unit)
        time.sleep(0.05)
        return die() if unit == "poison" else unit

    finished = []
    with (
        open_executor("ray", 1) as executor,
        pytest.raises(RunError, match="poison failed 3 times: its worker died"),
    ):
        finished.extend(executor.as_tasks(tmp_path, work, ["a", "poison", "b", "c", "d", "e"]))
    assert "a" in finished
    assert (tmp_path / "poison").read_text() == "...."  # once with a unit behind it, then three times alone


def quote_a_record(*_):
    raise KeyError("a record's value")


def test_an_exception_is_reported_without_its_message(on_ray):
    with pytest.raises(RunError, match=r"unit 5 failed 3 times: KeyError at test_executors\.py") as caught:
        list(on_ray.as_tasks(None, quote_a_record, [5]))
    assert "record's value" not in str(caught.value)
    assert "record's value" in str(caught.value.__cause__)


@pytest.mark.parametrize(
    ("error", "kind", "words"),
    [
        (InputError("as it was raised"), InputError, "^as it was raised$"),
        (OSError(errno.ENOSPC, "No space left on device"), RunError, "disk is full"),
    ],
)
def test_errors_that_will_not_pass_are_not_retried(on_ray, tmp_path, error, kind, words):
    def work(folder, unit):
        note_attempt(folder, unit)
        raise error

    with pytest.raises(kind, match=words):
        list(on_ray.as_tasks(tmp_path, work, ["only"]))
    assert (tmp_path / "only").read_text() == "."


def test_a_set_up_that_fails_keeps_its_error_or_names_the_missing_module(on_ray):
    def refuse():
        raise InputError("no such model")

    with pytest.raises(InputError, match="no such model"):
        list(on_ray.pool.map(Shared(refuse), max, [1]))
    with pytest.raises(RunError, match="No worker could start: ModuleNotFoundError for 'absent_library'"):
        list(on_ray.pool.map(Shared(lambda: __import__("absent_library")), max, [1]))


def test_no_progress_ends_the_run_and_frees_the_cpus(on_ray, monkeypatch):
    with open_executor("ray", 1) as impatient:
        assert list(impatient.as_tasks(1, max, [2])) == [2]  # so that the worker's start is not timed
        monkeypatch.setattr(impatient.pool, "_stall_seconds", 1)
        with pytest.raises(RunError, match=r"in 1 s\. Unfinished: 'a'"):
            list(impatient.as_tasks(None, lambda *_: time.sleep(3600), "a"))
    assert list(on_ray.as_tasks(1, max, [2, 3])) in ([2, 3], [3, 2])


def test_a_cluster_with_no_cpu_says_so_at_once(shared_ray, monkeypatch, caplog):
    monkeypatch.setattr("ray.nodes", list)
    with open_executor("ray"):
        assert "has no CPU for work" in caplog.text


def test_bad_settings_are_refused(shared_ray, monkeypatch):
    monkeypatch.setenv("ATTRISK_STALL_SECONDS", "soon")
    with pytest.raises(InputError, match="ATTRISK_STALL_SECONDS"), open_executor("ray"):
        pass


def test_a_ray_that_the_program_started_is_used_and_left_running(shared_ray):
    import ray

    node = ray.get_runtime_context().get_node_id()
    with open_executor("ray") as executor:
        assert list(executor.as_tasks(None, lambda *_: ray.get_runtime_context().get_node_id(), [0])) == [
            node
        ]
    assert ray.is_initialized()


def test_auto_takes_ray_only_where_it_can_repay_its_start(monkeypatch):
    monkeypatch.setattr(executors, "_ray_is_running", lambda: False)
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    assert choose_executor(1, None) == "local"
    assert choose_executor(3600, None) == "ray"
    assert choose_executor(3600, 1) == "local"
    between = (break_even_seconds(2) + break_even_seconds(8)) / 2
    assert (choose_executor(between, 2), choose_executor(between, None)) == ("local", "ray")
    monkeypatch.setattr("joblib.cpu_count", lambda: 1)
    assert choose_executor(3600, 4) == "local"


def test_links_blanks_and_people_give_the_same_findings_on_ray(shared_ray, tmp_path):
    people = Population(600)
    table = people.table
    table["s"] = table.s.where(people.codes(8) > 0)
    table["total"], table["person"] = table.s + table.x1.round(), table.index // 3
    people.train.to_csv(tmp_path / "train.csv", index=False)
    (tmp_path / "totals.py").write_text("def derive(f):\n    return f.assign(total=f.s + f.x1.round())\n")
    model = people.fit(DecisionTreeClassifier(random_state=0), without=["s", "person"])
    entry = {"column": "s", "recompute": f"{tmp_path}/totals.py:derive"}
    settings = {"train": tmp_path / "train.csv", "data": {"person": "person"}, "shard_rows": 256}
    local, shared = (
        people.audit(model, entry, **settings, executor=kind).summary for kind in ("local", "ray")
    )
    assert [one.sensitive for one in local.findings] == ["s", "s (blank)"]
    assert (local.findings, local.provenance.files) == (shared.findings, shared.provenance.files)
