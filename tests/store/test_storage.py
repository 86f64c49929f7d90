"""Locations, folders and the run lock, on a disk and on a real S3 server that may fail."""

import contextlib
import functools
import itertools
import math
import operator
import os
import pickle
import pkgutil
import re
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pyarrow import fs

import attrisk
from attrisk.core import locations
from attrisk.core.errors import InputError, RunError, explained
from attrisk.core.locations import Location
from attrisk.core.progress import Progress
from attrisk.data.readers.parquet import current_files
from attrisk.data.sources import ReadOptions, listed
from attrisk.runtime.executor import Execution
from attrisk.runtime.ray_executor import require_visible
from attrisk.store import folder as locking
from attrisk.store.checkpoints import Checkpoints
from attrisk.store.folder import LOCK_NAME, locked
from attrisk.store.history import History
from attrisk.store.run_folder import RunFolder, write_attempt
from attrisk.workflows.scan.audit_process import audit_in_subprocess
from attrisk.workflows.scan.scanner import Scanner
from tests.pipeline.people import people, write_spec
from tests.runtime.servers import DROP, HANG, gateway
from tests.support import require, run_command


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.slow)])
def folder(request, tmp_path):
    top = Location.of(tmp_path) if request.param == "disk" else request.getfixturevalue("bucket")
    return top / f"run {uuid.uuid4().hex} é"


@pytest.fixture(autouse=True)
def short_leases(monkeypatch):
    monkeypatch.setattr(locking, "RENEW_SECONDS", 0.1)
    monkeypatch.setattr(locking, "SETTLE_SECONDS", 0.05)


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


@pytest.mark.slow
def test_the_lock_of_a_killed_process_does_not_block_the_next(folder, monkeypatch):
    script = (
        "import sys; from attrisk.core.locations import Location; from attrisk.store.folder import locked\n"
        "with locked(Location(sys.argv[1])): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, folder.uri], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(InputError, match="Another run"), locked(folder):
            pass
        holder.kill()
    assert folder.names() == [LOCK_NAME]
    monkeypatch.setattr(locking, "LAPSE_SECONDS", 0.3)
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
@pytest.mark.parametrize("stage", ["analyses.attribute.analysis.fit_attacks", "pipeline.run.summarise"])
def test_a_run_that_has_lost_its_lease_writes_nothing_more(bucket, tmp_path, monkeypatch, call, stage):
    """The lease is never renewed here, as in a run that was stalled and has not noticed yet."""
    monkeypatch.setattr(locking, "RENEW_SECONDS", 600)
    out, own, winners = bucket / uuid.uuid4().hex, pkgutil.resolve_name(f"attrisk.{stage}"), {}

    # The store has no conditional write, so a commit that has passed its check lands. Take over between two.
    between_commits, commit = threading.Lock(), Checkpoints.commit

    def commit_alone(*arguments):
        with between_commits:
            commit(*arguments)

    def take_over(*arguments):
        with between_commits:
            for name in (LOCK_NAME, "manifest.json", "_attempts/theirs.parquet"):
                (out / name).write_bytes(b"the winner's")
            winners.update(contents(out))
        return own(*arguments)

    monkeypatch.setattr(Checkpoints, "commit", commit_alone)
    monkeypatch.setattr(f"attrisk.{stage}", take_over)
    with pytest.raises(RunError, match="took over"):
        call(lambda: attrisk.run(write_spec(tmp_path), out.uri, executor="local"))
    # A unit that was under way may still write its attempt, which nobody commits.
    assert {
        name: one for name, one in contents(out).items() if name in winners or "_attempts" not in name
    } == winners


def test_a_scan_that_has_lost_its_lease_writes_nothing_more(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(locking, "RENEW_SECONDS", 600)
    history, winners = History(bucket / uuid.uuid4().hex), {}

    def take_over(spec, out):
        (history / LOCK_NAME).write_bytes(b"the winner's")
        winners.update(contents(history.location))

    with pytest.raises(RunError, match="took over"):
        Scanner(history, take_over, Progress(quiet=True), keep=1).scan([str(write_spec(tmp_path))])
    assert contents(history.location) == winners


@pytest.fixture
def behind(bucket, monkeypatch):
    """Puts a gateway with a fault in front of the bucket. The client tries each request only once.

    An outage is waited out for so many `seconds`. The store has answered already, unless it `is_new`.
    """
    real, client = os.environ["AWS_ENDPOINT_URL"], fs.S3FileSystem

    @contextlib.contextmanager
    def behind(fault, seconds=0, *, is_new=False):
        once = {"retry_strategy": fs.AwsStandardS3RetryStrategy(1), "request_timeout": 1}

        def relay(request, forward):
            request.forward = forward
            return fault(request)

        with gateway(real, relay) as url, monkeypatch.context() as patch:
            patch.setattr(locations, "OUTAGE_SECONDS", seconds)
            patch.setattr(locations, "PAUSE_SECONDS", 0.01)
            patch.setattr(locations, "STORES", {} if is_new else {url: "up"})
            patch.setenv("AWS_ENDPOINT_URL", url)
            patch.setattr(fs, "S3FileSystem", functools.partial(client, **once))
            locations._s3.cache_clear()  # a port may come round again
            yield

    return behind


@pytest.fixture(scope="module")
def stored(bucket, tmp_path_factory):
    """A spec, its files and its finished run, in the bucket. One of the table's files has no suffix."""
    disk, top = tmp_path_factory.mktemp("stored"), bucket / "stored"
    spec = write_spec(disk, data={"train": "table", "label": "y"})
    (disk / "table").mkdir()
    people()[:450].to_parquet(disk / "table/first.parquet")
    people()[450:].to_parquet(disk / "table/second")
    attrisk.run(spec, disk / "done", executor="local")
    for name in Location.of(disk).files():
        if name.count("/") < 2:
            (top / name).write_bytes((disk / name).read_bytes())
    return top


@pytest.mark.parametrize(
    "request_for",
    [
        *("HEAD audit.yaml", "GET audit.yaml", "HEAD tree.joblib", "GET tree.joblib"),
        *("HEAD table", "GET first.parquet", "HEAD run", "PUT _lock"),
    ],
)
@pytest.mark.parametrize(("fault", "status"), [(503, 1), (403, 2)])
def test_a_busy_store_gives_status_1_and_a_refusal_2(stored, behind, capsys, request_for, fault, status):
    method, name = request_for.split()
    with behind(lambda request: request.command == method and f"/{name}" in request.path and fault):
        ended, _, message = run_command(
            capsys, "run", stored / "audit.yaml", "--out", stored / "run", "--executor", "local"
        )
    assert (ended, "out of reach for now" in message) == (status, status == 1), message


@pytest.mark.parametrize("fault", [408, 429, 500, 502, 504, DROP, HANG])
def test_a_file_that_is_out_of_reach_is_not_left_out_of_its_table(stored, behind, capsys, fault):
    with behind(lambda request: request.requestline.startswith(f"GET /{stored.path}/table/second") and fault):
        status, _, message = run_command(capsys, "plan", stored / "audit.yaml")
    assert (status, "second is out of reach" in message) == (1, True), message


@pytest.mark.parametrize(("fault", "status"), [(503, 1), (403, 2)])
def test_results_histories_and_workers_tell_the_same_faults_apart(stored, behind, fault, status):
    result = attrisk.load((stored / "done").uri)
    for read in (
        lambda: attrisk.load(result.folder),
        lambda: result.metrics,
        History(stored).is_marked,
        lambda: require_visible(stored),
    ):
        with behind(lambda request: "stored" in request.path and fault), pytest.raises(Exception) as caught:  # noqa: PT011
            read()
        assert explained(caught.value).exit_status == status


@pytest.fixture
def deltalake(monkeypatch):
    """The library, which tries each request only once."""
    import deltalake

    table, once = deltalake.DeltaTable, {"max_retries": "0", "allow_http": "true"}
    monkeypatch.setattr(
        deltalake,
        "DeltaTable",
        lambda uri, storage_options: table(uri, storage_options=storage_options and storage_options | once),
    )
    return deltalake


@pytest.mark.parametrize(("fault", "kind"), [(503, RunError), (DROP, RunError), (403, InputError)])
def test_a_delta_log_tells_them_apart_too(stored, behind, deltalake, fault, kind):
    with behind(lambda request: "_delta_log" in request.path and fault), pytest.raises(kind):
        current_files(stored / "delta")


class Outage:
    """Fails `length` requests, from the `first` on. With `is_done`, the store has carried out that one."""

    def __init__(self, first=0, length=math.inf, fault=DROP, *, is_done=False):
        self.first, self.length, self.fault, self.is_done, self.seen = first, length, fault, is_done, 0

    def __call__(self, request):
        self.seen += 1
        if self.is_done and self.seen == self.first + 1:
            request.forward()
        return self.first < self.seen <= self.first + self.length and self.fault


@pytest.mark.parametrize(("fault", "is_done"), [(503, False), (DROP, True)], ids=["busy", "answer lost"])
def test_an_outage_at_any_request_is_ridden_out(bucket, behind, monkeypatch, fault, is_done):
    monkeypatch.setattr(locking, "RENEW_SECONDS", 600)
    monkeypatch.setattr(locking, "SETTLE_SECONDS", 0)
    for first in itertools.count():
        out = bucket / uuid.uuid4().hex
        with behind(outage := Outage(first, 2, fault, is_done=is_done), 60), RunFolder(out).claimed() as run:
            run.write(run / "one", b"1")
            run.commit(write_attempt(out, run / "two", b"2").source, run / "two")
            run.remove(run / "_attempts")
            assert (run / "two").read_bytes() == b"2"
        assert (first, contents(out)) == (first, {"one": b"1", "two": b"2"})
        if outage.seen <= first:
            break
    assert first > 20


@pytest.mark.parametrize("name", ["table.csv", "table.csv.gz", "table.parquet", "delta"])
def test_an_outage_while_a_table_is_read_is_ridden_out(bucket, behind, tmp_path, deltalake, name):
    writers = {
        "delta": deltalake.write_deltalake,
        "table.parquet": lambda file, frame: frame.to_parquet(file),
    }
    writers.get(name, lambda file, frame: frame.to_csv(file, index=False))(tmp_path / name, people())
    spec, top = write_spec(tmp_path, data={"train": name, "label": "y"}), bucket / uuid.uuid4().hex
    for file in Location.of(tmp_path).files():
        (top / file).write_bytes((tmp_path / file).read_bytes())
    failed = Counter()

    def every_other_read(request):
        if request.command == "GET" and f"/{name}" in request.path:
            failed[key := (request.path, request.headers["Range"])] += 1
            return DROP if failed[key] == 1 or (name != "delta" and failed[key] % 2) else None
        return None

    with behind(every_other_read, 60):
        read = attrisk.run((top / "audit.yaml").uri, tmp_path / "out", executor="local")
    assert failed
    assert read.metrics.equals(attrisk.run(spec, tmp_path / "expected", executor="local").metrics)


def test_a_long_text_file_goes_on_after_an_outage_with_no_python_in_arrows_threads(
    bucket, behind, monkeypatch
):
    """A process aborts if one of those calls Python while it exits."""
    file, count = bucket / "long.csv", 400_000
    file.write_bytes(b"row,text\n" + b"".join(b"%d,%b\n" % (row, b"x" * 20) for row in range(count)))
    failed, threads, patiently = [], set(), Location.patiently
    monkeypatch.setattr(
        Location, "patiently", lambda *given: threads.add(threading.get_ident()) or patiently(*given)
    )

    def once_near_the_end(request):
        first = int(re.findall(r"\d+", request.headers["Range"] or "0")[0])
        if rows and first > 10_000_000 and not failed:
            failed.append(first)
            return DROP
        return None

    rows = []
    with behind(once_near_the_end, 60):
        (part,) = listed(file.uri)[0].open(ReadOptions())
        for (cells,) in part.chunks(["row"]):
            rows += cells.array.to_pylist()
    assert (len(failed), list(map(int, rows))) == (1, list(range(count)))
    assert threads == {threading.get_ident()}


def test_a_store_that_never_answered_is_not_waited_for_unless_the_driver_knows_it(stored, behind):
    with behind(outage := Outage(length=3), 60, is_new=True):
        with pytest.raises(OSError, match="NETWORK_CONNECTION"):
            stored.is_folder()
        assert outage.seen == 1
        locations.know_stores([os.environ["AWS_ENDPOINT_URL"]])
        sent = pickle.dumps(stored)
        locations.STORES.clear()
        assert pickle.loads(sent).is_folder()


def test_a_store_that_stays_out_is_given_up_once_and_waited_for_again_when_it_is_back(stored, behind):
    with behind(outage := Outage(), 0.1):
        with pytest.raises(RunError, match=r"out of reach for now .* for 0.1 s") as caught:
            stored.is_folder()
        sent = pickle.loads(pickle.dumps(caught.value))  # as from a worker
        assert (isinstance(sent, OSError), str(explained(sent))) == (True, str(caught.value))
        before = outage.seen
        with pytest.raises(OSError, match="NETWORK_CONNECTION"):
            pickle.loads(pickle.dumps(stored)).is_folder()
        assert outage.seen == before + 1
        outage.length = 0
        assert stored.is_folder()
        outage.first, outage.length = outage.seen, 1
        assert stored.is_folder()


@pytest.mark.parametrize("call", [operator.call, in_a_thread], ids=["main thread", "another thread"])
def test_a_run_that_is_being_stopped_waits_for_no_store(stored, behind, call):
    with behind(Outage(length=3), 60):
        try:
            raise KeyboardInterrupt
        except KeyboardInterrupt:
            with pytest.raises(OSError, match="NETWORK_CONNECTION"):
                call(stored.is_folder)


@pytest.mark.parametrize(("method", "name"), [("PUT", "late"), ("PUT", LOCK_NAME), ("DELETE", "late")])
def test_a_run_that_was_taken_over_during_an_outage_changes_nothing_afterwards(
    bucket, behind, monkeypatch, method, name
):
    if name != LOCK_NAME:  # a real takeover follows a lapse, so no renewal is under way
        monkeypatch.setattr(locking, "RENEW_SECONDS", 600)
    out, direct, winners = bucket / uuid.uuid4().hex, bucket.filesystem, []

    def take_over(request):
        if is_armed and not winners and request.command == method and f"/{name}" in request.path:
            for file in (LOCK_NAME, "late"):
                with direct.open_output_stream((out / file).path) as stream:
                    stream.write(b"the winner's")
            winners.append(True)
            return DROP
        return None

    def work():
        nonlocal is_armed
        with RunFolder(out).claimed() as run:
            is_armed = True
            while True:
                run.write(run / "late", b"ours") if name == "late" else run.require_lock()
                run.remove(run / "late") if method == "DELETE" else None

    is_armed = False
    with behind(take_over, 60), pytest.raises(RunError, match="took over"):
        in_a_thread(work)
    assert contents(out) == dict.fromkeys((LOCK_NAME, "late"), b"the winner's")


def test_a_lease_does_not_lapse_while_the_store_is_out(bucket, behind, monkeypatch):
    monkeypatch.setattr(locking, "LAPSE_SECONDS", 0.2)
    lease, direct, reads = bucket / "out" / LOCK_NAME, bucket.filesystem, itertools.count(1)
    lease.write_bytes(b"holder 1")

    def out_and_then_renewed(request):
        read = request.command == "GET" and next(reads)
        if read == 60:
            with direct.open_output_stream(lease.path) as stream:
                stream.write(b"holder 2")
        return 1 < read < 59 and 503  # the pauses between these outlast the lease

    with (
        behind(out_and_then_renewed, 60),
        pytest.raises(InputError, match="Another run"),
        locked(lease.parent),
    ):
        pass


def test_a_scans_audit_waits_for_a_store_that_only_the_scan_has_heard_from(stored, behind, tmp_path):
    with behind(Outage(length=4)):  # which is more than the client's own three attempts
        spec, out = (stored / "audit.yaml").uri, Location.of(tmp_path / "run")
        audit_in_subprocess(spec, out, Execution("local"), Progress(quiet=True))
    assert attrisk.load(out.uri).findings


def test_a_bucket_is_found_in_another_region_than_the_machines(stored, behind, monkeypatch):
    def redirect(request):
        if "/eu-west-1/s3/" not in request.headers["Authorization"]:
            return 301, {"x-amz-bucket-region": "eu-west-1"}, b""
        return None

    monkeypatch.setattr(fs, "resolve_s3_region", lambda _: pytest.fail("this would ask AWS"))
    with behind(redirect):
        assert b"tree.joblib" in (stored / "audit.yaml").read_bytes()


def test_a_policy_that_allows_only_the_files_is_enough(stored, behind):
    with behind(lambda request: "stored" not in request.path and 403):
        assert (stored / "audit.yaml").is_file()


@pytest.mark.parametrize("written", [0, 2])
def test_an_interrupted_write_leaves_the_old_content(folder, monkeypatch, written):
    create = Location.create

    def interrupted(location, content, guard):
        create(location, content[:written])
        raise KeyboardInterrupt

    folder.make_folder()
    (folder / "manifest.json").write_bytes(b"old")
    monkeypatch.setattr(Location, "create", interrupted)
    for name in ("manifest.json", "summary.json"):
        with pytest.raises(KeyboardInterrupt):
            (folder / name).write_bytes(b"new content")
    assert contents(folder) == {"manifest.json": b"old"}


def test_a_folder_of_another_owner_works_if_it_is_writable_and_its_tables_stay_private():
    require(os.geteuid() == 0, "only root can act as another user")
    with tempfile.TemporaryDirectory(dir="/tmp") as top:
        Path(top).chmod(0o755)
        for name, mode in (("open", 0o777), ("closed", 0o755)):
            Path(top, name).mkdir()
            Path(top, name).chmod(mode)
        os.seteuid(65534)
        try:
            with RunFolder(Location.of(top) / "open").claimed() as run:
                run.write(run / "metrics.parquet", b"")
                (run / "attempt.parquet").write_bytes(b"")
                run.commit(run / "attempt.parquet", run / "risk.parquet")
            with pytest.raises(InputError, match="denied"), RunFolder(Location.of(top) / "closed").claimed():
                pass
        finally:
            os.seteuid(0)
        assert [file.stat().st_mode & 0o777 for file in Path(top, "open").iterdir()] == [0o600, 0o600]


@pytest.mark.slow
def test_an_audit_runs_in_process_without_fcntl_and_with_files_that_stay_while_open(tmp_path):
    """As on Windows."""
    script = """
import pathlib, sys
sys.modules["fcntl"] = None
def unlink(path, missing_ok=False, unlink=pathlib.Path.unlink):
    if path.name == "_lock" and sys._getframe(1).f_globals["__name__"].startswith("attrisk"):
        raise PermissionError(13, "in use")
    unlink(path, missing_ok)
pathlib.Path.unlink = unlink
from attrisk.cli.main import main
main()
"""
    arguments = ["run", write_spec(tmp_path), "--out", tmp_path / "run", "--executor", "local"]
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, check=False)
    assert done.returncode == 0, done.stderr
    assert [finding.sensitive for finding in attrisk.load(tmp_path / "run").findings] == ["secret"]
