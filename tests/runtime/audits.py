"""A small audit whose model can be watched and held, and drivers that start without importing anything."""

import json
import multiprocessing
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from attrisk.cli.main import main
from attrisk.core.locations import Location
from attrisk.runtime import supervisor
from tests.runtime import watched
from tests.runtime.servers import wait_for

UNIT, UNITS = 256, 8
RECORDS = UNIT * UNITS


class Audit:
    """Its spec and model lie in `folder`, and its table there or in `store`."""

    def __init__(self, folder, store=None):
        self.folder, self.control, self.spec = folder, folder / "control", folder / "audit.yaml"
        self.control.mkdir()
        source = Path(watched.__file__).read_text()
        (folder / "watched.py").write_text(source.replace("Path()", f"Path({str(self.control)!r})"))
        random = np.random.default_rng(0)
        people = pd.DataFrame(
            {
                "serial": np.arange(RECORDS),
                "age": random.integers(18, 80, RECORDS),
                "secret": random.choice(["no", "yes"], RECORDS, p=[0.6, 0.4]),
            }
        )
        people["label"] = (random.random(RECORDS) < watched.chance(people)).astype(int)
        self.table = (store or Location.of(folder)) / "people.csv"
        self.table.write_bytes(people.to_csv(index=False).encode())
        self.write_spec()

    def write_spec(self, **changes):
        spec = {
            "data": {"train": self.table.uri if not self.table.is_local else "people.csv", "label": "label"},
            "models": {"watched": "watched:predict"},
            "sensitive": "secret",
            "attacks": ["csmia", "fjrmia"],
            "shard_rows": UNIT,
        }
        self.spec.write_text(yaml.safe_dump(spec | changes))

    def calls(self):
        """The work units that the model has been asked since `forget`, in order."""
        file = self.control / "calls"
        return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []

    def asked(self, but=()):
        """Their numbers, leaving out the calls of some processes."""
        return sorted(call["first"] // UNIT for call in self.calls() if call["pid"] not in but)

    def forget(self):
        """Clear the calls and every order."""
        for file in self.control.iterdir():
            file.unlink()

    def hold_from(self, unit):
        (self.control / f"hold-{unit * UNIT}").touch()

    def release(self):
        for gate in self.control.glob("hold-*"):
            gate.unlink()

    def wait_until_held(self, unit, count=1):
        """The calls that are waiting at or after `unit`, once there are `count`."""

        def held():
            calls = [call for call in self.calls() if call["first"] >= unit * UNIT]
            return calls if len(calls) >= count else None

        return wait_for(held)


def read(out, name):
    folder = Location.of(str(out)) / name
    return pd.read_parquet(folder.path, filesystem=folder.filesystem)


def guesses(out):
    return read(out, "guesses").sort_values(["attack", "row"], ignore_index=True)


def committed(out):
    """The numbers of the units whose logs a reader of the folder finds."""
    if not (Location.of(str(out)) / "queries").files():
        return set()
    return set(read(out, "queries")["row"] // UNIT)


def assert_same_run(out, reference):
    pd.testing.assert_frame_equal(guesses(out), guesses(reference))
    logs, expected = (read(folder, "queries") for folder in (out, reference))
    assert len(expected) == 2 * RECORDS
    by = list(expected.columns)
    pd.testing.assert_frame_equal(*(one.sort_values(by, ignore_index=True) for one in (logs, expected)))
    assert json.loads((Location.of(str(out)) / "manifest.json").read_bytes())["status"] == "done"
    assert [name for name in Location.of(str(out)).files() if name.startswith(("_", "."))] == []


_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.runtime.preloaded"])


class Driver:
    """The `attrisk` command in a process of its own, forked from one that has done the imports."""

    def __init__(self, log, *arguments, environment=None, is_supervised=False):
        self._log = log
        given = (list(map(str, arguments)), log, dict(environment or os.environ), is_supervised)
        log.touch()
        self.process = _FORKS.Process(target=_drive, args=given, daemon=True)
        self.process.start()

    def send(self, number):
        os.kill(self.process.pid, number)

    def wait(self):
        """Its exit status."""
        self.process.join(300)
        assert self.process.exitcode is not None, self.output
        return self.process.exitcode

    @property
    def output(self):
        return self._log.read_text()


def _drive(arguments, log, environment, is_supervised):
    os.environ.clear()
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with log.open("w") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    sys.argv[1:], supervisor.GRACE_SECONDS = arguments, 0.5
    main(None if is_supervised else arguments)
