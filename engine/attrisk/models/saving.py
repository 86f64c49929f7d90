"""Save a new model in the format that another came in. Loading it takes nothing of attrisk's."""

import gzip
import io
import tempfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import cloudpickle

from attrisk.core.errors import InputError
from attrisk.models.adapter import type_names
from attrisk.models.diagnostics import error_summary
from attrisk.models.kinds import files_of, kind_of
from attrisk.models.onnx import export_like
from attrisk.models.sources import ModelFile

STEM = "model"


@dataclass(frozen=True)
class SavedModel:
    """A model's file or folder, in memory."""

    name: str
    files: Mapping[str, bytes]
    """By their paths, from the folder that holds `name`."""
    is_pickle_instead: bool = False
    """The original's format cannot hold this model, or the original was no file."""


def save_like(model: Any, original: ModelFile | None, dropped: Collection[str] = ()) -> SavedModel:
    """Save a model as the `original` is saved, or else as a pickle. It lacks the `dropped` inputs."""
    try:
        if original and original.is_folder:
            if (
                files := kind_of(original)
                .code()
                .repackaged(original, partial(_content_like, model, dropped), dropped)
            ):
                return SavedModel(STEM, {f"{STEM}/{name}": content for name, content in files.items()})
        elif original and (content := _content_like(model, dropped, original)) is not None:
            return SavedModel(name := _name_like(original), {name: content})
        return SavedModel(name := f"{STEM}.joblib", {name: cloudpickle.dumps(model)}, is_pickle_instead=True)
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(f"The new model cannot be saved ({error_summary(error)}).") from None


def copy_of(original: ModelFile) -> SavedModel:
    """Take a model's own files as they are."""
    name, own = _name_like(original), original.location.name
    files = {
        name + path[len(own) :] if PurePosixPath(path).parts[0] == own else path: file.content
        for path, file in files_of(original).items()
    }
    return SavedModel(name, files)


def _name_like(original: ModelFile) -> str:
    suffixes = PurePosixPath(original.location.name).suffixes
    is_compressed = suffixes[-1:] in ([".gz"], [".z"])
    return STEM if original.is_folder else STEM + "".join(suffixes[-2 if is_compressed else -1 :])


def _content_like(model: Any, dropped: Collection[str], original: ModelFile) -> bytes | None:
    """Write a model as one file of the original's format; None if that cannot hold it."""
    kind, types = kind_of(original), type_names(model)
    if kind.loader == "load_pickle":
        return _pickle_like(model, original.content)
    if kind.loader == "load_skops" and hasattr(model, "get_params"):
        import skops.io

        return bytes(skops.io.dumps(model))
    if kind.module == "xgboost.adapter" and types & {"xgboost.Booster", "xgboost.XGBModel"}:
        booster = model if "xgboost.Booster" in types else model.get_booster()
        return bytes(booster.save_raw("ubj" if original.content.startswith(b"{L") else "json"))
    if kind.module == "lightgbm" and types & {"lightgbm.Booster", "lightgbm.LGBMModel"}:
        return str(getattr(model, "booster_", model).model_to_string()).encode()
    if kind.module == "catboost" and "catboost.CatBoost" in types:
        with tempfile.TemporaryDirectory(prefix="attrisk-") as folder:
            model.save_model(file := str(Path(folder, STEM)))
            return Path(file).read_bytes()
    if kind.module == "onnx" and "onnx.ModelProto" in types:
        return bytes(model.SerializeToString())
    if kind.module == "onnx" and "sklearn.BaseEstimator" in types:
        return export_like(model, original.content, dropped)
    return None


def _pickle_like(model: Any, original: bytes) -> bytes:
    """Write a plain pickle, which `pickle` and `joblib` both read, and compress it if the original is."""
    if original.startswith(b"\x80"):
        return bytes(cloudpickle.dumps(model))
    if original.startswith(b"\x1f\x8b"):
        return gzip.compress(cloudpickle.dumps(model), mtime=0)
    import joblib

    joblib.dump(model, content := io.BytesIO(), compress=3)
    return content.getvalue()
