"""`attrisk.audit` and `attrisk.run`."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import pandas as pd

from attrisk.data.table import Split
from attrisk.errors import InputError
from attrisk.jobs.audit import run_audit
from attrisk.jobs.execution import Execution
from attrisk.jobs.inputs import Live
from attrisk.jobs.result import Result
from attrisk.locations import Location
from attrisk.report.progress import Progress
from attrisk.spec.audit import AuditSpec
from attrisk.spec.loading import load_spec
from attrisk.spec.model import ModelSpec
from attrisk.spec.validation import validate

_Path = str | os.PathLike[str]
_Sensitive = str | Mapping[str, Any]
_IN_MEMORY = "memory://table"


def audit(
    model: Any,
    train: pd.DataFrame | _Path,
    *,
    label: str,
    sensitive: _Sensitive | Sequence[_Sensitive] = (),
    holdout: pd.DataFrame | _Path | None = None,
    attacks: Sequence[str] | None = None,
    out: _Path | None = None,
    model_options: Mapping[str, Any] | None = None,
    executor: Literal["auto", "local", "ray"] = "auto",
    workers: int | None = None,
    address: str | None = None,
    progress: bool = False,
    **settings: Any,
) -> Result:
    """Audit a model and its training table.

    `model` is a fitted classifier, a function from a DataFrame to answers, a path or URL, or a mapping from
    names to these. `model_options` holds the keys that a spec gives beside a model's path, such as `classes`.
    `settings` are a spec's other keys, such as `subgroups`, `unknown`, `policy`, `seed`, and `data` for
    `also_known` and reading options.

    Without `out`, the run folder is a temporary one that goes with the result, and no report is drawn until
    `to_html` is called. Bad input raises `InputError`; a run that stopped part-way raises `RunError`.
    """
    models = dict(model) if isinstance(model, Mapping) else {"model": model}
    tables: dict[Split, Any] = {"train": train} if holdout is None else {"train": train, "holdout": holdout}
    given = {
        **settings,
        "data": {
            **_data_settings(settings.get("data")),
            **{split: os.fspath(table) if _is_path(table) else _IN_MEMORY for split, table in tables.items()},
            "label": label,
        },
        "models": {name: {**_source(one), **(model_options or {})} for name, one in models.items()},
        "sensitive": sensitive,
        "attacks": attacks,
    }
    live = Live(
        {split: table for split, table in tables.items() if not _is_path(table)},
        {str(name): one for name, one in models.items() if not _is_path(one)},
    )
    spec = _spec_from(given, "attrisk.audit")
    return _run(spec, live, out, Execution(executor, workers, address), progress)


def run(
    spec: _Path | Mapping[str, Any],
    out: _Path | None = None,
    *,
    executor: Literal["auto", "local", "ray"] = "auto",
    workers: int | None = None,
    address: str | None = None,
    progress: bool = False,
) -> Result:
    """Run a spec: a YAML file, or a mapping with the same keys. The same call resumes a run in `out`."""
    loaded = _spec_from(dict(spec), "attrisk.run") if isinstance(spec, Mapping) else load_spec(spec)
    return _run(loaded, Live(), out, Execution(executor, workers, address), progress)


def _data_settings(given: object) -> Mapping[Any, Any]:
    if not isinstance(given, Mapping | None):
        raise InputError("attrisk.audit, data: it takes reading settings. Give the table as `train`.")
    return given or {}


def _is_path(given: object) -> bool:
    return isinstance(given, str | os.PathLike)


def _source(model: Any) -> dict[str, Any]:
    return (
        validate(ModelSpec, os.fspath(model), "attrisk.audit, model").model_dump(exclude_unset=True)
        if _is_path(model)
        else {}
    )


def _spec_from(given: dict[str, Any], origin: str) -> AuditSpec:
    here = str(Location.of("."))
    return validate(AuditSpec, given, origin, here).placed(origin, here)


def _run(spec: AuditSpec, live: Live, out: _Path | None, execution: Execution, progress: bool) -> Result:
    shown = Progress(quiet=not progress)
    if out is not None:
        return run_audit(spec, Location.of(out), execution, shown, live=live)
    temporary = tempfile.mkdtemp(prefix="attrisk-")
    try:
        result = run_audit(spec, Location.of(temporary), execution, shown, live=live, draw_report=False)
    except BaseException:
        shutil.rmtree(temporary, ignore_errors=True)
        raise
    weakref.finalize(result, shutil.rmtree, temporary, ignore_errors=True)
    return result
