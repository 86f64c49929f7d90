"""Kill a run in each of its stages, and tell afterwards whether any committed unit ran again."""

import json
import time
from dataclasses import dataclass, field

import pandas as pd

# What each stage commits. After the last, the run draws its report.
STAGES = {
    "query": "queries/*/*/*.parquet",
    "attack set": "attack_sets/*.parquet",
    "rerun": "checkpoints/rerun-*",
    "fit": "checkpoints/fit-*",
    "guess": "guesses/*.parquet",
    "score": "checkpoints/score-*",
}
MEMBERSHIP_STAGES = {"reference": "membership_answers/reference-*", "blind": STAGES["fit"]}
_COMMITTED = {**STAGES, "answers": "membership_answers/*"}


def committed_files(out):
    """Each with its identity, which a unit that is committed again would change."""
    files = (file for pattern in _COMMITTED.values() for file in out.glob(pattern))
    return {file: (file.stat().st_ino, file.stat().st_mtime_ns) for file in files}


@dataclass
class Kills:
    stages: list = field(default_factory=list)
    """Those in which a kill met a run that was not done."""
    seen: list = field(default_factory=list)

    def redone(self, out):
        now = committed_files(out)
        return sorted({file.name for files in self.seen for file in files if now.get(file) != files[file]})


def kill_in_every_stage(start, out, random, stages=STAGES):
    """Start the run once for each stage, and kill it at a random moment after some commit of that stage."""
    kills = Kills()
    for stage in stages:
        process, commits = start(), 1 if stage in ("score", "blind") else random.randint(1, 3)
        while process.is_alive() and len(list(out.glob((STAGES | MEMBERSHIP_STAGES)[stage]))) < commits:
            time.sleep(0.001)
        time.sleep(random.uniform(0, 0.01))
        process.kill()
        process.join()
        if json.loads((out / "manifest.json").read_text())["status"] == "running":
            kills.stages.append(stage)
        kills.seen.append(committed_files(out))
    return kills


def results(out):
    """All that a run found, without what its queries took."""
    summary = json.loads((out / "summary.json").read_text())
    del summary["physical_queries"], summary["provenance"]["date"]
    for finding in summary["findings"]:
        for scenario in finding["scenarios"]:
            del scenario["querying"]["physical"], scenario["querying"]["method"]
    stored = (
        "attack_sets",
        "guesses",
        "metrics.parquet",
        "risk.parquet",
        "membership_answers",
        "membership_risk.parquet",
    )
    names = [name for name in stored if (out / name).exists()]
    tables = {name: _hashed(pd.read_parquet(out / name)) for name in names}
    return summary, tables


def _hashed(table):
    lists = {"moves": table["moves"].map(bytes)} if "moves" in table else {}
    return pd.util.hash_pandas_object(table.assign(**lists)).sum()


def work_in(out):
    return {
        kind: one["units"] for kind, one in json.loads((out / "manifest.json").read_text())["work"].items()
    }
