"""Run attacks again on the evaluation sample, with one thing changed.

The changes are coarser answers, more and more hidden columns (the sweep), and fewer examples to learn from.

It cannot be planned with the rest, since the attack set's importances decide which columns to hide.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from attrisk.analyses.analysis import Plan
from attrisk.analyses.attribute.attacks import ATTACKS, WITHOUT_MODEL, applying, counted_as_exposure
from attrisk.analyses.attribute.attacks.declaration import Attack
from attrisk.analyses.attribute.attacks.fitting import FittedAttack
from attrisk.analyses.attribute.coarsening import Coarsening, coarsenings
from attrisk.analyses.attribute.context import AttackContext
from attrisk.analyses.attribute.counts import Measurements, Rerun
from attrisk.analyses.attribute.fit import (
    FitStep,
    TrainingSample,
    attack_set_of,
    fitted_attacks,
    no_attack_set,
    read_training_sample,
    reusable,
)
from attrisk.analyses.attribute.outcomes import expected_confusion
from attrisk.analyses.attribute.planning import (
    FindingPlan,
    Hidden,
    ScenarioPlan,
    plan_scenario,
    sweep_steps,
    swept_attacks,
)
from attrisk.core.arrays import Floats
from attrisk.core.errors import InputError, listing, one_line
from attrisk.queries.completion import CompletedLog, Logs
from attrisk.queries.planner import QueryPlan
from attrisk.runtime.graph import Node, Step, Value, together
from attrisk.runtime.pool import Shared
from attrisk.spec.policy import PolicySpec
from attrisk.store.units import Checkpointed

CURVE_SIZES = (100, 500, 5_000)
SweepUnit: TypeAlias = Checkpointed[tuple[Hidden, Rerun]]
"""Gives the columns that a step of the sweep hides, and how some attacks do without them."""


@dataclass(frozen=True)
class Reruns:
    """The units that rerun the attacks of full knowledge. Each gives the guesses' counts."""

    what_ifs: Sequence[tuple[Coarsening, Mapping[str, Checkpointed[Floats]]]] = ()
    """What the model would return instead, with a unit for each attack that it affects."""
    sweep: Sequence[SweepUnit] = ()
    """For each step, one with the attacks that reuse their fitted model, and one with those that query."""
    curve: Mapping[int, Checkpointed[Rerun | None]] = field(default_factory=dict)
    """By the number of examples that the attack without the model learns from."""

    @property
    def units(self) -> list[Checkpointed[Any]]:
        what_ifs = (unit for _, by_attack in self.what_ifs for unit in by_attack.values())
        return [*what_ifs, *self.sweep, *self.curve.values()]

    async def added_to(self, measured: Measurements, counted: Sequence[str]) -> Measurements:
        """Add their results to the measurements of full knowledge."""
        sample = measured.sample
        assert sample is not None, "full knowledge always has a sample"

        @functools.cache
        def unchanged(name: str) -> Floats:
            return expected_confusion(sample.truth, sample.guesses[name], sample.weights)

        what_ifs = {
            change.text: Rerun(
                {name: unchanged(name) for name in counted if not change.affects(ATTACKS[name])}
                | {name: await unit for name, unit in units.items()}
            )
            for change, units in self.what_ifs
        }
        sweep: dict[Hidden, Rerun] = {}
        for hidden, rerun in await together(self.sweep):
            earlier = sweep.get(hidden, rerun)
            sweep[hidden] = Rerun({**earlier.confusions, **rerun.confusions}, earlier.exact and rerun.exact)
        curve = {size: point for size, unit in self.curve.items() if (point := await unit)}
        return replace(measured, what_ifs=what_ifs, sweep=sweep, curve=curve)


def plan_reruns(
    context: AttackContext, fits: Mapping[str, FitStep], sample: Node[Shared[TrainingSample]]
) -> Reruns:
    """Lay out the reruns that take no query."""
    spec, narrowed = context.audit.spec, Step(_narrowed, sample, context.evaluation_share)

    def unit(attack: str, change: str, work: Callable[[TrainingSample], Value]) -> Checkpointed[Value]:
        name = f"{attack} with {change} for {context}"
        given = fits[attack].key, change, context.planned.evaluation_size
        return Checkpointed(context.run, "rerun", name, given, narrowed, work)

    def what_if(attack: str, change: Coarsening) -> Checkpointed[Floats]:
        return unit(attack, change.text, functools.partial(_guess_coarsely, attack, change))

    changes = what_if_attacks(context.planned, spec.policy)
    what_ifs = [(change, {name: what_if(name, change) for name in names}) for change, names in changes]
    curve = {
        size: unit(WITHOUT_MODEL, f"{size:,} examples", functools.partial(_guess_from_few, size))
        for size in CURVE_SIZES
        if WITHOUT_MODEL in fits
    }
    return Reruns(what_ifs, _hiding_units(context, reusable(fits), narrowed), curve)


def what_if_attacks(planned: FindingPlan, policy: PolicySpec) -> list[tuple[Coarsening, list[str]]]:
    """Name the attacks to fit again for each coarser answer, among those that count as exposure."""
    full, task = planned.scenarios[0], planned.target.task
    counted = applying(counted_as_exposure(policy), is_pinned=full.is_pinned)
    # With an attack left out, a change would seem to help more than it does.
    if not set(counted) <= set(full.attacks):
        return []

    def rerun(change: Coarsening, attack: Attack) -> bool:
        return change.affects(attack) and not attack.obstacle(has_scores=change.has_scores, is_input=True)

    return [
        (change, [name for name in counted if rerun(change, ATTACKS[name])]) for change in coarsenings(task)
    ]


async def _narrowed(sample: Node[Shared[TrainingSample]], share: float) -> Shared[TrainingSample]:
    whole = await sample
    return whole if share >= 1 else Shared.of(whole.state.narrowed(share))


def _guess_coarsely(attack: str, change: Coarsening, sample: TrainingSample) -> Floats:
    return replace(sample, records=change.apply(sample.records)).refitted_confusion(attack)


def _guess_from_few(examples: int, sample: TrainingSample) -> Rerun | None:
    guesses = sample.guess_from_few(ATTACKS[WITHOUT_MODEL], examples)
    return None if guesses is None else Rerun({WITHOUT_MODEL: sample.count(guesses)})


def _hiding_units(
    context: AttackContext, fits: Mapping[str, FitStep], sample: Node[Shared[TrainingSample]]
) -> list[SweepUnit]:
    """Lay out the sweep's steps. Their number is known now, and the attack set will tell their columns."""

    async def with_attacks() -> Shared[tuple[TrainingSample, Mapping[str, FittedAttack]]]:
        return Shared.of(((await sample).state, await fitted_attacks(fits)))

    shared, keys = Step(with_attacks), [fit.key for fit in fits.values()]
    has_order = any(ATTACKS[name].builds_attack_set for name in fits)
    return [
        Checkpointed(
            context.run,
            "rerun",
            f"step {step + 1} of the sweep for {context}",
            (keys, step, context.planned.evaluation_size),
            shared,
            functools.partial(_guess_hiding, step),
        )
        for step in range(len(sweep_steps(context.scenario.known)) if has_order else 0)
    ]


def _guess_hiding(
    step: int, shared: tuple[TrainingSample, Mapping[str, FittedAttack]]
) -> tuple[Hidden, Rerun]:
    sample, attacks = shared
    attack_set = attack_set_of(attacks)
    assert attack_set is not None
    hidden = sweep_steps(attack_set.least_important_first)[step]
    return hidden, Rerun({name: sample.confusion(one.hiding(hidden)) for name, one in attacks.items()})


@dataclass(frozen=True)
class SweepPlan:
    """One finding's steps that fit the budget and the caps."""

    steps: Mapping[Hidden, tuple[ScenarioPlan, Node[CompletedLog]]] = field(default_factory=dict)
    queries: Sequence[QueryPlan] = ()
    """The logs of the analysis so far, these steps' included."""
    warnings: Sequence[str] = ()


async def plan_sweep(
    plan: Plan, logs: Logs, context: AttackContext, fits: Mapping[str, FitStep], earlier: Node[SweepPlan]
) -> SweepPlan:
    """Plan a finding's sweep. Findings share the caps, so each waits for the plan of the one before."""
    planned, before = context.planned, await earlier
    attack_set = attack_set_of(await fitted_attacks(reusable(fits)))
    steps, queries, warnings = {}, list(before.queries), []
    for hidden in sweep_steps(attack_set.least_important_first) if attack_set else ():
        try:
            scenario = plan_scenario(plan, planned, hidden)
            plan.check_caps([*queries, scenario.queries])
            steps[hidden] = replace(scenario, attacks=tuple(swept_attacks(plan.audit, planned)))
            queries.append(scenario.queries)
        except InputError as error:  # the real order costs more than the one that was planned
            warnings.append(f"The sweep leaves out hiding {listing(hidden)}. {one_line(error)}")
    await logs.resume(queries)
    return SweepPlan({hidden: (one, logs[one.queries]) for hidden, one in steps.items()}, queries, warnings)


async def query_sweep(full: AttackContext, sweep: SweepPlan) -> list[SweepUnit]:
    """Complete the steps' logs, and lay out the guessing from each."""
    logs = await together(log for _, log in sweep.steps.values())
    units = []
    for (hidden, (scenario, _)), log in zip(sweep.steps.items(), logs, strict=True):
        context, size = replace(full, scenario=scenario, log=log), full.planned.evaluation_size
        step = hidden, scenario.attacks, scenario.queries.exact
        unit = Checkpointed(
            context.run,
            "rerun",
            f"the sweep for {context}",
            (context.key, step, size, context.audit.spec.seed),
            Step(read_training_sample, context, size, no_attack_set(context)),
            functools.partial(_guess_swept, *step),
        )
        units.append(unit)
    return units


def _guess_swept(
    hidden: Hidden, attacks: Sequence[str], exact: bool, sample: TrainingSample
) -> tuple[Hidden, Rerun]:
    return hidden, Rerun({name: sample.refitted_confusion(name) for name in attacks}, exact)
