"""The CPU that each further million records of a default audit costs, against the first release."""

import io
import os
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.scale import MILLIONS, audit_command, write_inputs
from benchmarks.support import Figure, Skipped, at_least, at_most, usage_of

FIRST_RELEASE = "df64ab8"
SAME_MCC = 0.001  # about the half-width of its 95% interval on 10M records


def unpacked(commit: str, folder: Path) -> Path:
    """Unpack a commit's package, and give the folder to import it from."""
    command = ["git", "archive", commit, "engine"]
    archive = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, check=False)
    if archive.returncode:
        raise Skipped(f"this is no git clone that holds {commit}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as content:
        content.extractall(folder, filter="data")
    return folder / "engine"


def further_million(folder: Path, version: str, environment: dict[str, str]) -> tuple[float, pd.Series]:
    """Audit both tables. Gives the CPU for each further million, and each attack's MCC on the larger."""
    small, large = (
        usage_of(audit_command(folder, size, folder / f"{version}-{size}"), environment).total_cpu
        for size in ("small", "large")
    )
    metrics = pd.read_parquet(folder / f"{version}-large" / "metrics.parquet")
    overall = metrics[(metrics.group_by == "") & (metrics.split == "train")]
    return (large - small) / (MILLIONS - 1), overall.set_index("attack").mcc


def measure(scale):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        released = {**os.environ, "PYTHONPATH": str(unpacked(FIRST_RELEASE, folder))}
        write_inputs(folder, scale)
        before, mcc_before = further_million(folder, "released", released)
        now, mcc_now = further_million(folder, "now", dict(os.environ))
    yield Figure(f"CPU for each further million, at {FIRST_RELEASE}", before, unit="s")
    yield Figure("the same now", now, unit="s")
    yield Figure("now / then", now / before, at_most(0.6), "x")
    for attack, gain in (mcc_now - mcc_before)[mcc_before.index].items():
        yield Figure(f"{attack}'s MCC, now - then", gain, at_least(-SAME_MCC), f"to {mcc_now[attack]:.3f}")
