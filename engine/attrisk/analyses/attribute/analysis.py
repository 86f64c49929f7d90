"""Attribute inference: wire its work units into the run's graph, and give what they found.

    query -> attack set -> sample -> fit -> guess -> score
                              `-> reruns -------------^

Where that leaves `max_memorisation` open, `between_references` follows.

Each scenario has such a chain, and each finding one score. Nothing else orders the work, so models, columns
and scenarios run together. A unit's key follows from the logs, so a chain is laid out once its log is whole.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from attrisk.analyses.analysis import Analysis, Cost, Output, Plan, ruled
from attrisk.analyses.attribute.advice import Advisor, beaten_by
from attrisk.analyses.attribute.attacks import ATTACKS
from attrisk.analyses.attribute.between_references import decided
from attrisk.analyses.attribute.context import AttackContext
from attrisk.analyses.attribute.costs import attack_seconds
from attrisk.analyses.attribute.evidence import finding_evidence
from attrisk.analyses.attribute.findings import metrics_table
from attrisk.analyses.attribute.fit import (
    attack_set_parts,
    fit_attacks,
    fitting_steps,
    no_attack_set,
    read_training_sample,
    reusable,
)
from attrisk.analyses.attribute.guess import evaluation_samples, guess_scenario, guessing_key
from attrisk.analyses.attribute.planning import FindingPlan, ScenarioPlan, plan_findings, swept_attacks
from attrisk.analyses.attribute.reruns import Reruns, SweepPlan, plan_reruns, plan_sweep
from attrisk.analyses.attribute.scenarios import own_answer_leak
from attrisk.analyses.attribute.score import ScenarioUnits, ScoredFinding, score_finding, score_jointly
from attrisk.analyses.audit import Audit
from attrisk.analyses.intervals import share
from attrisk.analyses.recipe.analysis import RecipeProofs
from attrisk.core.errors import listing
from attrisk.formats import tables
from attrisk.formats.summary import Attacker, Estimate, Finding, Ruling, Standing
from attrisk.policy.doubts import sentences
from attrisk.queries.completion import Logs
from attrisk.runtime.graph import Node, Step, ready, together
from attrisk.store.run_folder import METRICS, RISK
from attrisk.store.units import RunContext

_BYTES_OF_A_GUESS = 4
_FEWEST_ERRORS = 50


class AttributeInference(Analysis):
    """Gives a finding for each model and sensitive column."""

    def __init__(self, earlier: Plan) -> None:
        super().__init__(earlier)
        self.findings = plan_findings(earlier)
        self.scenarios = [scenario for planned in self.findings for scenario in planned.scenarios]
        self.logs = [scenario.queries for scenario in self.scenarios]
        self.warnings = [text for one in self.findings for text in (*one.warnings, *sentences(one.gaps))]

    def cost(self, *, timed: bool = False) -> Cost:
        guesses = sum(len(one.attacks) for one in self.scenarios) * sum(self.audit.table.sizes.values())
        steps = sum(map(fitting_steps, self.findings)) + sum(len(log.shards) for log in self.logs)
        return Cost(attack_seconds(self.audit, self.findings), steps, guesses * _BYTES_OF_A_GUESS)

    async def run(self, run: RunContext, logs: Logs) -> Output:
        audit, margin = self.audit, self.audit.spec.policy.margin
        scored = await together(self._steps(run, logs))
        tests = [one for one in self.earlier.analysis(RecipeProofs).tests.values() if one.choice]
        places = [
            [at for at, one in enumerate(scored) if one.finding.model == own.target.name] for own in tests
        ]
        again = await together(
            Step(decided, run, test, [scored[at] for at in own])
            for test, own in zip(tests, places, strict=True)
        )
        for place, one in zip(chain(*places), chain(*again), strict=True):
            scored[place] = one
        by_model = await together(
            score_jointly(run, name, [one for one in scored if one.finding.model == name])
            for name in audit.targets
        )
        unruled, evidence, warnings = [one.finding for one in scored], [], []
        for planned, one in zip(self.findings, scored, strict=True):
            limited = audit.limits_on(one.finding.blank_of or one.finding.sensitive)
            advisor = Advisor(one.finding, unruled, margin, planned.target)
            evidence.append(finding_evidence(advisor, one.doubts, limited))
            warnings += [*_plan_warnings(audit, self.findings, planned, one.finding.left_out), *one.warnings]

        def stored(rulings: Sequence[Ruling]) -> dict[str, Iterable[object]]:
            findings = [ruled(*pair) for pair in zip(unruled, rulings, strict=True)]
            ran = {name for scenario in self.scenarios for name in scenario.attacks}
            return {
                "findings": findings,
                "comparison": compare_models(findings),
                "all_right": [one for own in by_model for one in own],
                "attackers": [
                    Attacker(
                        attack=name,
                        description=one.description,
                        grants=tuple(has.value for has in one.capabilities),
                    )
                    for name, one in ATTACKS.items()
                    if name in ran
                ],
                "warnings": [
                    *warnings,
                    *(text for one in findings for text in _finding_warnings(one, margin)),
                ],
            }

        metrics = metrics_table([rows for one in scored for rows in one.metrics])
        risks = [
            ({"model": one.finding.model, "sensitive": one.finding.sensitive}, one.risks) for one in scored
        ]
        files = {METRICS: metrics.to_parquet(index=False), RISK: tables.ranking(tables.RISK_COLUMNS, risks)}
        return Output(evidence, stored, files)

    def _steps(self, run: RunContext, logs: Logs) -> list[Step[ScoredFinding]]:
        """Give each finding's step. Only that holds its samples."""
        steps, last_sweep = [], ready(SweepPlan(queries=self.logs))
        for planned in self.findings:
            full_knowledge, *others = planned.scenarios
            full = Step(_scenario, run, self.audit, planned, full_knowledge, logs, None)
            scenarios = [
                full,
                *(Step(_scenario, run, self.audit, planned, one, logs, full) for one in others),
            ]
            sweep = ready(SweepPlan())
            if swept_attacks(self.audit, planned):
                sweep = last_sweep = Step(self._sweep, logs, full, last_sweep)
            steps.append(Step(_finding, scenarios, sweep))
        return steps

    async def _sweep(self, logs: Logs, full: Node[ScenarioUnits], before: Node[SweepPlan]) -> SweepPlan:
        units = await full
        return await plan_sweep(self.earlier, logs, units.context, units.fits, before)


async def _scenario(
    run: RunContext,
    audit: Audit,
    planned: FindingPlan,
    scenario: ScenarioPlan,
    logs: Logs,
    full: Node[ScenarioUnits] | None,
) -> ScenarioUnits:
    """Lay out a scenario's units. `full` has those of full knowledge, unless this is that scenario."""
    log, full_log = await together(logs[one.queries] for one in (scenario, planned.scenarios[0]))
    context = AttackContext(run, audit, planned, scenario, log, full_log)
    reused = reusable((await full).fits) if full and not scenario.moves_stand_ins else {}
    has_attack_set = any(ATTACKS[name].builds_attack_set for name in scenario.attacks if name not in reused)
    attack_set = attack_set_parts(context) if has_attack_set else no_attack_set(context)
    sample = Step(read_training_sample, context, planned.sample_size, attack_set)
    fits = fit_attacks(context, sample, reused)
    key = guessing_key(context, fits)
    guessed = Step(guess_scenario, context, fits, key)
    samples = Step(evaluation_samples, context, fits, guessed)
    reruns = Reruns() if full or audit.is_brief else plan_reruns(context, fits, sample)
    return ScenarioUnits(context, key, attack_set, fits, guessed, samples, reruns)


async def _finding(scenarios: Sequence[Node[ScenarioUnits]], sweep: Node[SweepPlan]) -> ScoredFinding:
    """Score a finding, and complete its files even if the score is committed already."""
    # The score goes first: its reruns are few and long, and would otherwise be left for the end.
    score = Step(score_finding, scenarios, sweep)
    steps: list[Node[object]] = [score, *(Step(_write_files, scenario) for scenario in scenarios)]
    await together(steps)
    return score.value


async def _write_files(scenario: Node[ScenarioUnits]) -> None:
    units = await scenario
    # In this order, a part of the attack set is read back before the later ones are written.
    files: list[Node[object]] = [units.guessed, *units.attack_set]
    await together(files)


def compare_models(findings: Sequence[Finding]) -> tuple[Standing, ...]:
    """Set each model's accuracy against its leakage; nothing if there is only one model."""
    if len({finding.model for finding in findings}) < 2:
        return ()
    return tuple(
        Standing(
            model=finding.model,
            sensitive=finding.sensitive,
            verdict=finding.verdict,
            accuracy=_accuracy(finding),
            accuracy_on="holdout"
            if "holdout" in (finding.target_accuracy or finding.target_error)
            else "train",
            error=finding.target_error.get("holdout", finding.target_error.get("train")),
            exposure=finding.exposure,
            memorisation=finding.memorisation,
            beaten_by=beaten_by(finding, findings),
        )
        for finding in findings
    )


def _accuracy(finding: Finding) -> Estimate | None:
    for split in ("holdout", "train"):
        if split in finding.target_accuracy:
            people = (finding.people or finding.records)[split]
            return share(round(finding.target_accuracy[split] * people), people)
    return None


def _plan_warnings(
    audit: Audit, findings: Sequence[FindingPlan], planned: FindingPlan, left_out: Mapping[str, int]
) -> Iterator[str]:
    yield from (giveaway.warning for giveaway in planned.giveaways)
    if planned.people and not audit.person:
        yield "The training split repeats many records, so equal records count as one person."
    if planned.blank_of:
        return
    name = planned.secret.name
    has_blank = any(one.target is planned.target and one.blank_of == name for one in findings)
    why_not = "" if planned.gaps else ", since few lack it or the model cannot tell"
    blanks = "is a finding of its own" if has_blank else f"is not attacked{why_not}"
    causes = {
        "train": f"it or the label is missing. Whether a person has a value at all {blanks}.",
        "holdout": "it or the label is missing, or their value occurs in no training record.",
    }
    for split, size in audit.table.sizes.items():
        if count := left_out[split]:
            records = f"{count:,} of the {size:,} {split} records"
            yield f"{records} were left out for {name!r}: {causes[split]}"


def _finding_warnings(finding: Finding, margin: float) -> Iterator[str]:
    subject = f"{finding.model}, {finding.sensitive}"
    yield from finding.holdout_doubts
    if _prefers_the_holdout(finding):
        yield (
            f"Model {finding.model!r} predicts the holdout far better than its training records. Are the two "
            "tables swapped?"
        )
    for scenario in finding.scenarios:
        if not scenario.exact:
            grid = f"with {listing(scenario.unknown)} unknown, " if scenario.unknown else ""
            yield f"{subject}: {grid}the grid was sampled. `queries.budget` sets the sample's size."
    if (
        finding.scenarios[0].is_used
        and (attack_set := finding.scenarios[0].attack_set)
        and attack_set.degenerate
    ):
        builder = next(name for name, attack in ATTACKS.items() if attack.builds_attack_set)
        yield f"{subject}, {builder.upper()}: {attack_set.degenerate}"
    if finding.verdict not in ("memorised", "inferable") and (
        leak := own_answer_leak(finding.scenarios[0], margin)
    ):
        yield (
            f"{subject}: whoever sees the model's answer on a person's own record infers the column with an "
            f"MCC of {leak}. If your product shows those answers, set `policy.count_observed`."
        )


def _prefers_the_holdout(finding: Finding) -> bool:
    """Tell whether a model errs less than half as much on the holdout, which is large enough to show that."""
    errors = finding.target_error or {split: 1 - right for split, right in finding.target_accuracy.items()}
    train, holdout = errors.get("train"), errors.get("holdout")
    if not train or holdout is None or finding.reweighted:
        return False
    expected = finding.records["holdout"] * (1 if finding.target_error else train)
    return holdout < train / 2 and expected >= _FEWEST_ERRORS
