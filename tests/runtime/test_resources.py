"""A model's `resources` are reserved on Ray, give threads, and are refused where they cannot be had."""

import json
import os
import time

import joblib
import pytest
import yaml
from pydantic import ValidationError
from threadpoolctl import threadpool_info

from attrisk.core.errors import InputError
from attrisk.core.locations import Location
from attrisk.core.progress import Progress
from attrisk.core.threads import allowed
from attrisk.models.recipe import controlled
from attrisk.pipeline.run import run_audit
from attrisk.runtime.capacity import this_machine
from attrisk.runtime.executor import Execution, Workers, open_executor
from attrisk.runtime.pool import Needs, Shared
from attrisk.spec.loading import load_spec
from attrisk.spec.model import ModelSpec, Resources
from tests.runtime.audits import UNITS

pytestmark = pytest.mark.slow
two_cpus = pytest.mark.skipif(this_machine(None).total.cpus < 2, reason="it needs two CPUs")


def asking(**resources):
    return Shared.of(None, Needs("m", Resources(**resources)))


def require(execution, **resources):
    with Workers(execution) as workers:
        workers.require({"m": ModelSpec(resources=resources)})


def with_resources(audit, **resources):
    audit.write_spec(models={"watched": {"function": "watched:predict", "resources": resources}})
    return audit.spec


@pytest.mark.parametrize("memory", [8, "8", 8000, 0.5, -1, "8 cows", True, float("inf")])
def test_memory_needs_a_unit(memory):
    with pytest.raises(ValidationError, match="with its unit, such as 8GiB"):
        Resources(memory=memory)


def test_a_dumped_spec_keeps_its_memory():
    assert Resources(**Resources(memory="1.5GiB").model_dump(mode="json")).memory == 3 << 29


def test_fits_that_each_ask_for_most_of_the_memory_never_overlap(shared_ray):
    import ray

    def fit(*_):
        began = time.time()
        time.sleep(0.2)
        return began, time.time(), os.getpid(), ray.get_runtime_context().get_assigned_resources()

    memory = int(0.6 * ray.cluster_resources()["memory"])
    with open_executor("ray") as executor:
        starts, ends, processes, held = zip(
            *sorted(executor.map(asking(memory=memory), fit, range(4))), strict=True
        )
    assert all(end <= start for end, start in zip(ends, starts[1:], strict=False))
    assert len(set(processes)) == 1
    assert held[0] == {"CPU": 2, "memory": memory}


@two_cpus
@pytest.mark.parametrize("kind", ["local", "ray"])
def test_a_fit_has_as_many_threads_as_its_unit_has_cpus(shared_ray, kind):
    def fit(*_):
        import xgboost  # noqa: F401  # a worker loads its OpenMP only now

        with controlled(0):
            return {
                allowed(),
                joblib.effective_n_jobs(-1),
                *(one["num_threads"] for one in threadpool_info()),
            }

    before = dict(os.environ)
    with open_executor(kind) as executor:
        seen = [next(executor.map(asking(cpus=cpus), fit, [0])) for cpus in (None, 2, None)]
    assert seen == [{1}, {2}, {1}]
    assert (allowed(), dict(os.environ)) == (1, before)


@two_cpus
@pytest.mark.parametrize(("workers", "threads"), [(2, 2), (1, 1)])
def test_workers_caps_an_estimate_in_process(workers, threads):
    with Workers(Execution("local", workers)) as chosen:
        seen = chosen.for_reading(0).map(Shared.of(None, Needs(estimate=1 << 50)), lambda *_: allowed(), [0])
        assert list(seen) == [threads]


@pytest.mark.parametrize(
    ("options", "resources", "words"),
    [
        (["--executor", "local"], {"cpus": 9999}, "asks for 9999 CPUs, but this machine has"),
        ([], {"memory": "900TiB"}, "GiB, but this machine has"),
        (["--workers", "1"], {"cpus": 2}, "but --workers allows 1"),
        (["--executor", "ray"], {"memory": "900TiB"}, "or --executor local. Ray offers about 70%"),
    ],
)
def test_what_cannot_be_had_is_refused_before_anything_is_done(audit, start, options, resources, words):
    driver = start("run", with_resources(audit, **resources), "--out", audit.folder / "run", *options)
    assert driver.wait() == 2
    output = " ".join(driver.output.split())
    assert "models.watched.resources" in output
    assert words in output
    assert not (audit.folder / "run").exists()


def test_the_programs_own_ray_decides_however_short_the_work(shared_ray):
    require(Execution(), cpus=2)
    with pytest.raises(InputError, match="3 CPUs, but Ray's largest node has 2 CPUs"):
        require(Execution(), cpus=3)


@pytest.mark.parametrize("source", ["ray up", "GCS"])
def test_the_nodes_that_an_autoscaler_may_add_count(shared_ray, monkeypatch, tmp_path, request, source):
    import ray
    from ray.core.generated.autoscaler_pb2 import ClusterConfig
    from ray.experimental import internal_kv

    groups = {"head": (64, 0), "worker": (16, 5)}
    if source == "GCS":
        listed = [{"resources": {"CPU": cpus}, "max_count": most} for cpus, most in groups.values()]
        key, space = ray._raylet.GCS_AUTOSCALER_CLUSTER_CONFIG_KEY, ray._raylet.GCS_AUTOSCALER_STATE_NAMESPACE
        config = ClusterConfig(node_group_configs=listed).SerializeToString()
        internal_kv._internal_kv_put(key, config, namespace=space)
        request.addfinalizer(lambda: internal_kv._internal_kv_del(key, namespace=space))
    else:
        types = {
            name: {"resources": {"CPU": cpus}, "max_workers": most} for name, (cpus, most) in groups.items()
        }
        (tmp_path / "ray_bootstrap_config.yaml").write_text(yaml.safe_dump({"available_node_types": types}))
        monkeypatch.setenv("HOME", str(tmp_path))
    require(Execution(), cpus=16, memory="900TiB")  # it does not say how much memory they have
    with pytest.raises(InputError, match=r"largest node has 16 CPUs\."):
        require(Execution(), cpus=17)


def test_an_autoscaler_that_does_not_tell_is_waited_for(shared_ray, monkeypatch):
    import ray

    (node,) = ray.nodes()
    with pytest.raises(InputError):
        require(Execution(), cpus=99)
    node["Labels"][ray._raylet.RAY_NODE_GROUP_KEY] = "workers"
    monkeypatch.setattr(ray, "nodes", lambda: [node])
    require(Execution(), cpus=99)


def test_query_workers_reserve_and_other_resources_redo_nothing(shared_ray, audit, monkeypatch):
    from attrisk.runtime import ray_executor

    opened, slot = [], ray_executor.ActorSlot
    monkeypatch.setattr(ray_executor, "ActorSlot", lambda *given: opened.append(given[0]) or slot(*given))
    out = audit.folder / "run"

    def run(**resources):
        spec = load_spec(with_resources(audit, **resources))
        result = run_audit(spec, Location.of(out), Execution(), Progress(quiet=True), draw_report=False)
        files = {file: file.stat().st_mtime_ns for file in out.glob("*/**/*") if file.is_file()}
        return (
            [one.reasons for one in result.summary.findings],
            files,
            json.loads((out / "manifest.json").read_text())["analysis_hash"],
        )

    first = run(cpus=2, memory="64MiB")
    assert (2, 64 << 20, 0) in opened
    assert audit.asked() == list(range(UNITS))
    assert run(cpus=1) == first
    assert audit.asked() == list(range(UNITS))
