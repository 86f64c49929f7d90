"""Models that an MLflow server holds: pin an address to one version, and download that."""

import contextlib
import importlib
import os
import re
import tempfile
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from attrisk.core.errors import (
    AttriskError,
    InputError,
    is_debugging,
    is_disk_full,
    out_of_reach,
    raise_if_passing,
)
from attrisk.core.locations import Location
from attrisk.spec.audit import AuditSpec
from attrisk.spec.sections import is_address

_ADDRESS = re.compile(
    r"models:/(?:(?P<name>[^/@?#]+)(?:/(?P<version>[0-9]+)|/(?P<stage>[A-Za-z]+)|@(?P<alias>[\w-]+))"
    r"|(?P<model>m-\w+))|runs:/(?P<run>[\w-]+)/(?P<path>[^?#]+)"
)
_STATUS = re.compile(r"(?:too many|error code) (\d{3})\b|\b(\d{3}) (?:Client|Server) Error")
_SETTINGS = {  # by default MLflow tries again for minutes
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}


@dataclass
class Held:
    """What one command has from MLflow. A scan hands `versions` and `paths` on to its audit's process."""

    versions: dict[str, str] = field(default_factory=dict)
    """The pinned address for each one that was asked for."""
    paths: dict[str, str] = field(default_factory=dict)
    """Where each pinned address was downloaded to."""
    folders: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)


_UNTIL_EXIT = Held()
HELD = ContextVar("held", default=_UNTIL_EXIT)


@contextlib.contextmanager
def pinned_models(spec: AuditSpec) -> Iterator[AuditSpec]:
    """Pin a spec's addresses. Inner blocks get the same versions and files, and the outermost removes those.

    Nothing is kept for longer: a run's files can be replaced, and a deleted model's versions start from 1.
    """
    with contextlib.ExitStack() as stack:
        if (held := HELD.get()) is _UNTIL_EXIT:
            stack.callback(HELD.reset, HELD.set(held := Held(folders=stack)))
        models = dict(spec.models)
        for name, entry in spec.models.items():
            if entry.path and is_address(entry.path):
                held.versions[entry.path] = held.versions.get(entry.path) or pinned(entry.path)
                models[name] = entry.pinned_to(held.versions[entry.path])
        try:
            yield spec.model_copy(update={"models": models})
        except AttriskError as error:
            for address, path in held.paths.items():
                error.args = (str(error).replace(path, address),)
            raise


def parts(address: str) -> re.Match[str]:
    """Split an address into `name` with `version`, `stage` or `alias`; `model`; or `run` and `path`."""
    if found := _ADDRESS.fullmatch(address.rstrip("/").removesuffix("/MLmodel")):
        return found
    raise InputError(
        "Write an MLflow address as models:/NAME/VERSION, models:/NAME@ALIAS, models:/m-ID or runs:/ID/PATH. "
        "The server comes from MLFLOW_TRACKING_URI."
    )


def pinned(address: str) -> str:
    """Turn an alias, a stage or `latest` into the version that it stands for now."""
    found = parts(address)
    name, stage, alias = found.group("name", "stage", "alias")
    if not (stage or alias):
        return found[0]
    with connected(address) as client:
        if alias:
            versions = [client.get_model_version_by_alias(name, alias)]
        else:
            versions = client.get_latest_versions(name, None if stage.lower() == "latest" else [stage])
    if not versions:
        raise _unknown(address)
    return f"models:/{name}/{max(int(one.version) for one in versions)}"


def downloaded(address: str) -> Location:
    """Give a model's file or folder, in a temporary folder that only its owner can read."""
    held, address = HELD.get(), pinned(address)
    if address not in held.paths:
        folder = held.folders.enter_context(tempfile.TemporaryDirectory(prefix="attrisk-mlflow-"))
        with connected(address):
            held.paths[address] = Location.of(_download(address, Path(folder, "model"))).uri
    return Location(held.paths[address])


def _download(address: str, path: Path) -> Path:
    """Download all of a model. From a run, MLflow 3 hides failures, and gives a part or "no such path"."""
    artifacts, found = import_mlflow().artifacts, parts(address)
    sizes = dict(_sizes(address)) if found["run"] else {}
    if found["run"] and not sizes:  # a single file, or a mistake, to which MLflow 2 answers with status 500
        parent, _, own = found["path"].rpartition("/")
        beside = artifacts.list_artifacts(run_id=found["run"], artifact_path=parent or None)
        if not (same := [one for one in beside if Path(one.path).name == own and not one.is_dir]):
            raise _unknown(address)
        sizes[""] = same[-1].file_size
    try:
        path = Path(artifacts.download_artifacts(address, dst_path=str(path)))
    except Exception as error:
        if not (sizes and is_unknown(error)):
            raise
    if not all(
        (path / name).is_file() and size in (None, (path / name).stat().st_size)
        for name, size in sizes.items()
    ):
        raise out_of_reach(f"The MLflow server for {address}", "a download failed")
    if path.is_dir():
        (path / "registered_model_meta").unlink(missing_ok=True)  # which MLflow 2 adds
    return path


def _sizes(address: str, below: str = "") -> Iterator[tuple[str, int | None]]:
    for one in import_mlflow().artifacts.list_artifacts(f"{address}/{below}".rstrip("/")):
        name = below + Path(one.path).name
        yield from _sizes(address, f"{name}/") if one.is_dir else [(name, one.file_size)]


def is_unknown(error: Exception) -> bool:
    """Tell whether MLflow says that it has no such thing."""
    return getattr(error, "error_code", None) == "RESOURCE_DOES_NOT_EXIST"


def import_mlflow(module: str = "mlflow") -> Any:
    """Import MLflow with its telemetry off, unless the user has chosen."""
    if "DO_NOT_TRACK" not in os.environ:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    return importlib.import_module(module)


@contextlib.contextmanager
def connected(address: str) -> Iterator[Any]:
    """Give a client of the server that MLflow is set to, and word its failures about `address`."""
    try:
        mlflow = import_mlflow()
    except ImportError:
        raise InputError(f'{address} needs MLflow. Install it: pip install "attrisk[mlflow]"') from None
    settings = {name: value for name, value in _SETTINGS.items() if name not in os.environ}
    if not mlflow.is_tracking_uri_set():  # it would make a store in the working folder
        if not (registry := os.environ.get("MLFLOW_REGISTRY_URI")):
            raise InputError(f"{address} needs an MLflow server, and none is set. Set MLFLOW_TRACKING_URI.")
        settings["MLFLOW_TRACKING_URI"] = registry
    os.environ.update(settings)
    try:
        yield mlflow.MlflowClient()
    except Exception as error:
        if isinstance(error, AttriskError) or is_disk_full(error) or is_debugging():
            raise
        raise _explained(error, address) from None
    finally:
        for name in settings:
            os.environ.pop(name, None)


def _explained(error: Exception, address: str) -> AttriskError:
    """Name a failure without MLflow's own message, which quotes the server's URL and any password in it."""
    text, server = str(error), f"The MLflow server for {address}"
    if getattr(error, "error_code", "INTERNAL_ERROR") != "INTERNAL_ERROR":
        status = int(error.get_http_status_code())  # type: ignore[attr-defined]
    else:  # failures of the network and of downloads come only as text
        status = int(found[1] or found[2]) if (found := _STATUS.search(text)) else 0
    if status in (400, 404):
        return _unknown(address)
    if status in (401, 403):
        return InputError(
            f"{server} refused the request (HTTP status {status}).\nCheck your rights there, and "
            "MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
        )
    if status in (408, 429, 500, 502, 503, 504):
        return out_of_reach(server, f"HTTP status {status}")
    raise_if_passing(error, server)
    if lost := re.search("timed out|(Connection (aborted|broken|reset))", text):
        return out_of_reach(server, "connection lost" if lost[1] else "timed out")
    if re.search("NewConnectionError|NameResolutionError", text):
        return InputError(f"{server} does not answer. Start it, or correct MLFLOW_TRACKING_URI.")
    return InputError(
        f"MLflow failed on {address} ({type(error).__name__}). Check MLFLOW_TRACKING_URI, and your access to "
        "the store of its files. ATTRISK_DEBUG=1 shows the whole error."
    )


def _unknown(address: str) -> InputError:
    return InputError(
        f"MLflow has no {address}. Check each part of it, and the server in MLFLOW_TRACKING_URI."
    )
