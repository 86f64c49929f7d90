"""Scans of planted leaks: the real scanner and scoring, around attacks of known skill."""

import functools
import json
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from attrisk.core.errors import RunError
from attrisk.core.locations import Location
from attrisk.core.progress import Progress
from attrisk.formats.manifest import DataIdentity, Manifest
from attrisk.formats.summary import Provenance
from attrisk.spec.loading import load_spec
from attrisk.spec.policy import PolicySpec
from attrisk.store.history import History
from attrisk.store.run_folder import SUMMARY, RunFolder
from attrisk.workflows.scan.scanner import Scanner
from tests.analyses.attribute.support import codebook_of, planted, summary_of_evidence

SEX_ONLY = codebook_of(subgroups=("sex",))


@functools.cache
def summary_of(skill, model="tree", policy=None, n=2_000, seed=0, sensitive="secret"):
    evidence = replace(planted(n, skill, seed=seed, codebook=SEX_ONLY), model=model, sensitive=sensitive)
    return summary_of_evidence("audit", [evidence], policy or PolicySpec(), Provenance())


def write_spec(folder, skill, stem="audit", **keys):
    """A spec whose "model" file holds the MCC that `PlantedAudit` will find."""
    Path(folder).mkdir(exist_ok=True)
    (folder / f"{stem}.skops").write_text(str(skill))
    (folder / "train.csv").write_text("secret,label\na,b\n")
    data = {"train": "train.csv", "label": "label"}
    spec = {"data": data, "models": {"tree": f"{stem}.skops"}, "sensitive": "secret", **keys}
    (folder / f"{stem}.yaml").write_text(json.dumps(spec))
    return str(folder / f"{stem}.yaml")


class PlantedAudit:
    """Stands in for `attrisk run`, and notes what each run folder held when it began."""

    def __init__(self):
        self.found = []
        self.midway = lambda: None

    def __call__(self, path, out):
        spec, folder = load_spec(path), RunFolder(out)
        self.found.append(out.names())
        out.make_folder()
        (out / "queries").write_bytes(b"")
        self.midway()
        skill = Path(path).with_suffix(".skops").read_text()
        if skill == "down":
            raise RunError("The model is down.")
        summary = summary_of(
            float(skill), next(iter(spec.models)), spec.policy, sensitive=spec.sensitive[0].column
        )
        (folder / SUMMARY).write_bytes(summary.model_dump_json().encode())
        data = DataIdentity(hash="", label="label", records={}, columns={})
        facts = {"models": {}, "logs": (), "analysis_hash": "", "shard_rows": 1, "versions": {}, "spec": {}}
        folder.record(
            Manifest(status="done", data=data, executor="local", started=datetime.now(UTC), **facts)
        )


def scanner_of(history, keep=10, **options):
    return Scanner(History(Location.of(history)), PlantedAudit(), Progress(quiet=True), keep, **options)
