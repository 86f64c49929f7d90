"""The functions that `import attrisk` offers: `audit`, `run`, `harden` and `find_proxies`."""

import contextlib
import functools
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from attrisk.core.errors import InputError
from attrisk.core.locations import Location
from attrisk.core.progress import Progress
from attrisk.core.streams import silenced
from attrisk.data.records import Split
from attrisk.data.sources import as_source
from attrisk.pipeline.load import InMemory
from attrisk.pipeline.run import run_audit
from attrisk.result import HardenResult, ProxyResult, Result
from attrisk.runtime.executor import Execution, Workers
from attrisk.spec.audit import AuditSpec
from attrisk.spec.loading import load_spec, unknown_key, validate
from attrisk.spec.model import ModelSpec
from attrisk.spec.sections import ProxySpec, ReadOptions
from attrisk.workflows.proxies import run_proxies
from attrisk.workflows.publish import publish, require_address

_Path = str | os.PathLike[str]
_Sensitive = str | Mapping[str, Any]
_IN_MEMORY = "memory://table"
_OWN_KEYS = ("label", "holdout", "out", "model_options")


@silenced()
def audit(
    model: Any,
    train: Any,
    *,
    label: str,
    sensitive: _Sensitive | Sequence[_Sensitive] = (),
    holdout: Any = None,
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

    Args:
        model: A fitted model, a function from a DataFrame to answers, a path or a URL. A mapping
            from names to these audits several.
        train: The records that the model was trained on: a path, a pandas DataFrame, or anything that offers
            Arrow's stream interface, such as a polars DataFrame. A LazyFrame is collected once.
        label: The column that the model predicts.
        sensitive: The columns to infer, each a name or a mapping such as `{"column": "age", "bins": 4}`.
            With `membership` there may be none.
        holdout: Records that the model never saw. Without a recipe, most limits need them.
        attacks: The attacks to run. The default is all that apply.
        out: The run folder. Without it a temporary one is used, which is deleted with the result, and
            no report is drawn until `to_html` is called.
        model_options: The keys that a spec gives beside a model's path, such as `classes` and `trainer`.
        executor: Where the work runs. `auto` takes Ray when that would be faster.
        workers: The number of Ray workers. The default is one for each CPU.
        address: A running Ray cluster, as `host:port` or `auto`.
        progress: Whether to show progress on standard error.
        **settings: A spec's other keys, such as `membership`, `subgroups`, `policy` and `seed`. `data`
            takes `split`, `person`, `also_known` and the reading settings.

    Raises:
        InputError: The model, a table or a setting cannot be audited as given.
        RunError: The run stopped part-way. The same call resumes it in `out`.
    """
    about = {"sensitive": sensitive, "attacks": attacks, **settings}
    spec, in_memory = _spec_of("attrisk.audit", model, train, holdout, label, model_options, about)
    return _run(spec, in_memory, out, Execution(executor, workers, address), progress)


@silenced()
def harden(
    model: Any,
    train: Any,
    *,
    label: str,
    sensitive: _Sensitive | Sequence[_Sensitive] = (),
    holdout: Any = None,
    policy: Mapping[str, Any] | None = None,
    guarantee: bool | None = None,
    scorer: str | Callable[..., float] | None = None,
    max_loss: float | str | None = None,
    max_recall_loss: float | None = None,
    budget: int | None = None,
    candidates: Sequence[Any] | None = None,
    out: _Path | None = None,
    model_options: Mapping[str, Any] | None = None,
    executor: Literal["auto", "local", "ray"] = "auto",
    workers: int | None = None,
    address: str | None = None,
    progress: bool = False,
    **settings: Any,
) -> HardenResult:
    """Find the most useful model that meets a policy, by fitting this one again with stricter settings.

    It takes the arguments of `audit`, and needs a `policy`. The model given is not changed.

    Args:
        model: A fitted model or its path. One that does not keep its settings needs a `trainer`.
        train: The records that the model was trained on.
        label: The column that the model predicts.
        sensitive: The columns to protect. With `max_membership` there may be none.
        holdout: Records that the model never saw. They measure usefulness, and play no part in the choice.
        policy: The limits to meet, such as `{"max_memorisation": 0.1, "max_membership": 0.05}`.
        guarantee: Whether to train a new model with differential privacy, which proves `max_membership`.
        scorer: A scikit-learn scorer, or its name. The default is AUC, or a regressor's RMSE.
        max_loss: The most that the score may fall: a number in its units, or a percentage such as `"2%"`.
        max_recall_loss: The largest share of any class's recall that may be lost. The default is 0.25.
        budget: The most candidates to audit in the search. The default is 12.
        candidates: Your own: estimators, functions `fit(X, y, seed)`, or mappings as in a spec.
        out: The folder for the model, the page and both audits. Without it a temporary one is used.
        model_options: The keys that a spec gives beside a model's path, such as `classes` and `trainer`.
        executor: Where the work runs. `auto` takes Ray when that would be faster.
        workers: The number of Ray workers. The default is one for each CPU.
        address: A running Ray cluster, as `host:port` or `auto`.
        progress: Whether to show progress on standard error.
        **settings: A spec's other keys, such as `subgroups` and `seed`.

    Raises:
        InputError: The model cannot be fitted again, or a table or a setting cannot be used as given.
        RunError: It stopped part-way. The same call resumes it in `out`.
    """
    from attrisk.hardening import run as hardening

    section = settings.get("harden") or {}
    if isinstance(section, Mapping):
        own = {
            "guarantee": guarantee,
            "scorer": scorer,
            "max_loss": max_loss,
            "max_recall_loss": max_recall_loss,
            "budget": budget,
            "candidates": candidates,
        }
        section = {**section, **{key: value for key, value in own.items() if value is not None}}
    about = {**settings, "sensitive": sensitive, "policy": policy, "harden": section}
    spec, in_memory = _spec_of("attrisk.harden", model, train, holdout, label, model_options, about)
    execution, shown = Execution(executor, workers, address), Progress(quiet=not progress)
    with _folder(out) as (folder, keep_with), Workers(execution, hardening.USUAL_AUDITS) as pool:
        result = hardening.harden(spec, folder, pool, shown, in_memory=in_memory, is_kept=out is not None)
        keep_with(result.audit)
    return result


@silenced()
def run(
    spec: _Path | Mapping[str, Any],
    out: _Path | None = None,
    *,
    mlflow: bool = False,
    executor: Literal["auto", "local", "ray"] = "auto",
    workers: int | None = None,
    address: str | None = None,
    progress: bool = False,
) -> Result:
    """Run the audit that a spec describes.

    Args:
        spec: A YAML file, or a mapping with the same keys.
        out: The run folder. Without it a temporary one is used, which is deleted with the result.
        mlflow: Whether to log the result to each model's version or run. If that fails, the error's
            `result` has it.
        executor: Where the work runs. `auto` takes Ray when that would be faster.
        workers: The number of Ray workers. The default is one for each CPU.
        address: A running Ray cluster, as `host:port` or `auto`.
        progress: Whether to show progress on standard error.

    Raises:
        InputError: The spec, a table or a model cannot be audited as given.
        RunError: The run stopped part-way. The same call resumes it in `out`.
    """
    loaded = _spec_from(dict(spec), "attrisk.run") if isinstance(spec, Mapping) else load_spec(spec)
    if mlflow:
        require_address(loaded)
    result = _run(loaded, InMemory(), out, Execution(executor, workers, address), progress)
    if mlflow:
        publish(result, Progress(quiet=not progress))
    return result


def _spec_of(
    origin: str,
    model: Any,
    train: Any,
    holdout: Any,
    label: str,
    model_options: Mapping[str, Any] | None,
    settings: Mapping[str, Any],
) -> tuple[AuditSpec, InMemory]:
    """Turn a call's arguments into a spec, and the objects that stand in for its files."""
    if not isinstance(data := settings.get("data"), Mapping | None):
        raise InputError(f"{origin}, data: it takes reading settings. Give the table as `train`.")
    if hasattr(label, "shape") and label.shape:
        fix = 'Give one table that holds the label, such as X.assign(target=y), and label="target".'
        raise InputError(f"{origin}, label: it takes a column's name. {fix}")
    keys = [*_OWN_KEYS, *(key for key in AuditSpec.model_fields if key != "models")]
    if strange := [key for key in settings if key not in keys and key != "models"]:
        raise InputError(f"{origin}, {strange[0]}: {unknown_key(strange[0], keys)}")
    models = dict(model) if isinstance(model, Mapping) else {"model": model}
    tables: dict[Split, Any] = {"train": train} if holdout is None else {"train": train, "holdout": holdout}
    paths = {split: os.fspath(table) if _is_path(table) else _IN_MEMORY for split, table in tables.items()}
    given = {
        **settings,
        "data": {**(data or {}), **paths, "label": label},
        "models": {name: {**_source(one, origin), **(model_options or {})} for name, one in models.items()},
    }
    spec = _spec_from(given, origin)
    in_memory = InMemory(
        {split: as_source(table) for split, table in tables.items() if not _is_path(table)},
        {str(name): one for name, one in models.items() if not _is_path(one)},
    )
    return spec, in_memory


def _is_path(given: object) -> bool:
    return isinstance(given, str | os.PathLike)


def _source(model: Any, origin: str) -> dict[str, Any]:
    if not _is_path(model):
        return {}
    return validate(ModelSpec, os.fspath(model), f"{origin}, model").model_dump(exclude_unset=True)


def _spec_from(given: dict[str, Any], origin: str) -> AuditSpec:
    here = str(Location.of("."))
    return validate(AuditSpec, given, origin, here).placed(origin, here)


def _run(
    spec: AuditSpec, in_memory: InMemory, out: _Path | None, execution: Execution, progress: bool
) -> Result:
    shown = Progress(quiet=not progress)
    with _folder(out) as (folder, keep_with):
        result = run_audit(spec, folder, execution, shown, in_memory=in_memory, draw_report=out is not None)
        keep_with(result)
    return result


@contextlib.contextmanager
def _folder(out: _Path | None) -> Iterator[tuple[Location, Callable[[Result], object]]]:
    """Give `out`, or a temporary folder with a function that names the result which it is deleted with."""
    if out is not None:
        yield Location.of(out), lambda result: None
        return
    temporary = tempfile.mkdtemp(prefix="attrisk-")
    remove = functools.partial(shutil.rmtree, temporary, ignore_errors=True)
    try:
        yield Location.of(temporary), lambda result: weakref.finalize(result, remove)
    except BaseException:
        remove()
        raise


def find_proxies(
    table: Any,
    private: str | Iterable[str],
    *,
    out: str | os.PathLike[str] | None = None,
    data: Mapping[str, Any] | None = None,
    executor: str = "auto",
    workers: int | None = None,
    address: str | None = None,
    progress: bool = False,
    seed: int = 0,
    **settings: Any,
) -> ProxyResult:
    """Find the columns that stand in for private ones. No model is needed.

    Args:
        table: A DataFrame, an Arrow table, a file or several files.
        private: The columns known to be private.
        out: A folder to write `proxies.json` and `report.html` to.
        data: The reading keys of a spec's `data:`, such as `columns`.
        executor: Where the work runs: `auto`, `local` or `ray`.
        workers: The number of Ray workers. The default is one for each CPU.
        address: A running Ray cluster, as `host:port` or `auto`.
        progress: Whether to show progress on standard error.
        seed: Chooses the samples and folds.
        **settings: The keys of a spec's `proxies:`, such as `exclude` and `overrides`.

    Raises:
        InputError: The table or a setting cannot be used as given.
    """
    is_one = isinstance(private, str) or not isinstance(private, Iterable)
    return run_proxies(
        table,
        [str(private)] if is_one else [str(name) for name in private],
        read=validate(ReadOptions, dict(data or {}), "find_proxies, data"),
        options=validate(ProxySpec, settings, "find_proxies"),
        out=None if out is None else Location.of(out),
        execution=Execution(executor, workers, address),
        progress=Progress(quiet=not progress),
        seed=seed,
    )
