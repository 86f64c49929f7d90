"""Save a new model as the original is saved, with its encoder beside it if the original has it so."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

import pandas as pd

from attrisk.core.errors import InputError, listing
from attrisk.core.locations import Location
from attrisk.models.diagnostics import error_summary
from attrisk.models.kinds import FOLDERS_PICKLE, ONNX, PYTORCH, files_of, kind_of, pickled_for_users
from attrisk.models.loading import LoadedModel, encoder_file
from attrisk.models.preprocess import ends_in_network, is_preprocessed, parted
from attrisk.models.sklearn.pipelines import quietly
from attrisk.models.sources import ModelFile
from attrisk.spec.model import ModelSpec

_MODEL, _ENCODER = "model", "preprocess"


@dataclass(frozen=True)
class SavedModel:
    """A model's file or folder, in memory."""

    name: str
    files: Mapping[str, bytes]
    """By their paths, from the folder that holds `name`."""
    is_pickle_instead: bool = False
    """The original's format cannot hold this model, or the original was no file."""
    notes: tuple[str, ...] = ()
    """What its owner must know about the files."""
    preprocess: str | None = None
    """The file or the function that goes in front of it."""

    def entry(self, folder: Location) -> ModelSpec:
        """Name its files as a spec does, once they lie in a folder."""
        encoder = (
            str(folder / self.preprocess)
            if self.preprocess and self.preprocess in self.files
            else self.preprocess
        )
        return ModelSpec(path=str(folder / self.name), **({"preprocess": encoder} if encoder else {}))

    def without(self, names: Collection[str]) -> "SavedModel":
        """Leave some files out of its folder."""
        gone = [name for name in names if f"{self.name}/{name}" in self.files]
        files = {path: own for path, own in self.files.items() if path.partition("/")[2] not in gone}
        note = f"Left out of the new folder, since they may give people away: {listing(gone)}."
        return replace(self, files=files, notes=(*self.notes, note)) if gone else self

    @property
    def may_need_new_trust(self) -> bool:
        """Whether it can be a pickle although the original was none."""
        pickles = (f"{self.name}/{FOLDERS_PICKLE}", f"{_ENCODER}.joblib")
        return self.is_pickle_instead or any(name in self.files for name in pickles)


def save_in_place_of(
    original: LoadedModel, file: ModelFile | None, model: Any, dropped: Collection[str], example: pd.DataFrame
) -> SavedModel:
    """Save a model like a `file`, and any encoder like the `original`'s. `example` is a frame for it."""
    given = original.spec.preprocess
    if file is None:
        return save_like(model, None, dropped)
    library = kind_of(file).library()
    is_apart = ends_in_network(model) and kind_of(file) in (ONNX, PYTORCH)
    if not is_apart and not (given and is_preprocessed(model)):
        return save_like(library.in_form_of(model, file, example), file, dropped)
    encoder, bare = parted(model)
    with quietly():
        saved = save_like(library.in_form_of(bare, file, encoder.transform(example)), file)
    is_named = isinstance(given, str) and encoder_file(original.spec) is None
    if is_named and getattr(encoder, "func", None) is getattr(original.encoder, "func", original.encoder):
        return replace(saved, preprocess=given)
    beside = save_like(encoder, encoder_file(original.spec), stem=_ENCODER)
    return replace(saved, files={**saved.files, **beside.files}, preprocess=beside.name)


def save_like(
    model: Any, original: ModelFile | None, dropped: Collection[str] = (), stem: str = _MODEL
) -> SavedModel:
    """Save a model as the `original` is saved, or else as a pickle. It lacks the `dropped` inputs.

    Loading it takes nothing of attrisk's.
    """
    try:
        if original and (content := kind_of(original).library().save(model, original, dropped)):
            name = _name_like(original, stem)
            if isinstance(content, bytes):
                return SavedModel(name, {name: content})
            files = {f"{name}/{inside}": own for inside, own in content.items()}
            return SavedModel(name, files, notes=tuple(original.diagnostics.warnings))
        return SavedModel(name := f"{stem}.joblib", {name: pickled_for_users(model)}, is_pickle_instead=True)
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(f"The new model cannot be saved ({error_summary(error)}).") from None


def copy_of(original: ModelFile, encoder: ModelFile | None = None) -> SavedModel:
    """Take a model's own files as they are, and that of its encoder."""
    name, own = _name_like(original, _MODEL), original.location.name
    files = {
        name + path[len(own) :] if PurePosixPath(path).parts[0] == own else path: file.content
        for path, file in files_of(original).items()
    }
    return SavedModel(name, files | ({_name_like(encoder, _ENCODER): encoder.content} if encoder else {}))


def _name_like(original: ModelFile, stem: str) -> str:
    suffixes = PurePosixPath(original.location.name).suffixes
    is_compressed = suffixes[-1:] in ([".gz"], [".z"])
    return stem if original.is_folder else stem + "".join(suffixes[-2 if is_compressed else -1 :])
