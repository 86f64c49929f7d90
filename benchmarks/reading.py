"""Staging tables: its time beside pandas' readers, and its memory as the table grows."""

import sys
import tempfile
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import pandas as pd

from attrisk.data.staging import stage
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


def _peak(paths: list[Path]) -> int:
    return usage_of([sys.executable, "-c", _STAGE, *paths]).peaks["driver"]
