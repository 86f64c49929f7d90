"""Confirm a candidate: fit it on the whole training split, save it, and audit that file in full.

One that passes is handed over with what its owner must know, and with the spec that audits it again.
"""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from attrisk.analyses.audit import Audit
from attrisk.core import limits
from attrisk.core.arrays import Ints
from attrisk.core.errors import InputError
from attrisk.core.locations import Location
from attrisk.core.text import quoted
from attrisk.feed.target import Target
from attrisk.formats.hardening import Confirmation, GroupUsefulness
from attrisk.hardening.changes import Candidate, Recipes
from attrisk.hardening.fitting import CandidateFitter
from attrisk.hardening.trials import Trials, Workshop, identity
from attrisk.hardening.usefulness import EvaluationSet, can_be_shown, jackknife_estimate, usefulness
from attrisk.hardening.validation import class_change
from attrisk.models.adapter import parts_of
from attrisk.models.answers import Answers, ClassAnswers
from attrisk.models.kinds import SavedModel, save_like
from attrisk.models.loading import load_model, model_file
from attrisk.models.pickling import state_digest
from attrisk.models.recipe import STORED_SETTINGS
from attrisk.models.sklearn.recipe import EstimatorRecipe
from attrisk.policy.remedies import obstacles
from attrisk.policy.verdicts import decide
from attrisk.report.terminal import stored_sentence
from attrisk.result import Result
from attrisk.spec.audit import AuditSpec
from attrisk.spec.loading import dump_yaml
from attrisk.spec.model import ModelSpec
from attrisk.spec.sections import FUNCTION_NAME
from attrisk.store.checkpoints import key_of
from attrisk.store.run_folder import REPORT

_MOST_GROUPS = 60
_MOST_CLASSES = 3


@dataclass(frozen=True)
class AuditedCandidate:
    """A candidate's model, and its full audit, whether it passed or not."""

    candidate: Candidate
    model: Any
    saved: SavedModel | None
    audit: Audit
    result: Result
    answers: Answers
    """About the evaluation set's records."""


@dataclass(frozen=True)
class Confirmer:
    """Confirms candidates against the holdout."""

    fitter: CandidateFitter
    evaluation: EvaluationSet
    shop: Workshop

    def first_to_pass(
        self, shortlist: Sequence[Candidate], trials: Trials
    ) -> tuple[list[Confirmation], AuditedCandidate | None]:
        """Confirm candidates in turn until one meets the policy. The last one's audit stays in the folder."""
        confirmations, audited, known = [], None, identity(self.fitter.audit)
        for candidate in shortlist:
            key = key_of("failed", known, trials.key(candidate), self.fitter.audit.spec.harden.max_loss)
            if candidate is not shortlist[-1] and (failed := self.shop.folder.recall(key, Confirmation)):
                confirmations.append(failed)
                continue
            self.shop.progress.say(f"Confirming on the holdout: {candidate.name}")
            audited = self._confirm(candidate)
            confirmations.append(judged := self._judged(audited))
            if judged.outcome in ("met", "accepted"):  # if it costs too much, so would a stricter one
                break
            self.shop.folder.remember(key, judged)
        return confirmations, audited

    def _confirm(self, candidate: Candidate) -> AuditedCandidate:
        fitter, after = self.fitter, self.shop.folder.after
        ((_, fitted),) = fitter.fit([candidate], self.shop.workers.for_reading(0), for_release=True)
        if fitted.problem:
            raise InputError(
                f"The model with {candidate.name} cannot be fitted on all records. {fitted.problem}\n"
                "Check its settings under `harden.candidates`, or give the model a `trainer`."
            )
        original, saved = model_file(fitter.original.model.spec), None
        if self.shop.is_kept or original:
            dropped = [
                str(one.feature.name)
                for one in fitter.original.converters
                if one.column.name in candidate.without
            ]
            saved = save_like(fitted.model, original, {*dropped, *candidate.without})
        target = (
            self._loaded(candidate, fitted.model, saved)
            if saved and original
            else fitter.bind_fitted(candidate, fitted.model, fitter.original.name)
        )
        audit = fitter.audit.with_targets({target.name: target})
        if not after.is_of(audit.data_identity, audit.model_digests):
            after.clear()
        result = self.shop.run(audit, after)
        return AuditedCandidate(
            candidate, fitted.model, saved, audit, result, self.evaluation.answers(target)
        )

    def _loaded(self, candidate: Candidate, model: Any, saved: SavedModel) -> Target:
        """Load a saved model as any audit would. It lies in a private folder until it has passed."""
        with tempfile.TemporaryDirectory(prefix="attrisk-") as private:
            for name, content in saved.files.items():
                Location.of(Path(private, name)).parent.make_folder()
                Path(private, name).write_bytes(content)
            entry = ModelSpec(path=str(Path(private, saved.name)))
            loaded = load_model(self.fitter.original.name, entry, trust_pickle=True)
        # Saving the same model twice may give other bytes, and a resumed audit must know it for the same.
        final = ModelSpec(path=str(self.shop.folder / saved.name))
        return self.fitter.bind_loaded(
            candidate, replace(loaded, spec=final, digest=state_digest(model) or loaded.digest)
        )

    def _judged(self, audited: AuditedCandidate) -> Confirmation:
        evaluation, policy = self.evaluation, audited.result.summary.policy
        assert policy is not None
        both = evaluation.original_answers, audited.answers
        before, after = (evaluation.replicates(answers) for answers in both)
        is_regressor = evaluation.original.task.is_regressor
        is_shown = all(can_be_shown(one, is_regressor=is_regressor) for one in (before, after))
        groups = []
        for description, rows in self._groups():
            was, now = (evaluation.replicates(answers, rows) for answers in both)
            if all(can_be_shown(one, is_regressor=is_regressor) for one in (was, now)):
                groups.append(
                    GroupUsefulness(
                        description=description,
                        n=len(rows),
                        before=jackknife_estimate(was),
                        after=usefulness(now, was),
                    )
                )
        spec = evaluation.audit.spec.harden
        return Confirmation(
            candidate=audited.candidate.name,
            outcome=policy.outcome,
            checks=policy.checks,
            is_too_costly=spec.max_loss is not None
            and not before[0] - after[0] <= spec.allowed_loss(before[0]),
            before=jackknife_estimate(before) if is_shown else None,
            after=usefulness(after, before) if is_shown else None,
            groups=tuple(groups),
            obstacles=obstacles(audited.result.summary),
        )

    def _groups(self) -> Iterator[tuple[str, Ints]]:
        """Yield the groups of each subgroup and sensitive column that are large enough to show."""
        audit, records = self.evaluation.audit, self.evaluation.records
        columns = {one.name: (one.values, one.truth(records)) for one in audit.secrets}
        for name, levels in audit.subgroup_levels(but=list(columns)).items():
            columns[name] = levels.names, levels.codes(records[name])
        people = self.evaluation.people
        for name, (values, codes) in columns.items():
            sizes = np.bincount(codes[codes >= 0], minlength=len(values))
            for code in sorted(np.argsort(-sizes, kind="stable")[:_MOST_GROUPS].tolist()):
                rows = np.flatnonzero(codes == code)
                if len(np.unique(people[rows])) >= limits.SMALLEST_GROUP:
                    yield f"{name} = {values[code]}", rows


def conditions(audited: AuditedCandidate, evaluation: EvaluationSet) -> list[str]:
    """List what may keep the owner from shipping a model although it meets the policy."""
    return [*decide(audited.result.summary).conditions, *_rarer_labels(audited, evaluation)]


def caveats(
    audited: AuditedCandidate, saved: SavedModel | None, recipes: Recipes, evaluation: EvaluationSet
) -> Iterator[str]:
    """List how the new model answers, was trained or is loaded otherwise than its owner would expect."""
    original, candidate = evaluation.original.model, audited.candidate
    stored = audited.result.summary.stored_in_models
    yield from (stored_sentence(one) for one in stored if one.kind == "records")
    if candidate.answers:
        yield "Coarser answers hinder only those who query the model. Its file still holds the finer ones."
    if not candidate.trainer:
        yield from _about_training(recipes)
    elif change := class_change(evaluation.original, audited.audit.target):
        yield f"Your candidate has {change} Change the code that reads its answers."
    if original.spec.inputs and candidate.without:
        yield f"The new model does not take {quoted(candidate.without)}. Change `inputs` in your own spec."
    if original.spec.saved_answers:
        yield "The `saved_answers` in your own spec are the original's. Renew them for the new model."
    if saved is None:
        return
    used = {getattr(part, "__module__", None) for part in parts_of(audited.model)}
    if modules := [name for name in original.code.sources if name in used]:
        yield f"Whatever loads the new model must be able to import {quoted(modules)}."
    if saved.is_pickle_instead and (original.spec.path or original.spec.url or original.spec.function):
        yield "The original's format cannot hold the new model, so it is saved as a pickle."


def _rarer_labels(audited: AuditedCandidate, evaluation: EvaluationSet) -> Iterator[str]:
    """Name the classes that the new model gives far less often, which a score of ranks does not show."""
    task, answers = evaluation.original.task, (evaluation.original_answers, audited.answers)
    if not (labels := [one.labels for one in answers if isinstance(one, ClassAnswers)]):
        return
    before, after = (np.bincount(one, minlength=task.width) for one in labels)
    is_rarer = (before >= limits.SMALLEST_GROUP) & (after < before / 2)
    for place in np.flatnonzero(is_rarer)[:_MOST_CLASSES].tolist():
        yield (
            f"The new model answers {task.names[place]!r} for {after[place] / after.sum():.1%} of the "
            f"holdout, and the original for {before[place] / before.sum():.1%}. If you use its labels, "
            "choose your threshold again, or harden with a `scorer` such as `f1_macro`."
        )


def _about_training(recipes: Recipes) -> Iterator[str]:
    if recipes.function:
        yield "Make the same change in your `trainer` before you audit the new model with it."
    if isinstance(recipes.own, EstimatorRecipe) and recipes.own.searches:
        yield "The new model is what the hyperparameter search chose, without the search around it."
    if recipes.own and recipes.own.description != STORED_SETTINGS:
        yield (
            "The original's file keeps no training settings, so the new model lacks any constraints, such "
            "as monotone ones, and any sampling of rows or columns. To keep them, give a `trainer`."
        )


def hardened_spec(spec: AuditSpec, saved: SavedModel, original: ModelSpec) -> bytes | None:
    """Point a spec at the saved model; None if it has something that only lives in memory."""
    given = spec.model_dump(mode="json", exclude_unset=True, exclude_none=True, exclude={"harden", "data"})
    given = {"data": spec.data.model_dump(mode="json", exclude_defaults=True), **given}
    (entry,) = given["models"].values()
    entry["path"] = saved.name
    (model,) = spec.models.values()
    if callable(model.trainer) and isinstance(original.trainer, str):
        entry["trainer"] = original.trainer  # the file keeps no settings, so the user's own must be changed
    if saved.is_pickle_instead:
        given["trust_pickle"] = True
    if spec.imports:
        given["imports"] = [_beside(spec, module) for module in spec.imports]
    owners: list[tuple[dict[str, Any], str]] = [(one, "recompute") for one in given.get("sensitive", ())]
    for owner, key in [*owners, (entry, "trainer")]:
        module, _, function = owner.get(key, "").rpartition(":")
        if module and FUNCTION_NAME.fullmatch(moved := f"{_beside(spec, module)}:{function}"):
            owner[key] = moved
    text = dump_yaml(given)
    if "trainer" in entry:
        text = f"# Its `trainer` must train the hardened model, not the original. See {REPORT}.\n{text}"
    return None if "memory://" in text else text.encode()


def _beside(spec: AuditSpec, module: str) -> str:
    """Give a module's whole path if it lies beside the original spec, since the new one lies elsewhere."""
    file = Path(spec.folder or ".", module if module.endswith(".py") else f"{module}.py")
    return str(file) if file.is_file() else module
