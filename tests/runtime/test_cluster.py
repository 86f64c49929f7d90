"""The commands that reach a cluster, with a real head, worker nodes and S3 on loopback.

test_hosts.py has the faults.
"""

import contextlib
import functools
import shlex
import subprocess
import sys
import uuid

import httpx
import pytest

from tests.runtime.audits import UNITS, Audit, assert_same_run, committed
from tests.runtime.servers import RayCluster, free_ports, gateway, wait_for, with_own_mounts

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(bucket):
    with contextlib.ExitStack() as stack:
        made = RayCluster(stack)
        made.have_nodes(2)
        yield made


@pytest.fixture
def audit(tmp_path, bucket):
    made = Audit(tmp_path, bucket / uuid.uuid4().hex)
    yield made
    made.release()


@pytest.fixture
def out(audit):
    return audit.table.parent / "run"


@pytest.fixture
def submit(cluster, start):
    def submit(*arguments, **changes):
        environment = cluster.client | changes
        return start("submit", "--address", cluster.url, *arguments, environment=environment)

    return submit


def detached(submit, audit, out):
    driver = submit(audit.spec, "--out", out, "--detach")
    assert driver.wait() == 0, driver.output
    return next(line for line in driver.output.splitlines() if line.startswith("attrisk-"))


def test_a_running_job_is_rejoined_and_once_stopped_is_resumed_by_run_with_an_address(
    audit, out, cluster, submit, start, reference
):
    def lose_the_answer(request, forward):
        return 502 if request.command == "POST" and forward() else None

    audit.hold_from(3)
    with gateway(cluster.url, lose_the_answer) as url:
        job = detached(functools.partial(submit, "--address", url), audit, out)
    wait_for(lambda: committed(out))
    status, follower = submit("--status", job), submit("--follow", job)
    assert (status.wait(), status.output) == (0, f"{job} is running.\n")
    retry = submit(audit.spec, "--out", f"{out}/", RAY_ADDRESS="http://127.0.0.1:1")
    wait_for(lambda: "Querying" in retry.output or not retry.process.is_alive())
    assert f"Rejoined {job}" in retry.output
    token = cluster.environment["RAY_AUTH_TOKEN"]
    listed = httpx.get(
        f"{cluster.url}/api/jobs/", headers={"Authorization": f"Bearer {token}"}, trust_env=False
    )
    assert str(out) in listed.text
    for secret in (token, cluster.environment["AWS_SECRET_ACCESS_KEY"]):
        assert secret not in listed.text + retry.output
    stopper = submit("--stop", job)
    assert stopper.wait() == 0, stopper.output
    assert "was stopped" in stopper.output
    assert not (out / "_lock").is_file()
    for watcher in (retry, follower):
        assert (watcher.wait(), f"{job} was stopped" in watcher.output) == (1, True)

    left, earlier = set(range(UNITS)) - committed(out), [call["pid"] for call in audit.calls()]
    audit.forget()
    driver = start("run", audit.spec, "--out", out, "--address", cluster.address, environment=cluster.client)
    assert driver.wait() == 0, driver.output
    assert audit.asked(but=earlier) == sorted(left)
    assert all(call["code"].startswith(str(cluster.folder)) for call in audit.calls())
    assert_same_run(out, reference)


def test_a_folder_that_the_nodes_cannot_see_is_refused_before_any_query(audit, cluster, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    run = [
        sys.executable,
        "-m",
        "attrisk",
        "run",
        audit.spec,
        "--out",
        disk / "run",
        "--address",
        cluster.address,
    ]
    script = f"mount -t tmpfs tmpfs {shlex.quote(str(disk))} && {shlex.join(map(str, run))}"
    ran = subprocess.run(
        [*with_own_mounts(), "sh", "-c", script],
        env=cluster.environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert ran.returncode == 2, ran.stderr
    assert f"cannot see {disk / 'run'}" in ran.stderr
    assert audit.calls() == []


def test_a_wrong_token_job_or_address_is_bad_input(audit, out, cluster, submit, start):
    nobody = f"127.0.0.1:{free_ports(1)[0]}"
    run = ["run", audit.spec, "--out", audit.folder / "run", "--address"]
    wrong = cluster.environment | {"RAY_AUTH_TOKEN": "wrong"}
    for make, words in [
        (lambda: submit(audit.spec, "--out", out, RAY_AUTH_TOKEN="wrong"), "RAY_AUTH_TOKEN"),
        (lambda: submit("--follow", "attrisk-0"), "has no job"),
        (lambda: submit("--address", nobody, "--stop", "x"), "No Ray job server answers"),
        (lambda: start(*run, cluster.address, environment=wrong), "RAY_AUTH_TOKEN"),
        (lambda: start(*run, nobody), "No Ray cluster answers"),
        (lambda: start(*run, cluster.url), "use `attrisk submit`"),
    ]:
        driver = make()
        assert driver.wait() == 2, driver.output
        assert words in driver.output
        assert len(driver.output.partition("attrisk: ")[2].splitlines()) <= 2
