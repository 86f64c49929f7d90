"""What the benchmarks share. Each is a module with `measure(scale) -> Iterable[Figure]`."""

import contextlib
import math
import os
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

LABEL, SECRET = "income", "marital"


class Skipped(Exception):
    """Something that the benchmark needs is not on this machine."""


@dataclass(frozen=True)
class Target:
    """The range that a figure should lie in."""

    low: float = -math.inf
    high: float = math.inf

    def __str__(self) -> str:
        if self.high == math.inf:
            return f"at least {self.low:g}"
        return f"at most {self.high:g}" if self.low == -math.inf else f"{self.low:g} to {self.high:g}"


def at_least(low: float) -> Target:
    return Target(low=low)


def at_most(high: float) -> Target:
    return Target(high=high)


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    target: Target | None = None
    unit: str = ""

    @property
    def met(self) -> bool:
        return self.target is None or self.target.low <= self.value <= self.target.high


def seconds(
    work: Callable[[], object], repeats: int = 1, clock: Callable[[], float] = time.perf_counter
) -> float:
    """The shortest of some timings."""
    timings = []
    for _ in range(repeats):
        started = clock()
        work()
        timings.append(clock() - started)
    return min(timings)


@dataclass(frozen=True)
class Usage:
    """What a command and its children used."""

    seconds: float
    peaks: dict[str, int]
    """The peak resident bytes of `driver`, the command or its fork, and of each kind of child."""
    driver_cpu: float
    total_cpu: float


def usage_of(command: Sequence[object], environment: dict[str, str] | None = None, status: int = 0) -> Usage:
    """Run a command that should end with this status, and look at its processes ten times a second."""
    started = time.perf_counter()
    peaks: dict[str, int] = {}
    cpu: dict[int, float] = {}
    drivers: set[int] = set()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, env=environment) as running:
        top = psutil.Process(running.pid)
        while running.poll() is None:
            with contextlib.suppress(psutil.Error):
                for process in [top, *top.children(recursive=True)]:
                    with contextlib.suppress(psutil.Error):
                        if top.pid in (process.pid, process.ppid()) and process.cmdline() == top.cmdline():
                            drivers.add(process.pid)
                        name = "driver" if process.pid in drivers else process.name()
                        peaks[name] = max(peaks.get(name, 0), _peak_of(process))
                        cpu[process.pid] = sum(process.cpu_times()[:2])
            time.sleep(0.1)
    if running.returncode != status:
        raise subprocess.CalledProcessError(running.returncode, running.args)
    return Usage(time.perf_counter() - started, peaks, sum(cpu[pid] for pid in drivers), sum(cpu.values()))


def _peak_of(process: psutil.Process) -> int:
    """Linux keeps the high-water mark, so no spike between two looks is missed there."""
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    return int(process.memory_info().rss)


def public_table(name: str, **options: object) -> pd.DataFrame:
    """Read one of the public data sets."""
    file = Path(os.environ.get("ATTRISK_DATA", "")) / name
    if not file.exists():
        raise Skipped("ATTRISK_DATA does not hold the public data sets")
    return pd.read_csv(file, **options)


def adult() -> tuple[pd.DataFrame, pd.DataFrame]:
    """The attack paper's training split and holdout of Adult."""
    return public_table("attack-paper/Adult_35222.csv"), public_table("attack-paper/Adult_10000.csv")


def adult_shaped(records: int, seed: int = 0) -> pd.DataFrame:
    """Generated people with Adult's columns, numbers of distinct values and kind of dependence."""
    random = np.random.default_rng(seed)

    def codes(size: int, decay: float) -> np.ndarray:
        weights = decay ** np.arange(size)
        return random.choice(size, records, p=weights / weights.sum())

    def texts(names: Sequence[str], values: np.ndarray) -> pd.Series:
        return pd.Series(list(names)).take(values).reset_index(drop=True)

    def numbered(stem: str, values: np.ndarray) -> pd.Series:
        return texts([f"{stem}-{code}" for code in range(values.max() + 1)], values)

    work, education, occupation, race = codes(7, 0.35), codes(3, 0.7), codes(14, 0.85), codes(5, 0.2)
    male = random.random(records) < 0.67
    married = random.random(records) < np.where(male, 0.62, 0.17)
    gain = np.where(random.random(records) < 0.08, 120 * (1 + codes(117, 0.98)), 0)
    loss = np.where(random.random(records) < 0.05, 40 * (1 + codes(90, 0.99)), 0)
    hours = np.where(
        random.random(records) < 0.47, 40, random.normal(39 + 4 * male, 15).clip(1, 99).astype(int)
    )
    odds = -4.1 + 2.4 * married + 0.9 * education + 0.7 * np.cos(occupation) + 0.03 * (hours - 40)
    odds += gain / 2500 + loss / 2000 + 0.2 * male
    return pd.DataFrame(
        {
            "work": numbered("work", work),
            "fnlwgt": random.lognormal(12, 0.6, records).astype(int),
            "education": numbered("education", education),
            SECRET: texts(["Single", "Married"], married.astype(int)),
            "occupation": numbered("occupation", occupation),
            "sex": texts(["Female", "Male"], male.astype(int)),
            "capitalgain": gain,
            "capitalloss": loss,
            "hoursperweek": hours,
            "race": numbered("race", race),
            LABEL: texts(["<=50K", ">50K"], (random.logistic(size=records) < odds).astype(int)),
        }
    )
