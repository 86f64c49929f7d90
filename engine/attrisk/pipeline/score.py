"""Stage 7: turn the counts into findings, and hold them against the policy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from attrisk.arrays import Ints
from attrisk.attacks import ATTACKS
from attrisk.attacks.shared.fitting import FittedAttack
from attrisk.attacks.shared.interface import AuxiliaryKnowledge, Capability
from attrisk.data.levels import Levels
from attrisk.data.table import Split, in_sample
from attrisk.formats.summary import AttackSet
from attrisk.pipeline.fit import TrainingSet, answer_sample, fit_attacks
from attrisk.pipeline.guess import Guessing, guess_shard
from attrisk.pipeline.plan import AuditPlan, FindingPlan, ScenarioPlan, codebook, coded_columns, groupings
from attrisk.pipeline.records import LogReader, RecordReader
from attrisk.pipeline.what_if import run_trials
from attrisk.report.progress import Advance
from attrisk.runtime.executor import Executor
from attrisk.scoring.counts import Counts, Outcomes, join_outcomes
from attrisk.scoring.evidence import Evidence
from attrisk.scoring.risk import RiskRanking
from attrisk.store.run_folder import ATTACK_SETS, GUESSES, RunFolder

_KEPT_RECORDS = 50_000
_MOST_SAMPLED_ANSWERS = 1 << 23  # records x candidates x classes held at once


def steps_in(planned: FindingPlan) -> int:
    """How often analysing this subject advances the progress."""
    learners = sum(ATTACKS[name].learns for name in planned.attacks)
    shards = len(planned.scenarios[0].queries.shards)
    relearning = learners - ("lomia" in planned.attacks)  # LOMIA learns under full knowledge alone
    return learners + shards + (len(planned.scenarios) - 1) * (relearning + shards)


@dataclass
class Analysis:
    """The attacks on one subject. Its methods run in the driver, and hand the work to the executor."""

    plan: AuditPlan
    planned: FindingPlan
    folder: RunFolder
    executor: Executor
    advance: Advance
    ranking: RiskRanking = field(init=False)

    def __post_init__(self) -> None:
        self.ranking = RiskRanking(self.planned.target.name, self.planned.secret.name)
        self._inputs, self._spec = self.plan.inputs, self.plan.inputs.spec
        self._groupings = groupings(self._inputs, self.planned)
        answers = len(self.planned.secret.value_of) * len(self.planned.target.classes)
        self._sample_size = min(self._spec.sample, _MOST_SAMPLED_ANSWERS // answers)
        self._kept_size = min(self._sample_size, _KEPT_RECORDS)
        self._kept_share = self._kept_size / self._inputs.table.sizes["train"]

    def evidence(self) -> list[Evidence]:
        """One for each scenario, full knowledge first."""
        full, *partial = self.planned.scenarios
        training_set = self._lesson(full, self.planned.attacks)
        fitted = fit_attacks(self.planned.attacks, training_set, self.executor, self.advance)
        found = [self._with_extras(self._guess(full, fitted), training_set, fitted)]
        for scenario in partial:
            anew = [name for name in self.planned.attacks if name != "lomia"]
            attacks = fit_attacks(anew, self._lesson(scenario, anew), self.executor, self.advance)
            if "lomia" in fitted:
                attacks["lomia"] = fitted["lomia"].hiding(set(full.known) - set(scenario.known))
            found.append(self._guess(scenario, attacks))
        return found

    def guess_kept(self, scenario: ScenarioPlan, name: str) -> Ints:
        """One attack's guesses in a further scenario, for the records whose outcomes are kept."""
        training_set = self._lesson(scenario, [name], answered=True)
        audited = self._kept_part(training_set).sample
        return training_set.fit(name).guess(audited.known, audited.rows, "train").values

    def _lesson(
        self, scenario: ScenarioPlan, attacks: Sequence[str], *, answered: bool = False
    ) -> TrainingSet:
        """The sample and the background. Both cost a pass over the logs, which is made only if needed."""
        source, table = self._source(scenario, attacks, {}), self._inputs.table
        auxiliary = AuxiliaryKnowledge(
            self._spec.seed, self._spec.ensemble, self.planned.secret.candidate_prior
        )
        if not answered and not any(
            ATTACKS[name].learns or Capability.CONFUSION in ATTACKS[name].capabilities for name in attacks
        ):
            return TrainingSet(source.audited(table.read("train", 0, 0, source.columns)), auxiliary)
        drawn = source.sample("train", self._sample_size, self._spec.seed)
        sample, confusion = answer_sample(drawn, source, self._logs(scenario, real=True), self.executor)
        return TrainingSet(
            sample, replace(auxiliary, confusion=confusion), cross_fit="holdout" in table.sizes
        )

    def _kept_part(self, training_set: TrainingSet) -> TrainingSet:
        """The lesson, cut down to the records whose outcomes are kept."""
        which = np.flatnonzero(in_sample(training_set.sample.rows, self._kept_share, self._spec.seed))
        return replace(training_set, sample=training_set.sample.take(which))

    def _source(
        self, scenario: ScenarioPlan, attacks: Sequence[str], groupings: Mapping[str, Levels]
    ) -> RecordReader:
        known = scenario.known if any(ATTACKS[name].learns for name in attacks) else ()
        return RecordReader(self._inputs.table, self.planned, known, groupings)

    def _logs(self, scenario: ScenarioPlan, *, real: bool) -> LogReader:
        full = self.planned.scenarios[0]
        return LogReader(
            self.folder.location,
            scenario.queries.log,
            full.queries.log if real and scenario is not full else None,
        )

    def _guess(self, scenario: ScenarioPlan, fitted: Mapping[str, FittedAttack]) -> Evidence:
        queries, names = scenario.queries, self.planned.attacks
        shared = Guessing(
            queries.model,
            queries.sensitive,
            queries.unknown,
            codebook(self.planned, self._groupings),
            self._logs(scenario, real="observed" in names),
            {name: fitted[name] for name in names},
            self._spec.seed,
            self._kept_share if scenario.hides_other_secrets or not queries.unknown else 0,
        )
        counts: dict[Split, Counts] = {}
        samples: dict[int, Outcomes] = {}
        shards = self._source(scenario, names, self._groupings).shards()
        for done in self.executor.as_tasks(shared, guess_shard, shards):
            split, start = done.shard.split, done.shard.start
            for attempt, home in ((done.guesses, GUESSES), (done.attack_set, ATTACK_SETS)):
                if attempt is not None:
                    (self.folder / home).make_folder()
                    attempt.move_to(self.folder / home / f"{queries.hash[:16]}-{split}-{start:012}.parquet")
            counts[split] = counts[split] + done.counts if split in counts else done.counts
            if done.kept is not None:
                samples[start] = done.kept
            if done.risk is not None:
                self.ranking.add(done.risk)
            self.advance(1)
        return Evidence(
            queries.model,
            queries.sensitive,
            queries.unknown,
            shared.codebook,
            {split: counts[split] for split in self._inputs.table.sizes},
            skipped=self.planned.skipped,
            sample=join_outcomes([samples[start] for start in sorted(samples)]) if samples else None,
            hides_other_secrets=scenario.hides_other_secrets,
        )

    def _with_extras(
        self, evidence: Evidence, training_set: TrainingSet, fitted: Mapping[str, FittedAttack]
    ) -> Evidence:
        assert evidence.sample is not None
        trials = run_trials(self._kept_part(training_set), fitted, evidence.sample, self.executor)
        return replace(
            evidence,
            attack_set=self._attack_set(fitted),
            columns=coded_columns(self._inputs, self.planned, evidence.sample.rows, self._kept_size),
            what_ifs=trials.what_ifs,
            sweep=trials.sweep,
            curve=trials.curve,
        )

    def _attack_set(self, fitted: Mapping[str, FittedAttack]) -> AttackSet | None:
        facts = fitted["lomia"].attack_set if "lomia" in fitted else None
        if facts is None:
            return None
        importances = {self._inputs.label: facts.label_importance, **facts.importances}
        return AttackSet(
            size=facts.size, importances={} if facts.degenerate else importances, degenerate=facts.degenerate
        )
