"""An audit, a hardening and a scan on separate hosts, while cables are pulled and the store is killed.

The model and its trainer hold each worker at a given call, so every fault falls between commits of the run.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import yaml

import attrisk
from attrisk.core.locations import Location
from tests.hardening.support import HOLDOUT, TRAIN
from tests.runtime import recorded
from tests.runtime.hosts import Hosts, copy, stamps
from tests.runtime.kills import results, work_in
from tests.runtime.servers import BUCKET

pytestmark = pytest.mark.slow

STORE = Location(f"s3://{BUCKET}")
WAITING = "S3 is out of reach"

_COMMON = {"imports": ["recorded"], "trust_pickle": True, "membership": {"references": 8}}
SPECS = {
    "audit": _COMMON
    | {"sensitive": "smoker", "attacks": ["csmia", "fjrmia", "lomia"], "shard_rows": 256}
    | {"policy": {"max_membership": 0.08}},
    "hardening": _COMMON
    | {"policy": {"max_membership": 0.08}, "release": "service"}
    | {"harden": {"candidates": ["smaller:fit"], "scorer": "profit:score", "budget": 2}},
}
MODULES = {
    "recorded": Path(recorded.__file__).read_text(),
    "smaller": "import recorded\ndef fit(X, y, seed): return recorded.fit(X, y, seed, leaf=150)",
    "profit": "def score(model, X, y): return (model.predict(X) == y).mean()",
}
TRAINING = """
import attrisk, joblib, pandas, recorded
people = pandas.read_csv("inputs/train.csv")
joblib.dump(tree := recorded.fit(people.drop(columns="ill"), people.ill, 0), "inputs/hardening.joblib")
joblib.dump(recorded.Model(tree), "inputs/audit.joblib")
"""


def write_spec(file, name, inputs, **changes):
    data = {"train": f"{inputs}/train.csv", "holdout": f"{inputs}/holdout.parquet", "label": "ill"}
    models = {"tree": {"path": f"{inputs}/{name}.joblib", "trainer": "recorded:fit"}}
    file.write_text(yaml.safe_dump({"name": name, "data": data, "models": models, **SPECS[name], **changes}))
    return file


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """The user's folder: the modules, the tables and the models."""
    folder = tmp_path_factory.mktemp("desk")
    (folder / "inputs").mkdir()
    for name, text in MODULES.items():
        (folder / f"{name}.py").write_text(text)
    train, holdout = (
        one.drop(columns="ward").assign(smoker=(one.smoker == "yes").astype(int)) for one in (TRAIN, HOLDOUT)
    )
    train.to_csv(folder / "inputs/train.csv", index=False)
    holdout.to_parquet(folder / "inputs/holdout.parquet")
    subprocess.run(
        [sys.executable, "-c", TRAINING], cwd=folder, env=os.environ | {"RECORDED_IN": "."}, check=True
    )
    return folder


@pytest.fixture(scope="module")
def site(desk, tmp_path_factory):
    """The hosts with the inputs in their store. While they boot, the desk makes the unbroken local runs."""
    with contextlib.ExitStack() as stack:
        hosts, local = Hosts(stack, tmp_path_factory.mktemp("hosts")), {}
        for name, command, status in (("audit", "run", 3), ("hardening", "harden", 0)):
            spec = write_spec(desk / f"local-{name}.yaml", name, "inputs")
            (noted := desk / f"{name}-calls").mkdir()
            options = ["--out", desk / name, "--executor", "local"]
            local[hosts.attrisk(command, spec, *options, RECORDED_IN=noted)] = status
        hosts.boot()
        hosts.at_store(copy, Location.of(desk / "inputs"), STORE / "inputs")
        for run, status in local.items():
            assert run.wait() == status, run.output
        yield hosts


def noted_in(folder):
    return [json.loads(line) for line in (folder / recorded.CALLS.name).read_text().split("\n")[:-1]]


class Calls:
    """What the hosts have noted, and how many calls of each kind each worker lets through."""

    def __init__(self, site, desk):
        self._workers, self._hosts, self._desk = site.workers, [site.head, *site.workers], desk
        self.allow()
        for host in self._hosts:
            (host.disk / recorded.CALLS.name).write_text("")

    def on(self, host, kind=None):
        return [call for call in noted_in(host.disk) if kind in (None, call["kind"])]

    def allow(self, *workers, **more):
        """Let each worker finish the call that it is in and so many `more`. Other kinds are not held."""
        for worker in workers or self._workers:
            limits = {kind: len(self.on(worker, kind)) + count for kind, count in more.items()}
            (worker.disk / "draft").write_text(json.dumps(limits))
            (worker.disk / "draft").replace(worker.disk / recorded.ALLOWED.name)

    def held(self, worker):
        """The call at which a worker waits, if any."""
        for kind, limit in json.loads((worker.disk / recorded.ALLOWED.name).read_text()).items():
            if waiting := self.on(worker, kind)[limit:]:
                return waiting[0]["given"]
        return None

    def all_held(self):
        return all(map(self.held, self._workers))

    def beyond(self, local):
        """The calls that were made besides all those of an unbroken local run."""
        made = Counter(call["given"] for host in self._hosts for call in self.on(host))
        needed = Counter(call["given"] for call in noted_in(self._desk / f"{local}-calls"))
        assert made >= needed
        return made - needed


@pytest.fixture
def calls(site, desk):
    made = Calls(site, desk)
    yield made
    made.allow()


def waits_of(worker):
    """How often the worker has begun to wait for the store, after its client's own retries."""
    logs = worker.disk.glob("ray/session_2*/logs/worker-*.err")
    return sum(log.read_text().count(WAITING) for log in logs)


def committed(site, folder, kind=""):
    found = site.at_store(stamps, folder)
    return {name: stamp for name, stamp in found.items() if kind in name}


def fetched(site, folder, destination):
    site.at_store(copy, folder, Location.of(destination))
    assert [file for file in destination.rglob("*") if file.is_file() and "/_" in str(file)] == []
    assert list(destination.rglob(".*")) == []
    return destination


def found_in(folder):
    summary, tables = results(folder)
    return summary | {"provenance": None}, tables


def lose_and_restart(site, job, worker, calls):
    """Cut a worker off until Ray gives it up. It comes back as a new node. Gives its unheard calls."""
    old, heard = site.nodes()[worker.address], len(calls.on(worker)) - 1
    worker.cut_off()
    calls.allow(worker)
    job.until(lambda: worker.address not in site.nodes())
    worker.let_back_in()
    site.raylets[worker].wait()
    unheard = Counter(call["given"] for call in calls.on(worker)[heard:])
    calls.allow(worker, fit=0)
    site.have_workers()
    assert site.nodes()[worker.address] != old
    job.until(lambda: calls.held(worker))
    return unheard


def test_an_audit_outlasts_a_store_and_a_worker_that_are_cut_off(site, desk, calls, tmp_path):
    """It comes first, since it begins on a head alone."""
    out, (one, two) = STORE / "audit", site.workers
    calls.allow(query=1, fit=1)
    job = site.submit(write_spec(desk / "audit.yaml", "audit", STORE / "inputs"), "--out", out)
    job.until(lambda: "Waiting for a worker node" in job.output)
    site.have_workers()
    job.until(lambda: calls.all_held() and committed(site, out, "queries/"))

    early = committed(site, out)
    site.store.cut_off()
    calls.allow(fit=1)
    job.until(lambda: WAITING in job.output and waits_of(one) + waits_of(two))
    assert committed(site, out) == early
    site.store.let_back_in()
    job.until(lambda: calls.all_held() and len(committed(site, out, "copy-")) == 2)

    middle = committed(site, out)
    unheard = lose_and_restart(site, job, one, calls)
    calls.allow()
    assert job.wait() == 3, job.output

    run, final = fetched(site, out, tmp_path / "run"), committed(site, out)
    assert found_in(run) == found_in(desk / "audit")
    assert {ruling.analysis for ruling in attrisk.load(run).summary.rulings} >= {"attribute", "membership"}
    assert early.items() < middle.items() < final.items()
    assert calls.beyond("audit") == unheard
    assert work_in(run)["reference"] == work_in(desk / "audit")["reference"]
    for worker in site.workers:
        assert {call["host"] for call in calls.on(worker)} == {worker.name}
        assert all(call["code"].startswith("/tmp/ray/") for call in calls.on(worker))


def test_a_hardening_is_rejoined_stopped_and_resumed_through_a_killed_store(site, desk, calls, tmp_path):
    site.have_workers()
    out = STORE / "hardening"
    arguments = [write_spec(desk / "hardening.yaml", "hardening", STORE / "inputs"), "--out", out]
    calls.allow(fit=5)
    first = site.submit(*arguments, "--harden")
    first.until(lambda: calls.all_held() and len(committed(site, out, "reference-")) == 5)  # after 5 copies
    again = site.submit(*arguments, "--harden")
    again.until(lambda: "Rejoined" in again.output)

    unfinished = Counter(map(calls.held, site.workers))
    assert site.submit("--stop", first.output.split()[1]).wait() == 0
    assert (first.wait(), again.wait()) == (1, 1)
    early = committed(site, out)

    calls.allow(fit=3)
    job = site.submit(*arguments, "--harden")
    job.until(lambda: any(map(calls.held, site.workers)) and len(committed(site, out)) > len(early))
    site.kill_store()
    calls.allow()
    job.until(lambda: WAITING in job.output)
    site.start_store()
    assert job.wait() == 0, job.output

    folder, local = fetched(site, out, tmp_path / "hardening"), desk / "hardening"
    summary = json.loads((folder / "harden.json").read_text())
    assert summary == json.loads((local / "harden.json").read_text())
    assert (summary["outcome"], summary["before_folder"]) == ("hardened", "before")
    for name in ("before", "after"):
        assert found_in(folder / name) == found_in(local / name)
    assert early.items() < committed(site, out).items()
    # A resume fits one model of each series again, to see that a trainer still gives the same: two of the
    # copies, and one reference model.
    assert (work_in(folder / "before")["copy"], work_in(folder / "before")["reference"]) == (2, 8 - 5 + 1)
    assert calls.beyond("hardening") > unfinished
    assert calls.beyond("hardening").total() == unfinished.total() + 3
    spec = yaml.safe_load((folder / "audit.yaml").read_text())
    assert spec["data"]["train"] == f"{STORE}/inputs/train.csv"
    assert (spec["imports"], spec["models"]["tree"]["path"]) == (["recorded"], summary["model_file"])


def test_a_scan_on_the_head_outlasts_short_cuts_of_the_store_and_a_worker(site, desk, calls, tmp_path):
    site.have_workers()
    history, (one, _), nodes = STORE / "history", site.workers, site.nodes()
    shutil.copytree(Path(attrisk.__file__).parent, site.head.disk / "installed/attrisk")
    shutil.copy(desk / "recorded.py", site.head.disk)
    write_spec(site.head.disk / "audit.yaml", "audit", STORE / "inputs")
    calls.allow(fit=1)
    command = ["python", "-m", "attrisk", "scan", "audit.yaml", "--history", history, "--address", "auto"]
    scan = site.head.start(*command, PYTHONPATH="/tmp/installed")
    scan.until(lambda: calls.all_held() and len(committed(site, history, "copy-")) == 2)

    early = committed(site, history)
    assert site.head.reaches(one)
    one.cut_off()
    calls.allow(one, fit=0)
    assert not site.head.reaches(one)
    one.let_back_in()
    scan.until(lambda: len(committed(site, history, "copy-")) == 3)  # the one that it finished meanwhile
    site.store.cut_off()
    calls.allow()
    scan.until(lambda: scan.output.count(WAITING) >= 2)  # the scan's own lease, and its audit
    site.store.let_back_in()
    assert scan.wait() == 3, scan.output

    folder = fetched(site, history, tmp_path / "history") / "audits/audit"
    assert [one["outcome"] for one in json.loads((folder / "scans.json").read_text())["scans"]] == [
        "baseline"
    ]
    assert found_in(folder / "run-000001") == found_in(desk / "audit")
    assert early.items() < committed(site, history).items()
    assert (calls.beyond("audit"), site.nodes()) == ({}, nodes)
