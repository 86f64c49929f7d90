"""What a rerun costs, and whether a run that is killed in every stage ends as an unbroken one does."""

import functools
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import yaml

from benchmarks.shapes import write_audit
from benchmarks.support import Figure, adult_shaped, at_least, at_most
from tests.runtime.kills import STAGES, kill_in_every_stage, results


class Command(subprocess.Popen):
    """`attrisk run`, with the methods of a process that `kill_in_every_stage` calls."""

    def __init__(self, spec: Path, out: Path, executor: str) -> None:
        options = ["--out", out, "--executor", executor, "--workers", "2"]
        command = [sys.executable, "-m", "attrisk", "run", spec, *options]
        super().__init__(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def is_alive(self) -> bool:
        return self.poll() is None

    def join(self) -> None:
        self.wait()
        time.sleep(0.5)  # for the supervised process to follow


def cpu_of(spec: Path, out: Path, executor: str = "local") -> float:
    """Run an audit to its end."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    if (status := Command(spec, out, executor).wait()) in (1, 2):
        raise RuntimeError(f"the audit ended with status {status}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def rerun(folder: Path, records: int) -> Iterable[Figure]:
    train, holdout = adult_shaped(records), adult_shaped(records // 10, 1)
    spec = write_audit(
        folder, train, holdout, "tree", subgroups=["sex", "race"], policy={"max_exposure": 0.9}
    )
    first = cpu_of(spec, folder / "run")
    yield Figure(f"CPU of a default audit of {records:,} records, in process", first, unit="s")
    for name, policy in (
        ("a limit", {"max_exposure": 0.2}),
        ("the margin", {"max_exposure": 0.2, "margin": 0.1}),
    ):
        spec.write_text(yaml.safe_dump(yaml.safe_load(spec.read_text()) | {"policy": policy}))
        yield Figure(
            f"a rerun with {name} changed, over that", cpu_of(spec, folder / "run") / first, at_most(0.3)
        )


def kills(folder: Path, records: int) -> Iterable[Figure]:
    train, holdout = adult_shaped(records), adult_shaped(records // 4, 1)
    spec = write_audit(folder, train, holdout, "forest", unknown=[["sex"]], shard_rows=records // 12)
    cpu_of(spec, folder / "whole")
    for executor in ("local", "ray"):
        out = folder / executor
        killed = kill_in_every_stage(functools.partial(Command, spec, out, executor), out, random.Random(0))
        cpu_of(spec, out, executor)
        yield Figure(
            f"{executor}: stages in which the run was killed", len(killed.stages), at_least(len(STAGES))
        )
        yield Figure(f"{executor}: committed units that ran again", len(killed.redone(out)), at_most(0))
        yield Figure(
            f"{executor}: results that differ", int(results(out) != results(folder / "whole")), at_most(0)
        )


def measure(scale: float) -> Iterable[Figure]:
    for part, records in ((rerun, 2_000_000), (kills, 60_000)):
        with tempfile.TemporaryDirectory() as folder:
            yield from part(Path(folder), max(int(records * scale), 6_000))
