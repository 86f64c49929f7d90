"""Put a model with differential privacy in the original's place.

Of the original it takes only its task and its columns' names and types. Nothing measured goes into it.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.util import hash_pandas_object

from attrisk.analyses.audit import Audit
from attrisk.core import seeds
from attrisk.core.arrays import Bools, Floats, Ints
from attrisk.core.errors import listing
from attrisk.core.text import quoted
from attrisk.data.people import PersonKey
from attrisk.data.records import Records
from attrisk.feed.binding import bind_as_trained
from attrisk.feed.converter import InputConverter
from attrisk.feed.readings import Reading, as_in_table, converter_for, spells_numbers
from attrisk.feed.target import Target, frame_of
from attrisk.formats.hardening import Draw
from attrisk.formats.summary import RecipeProof
from attrisk.guarantee.exporting import pipeline_of
from attrisk.guarantee.trainer import train
from attrisk.hardening.changes import Candidate, listed_candidates
from attrisk.hardening.confirmation import Fitted
from attrisk.hardening.fitting import Binder
from attrisk.hardening.recipes import class_change
from attrisk.hardening.search import LEAST_SKILL
from attrisk.hardening.usefulness import EvaluationSet, jackknife_estimate
from attrisk.models.adapter import Feature
from attrisk.models.answers import Answers, ClassAnswers
from attrisk.models.loading import LoadedModel
from attrisk.models.sources import ModelFile
from attrisk.models.thresholds import Thresholds
from attrisk.models.trainer import Trainer
from attrisk.models.vocabulary import as_number
from attrisk.references.refitting import Refitter
from attrisk.runtime.executor import Executor
from attrisk.spec.model import ModelSpec
from attrisk.store.hardening_folder import HardeningFolder

_TRAINER = "attrisk.guarantee.trainer:fit"
_MORE = "Add records, or raise `max_membership`."
_FOLDS = 3


class TooFew(Exception):
    """There are too few people for a model that can take the original's place. The message says more."""


@dataclass(frozen=True)
class PrivateFitter(Binder):
    """Trains the private model on the table's own columns, and binds it."""

    found: float
    """The share of the members that no attack may exceed."""
    folder: HardeningFolder
    executor: Executor

    @functools.cached_property
    def candidate(self) -> Candidate:
        listed = listed_candidates(self.audit.spec, self.original, None)
        without = listed[0].without if listed else ()
        title = f"private boosting, without {listing(without)}" if without else "private boosting"
        return Candidate(without=without, title=title)

    @property
    def file(self) -> ModelFile | None:
        """None, since the new file must take nothing over from the original's."""
        return None

    @functools.cached_property
    def refitter(self) -> Refitter:
        """Fits more such models, as references."""
        audit, original, columns = self.audit, self.original, self.audit.table.columns
        fed = {one.column.name: one for one in original.feed if one.column.name not in self.candidate.without}
        others = filter(None, [audit.label, audit.person, original.weight])
        return Refitter(
            Trainer.load(_TRAINER, None).with_settings(self._settings),
            tuple(_as_read(one, is_tidied=bool(audit.spec.data.tidy)) for one in fed.values()),
            original.task,
            columns[audit.label],
            original.weight,
            whole_rows=tuple(as_in_table(columns[name]) for name in others),
            is_proven=True,
        )

    @property
    def _settings(self) -> dict[str, Any]:
        named = {"person": self.audit.person, "weight": self.original.weight}
        given = {"max_membership": self.found, "task": self.original.task.kind}
        return given | {key: name for key, name in named.items() if name}

    def lacking(self, fold: int | None) -> "_Fold":
        person = self.audit.person
        return _Fold(PersonKey.of(self.audit.table, [person]) if person else None, fold)

    def models(self, folds: Sequence[int | None]) -> list[Any]:
        """Train one without each fold, unless the folder has one of these very records and this budget."""
        each = {f"the private fit{'' if at is None else f' without fold {at}'}": at for at in folds}
        fits = {
            name: _PrivateFit(self.refitter, self.lacking(at), self._settings) for name, at in each.items()
        }
        keys = dict(self.on_records(self.executor, {name: one.key for name, one in fits.items()}))
        due = {name: one.draw for name, one in fits.items() if self.folder.drawn(keys[name]) is None}
        for name, draw in self.on_records(self.executor, due):
            self.folder.keep(keys[name], draw)
        return [self._model_of(self.folder.drawn(keys[name])) for name in fits]

    def _model_of(self, draw: Draw | None) -> Any:
        assert draw is not None
        if draw.classes is not None and len(draw.classes) < len(
            self.audit.table.present(self.audit.label, "train")
        ):
            raise TooFew(f"Some class has too few people to be named under a guarantee. Merge it. {_MORE}")
        if draw.booster is None:
            raise TooFew(f"There are too few people to learn from under a guarantee. {_MORE}")
        return pipeline_of(draw)

    def bound(self, model: Any) -> Target:
        return self.bind_fitted(self.candidate, model, self.original.name)

    def bind_loaded(self, candidate: Candidate, model: LoadedModel) -> Target:
        weight = {"weight": self.original.weight} if self.original.weight else {}
        entry = {"path": model.spec.path, "trainer": _TRAINER, "settings": self._settings, **weight}
        feed = self.refitter.converters
        original = replace(self.original, converters=feed, offset=None)
        return bind_as_trained(
            replace(model, spec=self._with_resources(ModelSpec.model_validate(entry))),
            self.audit.table,
            original,
            feed,
        )

    def audit_of(self, candidate: Candidate, target: Target, *, is_wrapped: bool = False) -> Audit:
        """Put the model in the original's place. It is a file, even if that one was an endpoint."""
        refitter = replace(self.refitter, task=target.task)
        audit = self.audit.with_targets({target.name: target}, {target.name: refitter})
        return replace(
            audit, spec=audit.spec.model_copy(update={"release": self.audit.spec.release}), proven=self.found
        )


@dataclass(frozen=True)
class _Fold:
    """A third of the people, or with no `number`, nobody."""

    person: PersonKey | None
    number: int | None

    def people(self, records: Records) -> Ints:
        return self.person(records) if self.person else records.rows

    def has(self, records: Records) -> Bools:
        return np.asarray(
            (seeds.uniform(0, "refits", self.people(records)) * _FOLDS).astype(int) == self.number
        )


@dataclass(frozen=True)
class _PrivateFit:
    """A private model of the training records outside a fold."""

    refitter: Refitter
    lacking: _Fold
    settings: Mapping[str, Any]

    def key(self, records: Records) -> str:
        """Name it. Neither the holdout, the records' order nor attrisk's version may call for new noise."""
        frame, labels, people, weights = self._training(records)
        rows = pd.concat([frame.sort_index(axis=1), labels, pd.Series(weights, frame.index, float)], axis=1)
        content = hash_pandas_object(hash_pandas_object(rows, index=False).groupby(people).sum(), index=False)
        budget = self.settings["max_membership"], self.settings["task"]
        return seeds.digest(sorted(frame.columns), labels.dtype.kind, int(content.sum()), *budget)[:24]

    def draw(self, records: Records) -> Draw:
        return train(*self._training(records), self.settings)

    def _training(self, records: Records) -> tuple[pd.DataFrame, pd.Series, Ints, Floats | None]:
        training = self.refitter.training_set(own := records.take(~self.lacking.has(records)))
        return training.frame, pd.Series(training.labels), self.lacking.people(own), training.weight


def _as_read(original: InputConverter, *, is_tidied: bool) -> InputConverter:
    """Give a column as pandas reads it, so that no cell's spelling depends on the others."""
    column, own = original.column, str(original.feature.name)
    feature = Feature(own if own.strip() == column.name else column.name)
    was_numbers = spells_numbers(column) and getattr(original.dtype, "kind", "O") in "iuf"
    if column.kind != "text" or was_numbers or None not in map(as_number, column.values):
        return converter_for(column, replace(feature, takes="number"), Reading())
    if column.originals.is_typed or column.originals.is_date:
        return replace(as_in_table(column), feature=feature)
    return converter_for(column, feature, Reading() if is_tidied else Reading("plain", "written", "pandas"))


@dataclass(frozen=True)
class Comparison:
    """The private model's answers beside the original's, about records that neither was fitted on."""

    evaluation: EvaluationSet
    answers: Answers
    notes: tuple[str, ...] = ()

    @staticmethod
    def of(
        model: Any, fitter: PrivateFitter, evaluation: EvaluationSet, proof: RecipeProof | None
    ) -> "Comparison":
        """Compare the two on the holdout, or else by refits of each. Those are never handed out."""
        if evaluation.split == "holdout":
            return Comparison(evaluation, evaluation.answers(fitter.bound(model)))
        audit, scored, folds = fitter.audit, evaluation.records, [fitter.lacking(at) for at in range(_FOLDS)]
        asked = [scored.take(one.has(scored)) for one in folds]
        order = np.concatenate([one.rows for one in asked]).argsort()
        models = map(fitter.bound, fitter.models(range(_FOLDS)))
        answers = Answers.concat([*map(evaluation.answers, models, asked)]).take(order)
        if proof and proof.proof != "none":
            own = replace(audit.refitter(audit.target), balancing=proof.balancing)
            jobs = {
                f"the original without fold {fold.number}": functools.partial(
                    _answers, own, audit.spec.seed, fold, new
                )
                for fold, new in zip(folds, asked, strict=True)
            }
            done = dict(fitter.on_records(fitter.executor, jobs))
            before = Answers.concat([done[name] for name in jobs]).take(order)
            note = (
                "No holdout can judge usefulness. Both models' figures are of refits that lacked each record."
            )
            return Comparison(replace(evaluation, stand_in=before), answers, (note,))
        # The original's recall of its own records sets no bar, unless the user has asked for one.
        if not (audit.target.task.is_regressor or "max_recall_loss" in audit.spec.harden.model_fields_set):
            evaluation = replace(
                evaluation, audit=replace(audit, spec=audit.spec.hardened_with(max_recall_loss=1))
            )
        note = (
            "With no holdout and no proven recipe, the original's usefulness is that on its own records, "
            "which flatters it. Before you ship, compare the two models on new people."
        )
        return Comparison(evaluation, answers, (note,))

    def check_skill(self) -> None:
        """Refuse a model to which the noise has left next to nothing of the lead over a constant answer."""
        constant = self.evaluation.constant_score()
        before, after = (
            jackknife_estimate(self.evaluation.replicates(one) - constant)
            for one in (self.evaluation.original_answers, self.answers)
        )
        if before.low > 0 and after.value < LEAST_SKILL * before.value:
            raise TooFew(f"Under a guarantee the model is hardly better than a constant answer. {_MORE}")

    def with_thresholds(self, model: Any, fitter: PrivateFitter) -> tuple[Fitted, Answers]:
        """Find the thresholds that flag as many as the original does. They stay out of the model."""
        answers, task = self.answers, fitter.original.task
        point = self.evaluation.operating_point(self.evaluation.original_answers)
        if not (point and isinstance(answers, ClassAnswers) and (found := point.thresholds_for(answers))):
            return Fitted(fitter.candidate, model), answers
        own = Thresholds(
            tuple(found.by_class[task.names.index(one)] for one in fitter.bound(model).task.names)
        )
        moved = replace(fitter.candidate, thresholds=own)
        fitted = Fitted(moved, model, own.lines_on_scores(), is_threshold_stated=True)
        return fitted, replace(answers, labels=found.labels(task.scores(answers)))


def _answers(refitter: Refitter, seed: int, lacking: _Fold, asked: Records, records: Records) -> Answers:
    """Answer about some of a fold's people by a fit on the others."""
    return refitter.fit(records.take(~lacking.has(records)), seed).answer(refitter.frames(asked))


def differences(model: Any, new: Target, fitter: PrivateFitter) -> Iterator[str]:
    """List how the new model is called otherwise than the original."""
    original, records = fitter.original, fitter.some_records(1_000)
    before = {one.column.name: one for one in original.feed}
    respelt = [
        one.column.name
        for one in new.feed
        if one.column.kind == "text"
        and one.feature.takes != "number"
        and not _texts(before[one.column.name], records) <= _texts(one, records)
    ]
    unused = [one.column.name for one in new.feed if one.feature.name not in model.feature_names_in_]
    yield "It is a pickle, and takes a DataFrame with the table's own columns. Their names must be text."
    if respelt:
        yield f"Give it {quoted(respelt)} as the table has them, and not as the original took them."
    if original.offset:
        yield f"It takes {quoted([original.offset.column.name])} as one more column, and no offset."
    if unused:
        yield f"It does not use {listing(unused)}, for lack of a common text or of numbers that differ."
    if change := class_change(original, new):
        yield f"It has {change} Change the code that reads its answers."


def _texts(converter: InputConverter, records: Records) -> set[Any]:
    return set(frame_of([converter], records).iloc[:, 0].dropna())
