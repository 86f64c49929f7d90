"""Put a model with differential privacy in the original's place.

Of the original it takes only the names of its inputs and its task. Nothing that was measured goes into it.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from attrisk.analyses.audit import Audit
from attrisk.core import seeds
from attrisk.core.arrays import Ints
from attrisk.core.errors import listing
from attrisk.core.text import quoted
from attrisk.data.people import PersonKey
from attrisk.data.records import Records
from attrisk.feed.binding import bind_as_trained
from attrisk.feed.converter import InputConverter
from attrisk.feed.readings import Reading, as_in_table, converter_for, spells_numbers
from attrisk.feed.target import Target
from attrisk.formats.hardening import Draw
from attrisk.formats.summary import RecipeProof
from attrisk.guarantee.model import pipeline_of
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
from attrisk.references.refitting import Refitter
from attrisk.spec.model import ModelSpec
from attrisk.store.hardening_folder import HardeningFolder

_TRAINER = "attrisk.guarantee.trainer:fit"
_MORE = "Add records, or raise `max_membership`."
_FOLDS = 3


@dataclass(frozen=True)
class PrivateFitter(Binder):
    """Trains the private model on the table's own columns, and binds it."""

    found: float
    """The share of the members that no attack may exceed."""

    @functools.cached_property
    def candidate(self) -> Candidate:
        listed = listed_candidates(self.audit.spec, self.original, None)
        without = listed[0].without if listed else ()
        return Candidate(
            without=without, title="private boosting" + f", without {listing(without)}" * bool(without)
        )

    @property
    def file(self) -> ModelFile | None:
        """None, since the new file must take nothing over from the original's."""
        return None

    @functools.cached_property
    def refitter(self) -> Refitter:
        """Fits more such models, as references."""
        audit, original, columns = self.audit, self.original, self.audit.table.columns
        fed = {one.column.name: one for one in original.feed}
        return Refitter(
            Trainer.load(_TRAINER, None).with_settings(self._settings),
            tuple(_as_read(fed[name]) for name in original.inputs if name not in self.candidate.without),
            original.task,
            columns[audit.label],
            original.weight,
            whole_rows=tuple(
                as_in_table(columns[one]) for one in (audit.label, audit.person, original.weight) if one
            ),
            is_proven=True,
        )

    @property
    def _settings(self) -> dict[str, Any]:
        named = {"person": self.audit.person, "weight": self.original.weight}
        given = {"max_membership": self.found, "task": self.original.task.kind}
        return given | {key: name for key, name in named.items() if name}

    def people(self, records: Records) -> Ints:
        return (
            PersonKey.of(self.audit.table, [self.audit.person])(records)
            if self.audit.person
            else records.rows
        )

    def draw(self, folder: HardeningFolder) -> Draw:
        """Train the model, unless the folder has one of these very records and this budget."""
        training, people = (
            self.refitter.training_set(self.training_records),
            self.people(self.training_records),
        )
        frame, labels = training.frame, pd.Series(training.labels)
        # Neither the holdout, the order of the records nor the version of attrisk may call for new noise.
        others = pd.DataFrame(
            {"label": labels, "weight": training.weight, "records": labels.groupby(people).transform("size")}
        )
        rows = pd.util.hash_pandas_object(
            pd.concat([frame.sort_index(axis=1), others], axis=1, ignore_index=True), index=False
        )
        key = seeds.digest(sorted(frame.columns), int(rows.sum()), self.found, self.original.task.kind)
        return folder.drawn(key[:24], lambda: train(frame, labels, people, training.weight, self._settings))

    def too_few(self, draw: Draw) -> list[str]:
        """Say why a draw cannot take the original's place."""
        if draw.classes is not None and len(draw.classes) < len(
            np.unique(self.training_records[self.audit.label])
        ):
            return [
                f"Some class has too few people to be named under a guarantee. Merge it with another. {_MORE}"
            ]
        return [] if draw.booster else [f"There are too few people to learn from under a guarantee. {_MORE}"]

    def bind_loaded(self, candidate: Candidate, model: LoadedModel) -> Target:
        entry = ModelSpec(path=model.spec.path, trainer=_TRAINER, settings=self._settings)
        if weight := self.original.model.spec.weight:
            entry = entry.model_copy(update={"weight": weight})
        original = replace(self.original, offset=None)
        return bind_as_trained(
            replace(model, spec=entry), self.audit.table, original, self.refitter.converters
        )

    def audit_of(self, candidate: Candidate, target: Target, *, is_wrapped: bool = False) -> Audit:
        refitter = replace(self.refitter, task=target.task)
        audit = self.audit.with_targets({target.name: target}, {target.name: refitter})
        return replace(audit, proven=self.found)


def _as_read(original: InputConverter) -> InputConverter:
    """Give a column as pandas reads it. A text is not tidied, since the model's users will not tidy it."""
    column = original.column
    if column.kind != "text" or (spells_numbers(column) and getattr(original.dtype, "kind", "O") in "iuf"):
        return converter_for(column, Feature(column.name, "number"), Reading())
    if column.originals.is_typed or column.originals.is_date:
        return as_in_table(column)
    return converter_for(column, Feature(column.name), Reading("plain", "written", "pandas"))


def fairly(evaluation: EvaluationSet, fitter: PrivateFitter, proof: RecipeProof | None) -> EvaluationSet:
    """Without a holdout, let refits that never saw each record answer for the original.

    Without a proven recipe either, its recall is that of its own records, and sets no bar.
    """
    audit = fitter.audit
    if evaluation.split == "holdout":
        return evaluation
    if proof is None or proof.proof == "none":
        harden = audit.spec.harden.model_copy(
            update={} if audit.target.task.is_regressor else {"max_recall_loss": 1}
        )
        return replace(
            evaluation, audit=replace(audit, spec=audit.spec.model_copy(update={"harden": harden}))
        )
    scored, records = evaluation.records, fitter.training_records
    refitter = replace(audit.refitter(audit.target), balancing=proof.balancing)
    trained_in, scored_in = (
        (seeds.uniform(audit.spec.seed, "refits", fitter.people(one)) * _FOLDS).astype(int)
        for one in (records, scored)
    )
    parts = [
        refitter.fit(records.take(trained_in != fold), audit.spec.seed).answer(
            refitter.frames(scored.take(scored_in == fold))
        )
        for fold in range(_FOLDS)
    ]
    return replace(
        evaluation, stand_in=Answers.concat(parts).take(scored_in.argsort(kind="stable").argsort())
    )


def how_compared(evaluation: EvaluationSet) -> Iterator[str]:
    if evaluation.stand_in is not None:
        yield (
            "No holdout can judge usefulness. The original's figures are those of refits that never saw each "
            "record. The new model's are on its own records, which it hardly fits better than others."
        )
    elif evaluation.split == "train":
        yield (
            "With no holdout and no proven recipe, the original's usefulness is that on its own records, "
            "which flatters it. Before you ship, compare the two models on new people."
        )


def useless(answers: Answers, evaluation: EvaluationSet) -> list[str]:
    """Say so if the noise has left next to nothing of the original's lead over a constant answer."""
    before, after = (
        jackknife_estimate(evaluation.replicates(one) - evaluation.constant_score())
        for one in (evaluation.original_answers, answers)
    )
    is_useless = before.low > 0 and after.value < LEAST_SKILL * before.value
    return [f"Under a guarantee the model is hardly better than a constant answer. {_MORE}"] * is_useless


def with_thresholds(draw: Draw, fitter: PrivateFitter, evaluation: EvaluationSet) -> tuple[Fitted, Answers]:
    """Build the model, and answer with the thresholds that flag as many as before. They stay out of it."""
    model, candidate, task = pipeline_of(draw), fitter.candidate, fitter.original.task
    target = fitter.bind_fitted(candidate, model, fitter.original.name)
    answers, point = evaluation.answers(target), evaluation.operating_point(evaluation.original_answers)
    if not (point and isinstance(answers, ClassAnswers) and (found := point.thresholds_for(answers))):
        return Fitted(candidate, model), answers
    own = Thresholds(tuple(found.by_class[task.names.index(name)] for name in target.task.names))
    fitted = Fitted(
        replace(candidate, thresholds=own), model, own.lines_on_scores(), is_threshold_stated=True
    )
    return fitted, replace(answers, labels=found.labels(task.scores(answers)))


def differences(fitter: PrivateFitter, new: Target, draw: Draw, evaluation: EvaluationSet) -> Iterator[str]:
    """List how the new model is called otherwise than the original."""
    original, records = fitter.original, evaluation.records.take(slice(1_000))
    before, after = ({one.column.name: one for one in target.feed} for target in (original, new))
    respelt = [
        name
        for name in draw.categories
        if not set(pd.Series(before[name](records[name])).dropna())
        >= set(after[name](records[name])) & set(draw.categories[name])
    ]
    yield "It takes a DataFrame with the table's own columns, and is saved as a pickle."
    if respelt:
        yield f"Give it {quoted(respelt)} as the table has them, and not as the original took them."
    if original.offset:
        yield f"It takes {quoted([original.offset.column.name])} as one more column, and no offset."
    if unused := [name for name in after if name not in (*draw.categories, *draw.numbers)]:
        yield f"It does not use {listing(unused)}, where too few people share a text or differ in a number."
    if change := class_change(original, new):
        yield f"It has {change} Change the code that reads its answers."
