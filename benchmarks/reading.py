"""Staging tables: its time beside pandas' readers, and its memory as the table grows."""

import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import pandas as pd

from attrisk.data.staging import stage
from attrisk.runtime.executor import IN_PROCESS, Executor
from benchmarks.support import Figure, adult_shaped, at_most, seconds, usage_of

_STAGE = """
import sys, time
from attrisk.data.staging import stage
stage({"train": sys.argv[1:]})
time.sleep(0.3)  # so that the last peak is seen
"""


def measure(scale: float) -> Iterable[Figure]:
    frame = adult_shaped(int(1_000_000 * scale))
    cpu = partial(seconds, clock=time.process_time)
    yield Figure(
        "staging a DataFrame", len(frame) / cpu(partial(stage, {"train": frame}), 2), unit="records/s"
    )
    with tempfile.TemporaryDirectory() as folder:
        csv, parquet = Path(folder, "people.csv"), Path(folder, "people.parquet")
        frame.to_csv(csv, index=False)
        frame.to_parquet(parquet)
        for name, path, read in (("CSV", csv, pd.read_csv), ("Parquet", parquet, pd.read_parquet)):
            ours = cpu(partial(stage, {"train": path}))
            yield Figure(f"staging {name}", len(frame) / ours, unit="records/s")
            yield Figure(f"staging {name}: CPU time over pandas' reader's", ours / cpu(partial(read, path)))
            small, large = (_peak([path] * copies) for copies in (1, 10))
            yield Figure(f"staging {name}: peak memory", large / 2**20, unit="MiB")
            yield Figure(f"staging {name}: peak memory at ten times the records", large / small, at_most(1.3))
    yield from small_files(scale)


class _Sharing(Executor):
    """Stands for Ray's workers, which keep nothing and so read the files again in each pass."""


def small_files(scale: float) -> Iterable[Figure]:
    """Time a folder of small files: the scan, and one later pass, as the driver and as workers read it."""
    files, rows = max(2, int(5_000 * scale)), 100
    frame, cpu = adult_shaped(files * rows), partial(seconds, clock=time.process_time)
    formats = (
        ("CSV", pd.DataFrame.to_csv, pd.read_csv),
        ("Parquet", pd.DataFrame.to_parquet, pd.read_parquet),
    )
    for name, write, read in formats:
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{place:05}.{name.lower()}") for place in range(files)]
            for place, path in enumerate(paths):
                write(frame[place * rows : (place + 1) * rows], path, index=False)
            theirs = cpu(partial(_concatenated, read, paths))
            for reader, executor in (("driver", IN_PROCESS), ("workers", _Sharing())):
                for what, ours in zip(("scan", "later pass"), _scan_and_pass(folder, executor), strict=True):
                    title = f"{files:,} small {name} files, {reader}: {what} over pandas' CPU time"
                    yield Figure(title, ours / theirs, at_most(1))


def _concatenated(read: Callable[[Path], pd.DataFrame], paths: list[Path]) -> pd.DataFrame:
    return pd.concat(map(read, paths))


def _scan_and_pass(folder: str, executor: Executor) -> tuple[float, float]:
    started = time.process_time()
    table = stage({"train": folder}, workers=lambda seconds: executor)
    scanned = time.process_time()
    table.map(len, table.blocks(), table.columns)
    return scanned - started, time.process_time() - scanned


def _peak(paths: list[Path]) -> int:
    return usage_of([sys.executable, "-c", _STAGE, *paths]).peaks["driver"]
