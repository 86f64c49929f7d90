"""Whatever stops a run, the same command finishes it with the same guesses, and asks nothing twice."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tests.analyses.membership.populations import write_files
from tests.runtime.audits import UNIT, UNITS, assert_same_run, committed
from tests.runtime.kills import STAGES, kill_in_every_stage, results
from tests.runtime.servers import is_alive, wait_for, with_own_mounts

pytestmark = pytest.mark.slow


def command(audit, out, executor="local"):
    return ["run", audit.spec, "--out", out, "--executor", executor, "--workers", "2"]


def assert_resumes(audit, start, out, reference, executor="local", orphans=()):
    left = sorted(set(range(UNITS)) - committed(out))
    audit.forget()
    driver = start(*command(audit, out, executor))
    assert driver.wait() == 0, driver.output
    assert audit.asked(but=orphans) == left
    assert_same_run(out, reference)


def test_kills_at_random_moments_in_every_stage(audit, start, tmp_path):
    audit.write_spec(attacks=["csmia", "fjrmia", "lomia", "imputation"])
    (audit.control / "slow").touch()
    assert start(*command(audit, tmp_path / "whole")).wait() == 0
    out = tmp_path / "run"
    kills = kill_in_every_stage(lambda: start(*command(audit, out)).process, out, random.Random(7))
    assert start(*command(audit, out)).wait() == 0
    assert_same_run(out, tmp_path / "whole")
    assert results(out) == results(tmp_path / "whole")
    assert kills.redone(out) == []
    assert len(kills.stages) >= len(STAGES) - 1  # a run may finish before the last kill


def test_a_ray_driver_that_is_killed_among_the_attacks_resumes_in_process(audit, start, tmp_path):
    audit.write_spec(attacks=["csmia", "lomia", "imputation"])
    assert start(*command(audit, tmp_path / "whole")).wait() == 0
    out = tmp_path / "run"
    kills = kill_in_every_stage(
        lambda: start(*command(audit, out, "ray")).process, out, random.Random(7), ["fit"]
    )
    assert start(*command(audit, out)).wait() == 0
    assert results(out) == results(tmp_path / "whole")
    assert (kills.stages, kills.redone(out)) == (["fit"], [])


@pytest.mark.parametrize("executor", ["local", "ray"])
def test_a_membership_test_that_is_killed_fits_no_reference_twice(start, tmp_path, executor):
    audit = SimpleNamespace(spec=write_files(tmp_path, "forest", membership={"references": 12}))
    start(*command(audit, tmp_path / "whole")).wait()
    out, stages = tmp_path / "run", ["blind", "reference"] if executor == "local" else ["reference"]
    kills = kill_in_every_stage(
        lambda: start(*command(audit, out, executor)).process, out, random.Random(7), stages
    )
    kept = len(list(out.glob("membership_answers/reference-*")))
    assert start(*command(audit, out)).wait() == 0
    assert results(out) == results(tmp_path / "whole")
    assert (kills.stages, kills.redone(out)) == (stages, [])
    work = json.loads((out / "manifest.json").read_text())["work"]
    assert work.get("reference", {"units": 0})["units"] == 12 - kept


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("hang", "has not finished in 1 s"),
        ("hang-in-c", "has not finished in 1 s"),
        ("hang-in-a-thread", "has not finished in 1 s"),
        ("segfault", "crashed in native code (Segmentation fault)"),
        ("crash", "was killed (SIGKILL), as the system does to a process that uses up the memory"),
    ],
)
def test_a_model_that_hangs_or_crashes_in_process_is_named(audit, start, reference, tmp_path, fault, words):
    out = tmp_path / "run"
    (audit.control / f"{fault}-{3 * UNIT}").touch()
    limit = {"ATTRISK_STALL_SECONDS": "1"} if "hang" in fault else {}
    driver = start(*command(audit, out), environment={**os.environ, **limit}, is_supervised=True)
    assert driver.wait() == 1
    rows = f"train rows {3 * UNIT} to {4 * UNIT - 1}"
    assert f"attrisk: Work unit watched on secret, {rows} (a query to the model) {words}" in driver.output
    assert_resumes(audit, start, out, reference)


def test_a_second_signal_stops_a_model_that_is_stuck_in_native_code(audit, start, tmp_path):
    (audit.control / f"hang-in-c-{3 * UNIT}").touch()
    driver = start(*command(audit, tmp_path / "run"), is_supervised=True)
    wait_for(lambda: 3 in audit.asked())
    for pause in (0.2, 2):
        time.sleep(pause)
        driver.send(signal.SIGTERM)
    assert driver.wait() == 1
    assert "attrisk: Stopped. The same command resumes." in driver.output


def test_time_spent_suspended_is_no_stall(audit, start, tmp_path):
    audit.hold_from(3)
    environment = {**os.environ, "ATTRISK_STALL_SECONDS": "3"}
    driver = start(*command(audit, tmp_path / "run"), environment=environment, is_supervised=True)
    audit.wait_until_held(3)
    both = [supervisor := psutil.Process(driver.process.pid), *supervisor.children()]
    for process in both:
        process.suspend()
    time.sleep(3.5)
    audit.release()
    for process in both:
        process.resume()
    assert driver.wait() == 0, driver.output


def test_a_launcher_that_ignores_its_children_gets_the_status_and_a_caller_keeps_its_alarm():
    def run(*arguments, **options):
        return subprocess.run([sys.executable, *arguments], capture_output=True, check=False, **options)

    def ignore():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)

    assert run("-m", "attrisk", "--version", preexec_fn=ignore).returncode == 0
    program = """
import signal
from attrisk.runtime.watchdog import doing, stall_limit
signal.alarm(500)
with stall_limit(), doing("Work"):
    pass
print(signal.alarm(0))
"""
    assert 400 < int(run("-c", program).stdout) <= 500


def test_a_killed_ray_driver_leaves_no_process_or_file_and_resumes(audit, start, reference, tmp_path):
    out = tmp_path / "run"
    audit.hold_from(4)
    driver = start(*command(audit, out, "ray"))
    audit.wait_until_held(4)
    wait_for(lambda: committed(out))
    family = psutil.Process(driver.process.pid).children(recursive=True)
    (ray_folder,) = (Path(words[-1]) for words in map(command_line, family) if "cleanup.py" in str(words))
    assert list(ray_folder.glob("*/session_*"))
    driver.send(signal.SIGKILL)
    assert driver.wait() == -signal.SIGKILL
    # Its actors are let go, to write on while the next run starts.
    assert_resumes(audit, start, out, reference, "ray", [process.pid for process in family])
    wait_for(lambda: not any(map(is_alive, family)) and not ray_folder.exists(), 30)


def command_line(process):
    try:
        return process.cmdline()
    except psutil.NoSuchProcess:
        return []


def test_a_terminated_actor_a_unit_that_always_crashes_and_ctrl_c(audit, start, reference, tmp_path):
    """One run meets all three, since each start of Ray takes seconds."""
    out = tmp_path / "run"
    audit.hold_from(2)
    driver = start(*command(audit, out, "ray"))
    victim = audit.wait_until_held(2)[0]
    audit.hold_from(6)
    os.kill(victim["pid"], signal.SIGTERM)  # inside the model's call, as when its node is drained
    (audit.control / f"hold-{2 * UNIT}").unlink()
    wait_for(lambda: victim["first"] // UNIT in committed(out) or not driver.process.is_alive())
    assert driver.process.is_alive(), driver.output
    family = psutil.Process(driver.process.pid).children(recursive=True)
    driver.send(signal.SIGINT)
    assert driver.wait() == 1
    assert driver.output.endswith("attrisk: Stopped. The same command resumes.\n")
    assert "Traceback" not in driver.output
    wait_for(lambda: not any(map(is_alive, family)), 30)

    audit.forget()
    (audit.control / f"crash-{7 * UNIT}").touch()
    driver = start(*command(audit, out, "ray"))
    assert driver.wait() == 1
    assert "failed 3 times: its worker died" in driver.output
    assert str(7 * UNIT) in driver.output.replace(",", "")
    assert_resumes(audit, start, out, reference)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_second_run_is_refused_and_a_signal_stops_the_first(audit, start, reference, tmp_path, number):
    out = tmp_path / "run"
    audit.hold_from(3)
    first = start(*command(audit, out))
    audit.wait_until_held(3)
    before = {file: file.read_bytes() for file in out.rglob("*") if file.is_file()}
    second = start(*command(audit, out))
    assert second.wait() == 2
    assert "Another run is using" in second.output
    assert {file: file.read_bytes() for file in out.rglob("*") if file.is_file()} == before
    first.send(number)
    assert first.wait() == 1
    assert "Traceback" not in first.output
    assert committed(out) == {0, 1, 2}
    assert_resumes(audit, start, out, reference)


def test_damaged_logs_are_queried_again_and_no_others(audit, start, reference, tmp_path):
    out = tmp_path / "run"
    assert start(*command(audit, out)).wait() == 0
    logs = sorted((out / "queries").rglob("*.parquet"), key=lambda file: int(file.name.partition("-")[0]))
    assert len(logs) == UNITS
    logs[1].write_bytes(logs[1].read_bytes()[:-20])
    flipped = bytearray(logs[3].read_bytes())
    flipped[len(flipped) // 2] ^= 1
    logs[3].write_bytes(flipped)
    logs[4].write_bytes(logs[5].read_bytes())
    logs[6].unlink()
    audit.forget()
    driver = start(*command(audit, out))
    assert driver.wait() == 0, driver.output
    assert driver.output.count("is damaged") == 3
    assert audit.asked() == [1, 3, 4, 6]
    assert_same_run(out, reference)


ON_A_SMALL_DISK = """
import shutil, subprocess, sys
from attrisk.cli.main import main
disk, kept, *arguments = sys.argv[1:]
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16k", "tmpfs", disk], check=True)
for size in ("16k", "48k", "96k", "10m"):
    subprocess.run(["mount", "-o", f"remount,size={size}", disk], check=True)
    try:
        main(arguments)
    except SystemExit as end:
        print("status", end.code, file=sys.stderr)
shutil.copytree(f"{disk}/run", kept)
"""


def test_a_full_disk_stops_the_run_until_there_is_room(audit, reference, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    arguments = map(str, [disk, tmp_path / "kept", *command(audit, disk / "run")])
    ran = subprocess.run(
        [*with_own_mounts(), sys.executable, "-c", ON_A_SMALL_DISK, *arguments],
        capture_output=True,
        text=True,
        check=True,
    )
    statuses = [line for line in ran.stderr.splitlines() if line.startswith("status")]
    assert statuses == ["status 1"] * 3 + ["status 0"], ran.stderr
    assert ran.stderr.count("attrisk: The disk is full.") == 3, ran.stderr
    assert len(audit.asked()) <= UNITS + 3  # each stop loses at most the unit that did not fit
    assert_same_run(tmp_path / "kept", reference)
