"""Check that a saved model is served as the original is, and gives the answers that are audited.

An audit reads a model's file in its own way. Its owner goes through the library's loader, which may heed more
of the file, such as a signature or the names of its outputs.
"""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from attrisk.core.arrays import Array
from attrisk.core.errors import InputError, listing
from attrisk.data.records import Records
from attrisk.feed.target import Target
from attrisk.hardening.changes import Candidate
from attrisk.hardening.recipes import class_change
from attrisk.hardening.usefulness import EvaluationSet
from attrisk.models.answers import TOLERANCE, ClassAnswers, NumericAnswers
from attrisk.models.diagnostics import UntrustedError, error_summary_without_values
from attrisk.models.kinds import kind_of
from attrisk.models.loading import model_file
from attrisk.models.preprocess import parted
from attrisk.models.sources import ModelFile

_RECORDS = 1_000  # enough to show a threshold that only a rare class meets
_MOST_STRAYS = 0.003  # a signature's types may round a record across a split
_KINDS = {"f": "floats", "i": "integers", "u": "integers", "b": "booleans"}
_LABELS = "labels"
_FIX = (
    "Nothing was handed over. Have any `trainer` and each of `harden.candidates` give the same kind of model "
    "as the original, or harden the model in memory and save the result yourself."
)


@dataclass(frozen=True)
class _Output:
    """One output of a served model."""

    form: str
    """Its type and shape, in words."""
    equals: frozenset[str]
    """Which parts of the audited answers it is. None, if it has other units, as margins do."""


def check_serving(evaluation: EvaluationSet, candidate: Candidate, new: Target, file: ModelFile) -> list[str]:
    """Refuse a candidate's file unless it can take the original's place. Returns what was left unchecked."""
    original, title = evaluation.original, kind_of(file).title
    old_file = model_file(original.model.spec)
    assert old_file is not None
    records = _without_blanks(original, evaluation.records.take(slice(_RECORDS)))
    try:
        before = _served(original, replace(old_file, is_trusted=evaluation.audit.spec.trust_pickle), records)
    except Exception as error:  # whatever the library raises
        return [f"The new model was not tried with {title}'s own loader, since {_obstacle(error, original)}."]
    if before is None:
        return []
    try:
        after = _served(new, file, records) or {}
    except Exception as error:
        cause = error_summary_without_values(error, new.inputs)
        raise InputError(
            f"The model with {candidate.name} does not load or answer in {title} ({cause}), although the "
            f"original does.\n{_FIX}"
        ) from None

    if candidate.answers and not original.task.is_regressor:
        labels = {name: one for name, one in before.items() if _LABELS in one.equals and name in after}
        before = labels or {name: replace(one, equals=frozenset([_LABELS])) for name, one in after.items()}
    if candidate.trainer and class_change(original, new):
        before = {name: replace(one, form=after.get(name, one).form) for name, one in before.items()}
    if difference := next(_differences(before, after), None):
        raise InputError(
            f"In {title}, the model with {candidate.name} cannot replace the original: {difference}.\n{_FIX}"
        )
    if any(one.equals for one in after.values()):
        return []
    return [f"{title} serves other numbers than those that were audited, for the original too."]


def _obstacle(error: Exception, original: Target) -> str:
    if isinstance(error, ImportError):
        return f"the module {error.name!r} is not installed"
    if isinstance(error, UntrustedError):
        return "that takes `trust_pickle: true`"
    return f"the original fails there ({error_summary_without_values(error, original.inputs)})"


def _without_blanks(original: Target, records: Records) -> Records:
    """Keep the records without blanks if there are some, since a signature may refuse the others."""
    is_complete = original.frame(records).notna().all(axis=1).to_numpy()
    return records.take(is_complete) if is_complete.any() else records


def _served(target: Target, file: ModelFile, records: Records) -> dict[str, _Output] | None:
    """Ask a file's own library about some records; None if that is how the audit asks."""
    if target.offset:  # which no loader takes, and the audited answers start from
        target = replace(target, offset=None)
    with warnings.catch_warnings(action="ignore"):
        frame = target.frame(records)
        if target.model.spec.preprocess:
            frame = parted(target.model.adapter.fitted())[0].transform(frame)
        outputs = kind_of(file).library().serve(file, frame)
    if outputs is None:
        return None
    audited = _audited(target, records)
    return {name: _described(np.asarray(values), audited) for name, values in outputs.items()}


def _audited(target: Target, records: Records) -> dict[str, Array]:
    """Give each form in which a model may serve the answers that the audit gets."""
    answers = target.query(records)
    if isinstance(answers, NumericAnswers):
        return {"numbers": answers.values}
    assert isinstance(answers, ClassAnswers)
    forms = {_LABELS: np.array(target.task.own, object)[answers.labels]}
    if (scores := answers.probabilities) is not None:
        forms |= {"probabilities": scores, "scores": scores[:, -1]}
    return forms


def _described(values: Array, audited: Mapping[str, Array]) -> _Output:
    if isinstance(values.flat[0], Mapping):
        form, values = f"maps of {listing(values.flat[0])}", pd.DataFrame(list(values)).to_numpy()
    else:
        form = f"{_KINDS.get(values.dtype.kind, 'text')} of shape {('n', *values.shape[1:])}".replace("'", "")
    return _Output(form, frozenset(name for name, own in audited.items() if _agree(values, own)))


def _agree(served: Array, audited: Array) -> bool:
    if served.size != audited.size:
        return False
    served = served.reshape(audited.shape)
    if audited.dtype == object:
        is_same = served.astype(object) == audited
    elif served.dtype.kind in _KINDS:
        is_same = np.isclose(served, audited, TOLERANCE, TOLERANCE * min(1, np.abs(audited).mean()))
    else:
        return False
    return bool(1 - is_same.reshape(len(audited), -1).all(axis=1).mean() <= _MOST_STRAYS)


def _differences(before: Mapping[str, _Output], after: Mapping[str, _Output]) -> Iterator[str]:
    """Say how the new outputs differ from the original's, and from the audited answers."""
    if list(after) != list(before):
        yield f"its outputs are {listing(after)}, and the original's {listing(before)}"
    for (name, new), old in zip(after.items(), before.values(), strict=False):
        if new.form != old.form:
            yield f"{name!r} gives {new.form}, and the original's {old.form}"
        if old.equals and not old.equals & new.equals:
            yield f"{name!r} does not give the {min(old.equals)} that the audit gets"
