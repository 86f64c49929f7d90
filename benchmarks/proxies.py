"""The search for proxies: its speed against `pandas.crosstab`, memory, width and false alarms."""

import itertools
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from attrisk.api import find_proxies
from benchmarks.support import Figure, at_least, at_most, seconds, usage_of

COLUMNS = 50
TIMED_PAIRS = 60
FILES = 10
POPULATIONS = 100


def people(records: int, columns: int, seed: int = 0, *, related: bool = True) -> pd.DataFrame:
    """Text and numeric columns of 2 to 40 values. If `related`, every five columns share a hidden cause."""
    random = np.random.default_rng(seed)
    frame = {}
    for index in range(columns):
        if index % 5 == 0:
            cause = random.standard_normal(records, np.float32) * related
        values = cause + random.standard_normal(records, np.float32)
        size = (2, 5, 12, None, 3, 40, None)[index % 7]
        if size:
            codes = np.clip((values / 5 + 0.5) * size, 0, size - 1).astype(np.int8)
            values = pa.array([f"level-{code}" for code in range(size)]).take(codes)
        frame[f"c{index}"] = values
    return pa.table(frame).to_pandas()


def measure(scale: float) -> Iterator[Figure]:
    records = max(2_000, int(1_000_000 * scale))
    frame = people(records, COLUMNS)
    ours = seconds(lambda: find_proxies(frame, "c0", executor="local"), clock=time.process_time)
    yield Figure(f"find_proxies, {records:,} records by {COLUMNS} columns, all steps", ours, unit="CPU s")
    yield Figure(
        "... as fast as a pandas.crosstab loop", _crosstab_seconds(frame) / ours, at_least(20), "times"
    )
    yield from _memory(frame)

    wide = people(records // 10, 300)
    taken = seconds(lambda: find_proxies(wide, "c0", executor="local"), clock=time.process_time)
    yield Figure(f"find_proxies, {len(wide):,} records by 300 columns", taken, unit="CPU s")

    tables = (people(2_000, 20, seed, related=False) for seed in range(max(5, int(POPULATIONS * scale))))
    alarms = [bool(find_proxies(table, "c0").summary.pairs) for table in tables]
    yield Figure(f"share of {len(alarms)} tables of independent columns with any pair", np.mean(alarms))


def _crosstab_seconds(frame: pd.DataFrame) -> float:
    """Of counting alone, with numbers binned beforehand, extrapolated from a seeded sample of the pairs."""
    binned = frame.assign(
        **{name: pd.qcut(frame[name], 5, labels=False) for name in frame.select_dtypes("number")}
    )
    pairs = list(itertools.combinations(frame, 2))
    timed = np.random.default_rng(0).choice(pairs, TIMED_PAIRS, replace=False)

    def loop() -> None:
        for first, second in timed:
            pd.crosstab(binned[first], binned[second])

    return seconds(loop, clock=time.process_time) * len(pairs) / TIMED_PAIRS


def _memory(frame: pd.DataFrame) -> Iterator[Figure]:
    """The command on Ray, for one Parquet file and for ten copies of it."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"part-{index}.parquet") for index in range(FILES)]
        pq.write_table(pa.Table.from_pandas(frame), files[0], row_group_size=100_000)
        for file in files[1:]:
            file.hardlink_to(files[0])
        command = [
            sys.executable,
            "-m",
            "attrisk",
            "proxies",
            "--private",
            "c0",
            "--out",
            Path(folder, "out"),
        ]
        small = usage_of([*command, "--executor", "ray", files[0]]).peaks
        large = usage_of([*command, "--executor", "ray", *files]).peaks
    for kind in ("driver", "worker"):
        peak = _largest(large, kind)
        yield Figure(f"a {kind}'s peak memory at {FILES * len(frame):,} records", peak / 2**20, unit="MiB")
    growth = max(_largest(large, kind) / _largest(small, kind) for kind in set(map(_kind, small)))
    yield Figure("the most that a process grew since a tenth of those records", growth, at_most(1.3), "times")


def _kind(process: str) -> str:
    """Ray renames a worker after the task that it is running."""
    return process if process in ("driver", "raylet", "gcs_server") else "worker"


def _largest(peaks: dict[str, int], kind: str) -> int:
    return max((peak for process, peak in peaks.items() if _kind(process) == kind), default=0)
