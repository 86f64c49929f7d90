"""Carry out a plan on an open executor: query, attack, and gather the evidence with its warnings."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from attrisk.jobs.attacking.analysis import Analysis, steps_in
from attrisk.jobs.attacking.ranking import Ranking
from attrisk.jobs.planning import AuditPlan, Subject
from attrisk.jobs.querying import QueryCounts, run_queries, set_aside_other_logs
from attrisk.proxies.giveaways import giveaways
from attrisk.queries.plan import QueryPlan
from attrisk.report.progress import Progress
from attrisk.runtime.executor import Executor
from attrisk.scoring.evidence import Evidence
from attrisk.scoring.findings import Giveaway, Querying
from attrisk.store.folder import RunFolder

_DETERMINES = 0.999  # MCC
_WHY_LEFT_OUT = {
    "train": "it or the label is missing. Whether a person has a value at all is not attacked.",
    "holdout": "it or the label is missing, or their value occurs in no training record.",
}


@dataclass
class Auditor:
    """After `run`, its lists hold what the summary is made from."""

    plan: AuditPlan
    folder: RunFolder
    executor: Executor
    progress: Progress
    evidence: list[Evidence] = field(default_factory=list)
    rankings: list[Ranking] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    logs: list[QueryPlan] = field(default_factory=list)
    counts: dict[str, QueryCounts] = field(default_factory=dict)

    def run(self) -> None:
        self._query(self.plan.queries)
        analyses = []
        with self.progress.stage("Attacking", sum(map(steps_in, self.plan.subjects))) as advance:
            for subject in self.plan.subjects:
                analysis = Analysis(self.plan, subject, self.folder, self.executor, advance)
                analyses.append((analysis, self._described(subject, analysis.evidence())))
                self.rankings.append(analysis.ranking)
        for analysis, (full, *partial) in analyses:
            sweeps = self.plan.inputs.spec.sweep and "csmia" in analysis.subject.attacks
            self.evidence += [self._with_csmia_sweep(analysis, full) if sweeps else full, *partial]
        set_aside_other_logs(self.folder.location, self.logs)

    def _query(self, plans: Sequence[QueryPlan]) -> None:
        inputs = self.plan.inputs
        new = [plan for plan in plans if plan.hash not in self.counts]
        self.logs += new
        self.counts |= run_queries(
            new, inputs.table, inputs.targets, self.folder.location, self.executor, self.progress
        )

    def _described(self, subject: Subject, evidence: Sequence[Evidence]) -> list[Evidence]:
        """The evidence with how it was obtained, who was left out, and which columns give the secret away."""
        table, secret = self.plan.inputs.table, subject.secret
        found = giveaways(table, secret, subject.scenarios[0].known, self.plan.inputs.spec.seed)
        left_out = {split: size - evidence[0].counts[split].n for split, size in table.sizes.items()}
        self.warnings += [giveaway.warning for giveaway in found]
        self.warnings += [
            f"{count:,} of the {table.sizes[split]:,} {split} records were left out for "
            f"{secret.name!r}: {_WHY_LEFT_OUT[split]}"
            for split, count in left_out.items()
            if count
        ]
        twins = self._twins(subject, [given.column for given in found if given.mcc >= _DETERMINES])
        described = []
        for one, scenario in zip(evidence, subject.scenarios, strict=True):
            queries, counts = scenario.queries, self.counts[scenario.queries.hash]
            querying = Querying(
                method=queries.method, exact=queries.exact, logical=counts.logical, physical=counts.physical
            )
            named = tuple(
                Giveaway(column=given.column, strength=given.mcc)
                for given in found
                if given.column in scenario.known
            )
            described.append(replace(one, querying=querying, left_out=left_out, giveaways=named, twins=twins))
        return described

    def _twins(self, subject: Subject, determining: Sequence[str]) -> tuple[str, ...]:
        """Those of the columns that the model takes, unless they are attacked in their own right."""
        subjects = [one for one in self.plan.subjects if one.target is subject.target]
        attacked = {column for one in subjects for column in one.secret.columns}
        return tuple(name for name in determining if name in subject.target.inputs and name not in attacked)

    def _with_csmia_sweep(self, analysis: Analysis, full: Evidence) -> Evidence:
        """A second round of queries, since LOMIA's importances decide which columns to hide."""
        scenarios = {hidden: self.plan.hiding(analysis.subject, hidden) for hidden in full.sweep}
        self._query([scenario.queries for scenario in scenarios.values()])
        sweep = {}
        for hidden, scenario in scenarios.items():
            guesses = {**full.sweep[hidden].guesses, "csmia": analysis.guess_kept(scenario, "csmia")}
            sweep[hidden] = replace(full.sweep[hidden], guesses=guesses, exact=scenario.queries.exact)
        return replace(full, sweep=sweep)
