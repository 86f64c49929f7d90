"""Locations and the run lock, on a disk and on a real S3 server."""

import operator
import pickle
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

import attrisk
from attrisk import pipeline
from attrisk.errors import InputError, RunError
from attrisk.locations import Location
from attrisk.report.progress import Progress
from attrisk.store import lock
from attrisk.store.history import History
from attrisk.store.lock import LOCK_NAME, locked
from attrisk.workflows.scan.scanner import Scanner
from tests.pipeline.people import write_spec
from tests.runtime.servers import seaweedfs


@pytest.fixture(scope="module")
def bucket():
    with seaweedfs() as location:
        yield location


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    top = Location.of(tmp_path) if request.param == "disk" else request.getfixturevalue("bucket")
    return top / f"run {uuid.uuid4().hex} é"


@pytest.fixture(autouse=True)
def short_leases(monkeypatch):
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.1)
    monkeypatch.setattr(lock, "SETTLE_SECONDS", 0.05)


def test_files_are_written_moved_listed_and_removed(folder):
    assert (folder.names(), folder.files(), folder.is_folder()) == ([], [], False)
    deep = folder / "a" / "b"
    deep.make_folder()
    (deep / "one").write_bytes(b"old")
    (deep / "one").write_bytes(b"new")
    (deep / "one").move_to(folder / "two.gz")
    (deep / "three").write_bytes(b"")
    assert pickle.loads(pickle.dumps(folder / "two.gz")).read_bytes() == b"new"
    assert (folder.names(), folder.files()) == (["a", "two.gz"], ["a/b/three", "two.gz"])
    (folder / "a").remove()
    (folder / "absent").remove()
    assert folder.files() == ["two.gz"]
    with pytest.raises(FileNotFoundError):
        (deep / "three").read_bytes()


def test_every_folder_made_is_private(tmp_path):
    (Location.of(tmp_path) / "a" / "b").make_folder()
    assert [(tmp_path / name).stat().st_mode & 0o777 for name in ("a", "a/b")] == [0o700, 0o700]


@pytest.mark.parametrize("given", ["gs://bucket/x", "s3://", "s3://key:hidden@bucket/x"])
def test_addresses_that_cannot_work_are_refused(given):
    with pytest.raises(InputError) as caught:
        Location.of(given).is_file()
    assert "hidden" not in str(caught.value)


def test_a_held_folder_is_refused_and_is_free_again_after_a_failure(folder):
    def fail_while_holding():
        with locked(folder):
            with pytest.raises(InputError, match="Another run"), locked(folder):
                pass
            assert folder.names() == [LOCK_NAME]
            raise KeyError

    with pytest.raises(KeyError):
        fail_while_holding()
    assert folder.names() == []
    with locked(folder):
        assert folder.names() == [LOCK_NAME]


def test_the_lock_of_a_killed_process_does_not_block_the_next(folder, monkeypatch):
    script = (
        "import sys; from attrisk.locations import Location; from attrisk.store.lock import locked\n"
        "with locked(Location(sys.argv[1])): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, folder.uri], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(InputError, match="Another run"), locked(folder):
            pass
        holder.kill()
    assert folder.names() == [LOCK_NAME]
    monkeypatch.setattr(lock, "LAPSE_SECONDS", 0.3)
    with locked(folder):
        pass
    assert folder.names() == []


def test_a_run_whose_lease_was_taken_stops_and_leaves_the_lease_alone(bucket):
    def work_while_another_takes_over():
        # The other run writes from a thread of its own, where this run's interrupt cannot cut it short.
        with locked(bucket / "taken"), ThreadPoolExecutor(1) as other_run:
            for _ in range(600):
                other_run.submit((bucket / "taken" / LOCK_NAME).write_bytes, b"another run").result()
                time.sleep(0.05)
            pytest.fail("the run went on")

    with pytest.raises(RunError, match="took over"):
        work_while_another_takes_over()
    assert (bucket / "taken" / LOCK_NAME).read_bytes() == b"another run"


def test_a_wrong_key_is_bad_input(bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(InputError, match="credentials"):
        (bucket / "run").is_file()
    with pytest.raises(InputError, match="credentials"), locked(bucket / "run"):
        pass


def contents(folder):
    return {name: (folder / name).read_bytes() for name in folder.files()}


def in_a_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


@pytest.mark.parametrize("call", [operator.call, in_a_thread], ids=["main thread", "another thread"])
@pytest.mark.parametrize("stage", ["graph.fit_attacks", "summarise_audit"])
def test_a_run_that_has_lost_its_lease_writes_nothing_more(bucket, tmp_path, monkeypatch, call, stage):
    """The lease is never renewed here, as in a run that was stalled and has not noticed yet."""
    monkeypatch.setattr(lock, "RENEW_SECONDS", 600)
    out, own, winners = bucket / uuid.uuid4().hex, operator.attrgetter(stage)(pipeline), {}

    def take_over(*arguments):
        for name in (LOCK_NAME, "manifest.json", "_attempts/theirs.parquet"):
            (out / name).write_bytes(b"the winner's")
        winners.update(contents(out))
        return own(*arguments)

    monkeypatch.setattr(f"attrisk.pipeline.{stage}", take_over)
    with pytest.raises(RunError, match="took over"):
        call(lambda: attrisk.run(write_spec(tmp_path), out.uri, executor="local"))
    # A unit that was under way may still write its attempt, which nobody commits.
    assert {
        name: one for name, one in contents(out).items() if name in winners or "_attempts" not in name
    } == winners


def test_a_scan_that_has_lost_its_lease_writes_nothing_more(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "RENEW_SECONDS", 600)
    history, winners = History(bucket / uuid.uuid4().hex), {}

    def take_over(spec, out):
        (history / LOCK_NAME).write_bytes(b"the winner's")
        winners.update(contents(history.location))

    with pytest.raises(RunError, match="took over"):
        Scanner(history, take_over, Progress(quiet=True), keep=1).scan([str(write_spec(tmp_path))])
    assert contents(history.location) == winners
