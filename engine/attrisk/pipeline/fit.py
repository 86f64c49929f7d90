"""Stage 4: fit the attacks on a sample of the training split, one task for each attack."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from attrisk.arrays import Floats, Ints
from attrisk.attacks import ATTACKS
from attrisk.attacks.shared import AttackSetInfo, AuxiliaryKnowledge, Capability, Reuse
from attrisk.attacks.shared.fit_and_guess import FittedAttack, Guesses, fit_attack
from attrisk.data.records import Records, Shard
from attrisk.pipeline.context import AttackContext, LogReader, columns_to_read
from attrisk.pipeline.finding_plan import FindingPlan, ScenarioPlan
from attrisk.pipeline.record_view import AuditedRecords, RecordView
from attrisk.queries.log import LoggedAnswers
from attrisk.report.progress import Advance
from attrisk.scoring.outcomes import confusion, expected_confusion
from attrisk.seeds import in_sample


@dataclass(frozen=True)
class TrainingSet:
    """All that any attack may learn from. Each attack is shown only the part that it declares."""

    sample: AuditedRecords
    auxiliary: AuxiliaryKnowledge
    cross_fit: bool = False

    def fit(self, name: str) -> FittedAttack:
        """Fit the attack of this name."""
        sample = self.sample
        return fit_attack(
            ATTACKS[name], sample.known, sample.rows, self.auxiliary, sample.truth, cross_fit=self.cross_fit
        )

    def confusion(self, fitted: FittedAttack) -> Floats:
        """Guess the sample's own records with a fitted attack, and count the guesses."""
        return self.count(fitted.guess(self.sample.known, self.sample.rows, "train"))

    def count(self, guesses: Guesses) -> Floats:
        """Count some guesses about the sample, as (value, guess)."""
        return expected_confusion(self.sample.truth, guesses, self.sample.weights)

    def narrowed(self, share: float) -> "TrainingSet":
        """Keep the records that are in a seeded sample of this share of the split, and stop cross-fitting."""
        which = np.flatnonzero(in_sample(self.sample.rows, share, self.auxiliary.seed))
        return replace(self, sample=self.sample.take(which), cross_fit=False)


@dataclass(frozen=True)
class FittedScenario:
    """The attacks of one scenario, ready to guess."""

    attacks: Mapping[str, FittedAttack]
    training_set: TrainingSet

    @property
    def attack_set(self) -> AttackSetInfo | None:
        """What was learnt from the Case 1 records, if an attack trains on those."""
        return next((fitted.attack_set for fitted in self.attacks.values() if fitted.attack_set), None)


def fit_scenario(
    context: AttackContext, scenario: ScenarioPlan, advance: Advance, full: FittedScenario | None = None
) -> FittedScenario:
    """Fit a scenario's attacks. Under partial knowledge, those that can reuse their fit in `full` do."""
    hidden = set(context.planned.scenarios[0].known) - set(scenario.known)
    fitted = {
        name: earlier.hiding(hidden)
        for name, earlier in (full.attacks.items() if full else ())
        if earlier.attack.reuse is Reuse.FITTED_MODEL
    }
    names = [name for name in scenario.attacks if name not in fitted]
    learners = [name for name in names if ATTACKS[name].learns]
    if learners or any(Capability.CONFUSION in ATTACKS[name].capabilities for name in names):
        training_set = read_training_set(context, scenario, names)
    else:  # spare the pass over the logs
        training_set = TrainingSet(context.sample(scenario, (), 0), _auxiliary(context, scenario, None))
    fitted |= {name: training_set.fit(name) for name in names if name not in learners}
    for learnt in context.executor.as_tasks(training_set, TrainingSet.fit, learners):
        fitted[learnt.attack.name] = learnt
        advance(1)
    return FittedScenario({name: fitted[name] for name in scenario.attacks}, training_set)


def fitting_steps(planned: FindingPlan) -> int:
    """Count how often fitting all of a finding's scenarios advances the progress."""
    return sum(
        ATTACKS[name].learns and (scenario.knows_the_rest or ATTACKS[name].reuse is Reuse.NOTHING)
        for scenario in planned.scenarios
        for name in scenario.attacks
    )


def read_training_set(context: AttackContext, scenario: ScenarioPlan, attacks: Sequence[str]) -> TrainingSet:
    """Read the sample's answers and the model's confusion matrix, in one pass over the training logs."""
    sample = context.sample(scenario, columns_to_read(scenario, attacks), context.planned.sample_size)
    table, view = context.inputs.table, context.view(scenario, ())
    shared = context.logs(scenario, with_observed=True), view
    runs = table.runs(_requests(scenario, sample), view.names)
    parts = sorted(table.as_tasks(context.executor, shared, _read_answers, runs), key=lambda part: part.start)
    counts = np.sum([part.confusion for part in parts], axis=0)
    return TrainingSet(
        sample.with_answers(LoggedAnswers.concat([part.logged for part in parts])),
        _auxiliary(context, scenario, counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)),
        cross_fit="holdout" in context.inputs.table.sizes,
    )


def _auxiliary(
    context: AttackContext, scenario: ScenarioPlan, confusion: Floats | None
) -> AuxiliaryKnowledge:
    spec = context.inputs.spec
    return AuxiliaryKnowledge(spec.seed, spec.ensemble, scenario.secret.candidate_prior, confusion)


@dataclass(frozen=True)
class _SampleRequest:
    shard: Shard
    sampled: Ints
    """The rows to bring back."""

    def __str__(self) -> str:
        return f"the sample of rows {self.shard.start:,} to {self.shard.stop - 1:,}"


@dataclass(frozen=True)
class _SampledAnswers:
    start: int
    logged: LoggedAnswers
    confusion: Floats


def _requests(scenario: ScenarioPlan, sample: AuditedRecords) -> Iterator[tuple[Shard, _SampleRequest]]:
    for shard in scenario.queries.shards:
        if shard.split == "train":
            first, last = np.searchsorted(sample.rows, [shard.start, shard.stop])
            yield shard, _SampleRequest(shard, sample.rows[first:last])


def _read_answers(
    shared: tuple[LogReader, RecordView], request: _SampleRequest, records: Records
) -> _SampledAnswers:
    logs, view = shared
    logged = logs.read(request.shard)
    assert logged.answers is not None
    known = view(records).known
    counts = confusion(known.labels, logged.answers.labels, known.n_classes)
    return _SampledAnswers(
        request.shard.start, logged.take(logged.rows.searchsorted(request.sampled)), counts
    )
