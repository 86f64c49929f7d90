"""The embedded Ray is private. That leans on Ray's internals, so a new version of Ray may break it."""

import ipaddress
import json
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

# Loaded by every Python process of the instance. It refuses, before any system call, to go off this machine.
WATCH = """
import os, sys

def watch(event, arguments, notes=os.open(os.environ["NOTES"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)):
    if event == "open" and str(arguments[0]).endswith("ray_bootstrap_config.yaml") and arguments[1] == "r":
        os.write(notes, f"provider {os.path.exists(arguments[0])}\\n".encode())
    elif event in ("socket.connect", "socket.sendto", "socket.getaddrinfo"):
        address = arguments[:1] if event == "socket.getaddrinfo" else arguments[1]
        if isinstance(address, tuple):
            inside = address[0] in (None, "localhost", "127.0.0.1", "::1", os.uname().nodename)
            os.write(notes, b"inside\\n" if inside else f"outside {address[0]}\\n".encode())
            if not inside:
                raise OSError("refused by the test")

sys.addaudithook(watch)
"""

PROGRAM = """
import json, os, signal, stat, sys, time
import psutil, ray
from attrisk.runtime.executor import open_executor

def surroundings():
    return dict(os.environ), os.getpgrp(), signal.getsignal(signal.SIGTERM), os.getcwd()

def work(_, unit):
    import cronsim
    print("a record's value")
    return os.environ["HOME"], os.environ["RAY_AUTH_MODE"], os.environ["RAY_AUTH_TOKEN"]

signal.signal(signal.SIGTERM, lambda *_: None)
before = surroundings()
with open_executor("ray", 1) as executor:
    (seen,) = executor.as_tasks(0, work, [0])
    deadline = time.monotonic() + 60
    while "provider" not in open(os.environ["NOTES"]).read() and time.monotonic() < deadline:
        time.sleep(0.1)
    family, addresses = psutil.Process().children(recursive=True), [ray.nodes()[0]["NodeManagerAddress"]]
    for process in [psutil.Process(), *family]:
        try:
            for one in process.net_connections():
                addresses += [end.ip for end in (one.laddr, one.raddr) if end]
        except psutil.NoSuchProcess:
            pass
    folder = os.path.abspath(ray._private.worker._global_node.get_session_dir_path() + "/../..")
    mode, same_during = stat.S_IMODE(os.stat(folder).st_mode), surroundings() == before
psutil.wait_procs(family, timeout=10)
alive = [one.name() for one in family if one.is_running() and one.status() != "zombie"]
print(json.dumps([seen, addresses, folder, mode, same_during, surroundings() == before, alive]))
"""


def test_it_stays_on_loopback_asks_nobody_and_leaves_nothing(tmp_path):
    home, temporary, notes = tmp_path / "home", tmp_path / "temporary", tmp_path / "notes"
    home.mkdir()
    temporary.mkdir()
    (tmp_path / "sitecustomize.py").write_text(WATCH)
    (working := tmp_path / "working").mkdir()
    (working / "cronsim.py").write_text("raise ImportError('a stray file shadows a library')")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    environment |= {"HOME": home, "TMPDIR": temporary, "NOTES": notes, "PYTHONPATH": tmp_path}
    # The user's settings for some other cluster must not leak in.
    environment |= {"RAY_AUTH_MODE": "disabled", "RAY_AUTH_TOKEN": "theirs", "RAY_ADDRESS": "127.0.0.1:1"}
    ran = subprocess.run(
        [sys.executable, "-P", "-c", PROGRAM],
        env=environment,
        cwd=working,
        capture_output=True,
        text=True,
        check=False,
    )
    assert (ran.returncode, ran.stderr) == (0, "")
    seen, addresses, folder, mode, same_during, same_after, alive = json.loads(ran.stdout)

    assert set(notes.read_text().splitlines()) - {"inside"} == {"provider True"}
    assert len(addresses) > 5
    assert all(ipaddress.ip_address(one.removeprefix("::ffff:")).is_loopback for one in addresses)
    assert (seen[:2], len(seen[2])) == ([str(home), "token"], 64)
    assert (mode, same_during, same_after, alive) == (0o700, True, True, [])
    assert not os.path.lexists(folder)
    assert [*home.iterdir(), *temporary.iterdir(), *working.iterdir()] == [working / "cronsim.py"]
