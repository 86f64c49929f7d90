"""Confirm a candidate: fit it on the whole training split, save it, and audit that file in full.

One that passes is handed over with what its owner must know, and with the spec that audits it again.
"""

import tempfile
from collections.abc import Collection, Iterator, Sequence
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
from attrisk.data.records import Records
from attrisk.feed.target import Target, frame_of
from attrisk.formats.hardening import Confirmation, GroupUsefulness
from attrisk.hardening.changes import Candidate, Recipes, dropped_inputs, kept_converters
from attrisk.hardening.fitting import Binder, CandidateFitter
from attrisk.hardening.operating_point import ABOUT, OperatingPoint
from attrisk.hardening.pasting import after_running, threshold_lines
from attrisk.hardening.recipes import class_change
from attrisk.hardening.serving import check_serving
from attrisk.hardening.trials import Trials, Workshop, identity
from attrisk.hardening.usefulness import EvaluationSet, can_be_shown, jackknife_estimate, usefulness
from attrisk.models.adapter import parts_of
from attrisk.models.answers import Answers, ClassAnswers
from attrisk.models.loading import load_model
from attrisk.models.pickling import state_digest
from attrisk.models.saving import SavedModel, save_in_place_of
from attrisk.models.sklearn.recipe import EstimatorRecipe
from attrisk.models.sources import ModelFile
from attrisk.models.trainer import Trainer
from attrisk.policy.remedies import obstacles
from attrisk.policy.verdicts import basis, decide
from attrisk.result import Result
from attrisk.runtime.pool import in_a_job
from attrisk.spec.audit import AuditSpec
from attrisk.spec.loading import dump_yaml
from attrisk.spec.sections import FUNCTION_NAME
from attrisk.store.checkpoints import key_of
from attrisk.store.run_folder import REPORT

_MOST_GROUPS = 60
_MOST_LOSSES = 3
_EXAMPLES = 16
_MADE_UP = 20_000


@dataclass(frozen=True)
class Fitted:
    """A candidate with its thresholds, and its model."""

    candidate: Candidate
    model: Any
    after_fit: Sequence[str] = ()
    """The lines that move its thresholds."""
    is_threshold_stated: bool = False
    """It cannot hold its thresholds, so whoever serves it must apply them."""


@dataclass(frozen=True, kw_only=True)
class AuditedCandidate(Fitted):
    """A candidate's model, and its full audit, whether it passed or not."""

    saved: SavedModel | None
    audit: Audit
    result: Result
    answers: Answers
    """Its own or its copy's, about the evaluation set's records, with the labels that the thresholds give."""


@dataclass(frozen=True)
class Judge:
    """Saves a new model, audits that file in full, and measures its usefulness."""

    fitter: Binder
    whole: EvaluationSet
    """On the fitter's table."""
    shop: Workshop
    left_out: Collection[str]
    """The files in the original's folder that give people away, or cannot be looked into."""

    @property
    def evaluation(self) -> EvaluationSet:
        return self.whole

    def audited(self, fitted: Fitted, answers: Answers | None = None) -> AuditedCandidate:
        fitter, after = self.fitter, self.shop.folder.after
        original, saved = fitter.file, None
        candidate, model = fitted.candidate, fitted.model
        if self.shop.is_kept or original:
            inputs, dropped = dropped_inputs(fitter.original.converters, candidate)
            names = {*(str(inputs[place]) for place in dropped), *candidate.without}
            example = frame_of(
                kept_converters(fitter.original.converters, candidate),
                self.whole.records.take(slice(_EXAMPLES)),
            )
            saved = save_in_place_of(fitter.original.model, original, model, names, example)
            target, saved = self._loaded(candidate, model, saved.without(self.left_out))
        else:
            target = fitter.bind_fitted(candidate, model, fitter.original.name)
        is_wrapped = any("estimator_" in line for line in fitted.after_fit)
        audit = fitter.audit_of(candidate, target, is_wrapped=is_wrapped)
        if not after.is_of(audit.data_identity, audit.model_digests):
            after.clear()
        result = self.shop.run(audit, after)
        answers = self._answers(fitted, target) if answers is None else answers
        return AuditedCandidate(**vars(fitted), saved=saved, audit=audit, result=result, answers=answers)

    def _answers(self, fitted: Fitted, target: Target, records: Records | None = None) -> Answers:
        answers, thresholds = self.evaluation.answers(target, records), fitted.candidate.thresholds
        if fitted.is_threshold_stated and thresholds and isinstance(answers, ClassAnswers):
            return replace(answers, labels=thresholds.labels(target.task.scores(answers)))
        return answers

    @property
    def _point(self) -> OperatingPoint | None:
        return self.evaluation.operating_point(self.evaluation.original_answers)

    def _loaded(self, candidate: Candidate, model: Any, saved: SavedModel) -> tuple[Target, SavedModel]:
        """Load a saved model as any audit would, and check that its own library serves the same.

        It lies in a private folder until it has passed.
        """
        with tempfile.TemporaryDirectory(prefix="attrisk-") as private:
            for name, content in saved.files.items():
                Location.of(Path(private, name)).parent.make_folder()
                Path(private, name).write_bytes(content)
            entry, folder = saved.entry(Location.of(private)), self.fitter.audit.spec.folder
            loaded = load_model(self.fitter.original.name, entry, trust_pickle=True, folder=folder)
            # Saving the same model twice may give other bytes, and a resumed audit must know it for the same.
            final = saved.entry(self.shop.folder.location)
            target = self.fitter.bind_loaded(
                candidate, replace(loaded, spec=final, digest=state_digest(model) or loaded.digest)
            )
            file = ModelFile(Location.of(Path(private, saved.name)), is_trusted=True)
            notes = [] if saved.is_pickle_instead else check_serving(self.whole, candidate, target, file)
        return target, replace(saved, notes=(*saved.notes, *notes))

    def judged(self, audited: AuditedCandidate) -> Confirmation:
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
        spec, point, thresholds = evaluation.audit.spec.harden, self._point, audited.candidate.thresholds
        labelled = audited.answers if isinstance(audited.answers, ClassAnswers) else None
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
            classes=tuple(point.by_class(labelled)) if point and labelled else (),
            thresholds=thresholds.by_class if thresholds else None,
            losses=tuple(evaluation.losses(*both)),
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


@dataclass(frozen=True)
class Confirmer(Judge):
    """Fits candidates for that, and measures their usefulness on records that they never saw."""

    fitter: CandidateFitter
    trials: Trials

    @property
    def has_holdout(self) -> bool:
        """Without one that can judge, a copy on the search's table is measured in each model's place."""
        return self.whole.split == "holdout"

    @property
    def evaluation(self) -> EvaluationSet:
        return self.whole if self.has_holdout else self.trials.evaluation

    def first_to_pass(
        self, shortlist: Sequence[Candidate]
    ) -> tuple[list[Confirmation], AuditedCandidate | None]:
        """Confirm candidates in turn until one meets the policy. The last one's audit stays in the folder."""
        confirmations, audited, known = [], None, identity(self.fitter.audit)
        for candidate in shortlist:
            key = key_of("failed", known, self.trials.key(candidate), self.fitter.audit.spec.harden.max_loss)
            if candidate is not shortlist[-1] and (failed := self.shop.folder.recall(key, Confirmation)):
                confirmations.append(failed)
                continue
            self.shop.progress.say(f"Confirming: {candidate.name}")
            audited = self._confirm(candidate)
            confirmations.append(judged := self.judged(audited))
            if judged.outcome in ("met", "accepted"):  # if it costs too much, so would a stricter one
                break
            self.shop.folder.remember(key, judged)
        return confirmations, audited

    def _confirm(self, candidate: Candidate) -> AuditedCandidate:
        if self.has_holdout:
            return self.audited(
                self._at_operating_point(candidate, self.fitter, self._point, self.whole.records)
            )
        return self.audited(*self._like_its_copy(candidate))

    def _like_its_copy(self, candidate: Candidate) -> tuple[Fitted, Answers]:
        """Fit a candidate to flag as many as its copy on the search's table, and give that one's answers.

        The copy's thresholds themselves will not do: with more records a forest's scores spread, and it would
        flag twice as many. So the two are compared on made-up records, which neither was fitted on.
        """
        search, point = self.trials.fitter, self._point
        copy = self._at_operating_point(candidate, search, point, self.evaluation.records)
        target = search.bind_fitted(copy.candidate, copy.model, search.original.name)
        if point and isinstance(flags := self._answers(copy, target, _made_up(search)), ClassAnswers):
            point = replace(point, truth=np.zeros_like(flags.labels), original=flags)  # only the shares count
        fitted = self._at_operating_point(candidate, self.fitter, point, _made_up(self.fitter))
        return fitted, self._answers(copy, target)

    def _at_operating_point(
        self, candidate: Candidate, fitter: CandidateFitter, point: OperatingPoint | None, records: Records
    ) -> Fitted:
        """Fit a candidate, and move its thresholds if it would not flag the point's records as it should."""
        original = fitter.original
        if point is None:
            return Fitted(candidate, self._fitted(candidate, fitter))
        model = self._fitted(plain := replace(candidate, answers=None), fitter)
        target = fitter.bind_fitted(plain, model, original.name)
        answers = self.evaluation.answers(target, records)
        assert isinstance(answers, ClassAnswers)
        thresholds = point.thresholds_for(answers) if target.task.names == original.task.names else None
        moved = replace(candidate, thresholds=thresholds)
        if candidate.answers:
            return Fitted(moved, self._fitted(moved, fitter))
        if thresholds is None:
            return Fitted(candidate, model)
        served = original if fitter.file else target
        if original.offset or not served.model.adapter.gives_labels:
            return Fitted(moved, model, thresholds.lines_on_scores(), is_threshold_stated=True)
        if not (lines := threshold_lines(model, thresholds)):
            return Fitted(candidate, model)
        model = after_running(lines, model)
        now = self.evaluation.answers(fitter.bind_fitted(plain, model, original.name), records)
        is_shifted = not np.allclose(target.task.scores(now), target.task.scores(answers))
        return Fitted(replace(moved, is_shifted=is_shifted), model, lines)

    def _fitted(self, candidate: Candidate, fitter: CandidateFitter) -> Any:
        executor = self.shop.workers.for_reading(0)
        ((_, fitted),) = fitter.fit([candidate], executor, for_release=fitter is self.fitter)
        if fitted.problem:
            raise InputError(
                f"The model with {candidate.name} cannot be fitted on all records. {fitted.problem}\n"
                "Check its settings under `harden.candidates`, or give the model a `trainer`."
            )
        return fitted.model


def _made_up(fitter: CandidateFitter) -> Records:
    """Draw training records, and give each a quarter of its values from another."""
    random, records = np.random.default_rng(0), fitter.some_records(5 * _MADE_UP)
    own, other = (records.take(rows) for rows in random.integers(len(records), size=(2, _MADE_UP)))
    return own.replace(
        {name: np.where(random.random(_MADE_UP) < 0.25, other[name], own[name]) for name in own.columns}
    )


def conditions(audited: AuditedCandidate, evaluation: EvaluationSet) -> list[str]:
    """List what may keep the owner from shipping a model although it meets the policy."""
    found, thresholds = [], audited.candidate.thresholds
    if audited.is_threshold_stated and thresholds:
        names = audited.audit.target.task.names
        of = (
            f"probability of {quoted(names[1:])}" if thresholds.is_binary else "probabilities, in their order"
        )
        found.append(f"Its file holds no threshold. To flag as many as before, use {thresholds} on the {of}.")
    losses = evaluation.losses(evaluation.original_answers, audited.answers, ABOUT)[:_MOST_LOSSES]
    summary = audited.result.summary
    return [*found, *losses, *decide(summary).conditions, *basis(summary)]


def why_failed(failed: Confirmation) -> list[str]:
    too_costly = ["It loses more than `harden.max_loss` allows."] * failed.is_too_costly
    losses = (f"{one} That is more than `harden.max_recall_loss` allows." for one in failed.losses)
    return [*failed.obstacles, *losses, *too_costly]


def caveats(audited: AuditedCandidate, recipes: Recipes | None, judge: Judge) -> Iterator[str]:
    """List how the new model answers, was trained or is loaded otherwise than its owner would expect.

    Without `recipes` it was only scrubbed.
    """
    evaluation, saved = judge.whole, audited.saved if judge.shop.is_kept else None
    original, candidate = evaluation.original.model, audited.candidate
    stored = audited.result.summary.stored_in_models
    yield from (one.sentence for one in stored if one.kind == "records")
    if audited.audit.release_of(audited.audit.target) == "file":
        yield (
            "Its file is scrubbed, which moves its answers and their explanations a little. Whenever you "
            "train it again, scrub the new model with the same command."
        )
        if not audited.audit.spec.policy.membership_limits:
            yield "Scrubbing may leave rare values in a file. Only `max_membership` tests what is left."
    if candidate.answers:
        yield "Coarser answers hinder only those who query the model. Its file still holds the finer ones."
    if candidate.is_shifted:
        yield "Its format holds no threshold, so its scores were shifted. They are no longer calibrated."
    if recipes and not candidate.trainer:
        yield from _about_training(recipes, candidate)
    elif change := class_change(evaluation.original, audited.audit.target):
        yield f"Your candidate has {change} Change the code that reads its answers."
    if original.spec.inputs and candidate.without:
        yield f"The new model does not take {quoted(candidate.without)}. Change `inputs` in your own spec."
    if original.spec.saved_answers:
        yield "The `saved_answers` in your own spec are the original's. Renew them for the new model."
    if saved is None:
        return
    yield from saved.notes
    if saved.preprocess in saved.files:
        yield f"Its encoder is {saved.preprocess}. Serve that in front of it, and not the original's."
    in_file = list(parts_of(audited.audit.target.model.adapter))
    if any(type(part).__name__ == "MovedThresholds" for part in in_file):
        yield (
            "Its file holds the code that moves the thresholds. Load it with this Python version and "
            "cloudpickle."
        )
    used = {getattr(part, "__module__", None) for part in in_file}
    if modules := [name for name in original.code.sources if name in used]:
        yield f"Whatever loads the new model must be able to import {quoted(modules)}."
    if saved.is_pickle_instead and (original.spec.path or original.spec.url or original.spec.function):
        yield "The original's format cannot hold the new model, so it is saved as a pickle."


def _about_training(recipes: Recipes, candidate: Candidate) -> Iterator[str]:
    recipe = recipes.base(candidate)
    if isinstance(recipes.given, Trainer) and not isinstance(recipe, Trainer):
        yield "Make the same change in your `trainer` before you audit the new model with it."
    if isinstance(recipe, EstimatorRecipe) and recipe.searches:
        yield "The new model is what the hyperparameter search chose, without the search around it."
    if recipes.balancing:
        yield (
            "The original was found to have weights that balance its classes, and the new model has them too."
        )


def hardened_spec(spec: AuditSpec, saved: SavedModel, *, is_refitted: bool) -> bytes | None:
    """Point a spec at the saved model; None if it has something that only lives in memory."""
    given = spec.model_dump(mode="json", exclude_unset=True, exclude_none=True, exclude={"harden", "data"})
    given = {"data": spec.data.model_dump(mode="json", exclude_defaults=True), **given}
    (entry,) = given["models"].values()
    entry["path"] = saved.name
    entry.pop("preprocess", None)
    entry |= {"preprocess": saved.preprocess} if saved.preprocess else {}
    if saved.may_need_new_trust:
        given["trust_pickle"] = True
    if spec.imports:
        given["imports"] = [_beside(spec, module) for module in spec.imports]
    owners: list[tuple[dict[str, Any], str]] = [(one, "recompute") for one in given.get("sensitive", ())]
    for owner, key in [*owners, (entry, "trainer"), (entry, "preprocess")]:
        module, _, function = owner.get(key, "").rpartition(":")
        if module and FUNCTION_NAME.fullmatch(moved := f"{_beside(spec, module)}:{function}"):
            owner[key] = moved
    text = dump_yaml(given)
    if is_refitted and "trainer" in entry and "settings" not in entry:
        text = f"# Its `trainer` must train the hardened model, not the original. See {REPORT}.\n{text}"
    return None if "memory://" in text else text.encode()


def _beside(spec: AuditSpec, module: str) -> str:
    """Give a module's whole path if it lies beside the original spec, since the new one lies elsewhere.

    A job's modules lie in its upload, which does not last, so they keep their names.
    """
    file = Path(spec.folder or ".", module if module.endswith(".py") else f"{module}.py")
    return str(file) if file.is_file() and not in_a_job() else module
