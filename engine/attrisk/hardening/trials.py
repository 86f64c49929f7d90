"""Trials: what the search has measured about each candidate. They commit, so a rerun repeats none."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np

from attrisk.analyses.analysis import Plan
from attrisk.analyses.audit import Audit
from attrisk.core.errors import InputError, one_line
from attrisk.core.progress import Progress
from attrisk.feed.target import Target
from attrisk.formats import Document
from attrisk.formats.summary import Check
from attrisk.hardening.changes import Candidate
from attrisk.hardening.fitting import CandidateFitter
from attrisk.hardening.usefulness import EvaluationSet, Replicates
from attrisk.models.answers import ClassAnswers
from attrisk.models.diagnostics import ModelError
from attrisk.models.thresholds import Thresholds
from attrisk.pipeline.plan import joined_plans, plan_audit
from attrisk.pipeline.run import run_plan, run_resolved
from attrisk.policy.remedies import columns_to_leave_out
from attrisk.result import Result
from attrisk.runtime.executor import Workers
from attrisk.store.checkpoints import ATTACKING, key_of
from attrisk.store.hardening_folder import HardeningFolder
from attrisk.store.run_folder import RunFolder


class Trial(Document):
    """What is known about one candidate."""

    scores: tuple[float | None, ...] = ()
    checks: tuple[Check, ...] = ()
    """Empty until it is audited."""
    leaking: tuple[str, ...] = ()
    """The inputs through which it gives away more than the policy allows."""
    problem: str | None = None
    """Why it cannot be used."""
    thresholds: tuple[float, ...] | None = None
    """Those that keep the original's operating point, if they must be moved."""
    losses: tuple[str, ...] = ()
    """What it loses of that even so."""

    @property
    def replicates(self) -> Replicates:
        return np.array(self.scores, float)


@dataclass(frozen=True)
class Workshop:
    """Where candidates are fitted and audited."""

    folder: HardeningFolder
    workers: Workers
    progress: Progress
    is_kept: bool
    """Whether the folder outlives the call, so that the model and the reports are written to it."""

    def run(self, audit: Audit, folder: RunFolder) -> Result:
        return run_resolved(audit, folder, self.workers, self.progress, draw_report=self.is_kept)


def identity(audit: Audit) -> str:
    """Hash all that an audit of a candidate depends on, besides that candidate."""
    spec = audit.spec
    return key_of(
        spec.what_decides(name=True, data={"train", "holdout"}),
        {name: column.digest for name, column in audit.table.columns.items()},
        [target.key for target in audit.targets.values()],
        [one.digest for one in audit.recomputes.values()],
        [risk.holds_on(datetime.now(UTC).date()) for risk in spec.policy.accepted],
        code=(*ATTACKING, "policy", "pipeline", "hardening"),
    )


class Trials:
    """Fits, scores and audits candidates on the search's table."""

    def __init__(self, fitter: CandidateFitter, evaluation: EvaluationSet, shop: Workshop) -> None:
        self.fitter, self.evaluation, original = fitter, evaluation, evaluation.original_answers
        self._folder, self._workers, self._progress = shop.folder, shop.workers, shop.progress
        self._point, scorer = evaluation.operating_point(original), evaluation.scorer
        self._identity = (
            identity(fitter.audit),
            fitter.refitter(Candidate()).digest,
            fitter.audit.spec.harden.max_recall_loss,
            scorer.digest or scorer.name,
            evaluation.replicates(original),
        )
        self._trials: dict[str, Trial] = {}

    def __getitem__(self, candidate: Candidate) -> Trial:
        return self._trials[candidate.key]

    def key(self, candidate: Candidate) -> str:
        """Name a candidate's trial. Another recipe of the user's is known only by what it fits each time."""
        return key_of(self._identity, candidate.key, candidate.trainer and self[candidate].scores)

    def _with_thresholds(self, candidate: Candidate) -> Candidate:
        """Give one that hides its scores the thresholds that were found with them."""
        found = self[replace(candidate, answers=None)].thresholds if candidate.answers else None
        return replace(candidate, thresholds=Thresholds(found)) if found else candidate

    def measure(self, candidates: Sequence[Candidate]) -> None:
        """Find how useful some candidates are. Their models are not kept, since they may be large."""
        if with_scores := [replace(one, answers=None) for one in candidates if one.answers]:
            self.measure(with_scores)
        for one in (one for one in candidates if not one.trainer):
            if trial := self._folder.recall(self.key(one), Trial):
                self._trials.setdefault(one.key, trial)
        if due := [one for one in candidates if one.key not in self._trials]:
            with self._progress.stage("Fitting candidates", len(due)) as advance:
                for candidate, target in self._fitted(due):
                    with self._unless_unusable(candidate):
                        self._trials[candidate.key] = scored = self._scored(target)
                        self._commit(candidate, self._folder.recall(self.key(candidate), Trial) or scored)
                    advance(1)

    def audit(self, candidates: Sequence[Candidate]) -> None:
        """Audit some measured candidates in one graph, so that their work units run side by side."""
        if not (due := [one for one in candidates if not self[one].checks]):
            return
        self._progress.say(f"Auditing {'; '.join(one.name for one in due)}")
        audit, plans = self.fitter.audit, dict[str, Plan]()
        for candidate, target in self._fitted(due):
            with self._unless_unusable(candidate):
                plans[target.name] = plan_audit(
                    self.fitter.audit_of(candidate, target), audit.spec.shard_rows
                )
        if not (planned := [one for one in due if one.key in plans]):
            return
        plan, quiet = joined_plans(audit, list(plans.values())), Progress(quiet=True)
        folder = self._folder.search_audit(key_of(self._identity, plan.audit.model_digests))
        rulings = run_plan(
            plan, folder, self._workers, quiet, datetime.now(UTC), draw_report=False
        ).summary.rulings
        original, columns = self.fitter.original, {secret.name: secret.columns for secret in audit.secrets}
        for one in planned:
            own = [ruling for ruling in rulings if ruling.model == one.key]
            checks = tuple(
                check.model_copy(update={"model": original.name}) for ruling in own for check in ruling.checks
            )
            named = {
                column
                for ruling in own
                for name in columns_to_leave_out(ruling)
                for column in columns.get(name, [name])
            }
            leaking = tuple(one.column.name for one in original.converters if one.column.name in named)
            self._commit(one, self[one].model_copy(update={"checks": checks, "leaking": leaking}))

    def _fitted(self, candidates: Sequence[Candidate]) -> Iterator[tuple[Candidate, Target]]:
        for candidate, fitted in self.fitter.fit(
            [*map(self._with_thresholds, candidates)], self._workers.for_reading(0)
        ):
            target = None
            with self._unless_unusable(candidate):
                if fitted.problem:
                    raise InputError(fitted.problem)
                target = self.fitter.bind_fitted(candidate, fitted.model, candidate.key)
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
        answers, thresholds = self.evaluation.answers(target), None
        if self._point and isinstance(answers, ClassAnswers):
            thresholds = self._point.thresholds_for(answers)
            if thresholds and answers.probabilities is not None:
                answers = replace(answers, labels=thresholds.labels(answers.probabilities))
        scores = self.evaluation.replicates(answers)
        if np.isnan(scores[0]):
            raise InputError(
                f"Its {self.evaluation.scorer.name} is not a finite number. Choose another `harden.scorer`."
            )
        return Trial(
            scores=tuple(None if np.isnan(one) else one for one in scores.tolist()),
            thresholds=thresholds.by_class if thresholds else None,
            losses=tuple(self.evaluation.losses(self.evaluation.original_answers, answers)),
        )

    def _commit(self, candidate: Candidate, trial: Trial) -> None:
        self._trials[candidate.key] = trial
        self._folder.remember(self.key(candidate), trial)
