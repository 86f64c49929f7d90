"""Attack one model and sensitive column in each of its scenarios, and gather the evidence."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from attrisk.arrays import Ints
from attrisk.attacks.attack import Background, Grant
from attrisk.attacks.preparing import Prepared
from attrisk.attacks.table import ATTACKS
from attrisk.data.levels import Levels
from attrisk.data.table import Split, in_sample
from attrisk.jobs.attacking import breakdowns, kept
from attrisk.jobs.attacking.guessing import Guessing, guess_shard
from attrisk.jobs.attacking.learning import Lesson, prepare_attacks
from attrisk.jobs.attacking.ranking import Ranking
from attrisk.jobs.attacking.sampling import answer_sample
from attrisk.jobs.attacking.shards import Logs, Source
from attrisk.jobs.attacking.trials import run_trials
from attrisk.jobs.planning import AuditPlan, Scenario, Subject
from attrisk.report.progress import Advance
from attrisk.runtime.executor import Executor
from attrisk.scoring.counts import Counts
from attrisk.scoring.evidence import Evidence
from attrisk.scoring.findings import AttackSet
from attrisk.scoring.outcomes import Outcomes
from attrisk.store.folder import ATTACK_SETS, GUESSES, RunFolder

_KEPT_RECORDS = 50_000
_MOST_SAMPLED_ANSWERS = 1 << 23  # records x candidates x classes held at once


def steps_in(subject: Subject) -> int:
    """How often analysing this subject advances the progress."""
    learners = sum(ATTACKS[name].learns for name in subject.attacks)
    shards = len(subject.scenarios[0].queries.blocks)
    relearning = learners - ("lomia" in subject.attacks)  # LOMIA learns under full knowledge alone
    return learners + shards + (len(subject.scenarios) - 1) * (relearning + shards)


@dataclass
class Analysis:
    """The attacks on one subject. Its methods run in the driver, and hand the work to the executor."""

    plan: AuditPlan
    subject: Subject
    folder: RunFolder
    executor: Executor
    advance: Advance
    ranking: Ranking = field(init=False)

    def __post_init__(self) -> None:
        self.ranking = Ranking(self.subject.target.name, self.subject.secret.name)
        self._inputs, self._spec = self.plan.inputs, self.plan.inputs.spec
        self._groupings = breakdowns.groupings(self._inputs, self.subject)
        answers = len(self.subject.secret.value_of) * len(self.subject.target.classes)
        self._sample_size = min(self._spec.sample, _MOST_SAMPLED_ANSWERS // answers)
        self._kept_size = min(self._sample_size, _KEPT_RECORDS)
        self._kept_share = self._kept_size / self._inputs.table.sizes["train"]

    def evidence(self) -> list[Evidence]:
        """One for each scenario, full knowledge first."""
        full, *partial = self.subject.scenarios
        lesson = self._lesson(full, self.subject.attacks)
        prepared = prepare_attacks(self.subject.attacks, lesson, self.executor, self.advance)
        found = [self._with_extras(self._guess(full, prepared), lesson, prepared)]
        for scenario in partial:
            anew = [name for name in self.subject.attacks if name != "lomia"]
            attacks = prepare_attacks(anew, self._lesson(scenario, anew), self.executor, self.advance)
            if "lomia" in prepared:
                attacks["lomia"] = prepared["lomia"].hiding(set(full.known) - set(scenario.known))
            found.append(self._guess(scenario, attacks))
        return found

    def guess_kept(self, scenario: Scenario, name: str) -> Ints:
        """One attack's guesses in a further scenario, for the records whose outcomes are kept."""
        lesson = self._lesson(scenario, [name], answered=True)
        people = self._kept_part(lesson).sample
        return lesson.prepare(name).guess(people.victims, people.rows, "train").values

    def _lesson(self, scenario: Scenario, attacks: Sequence[str], *, answered: bool = False) -> Lesson:
        """The sample and the background. Both cost a pass over the logs, which is made only if needed."""
        source, table = self._source(scenario, attacks, {}), self._inputs.table
        background = Background(self._spec.seed, self._spec.ensemble, self.subject.secret.candidate_prior)
        if not answered and not any(
            ATTACKS[name].learns or Grant.CONFUSION in ATTACKS[name].grants for name in attacks
        ):
            return Lesson(source.people(table.read("train", 0, 0, source.columns)), background)
        drawn = source.sample("train", self._sample_size, self._spec.seed)
        sample, confusion = answer_sample(drawn, source, self._logs(scenario, real=True), self.executor)
        return Lesson(sample, replace(background, confusion=confusion), cross_fit="holdout" in table.sizes)

    def _kept_part(self, lesson: Lesson) -> Lesson:
        """The lesson, cut down to the records whose outcomes are kept."""
        which = np.flatnonzero(in_sample(lesson.sample.rows, self._kept_share, self._spec.seed))
        return replace(lesson, sample=lesson.sample.take(which))

    def _source(self, scenario: Scenario, attacks: Sequence[str], groupings: Mapping[str, Levels]) -> Source:
        known = scenario.known if any(ATTACKS[name].learns for name in attacks) else ()
        return Source(self._inputs.table, self.subject, known, groupings)

    def _logs(self, scenario: Scenario, *, real: bool) -> Logs:
        full = self.subject.scenarios[0]
        return Logs(
            self.folder.location,
            scenario.queries.log,
            full.queries.log if real and scenario is not full else None,
        )

    def _guess(self, scenario: Scenario, prepared: Mapping[str, Prepared]) -> Evidence:
        queries, names = scenario.queries, self.subject.attacks
        shared = Guessing(
            queries.model,
            queries.sensitive,
            queries.unknown,
            breakdowns.layout(self.subject, self._groupings),
            self._logs(scenario, real="observed" in names),
            {name: prepared[name] for name in names},
            self._spec.seed,
            self._kept_share if scenario.hides_other_secrets or not queries.unknown else 0,
        )
        counts: dict[Split, Counts] = {}
        samples: dict[int, Outcomes] = {}
        shards = self._source(scenario, names, self._groupings).shards()
        for done in self.executor.as_tasks(shared, guess_shard, shards):
            split, start = done.block.split, done.block.start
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
            shared.layout,
            {split: counts[split] for split in self._inputs.table.sizes},
            skipped=self.subject.skipped,
            sample=kept.join([samples[start] for start in sorted(samples)]) if samples else None,
            hides_other_secrets=scenario.hides_other_secrets,
        )

    def _with_extras(self, evidence: Evidence, lesson: Lesson, prepared: Mapping[str, Prepared]) -> Evidence:
        assert evidence.sample is not None
        trials = run_trials(self._kept_part(lesson), prepared, evidence.sample, self.executor)
        return replace(
            evidence,
            attack_set=self._attack_set(prepared),
            columns=breakdowns.coded_columns(
                self._inputs, self.subject, evidence.sample.rows, self._kept_size
            ),
            what_ifs=trials.what_ifs,
            sweep=trials.sweep,
            curve=trials.curve,
        )

    def _attack_set(self, prepared: Mapping[str, Prepared]) -> AttackSet | None:
        facts = prepared["lomia"].attack_set if "lomia" in prepared else None
        if facts is None:
            return None
        importances = {self._inputs.label: facts.label_importance, **facts.importances}
        return AttackSet(
            size=facts.size, importances={} if facts.degenerate else importances, degenerate=facts.degenerate
        )
