"""Confirm a candidate: fit it on the whole training split, save it, and audit that file in full."""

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
from attrisk.core.progress import Progress
from attrisk.feed.target import Target
from attrisk.formats.hardening import Confirmation, GroupUsefulness
from attrisk.hardening.changes import Candidate
from attrisk.hardening.fitting import CandidateFitter
from attrisk.hardening.trials import Trials, identity
from attrisk.hardening.usefulness import EvaluationSet, can_be_shown, jackknife_estimate, usefulness
from attrisk.models.answers import Answers
from attrisk.models.kinds import SavedModel, save_like
from attrisk.models.loading import load_model, model_file
from attrisk.models.pickling import state_digest
from attrisk.pipeline.run import run_resolved
from attrisk.policy.remedies import obstacles
from attrisk.result import Result
from attrisk.runtime.executor import Workers
from attrisk.spec.model import ModelSpec
from attrisk.store.checkpoints import key_of
from attrisk.store.hardening_folder import HardeningFolder

_MOST_GROUPS = 60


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
    folder: HardeningFolder
    workers: Workers
    progress: Progress
    is_kept: bool
    """Whether the folder outlives the call, so that the model and the reports are written to it."""

    def first_to_pass(
        self, shortlist: Sequence[Candidate], trials: Trials
    ) -> tuple[list[Confirmation], AuditedCandidate | None]:
        """Confirm candidates in turn until one meets the policy. The last one's audit stays in the folder."""
        confirmations, audited, known = [], None, identity(self.fitter.audit)
        for candidate in shortlist:
            key = key_of("failed", known, trials.key(candidate), self.fitter.audit.spec.harden.max_loss)
            if candidate is not shortlist[-1] and (failed := self.folder.recall(key, Confirmation)):
                confirmations.append(failed)
                continue
            self.progress.say(f"Confirming on the holdout: {candidate.name}")
            audited = self._confirm(candidate)
            confirmations.append(judged := self._judged(audited))
            if judged.outcome in ("met", "accepted"):  # if it costs too much, so would a stricter one
                break
            self.folder.remember(key, judged)
        return confirmations, audited

    def _confirm(self, candidate: Candidate) -> AuditedCandidate:
        fitter, after = self.fitter, self.folder.after
        ((_, fitted),) = fitter.fit([candidate], self.workers.for_reading(0), for_release=True)
        if fitted.problem:
            raise InputError(
                f"The model with {candidate.name} cannot be fitted on all records. {fitted.problem}\n"
                "Check its settings under `harden.candidates`, or give the model a `trainer`."
            )
        original, saved = model_file(fitter.original.model.spec), None
        if self.is_kept or original:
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
        result = run_resolved(audit, after, self.workers, self.progress, draw_report=self.is_kept)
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
        final = ModelSpec(path=str(self.folder / saved.name))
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
