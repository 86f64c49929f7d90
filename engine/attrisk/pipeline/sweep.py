"""The queried sweep: a second round of queries, with more and more columns hidden.

It cannot be planned with the rest, since the attack set's importances decide which columns to hide.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from attrisk.errors import InputError, listing, one_line
from attrisk.pipeline.attack_context import AttackContext
from attrisk.pipeline.attack_set import no_attack_set
from attrisk.pipeline.finding_plan import ScenarioPlan
from attrisk.pipeline.fit import (
    FitStep,
    TrainingSample,
    attack_set_of,
    fitted_attacks,
    read_training_sample,
    reusable,
)
from attrisk.pipeline.plan import AuditPlan, Hidden, sweep_steps
from attrisk.pipeline.query import Logs, resume_logs
from attrisk.pipeline.reruns import Confusions, Reruns
from attrisk.pipeline.units import Checkpointed
from attrisk.queries.planner import QueryPlan
from attrisk.runtime.graph import Node, Step, together
from attrisk.scoring.finding_inputs import Rerun


@dataclass(frozen=True)
class SweepPlan:
    """One finding's steps that fit the budget and the caps."""

    steps: Mapping[Hidden, ScenarioPlan] = field(default_factory=dict)
    logs: Logs = field(default_factory=dict)
    """All logs of the audit so far, these steps' included."""
    queries: Sequence[QueryPlan] = ()
    """The plans of those among them that a sweep added."""
    warnings: Sequence[str] = ()


async def plan_sweep(
    plan: AuditPlan, context: AttackContext, fits: Mapping[str, FitStep], earlier: Node[SweepPlan]
) -> SweepPlan:
    """Plan a finding's sweep. Findings share the caps, so each waits for the plan of the one before."""
    planned, before = context.planned, await earlier
    attack_set = attack_set_of(await fitted_attacks(reusable(fits)))
    steps, queries, warnings = {}, list(before.queries), []
    for hidden in sweep_steps(attack_set.least_important_first) if attack_set else ():
        try:
            scenario = plan.hiding(planned, hidden)
            plan.check_caps([*queries, scenario.queries])
            steps[hidden] = replace(scenario, attacks=tuple(plan.swept_attacks(planned)))
            queries.append(scenario.queries)
        except InputError as error:  # the real order costs more than the one that was planned
            warnings.append(f"The sweep leaves out hiding {listing(hidden)}. {one_line(error)}")
    new = [one for one in queries if one.hash not in before.logs]
    added = await resume_logs(context.run, new, plan.inputs.targets, context.full_log)
    return SweepPlan(steps, {**before.logs, **added}, queries, warnings)


@dataclass(frozen=True)
class SweepStep:
    """The unit that guesses from one step's log."""

    hidden: Hidden
    exact: bool
    unit: Checkpointed[Confusions]


async def query_sweep(full: AttackContext, sweep: SweepPlan) -> list[SweepStep]:
    """Complete the steps' logs, and lay out the guessing from each."""
    logs = await together(sweep.logs[scenario.queries.hash] for scenario in sweep.steps.values())
    steps = []
    for (hidden, scenario), log in zip(sweep.steps.items(), logs, strict=True):
        context, size = replace(full, scenario=scenario, log=log), full.planned.evaluation_size
        unit = Checkpointed(
            context.run,
            "rerun",
            f"the sweep for {context}",
            (context.key, scenario.attacks, size, context.inputs.spec.seed),
            Step(read_training_sample, context, size, no_attack_set(context)),
            functools.partial(_guess_swept, scenario.attacks),
        )
        steps.append(SweepStep(hidden, scenario.queries.exact, unit))
    return steps


async def whole_sweep(reruns: Reruns, queried: Sequence[SweepStep]) -> dict[Hidden, Rerun]:
    """Add the guesses that took queries to those that took none."""
    free = dict(await together(reruns.sweep))
    return {hidden: Rerun(counts) for hidden, counts in free.items()} | {
        step.hidden: Rerun({**free[step.hidden], **await step.unit}, step.exact) for step in queried
    }


def _guess_swept(attacks: Sequence[str], sample: TrainingSample) -> Confusions:
    return {name: sample.refitted_confusion(name) for name in attacks}
