"""Locations, folders and the run lock, on a disk and on a real S3 server that may fail."""

import contextlib
import functools
import operator
import os
import pickle
import pkgutil
import subprocess
import sys
import tempfile
import time
import uuid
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
from attrisk.runtime.ray_executor import require_visible
from attrisk.store import folder as locking
from attrisk.store.folder import LOCK_NAME, locked
from attrisk.store.history import History
from attrisk.store.run_folder import RunFolder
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

    def take_over(*arguments):
        for name in (LOCK_NAME, "manifest.json", "_attempts/theirs.parquet"):
            (out / name).write_bytes(b"the winner's")
        winners.update(contents(out))
        return own(*arguments)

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
    """Puts a gateway with a fault in front of the bucket. The client tries each request only once."""
    real, client = os.environ["AWS_ENDPOINT_URL"], fs.S3FileSystem

    @contextlib.contextmanager
    def behind(fault):
        once = {"retry_strategy": fs.AwsStandardS3RetryStrategy(1), "request_timeout": 1}
        with gateway(real, lambda request, _: fault(request)) as url, monkeypatch.context() as patch:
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


@pytest.mark.parametrize(("fault", "kind"), [(503, RunError), (DROP, RunError), (403, InputError)])
def test_a_delta_log_tells_them_apart_too(stored, behind, monkeypatch, fault, kind):
    import deltalake

    table, once = deltalake.DeltaTable, {"max_retries": "0", "allow_http": "true"}
    monkeypatch.setattr(
        deltalake,
        "DeltaTable",
        lambda uri, storage_options: table(uri, storage_options=storage_options | once),
    )
    with behind(lambda request: "_delta_log" in request.path and fault), pytest.raises(kind):
        current_files(stored / "delta")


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

    @contextlib.contextmanager
    def interrupted(location):
        with create(location) as file:
            yield type("Cut", (), {"write": lambda content: file.write(content[:written])})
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
