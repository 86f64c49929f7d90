"""Confirm a candidate: fit it on the whole training split, save it, and audit that file in full."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from attrisk import limits
from attrisk.arrays import Ints
from attrisk.errors import InputError
from attrisk.formats.hardening import Confirmation, GroupUsefulness
from attrisk.locations import Location
from attrisk.pipeline import audit_inputs
from attrisk.pipeline.finding_plan import subgroup_levels
from attrisk.pipeline.load import Inputs
from attrisk.report.progress import Progress
from attrisk.result import Result
from attrisk.runtime.executor import Workers
from attrisk.scoring.usefulness import can_be_shown, estimate, usefulness
from attrisk.spec.model import ModelSpec
from attrisk.store.checkpoints import key_of
from attrisk.store.hardening_folder import HardeningFolder
from attrisk.targets.answers import Answers
from attrisk.targets.loading import load_model, model_file
from attrisk.targets.regression import Regression
from attrisk.targets.saving import SavedModel, save_like
from attrisk.targets.state_digest import state_digest
from attrisk.targets.target import Target
from attrisk.workflows.harden.candidates import Candidate
from attrisk.workflows.harden.obstacles import obstacles_in
from attrisk.workflows.harden.trials import identity
from attrisk.workflows.harden.workbench import Workbench

_MOST_GROUPS = 60


@dataclass(frozen=True)
class Confirmed:
    """A candidate's model, and its full audit."""

    candidate: Candidate
    model: Any
    saved: SavedModel | None
    inputs: Inputs
    audit: Result


@dataclass(frozen=True)
class Confirmer:
    """Confirms candidates against the holdout."""

    bench: Workbench
    folder: HardeningFolder
    workers: Workers
    progress: Progress
    is_kept: bool
    """Whether the folder outlives the call, so that the model and the reports are written to it."""

    def first_to_pass(self, shortlist: list[Candidate]) -> tuple[list[Confirmation], Confirmed | None]:
        """Confirm candidates in turn until one meets the policy. The last one's audit stays in the folder."""
        confirmations, confirmed, known = [], None, identity(self.bench)
        for candidate in shortlist:
            key = key_of("failed", known, candidate.key, self.bench.inputs.spec.harden.max_loss)
            if candidate is not shortlist[-1] and (failed := self.folder.recall(key, Confirmation)):
                confirmations.append(failed)
                continue
            self.progress.say(f"Confirming on the holdout: {candidate.name}")
            confirmed = self._confirm(candidate)
            confirmations.append(judged := self._judged(confirmed))
            if judged.outcome in ("met", "accepted"):  # if it costs too much, so would a stricter one
                break
            self.folder.remember(key, judged)
        return confirmations, confirmed

    def _confirm(self, candidate: Candidate) -> Confirmed:
        bench, after = self.bench, self.folder.after
        ((_, fitted),) = bench.fit([candidate], self.workers.for_reading(0), for_release=True)
        if fitted.problem:
            raise InputError(
                f"The model with {candidate.name} cannot be fitted on all records. {fitted.problem}"
            )
        original, saved = model_file(bench.original.model.spec), None
        if self.is_kept or original:
            dropped = [
                str(one.feature.name)
                for one in bench.original.converters
                if one.column.name in candidate.without
            ]
            saved = save_like(fitted.model, original, {*dropped, *candidate.without})
        target = (
            self._loaded(candidate, fitted.model, saved)
            if saved and original
            else bench.target(candidate, fitted.model, bench.original.name)
        )
        inputs = bench.inputs_for({target.name: target})
        if (earlier := after.manifest()) and (earlier.models, earlier.data) != (
            inputs.model_digests,
            inputs.data_identity,
        ):
            self.folder.remove(after.location)
        audit = audit_inputs(
            inputs, after, self.workers, self.progress, datetime.now(UTC), draw_report=self.is_kept
        )
        return Confirmed(candidate, fitted.model, saved, inputs, audit)

    def _loaded(self, candidate: Candidate, model: Any, saved: SavedModel) -> Target:
        """Load a saved model as any audit would. It lies in a private folder until it has passed."""
        with tempfile.TemporaryDirectory(prefix="attrisk-") as private:
            for name, content in saved.files.items():
                Location.of(Path(private, name)).parent.make_folder()
                Path(private, name).write_bytes(content)
            entry = ModelSpec(path=str(Path(private, saved.name)))
            loaded = load_model(self.bench.original.name, entry, trust_pickle=True)
        # Saving the same model twice may give other bytes, and a resumed audit must know it for the same.
        final = ModelSpec(path=str(self.folder / saved.name))
        return self.bench.bound(
            candidate, replace(loaded, spec=final, digest=state_digest(model) or loaded.digest)
        )

    @cached_property
    def _original_answers(self) -> Answers:
        return self.bench.answers(self.bench.original, self.bench.examined_records)

    def _judged(self, confirmed: Confirmed) -> Confirmation:
        bench, policy = self.bench, confirmed.audit.summary.policy
        assert policy is not None
        (target,) = confirmed.inputs.targets.values()
        both = self._original_answers, bench.answers(target, bench.examined_records)
        before, after = (bench.examination.replicates(answers) for answers in both)
        is_regressor = isinstance(target.task, Regression)
        is_shown = all(can_be_shown(one, is_regressor=is_regressor) for one in (before, after))
        groups = []
        for description, rows in self._groups():
            was, now = (bench.examination.replicates(answers, rows) for answers in both)
            if all(can_be_shown(one, is_regressor=is_regressor) for one in (was, now)):
                groups.append(
                    GroupUsefulness(
                        description=description, n=len(rows), before=estimate(was), after=usefulness(now, was)
                    )
                )
        spec = bench.inputs.spec.harden
        return Confirmation(
            candidate=confirmed.candidate.name,
            outcome=policy.outcome,
            checks=policy.checks,
            is_too_costly=spec.max_loss is not None
            and not before[0] - after[0] <= spec.allowed_loss(before[0]),
            before=estimate(before) if is_shown else None,
            after=usefulness(after, before) if is_shown else None,
            groups=tuple(groups),
            obstacles=tuple(obstacles_in(confirmed.audit.summary)),
        )

    def _groups(self) -> Iterator[tuple[str, Ints]]:
        """Yield the groups of each subgroup and sensitive column that are large enough to show."""
        inputs, records = self.bench.inputs, self.bench.examined_records
        columns = {one.name: (one.values, one.truth(records)) for one in inputs.secrets}
        for name, levels in subgroup_levels(inputs, but=list(columns)).items():
            columns[name] = levels.names, levels.codes(records[name])
        people = self.bench.examined_people
        for name, (values, codes) in columns.items():
            sizes = np.bincount(codes[codes >= 0], minlength=len(values))
            for code in sorted(np.argsort(-sizes, kind="stable")[:_MOST_GROUPS].tolist()):
                rows = np.flatnonzero(codes == code)
                if len(np.unique(people[rows])) >= limits.SMALLEST_GROUP:
                    yield f"{name} = {values[code]}", rows
