"""Wire an audit's work units into one graph, and run it.

    query -> attack set -> sample -> fit -> guess -> score
                              `-> reruns -------------^

Each scenario has such a chain, and each finding one score. Nothing else orders the work, so models, columns
and scenarios run together. A unit's key follows from the logs, so a chain is laid out once its log is whole.
Each model's membership test is a branch of its own beside those chains.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from attrisk.analyses.attribute.attack_set import attack_set_parts, no_attack_set
from attrisk.analyses.attribute.attacks import ATTACKS
from attrisk.analyses.attribute.context import AttackContext
from attrisk.analyses.attribute.fit import fit_attacks, fitting_steps, read_training_sample, reusable
from attrisk.analyses.attribute.guess import evaluation_samples, guess_scenario, guessing_key
from attrisk.analyses.attribute.planning import FindingPlan, ScenarioPlan
from attrisk.analyses.attribute.reruns import Reruns, SweepPlan, plan_reruns, plan_sweep
from attrisk.analyses.attribute.score import ScenarioUnits, ScoredFinding, score_finding, score_jointly
from attrisk.analyses.membership.analysis import ScoredMembership, membership_steps, score_membership
from attrisk.formats.summary import AllRight
from attrisk.pipeline.plan import AuditPlan
from attrisk.queries.completion import CompletedLog, Logs, resume_logs, set_aside_other_logs
from attrisk.runtime.graph import Node, Step, in_threads, ready, together
from attrisk.store.units import RunContext


@dataclass(frozen=True)
class Audited:
    """What the graph gives."""

    findings: Sequence[ScoredFinding]
    all_right: Sequence[AllRight]
    logs: Mapping[str, CompletedLog]
    """By query hash, the sweeps' included."""
    membership: Sequence[ScoredMembership]


def run_graph(plan: AuditPlan, run: RunContext) -> Audited:
    """Run every unit that no earlier run has committed, and clear away what this audit has no use for."""
    scenarios = [scenario for planned in plan.findings for scenario in planned.scenarios]
    run.attacking.total = sum(map(fitting_steps, plan.findings)) + sum(
        len(one.queries.shards) for one in scenarios
    )
    run.attacking.total += sum(map(membership_steps, plan.membership))
    with run.scheduler as scheduler:
        logs = scheduler.run(Step(resume_logs, run, plan.queries, plan.inputs.targets))
        audit = Step(_audit, run, plan, logs)
        scheduler.start([*logs.values(), audit])
        run.wait_for(logs.values(), run.querying)
        return run.wait_for([audit], run.attacking)[0]


async def _audit(run: RunContext, plan: AuditPlan, logs: Logs) -> Audited:
    steps, last_sweep = _findings(run, plan, logs)
    # Reference models are few and long, so they go first.
    tests = [Step(score_membership, run, plan.inputs, planned) for planned in plan.membership]
    every: list[Node[object]] = [*tests, *steps]
    await together(every)
    findings = [step.value for step in steps]
    by_model = await together(
        score_jointly(run, name, [one for one in findings if one.finding.model == name])
        for name in plan.inputs.targets
    )
    completed = {name: await log for name, log in (await last_sweep).logs.items()}
    await set_aside_other_logs(run.folder, [log.plan for log in completed.values()])
    await in_threads(run.folder.remove, run.checkpoints.outdated())
    return Audited(
        findings, [one for own in by_model for one in own], completed, [test.value for test in tests]
    )


def _findings(
    run: RunContext, plan: AuditPlan, logs: Logs
) -> tuple[list[Step[ScoredFinding]], Node[SweepPlan]]:
    """Give each finding's step, and the last sweep's plan. Only its own step holds a finding's samples."""
    steps, last_sweep = [], ready(SweepPlan(logs=logs))
    for planned in plan.findings:
        full_knowledge, *others = planned.scenarios
        full = Step(_scenario, run, plan, planned, full_knowledge, logs, None)
        scenarios = [full, *(Step(_scenario, run, plan, planned, one, logs, full) for one in others)]
        sweep = ready(SweepPlan())
        if plan.swept_attacks(planned):
            sweep = last_sweep = Step(_sweep, plan, full, last_sweep)
        steps.append(Step(_finding, scenarios, sweep))
    return steps, last_sweep


async def _scenario(
    run: RunContext,
    plan: AuditPlan,
    planned: FindingPlan,
    scenario: ScenarioPlan,
    logs: Logs,
    full: Node[ScenarioUnits] | None,
) -> ScenarioUnits:
    """Lay out a scenario's units. `full` has those of full knowledge, unless this is that scenario."""
    log, full_log = await together(logs[one.queries.hash] for one in (scenario, planned.scenarios[0]))
    context = AttackContext(run, plan.inputs, planned, scenario, log, full_log)
    reused = reusable((await full).fits) if full and not scenario.moves_stand_ins else {}
    has_attack_set = any(ATTACKS[name].builds_attack_set for name in scenario.attacks if name not in reused)
    attack_set = attack_set_parts(context) if has_attack_set else no_attack_set(context)
    sample = Step(read_training_sample, context, planned.sample_size, attack_set)
    fits = fit_attacks(context, sample, reused)
    key = guessing_key(context, fits)
    guessed = Step(guess_scenario, context, fits, key)
    samples = Step(evaluation_samples, context, fits, guessed)
    reruns = plan_reruns(context, fits, sample) if plan.has_reruns and not full else Reruns()
    return ScenarioUnits(context, key, attack_set, fits, guessed, samples, reruns)


async def _sweep(plan: AuditPlan, full: Node[ScenarioUnits], earlier: Node[SweepPlan]) -> SweepPlan:
    units = await full
    return await plan_sweep(plan, units.context, units.fits, earlier)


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
