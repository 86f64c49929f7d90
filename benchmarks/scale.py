"""How a default audit grows from 1M records to 10M on two Ray workers, and how fast the command starts."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import joblib
import yaml

from benchmarks.support import LABEL, SECRET, Figure, adult_shaped, at_most, seconds, usage_of
from tests.support import fit_pipeline

ATTRISK = [sys.executable, "-m", "attrisk"]
MILLIONS = 10


def write_inputs(folder, scale):
    """Write a tree, its tables and two specs: `small` audits the first million records, and `large` all."""
    million = int(1_000_000 * scale)
    for part in range(MILLIONS):
        adult_shaped(million, part).to_parquet(folder / f"train-{part}.parquet", row_group_size=100_000)
    adult_shaped(million // 10, MILLIONS).to_parquet(folder / "holdout.parquet")
    joblib.dump(fit_pipeline("tree", adult_shaped(million)[:35_222], LABEL), folder / "tree.joblib")
    for size, train in (("small", "train-0.parquet"), ("large", "train-*.parquet")):
        spec = {
            "data": {"train": train, "holdout": "holdout.parquet", "label": LABEL},
            "models": {"tree": "tree.joblib"},
            "trust_pickle": True,
            "sensitive": [SECRET],
            "subgroups": ["sex", "race"],
        }
        (folder / f"{size}.yaml").write_text(yaml.safe_dump(spec))


def audit_command(folder, size, out):
    return [*ATTRISK, "run", folder / f"{size}.yaml", "--out", out, "--executor", "ray", "--workers", 2]


def audited(folder, size):
    usage = usage_of(audit_command(folder, size, folder / size))
    by_role = {}
    for process, peak in usage.peaks.items():
        role = "driver" if process == "driver" else "worker" if process.startswith("ray::") else "Ray's own"
        by_role[role] = max(by_role.get(role, 0), peak)
    return usage, by_role


def measure(scale):
    started = seconds(
        lambda: subprocess.run([*ATTRISK, "--help"], capture_output=True, check=True), repeats=5
    )
    yield Figure("attrisk --help", started, at_most(0.4), "s")

    with tempfile.TemporaryDirectory() as temporary:
        write_inputs(folder := Path(temporary), scale)
        small, small_peaks = audited(folder, "small")
        large, large_peaks = audited(folder, "large")
        timings = [
            json.loads((folder / name / "manifest.json").read_text())["timings"]
            for name in ("small", "large")
        ]
        disk = sum(path.stat().st_size for path in (folder / "large").rglob("*"))

    yield Figure("default audit of 1M records", small.seconds, unit="s")
    yield Figure("time at 10M / at 1M", large.seconds / small.seconds, at_most(11), "x")
    further = large.total_cpu - small.total_cpu
    yield Figure("CPU of all processes, for each further million", further / 9, unit="s")
    yield Figure(
        "the driver's share of that", 100 * (large.driver_cpu - small.driver_cpu) / further, at_most(3), "%"
    )
    for role, peak in large_peaks.items():
        yield Figure(f"{role}: peak memory at 10M / at 1M", peak / small_peaks[role], at_most(1.3), "x")
        yield Figure(f"{role}: peak memory at 10M", peak / 2**30, at_most(2), "GiB")
    for stage in ("Reading", "Querying", "Attacking"):
        yield Figure(
            f"{stage.lower()}, for each further million",
            (timings[1][stage] - timings[0][stage]) / 9,
            unit="s",
        )
    yield Figure("run folder, for each record", disk / (MILLIONS * 1_000_000 * scale), unit="bytes")
