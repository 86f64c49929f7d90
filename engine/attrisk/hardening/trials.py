"""Trials: what the search has measured about each candidate. They commit, so a rerun repeats none."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from attrisk.analyses.attribute.advice import columns_to_leave_out
from attrisk.core.errors import InputError, one_line
from attrisk.core.progress import Progress
from attrisk.feed.target import Target
from attrisk.formats import Document
from attrisk.formats.summary import Check, Finding, Summary
from attrisk.hardening.changes import Candidate
from attrisk.hardening.fitting import CandidateFitter
from attrisk.hardening.usefulness import EvaluationSet, Replicates, Scorer
from attrisk.models.diagnostics import ModelError
from attrisk.pipeline.plan import AuditPlan, plan_audit
from attrisk.pipeline.run import run_plan
from attrisk.policy.verdicts import checks_of
from attrisk.runtime.executor import Workers
from attrisk.store.checkpoints import key_of
from attrisk.store.hardening_folder import HardeningFolder


class Trial(Document):
    """What is known about one candidate."""

    scores: tuple[float | None, ...] = ()
    checks: tuple[Check, ...] = ()
    """Empty until it is audited."""
    leaking: tuple[str, ...] = ()
    """The inputs through which it gives away more than the policy allows."""
    problem: str | None = None
    """Why it cannot be used."""

    @property
    def replicates(self) -> Replicates:
        return np.array(self.scores, float)


def identity(fitter: CandidateFitter, scorer: Scorer) -> str:
    """Hash all that a trial depends on besides its candidate."""
    inputs, spec = fitter.inputs, fitter.inputs.spec
    settings = spec.model_dump(
        mode="json", exclude={"name": True, "harden": True, "data": {"train", "holdout"}}
    )
    functions = [one.function.digest() for one in inputs.recomputes.values()]
    return key_of(
        settings,
        {name: column.digest for name, column in inputs.table.columns.items()},
        fitter.original.digest,
        fitter.recipes.function and fitter.recipes.function.digest(),
        functions,
        scorer.digest or scorer.name,
        [risk.holds_on(datetime.now(UTC).date()) for risk in spec.policy.accepted],
    )


class Trials:
    """Fits, scores and audits candidates on the search's table."""

    def __init__(
        self,
        fitter: CandidateFitter,
        evaluation: EvaluationSet,
        folder: HardeningFolder,
        workers: Workers,
        progress: Progress,
    ) -> None:
        self._fitter, self._evaluation, self._folder = fitter, evaluation, folder
        self._workers, self._progress = workers, progress
        self._identity = identity(fitter, evaluation.scorer)
        self._trials: dict[str, Trial] = {}

    def __getitem__(self, candidate: Candidate) -> Trial:
        return self._trials[candidate.key]

    def measure(self, candidates: Sequence[Candidate]) -> None:
        """Find how useful some candidates are. Their models are not kept, since they may be large."""
        for one in candidates:
            if trial := self._folder.recall(key_of(self._identity, one.key), Trial):
                self._trials.setdefault(one.key, trial)
        if due := [one for one in candidates if one.key not in self._trials]:
            with self._progress.stage("Fitting candidates", len(due)) as advance:
                for candidate, target in self._fitted(due):
                    with self._unless_unusable(candidate):
                        self._commit(candidate, self._scored(target))
                    advance(1)

    def audit(self, candidates: Sequence[Candidate]) -> None:
        """Audit some measured candidates in one graph, so that their work units run side by side."""
        if not (due := [one for one in candidates if not self[one].checks]):
            return
        self._progress.say(f"Auditing {'; '.join(one.name for one in due)}")
        plans: dict[str, AuditPlan] = {}
        for candidate, target in self._fitted(due):
            with self._unless_unusable(candidate):
                inputs = self._fitter.inputs_for({target.name: target})
                plans[target.name] = plan_audit(inputs, inputs.spec.shard_rows)
        if not (planned := [one for one in due if one.key in plans]):
            return
        summary = self._run([plans[one.key] for one in planned])
        assert summary.policy is not None
        for one in planned:
            own = (check for check in summary.policy.checks if check.model == one.key)
            checks = tuple(check.model_copy(update={"model": self._fitter.original.name}) for check in own)
            leaking = self._leaking([found for found in summary.findings if found.model == one.key], summary)
            self._commit(one, self[one].model_copy(update={"checks": checks, "leaking": leaking}))

    def _fitted(self, candidates: Sequence[Candidate]) -> Iterator[tuple[Candidate, Target]]:
        for candidate, fitted in self._fitter.fit(candidates, self._workers.for_reading(0)):
            target = None
            with self._unless_unusable(candidate):
                if fitted.problem:
                    raise InputError(fitted.problem)
                target = self._fitter.bind_fitted(candidate, fitted.model, candidate.key)
            if target:
                yield candidate, target

    @contextlib.contextmanager
    def _unless_unusable(self, candidate: Candidate) -> Iterator[None]:
        """Set a candidate aside if this block finds fault with it. A later run tries it again."""
        try:
            yield
        except (InputError, ModelError) as error:
            problem = one_line(error).removeprefix(f"Model {candidate.key!r}: ")
            self._trials[candidate.key] = self._trials.get(candidate.key, Trial()).model_copy(
                update={"problem": problem}
            )

    def _scored(self, target: Target) -> Trial:
        scores = self._evaluation.replicates(self._evaluation.answers(target))
        if np.isnan(scores[0]):
            raise InputError(
                f"Its {self._evaluation.scorer.name} is not a finite number. Choose another `harden.scorer`."
            )
        return Trial(scores=tuple(None if np.isnan(one) else one for one in scores.tolist()))

    def _run(self, plans: Sequence[AuditPlan]) -> Summary:
        targets = {name: target for plan in plans for name, target in plan.inputs.targets.items()}
        together = replace(
            plans[0],
            inputs=self._fitter.inputs_for(targets),
            findings=tuple(one for plan in plans for one in plan.findings),
            feeds=tuple(one for plan in plans for one in plan.feeds),
            membership=tuple(one for plan in plans for one in plan.membership),
            has_reruns=False,
        )
        folder = self._folder.search_audit(key_of(self._identity, together.inputs.model_digests))
        quiet, now = Progress(quiet=True), datetime.now(UTC)
        return run_plan(together, folder, self._workers, quiet, now, draw_report=False).summary

    def _leaking(self, findings: Sequence[Finding], summary: Summary) -> tuple[str, ...]:
        columns = {secret.name: secret.columns for secret in self._fitter.inputs.secrets}
        names = {
            column
            for finding in findings
            if any(check.outcome in ("breached", "undecided") for check in checks_of(finding, summary))
            for name in columns_to_leave_out(finding, summary)
            for column in columns.get(name, [name])
        }
        return tuple(name for name in self._fitter.original.inputs if name in names)

    def _commit(self, candidate: Candidate, trial: Trial) -> None:
        self._trials[candidate.key] = trial
        self._folder.remember(key_of(self._identity, candidate.key), trial)
