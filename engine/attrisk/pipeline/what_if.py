"""Stage 6: run attacks again on the evaluation sample, with one thing changed.

The changes are coarser answers, more and more hidden columns (the sweep), and fewer examples to learn from.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from attrisk.arrays import Floats
from attrisk.attacks import ATTACKS, WITHOUT_MODEL, counted_as_exposure
from attrisk.attacks.shared import Capability, Reuse
from attrisk.attacks.shared.fit_and_guess import FittedAttack, learning_curve
from attrisk.errors import InputError, listing, one_line
from attrisk.pipeline.context import AttackContext
from attrisk.pipeline.fit import FittedScenario, TrainingSet, read_training_set
from attrisk.pipeline.plan import AuditPlan, Hidden, sweep_steps
from attrisk.pipeline.query import CompletedLog, run_queries
from attrisk.report.progress import Progress
from attrisk.scoring.finding_inputs import Rerun
from attrisk.scoring.outcomes import Outcomes, expected_confusion

_DECIMALS = {"scores rounded to 2 decimals": 2, "scores rounded to 1 decimal": 1, "labels only": None}


@dataclass(frozen=True)
class Reruns:
    """The reruns that take no query."""

    what_ifs: Mapping[str, Rerun]
    """By what the model would return instead."""
    sweep: Mapping[Hidden, Rerun]
    """By the columns hidden, for the attacks that reuse their fitted model."""
    curve: Mapping[int, Rerun]
    """By the number of examples that the attack without the model learns from."""


@dataclass(frozen=True)
class QueriedSweep:
    """The sweep of the attacks that need new queries for each step."""

    steps: Mapping[Hidden, Rerun]
    logs: Mapping[str, CompletedLog]
    """The query logs that it added, by hash."""
    warnings: Sequence[str] = ()


def rerun_attacks(context: AttackContext, fitted: FittedScenario, sample: Outcomes) -> Reruns:
    """Rerun the attacks of full knowledge from the logs. `sample` holds their unchanged guesses."""
    training_set, executor = fitted.training_set.narrowed(context.evaluation_share), context.executor
    reusable = {name: one for name, one in fitted.attacks.items() if one.attack.reuse is Reuse.FITTED_MODEL}
    steps = sweep_steps(fitted.attack_set.least_important_first) if fitted.attack_set else []
    swept = dict(executor.as_tasks((training_set, reusable), _guess_hiding, steps))
    curves = executor.as_tasks(training_set, _guess_from_few, {WITHOUT_MODEL} & fitted.attacks.keys())
    return Reruns(
        _what_ifs(context, training_set, sample),
        {hidden: Rerun(swept[hidden]) for hidden in steps},
        {size: Rerun(guesses) for curve in curves for size, guesses in curve.items()},
    )


def query_sweep(
    context: AttackContext,
    plan: AuditPlan,
    steps: Iterable[Hidden],
    logs: Mapping[str, CompletedLog],
    progress: Progress,
) -> QueriedSweep:
    """Query the model with each step's columns hidden, and guess with the attacks that join the sweep.

    This is a second round of queries, since the attack set's importances decide which columns to hide.
    `logs` are those that are complete already.
    """
    inputs, planned = context.inputs, context.planned
    if not (attacks := plan.swept_attacks(planned)):
        return QueriedSweep({}, {})
    scenarios, warnings, queried = {}, [], [log.plan for log in logs.values()]
    for hidden in steps:
        try:
            scenario = plan.hiding(planned, hidden)
            plan.check_caps([*queried, scenario.queries])
            scenarios[hidden] = scenario
            queried.append(scenario.queries)
        except InputError as error:  # the real order costs more than the one that was planned
            warnings.append(f"The sweep leaves out hiding {listing(hidden)}. {one_line(error)}")
    new = [scenario.queries for scenario in scenarios.values() if scenario.queries.hash not in logs]
    added = run_queries(new, inputs.table, inputs.targets, context.folder, context.executor, progress)
    reruns = {}
    for hidden, scenario in scenarios.items():
        training_set = read_training_set(context, scenario, attacks).narrowed(context.evaluation_share)
        guesses = {name: training_set.confusion(training_set.fit(name)) for name in attacks}
        reruns[hidden] = Rerun(guesses, scenario.queries.exact)
    return QueriedSweep(reruns, added, warnings)


def _what_ifs(context: AttackContext, training_set: TrainingSet, sample: Outcomes) -> dict[str, Rerun]:
    """Guess as if the model gave coarser answers, with every attack that the policy counts as exposure."""
    counted = counted_as_exposure(context.inputs.spec.policy)
    # With an attack left out, a change would seem to help more than it does.
    if not set(counted) <= set(sample.guesses):
        return {}
    affected = [
        name for name in counted if {Capability.SCORES, Capability.OBSERVED} & {*ATTACKS[name].capabilities}
    ]
    unchanged = {
        name: expected_confusion(sample.truth, sample.guesses[name], sample.weights)
        for name in counted
        if name not in affected
    }
    done = dict(context.executor.as_tasks((training_set, affected), _guess_coarsely, _DECIMALS))
    return {change: Rerun(unchanged | done[change]) for change in _DECIMALS}


def _guess_coarsely(shared: tuple[TrainingSet, Sequence[str]], change: str) -> tuple[str, dict[str, Floats]]:
    (training_set, attacks), decimals = shared, _DECIMALS[change]
    changed = replace(training_set, sample=training_set.sample.coarsened(decimals))
    allowed = [
        name for name in attacks if not ATTACKS[name].obstacle(has_scores=decimals is not None, is_input=True)
    ]
    return change, {name: changed.confusion(changed.fit(name)) for name in allowed}


def _guess_hiding(
    shared: tuple[TrainingSet, Mapping[str, FittedAttack]], hidden: Hidden
) -> tuple[Hidden, dict[str, Floats]]:
    training_set, attacks = shared
    return hidden, {name: training_set.confusion(fitted.hiding(hidden)) for name, fitted in attacks.items()}


def _guess_from_few(training_set: TrainingSet, name: str) -> dict[int, dict[str, Floats]]:
    sample = training_set.sample
    curve = learning_curve(ATTACKS[name], sample.known, sample.rows, training_set.auxiliary, sample.truth)
    return {size: {name: training_set.count(guesses)} for size, guesses in curve.items()}
