"""Put a model with differential privacy in the original's place.

Of the original it takes only the names of its inputs and its task. Nothing that was measured goes into it.
"""

import functools
import importlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from attrisk.analyses.audit import Audit
from attrisk.core import limits, seeds
from attrisk.core.arrays import Ints
from attrisk.core.errors import listing
from attrisk.core.text import quoted
from attrisk.data.column import Column
from attrisk.data.people import PersonKey, has_copies, repeats_records
from attrisk.data.records import Records
from attrisk.feed.binding import bind_as_trained
from attrisk.feed.converter import InputConverter
from attrisk.feed.readings import Reading, as_in_table, converter_for
from attrisk.feed.target import Target
from attrisk.formats.hardening import Draw, Guarantee
from attrisk.formats.summary import RecipeProof
from attrisk.hardening.changes import Candidate
from attrisk.hardening.confirmation import AuditedCandidate, Fitted, Judge
from attrisk.hardening.fitting import Binder
from attrisk.hardening.recipes import class_change
from attrisk.hardening.search import LEAST_SKILL
from attrisk.hardening.usefulness import EvaluationSet, jackknife_estimate, quantile_of
from attrisk.hardening.validation import check_size_and_secrets
from attrisk.models.adapter import Feature
from attrisk.models.answers import Answers, ClassAnswers
from attrisk.models.diagnostics import install_advice
from attrisk.models.loading import LoadedModel
from attrisk.models.sources import ModelFile
from attrisk.models.thresholds import Thresholds
from attrisk.models.trainer import Trainer
from attrisk.references.refitting import Refitter
from attrisk.spec.audit import AuditSpec
from attrisk.spec.model import ModelSpec
from attrisk.store.hardening_folder import HardeningFolder

PRIVATE = Candidate(title="private boosting")
_TRAINER = "attrisk.guarantee.trainer"
_MORE = "Add records, or raise `max_membership`."
_FOLDS = 3


def guarantee_for(spec: AuditSpec) -> Guarantee:
    """Work out what is to be proven, and refuse a spec that asks for nothing that can be."""
    try:
        curator = importlib.import_module("attrisk.guarantee.curator")
    except ModuleNotFoundError as error:
        raise spec.error("harden.guarantee", f"it needs {install_advice(error)}") from None
    if not (limited := spec.policy.membership_limits):
        raise spec.error("policy", "a guarantee proves `max_membership`. Add it, such as 0.05.")
    name, found = min(limited.items(), key=lambda pair: pair[1])
    if not (rho := curator.rho_for(found)):
        raise spec.error(f"policy.{name}", "chance alone finds 1% of the members. Raise it, such as to 0.05.")
    if spec.harden.candidates:
        raise spec.error(
            "harden.candidates", "a guarantee allows no choice among models. Remove one of the two."
        )
    return Guarantee(
        epsilon=curator.epsilon_for(rho),
        delta=curator.DELTA,
        unit="person" if spec.data.person else "record",
        max_membership=found,
    )


def check_table(audit: Audit) -> None:
    """Refuse a model or a table that private boosting cannot serve."""
    check_size_and_secrets(audit)
    original, table = audit.target, audit.table
    if original.task.is_regressor and quantile_of(original) not in (None, 0.5):
        problem = "the model aims at a quantile, and private boosting at the mean. Harden it without one."
    elif original.task.width > limits.PRIVATE_CLASSES:
        problem = f"the limit is {limits.PRIVATE_CLASSES} classes. Merge some, or harden it without one."
    elif not audit.person and (
        repeats_records(table, [*original.inputs, audit.label])
        or has_copies(table, original.inputs, audit.label)
    ):
        problem = (
            "many training records are copies of each other, and each would count as a person. Name the "
            "column that tells whose each record is as `data.person`, or give the table without the copies."
        )
    else:
        return
    raise audit.spec.error("harden.guarantee", problem)


@dataclass(frozen=True)
class PrivateFitter(Binder):
    """Trains the private model on the table's own columns, and binds it."""

    guarantee: Guarantee

    @property
    def file(self) -> ModelFile | None:
        """None, since the new file must take nothing over from the original's."""
        return None

    @functools.cached_property
    def refitter(self) -> Refitter:
        """Fits more such models, as references."""
        audit, original, columns = self.audit, self.original, self.audit.table.columns
        return Refitter(
            Trainer.load(f"{_TRAINER}:fit", None).with_settings(self._settings),
            tuple(_as_read(columns[name]) for name in original.inputs),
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
        given = {"max_membership": self.guarantee.max_membership, "task": self.original.task.kind}
        return given | {key: name for key, name in named.items() if name}

    def people(self, records: Records) -> Ints:
        return (
            PersonKey.of(self.audit.table, [self.audit.person])(records)
            if self.audit.person
            else records.rows
        )

    def draw(self, folder: HardeningFolder) -> Draw:
        """Train the model, unless the folder has one of these very records and this budget."""
        from attrisk.guarantee.trainer import train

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
        key = seeds.digest(
            sorted(frame.columns), int(rows.sum()), self.guarantee.max_membership, self.original.task.kind
        )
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
        entry = ModelSpec(path=model.spec.path, trainer=f"{_TRAINER}:fit", settings=self._settings)
        if weight := self.original.model.spec.weight:
            entry = entry.model_copy(update={"weight": weight})
        original = replace(self.original, offset=None)
        return bind_as_trained(
            replace(model, spec=entry), self.audit.table, original, self.refitter.converters
        )

    def audit_of(self, candidate: Candidate, target: Target, *, is_wrapped: bool = False) -> Audit:
        refitter = replace(self.refitter, task=target.task)
        audit = self.audit.with_targets({target.name: target}, {target.name: refitter})
        return replace(audit, must_prove=False, proven=self.guarantee.max_membership)


def _as_read(column: Column) -> InputConverter:
    """Give a column as pandas reads it. A text is not tidied, since the model's users will not tidy it."""
    if column.kind != "text":
        return replace(
            converter_for(column, Feature(column.name, "number"), Reading()), dtype=np.dtype(float)
        )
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


def useless(new: AuditedCandidate, evaluation: EvaluationSet) -> list[str]:
    """Say so if the noise has left next to nothing of the original's lead over a constant answer."""
    before, after = (
        jackknife_estimate(evaluation.replicates(one) - evaluation.constant_score())
        for one in (evaluation.original_answers, new.answers)
    )
    is_useless = before.low > 0 and after.value < LEAST_SKILL * before.value
    return [f"It is hardly better than a constant answer. {_MORE}"] * is_useless


def audited(draw: Draw, judge: Judge) -> AuditedCandidate:
    """Audit the model. Thresholds that flag as many as the original does are stated, and stay out of it."""
    from attrisk.guarantee.model import pipeline_of

    model, evaluation = pipeline_of(draw), judge.evaluation
    target = judge.fitter.bind_fitted(PRIVATE, model, evaluation.original.name)
    answers, point = evaluation.answers(target), evaluation.operating_point(evaluation.original_answers)
    if not (point and isinstance(answers, ClassAnswers) and (found := point.thresholds_for(answers))):
        return judge.audited(Fitted(PRIVATE, model), answers)
    own = Thresholds(tuple(found.by_class[point.names.index(name)] for name in target.task.names))
    fitted = Fitted(replace(PRIVATE, thresholds=own), model, own.lines_on_scores(), is_threshold_stated=True)
    return judge.audited(
        fitted, replace(answers, labels=found.labels(evaluation.original.task.scores(answers)))
    )


def differences(fitter: PrivateFitter, new: Target, draw: Draw, evaluation: EvaluationSet) -> Iterator[str]:
    """List how the new model is called otherwise than the original."""
    original, records = fitter.original, evaluation.records.take(slice(1_000))
    used = {*draw.categories, *draw.numbers}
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
    if unused := [name for name in original.inputs if name not in used]:
        yield f"It does not use {listing(unused)}, where the noise hid how people differ."
    if change := class_change(original, new):
        yield f"It has {change} Change the code that reads its answers."
