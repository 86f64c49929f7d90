"""`manifest.json`: what a run folder was made from, and how far the run has come."""

import contextlib
import functools
import platform
from datetime import datetime
from importlib import metadata
from typing import Any, Literal

from pydantic import Field

from attrisk.formats import Document
from attrisk.formats.summary import Provenance

FORMAT_VERSION = 1
HASH_METHOD = 2

RESULT_LIBRARIES = ("numpy", "pandas", "pyarrow", "scikit-learn", "scipy", "xgboost")
"""Any result can change with these."""
MODEL_LIBRARIES = ("catboost", "lightgbm", "onnx", "onnxruntime", "patsy", "skorch", "statsmodels", "torch")
"""So can that of a model which uses one of these."""


class DataIdentity(Document):
    """The part of the table that the logs depend on: the models' inputs, the label and the secrets."""

    hash: str
    label: str
    records: dict[str, int]
    """The size of each split."""
    columns: dict[str, str]
    """Each column's hash."""
    hash_method: int = 1
    """How the data and the models were hashed. Hashes of two methods cannot be compared."""

    def changed_columns(self, other: "DataIdentity") -> list[str]:
        """Name the columns that both have, and that differ."""
        return [name for name, digest in self.columns.items() if other.columns.get(name, digest) != digest]

    def differs_from(self, other: "DataIdentity") -> bool:
        """Tell whether the label, the sizes or any column that both have differ."""
        return bool(self.changed_columns(other)) or (self.label, self.records) != (other.label, other.records)


class LogEntry(Document):
    """One folder under `queries/`, and what its codes mean."""

    hash: str
    model: str
    sensitive: str
    unknown: tuple[str, ...]
    classes: tuple[str, ...]
    """The class behind each column suffix. A regressor has none."""
    candidates: tuple[str, ...]
    """The value that each candidate stands for."""


class Work(Document):
    """The units of one kind that a run did itself, and did not find committed."""

    units: int
    """Neighbouring shards that travel to a worker together count as one."""
    seconds: float
    """Added over the workers."""


class Manifest(Document):
    """The record of one run folder."""

    format_version: int = FORMAT_VERSION
    status: Literal["running", "failed", "done"]
    """A run that was killed stays `running`."""
    spec: dict[str, Any]
    """The spec, with its defaults filled in and its paths made absolute."""
    data: DataIdentity
    models: dict[str, str]
    """Each model's hash."""
    unpinned: tuple[str, ...] = ()
    """The models whose answers can change with no change to their files or to the `versions`."""
    logs: tuple[LogEntry, ...]
    analysis_hash: str
    """Names everything derived from the logs."""
    shard_rows: int
    """The shard size of the logs, which a resumed run keeps."""
    executor: str
    versions: dict[str, str]
    started: datetime
    finished: datetime | None = None
    timings: dict[str, float] = Field(default={})
    """Seconds in each stage. Workers that have nothing left to query start attacking during `Querying`."""
    work: dict[str, Work] = Field(default={})
    """By kind: query, attack set, sample, fit, guess, rerun and score."""

    @property
    def provenance(self) -> Provenance:
        """What the summary says about what was audited."""
        models = {f"model {name}": digest for name, digest in self.models.items()}
        hashes = {"data": self.data.hash, **models, "analysis": self.analysis_hash}
        return Provenance(seed=self.spec["seed"], hashes=hashes, versions=self.versions)


@functools.cache
def installed_versions(*libraries: str) -> dict[str, str]:
    """Look up the versions of those of these libraries that are installed."""
    found = {}
    for name in libraries:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def result_versions() -> dict[str, str]:
    """Look up the versions of Python and of the libraries that can change any result."""
    return {"python": platform.python_version(), **installed_versions(*RESULT_LIBRARIES)}
