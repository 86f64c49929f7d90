"""Estimate how long the attacks take on one core. benchmarks/shapes.py holds this against real runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from attrisk.analyses.attribute.attacks import ATTACKS, WITHOUT_MODEL
from attrisk.analyses.attribute.attacks.declaration import Attack
from attrisk.analyses.attribute.attacks.fitting import FOLDS, folds_to_fit
from attrisk.analyses.attribute.context import columns_to_read
from attrisk.analyses.attribute.planning import FindingPlan, ScenarioPlan
from attrisk.analyses.attribute.reruns import CURVE_SIZES, what_if_attacks
from attrisk.analyses.audit import Audit
from attrisk.data.records import Split
from attrisk.learners.known import Shape

_READ_SECONDS = 1e-8  # for each cell, in each pass


def attack_seconds(audit: Audit, findings: Sequence[FindingPlan]) -> float:
    """Estimate all that follows the queries, up to the scores."""
    sizes = audit.table.sizes
    return sum(
        _rerun_seconds(audit, planned)
        + sum(_scenario_seconds(planned, one, sizes) for one in planned.scenarios)
        for planned in findings
    )


def guessing_seconds(planned: FindingPlan, scenario: ScenarioPlan) -> float:
    """Estimate how long all of a scenario's attacks take to guess one record."""
    shape = _shape(planned, scenario, 1)
    return sum(_guess_seconds(ATTACKS[name], shape) for name in scenario.attacks)


def _shape(planned: FindingPlan, scenario: ScenarioPlan, records: int) -> Shape:
    secret = scenario.secret
    answers = len(secret.value_of) * len(planned.target.task.names)
    return Shape(records, len(columns_to_read(scenario)), len(secret.values), answers)


def _guess_seconds(attack: Attack, shape: Shape) -> float:
    predicting = 1.5e-7 + 8e-8 * shape.values + 1.2e-8 * shape.columns
    return shape.records * (8e-8 + 2e-8 * shape.values + attack.learns * predicting)


def _fit_seconds(attack: Attack, shape: Shape, *, cross_fit: bool) -> float:
    in_folds = replace(shape, records=shape.records * (FOLDS - 1) // FOLDS)
    folds = folds_to_fit(attack, cross_fit=cross_fit) if attack.learns else ()
    return sum(attack.fit_seconds(shape if fold is None else in_folds) for fold in folds)


def _scenario_seconds(planned: FindingPlan, scenario: ScenarioPlan, sizes: Mapping[Split, int]) -> float:
    sample, records = _shape(planned, scenario, min(sizes["train"], planned.sample_size)), sum(sizes.values())
    fitting = sum(_fit_seconds(one, sample, cross_fit="holdout" in sizes) for one in scenario.attacks_to_fit)
    reading = 2 * _READ_SECONDS * (sample.columns + sample.answers)
    scoring = 0.1 + 1e-7 * min(records, planned.evaluation_size) * (len(scenario.known) + sample.values)
    return fitting + records * (reading + guessing_seconds(planned, scenario)) + scoring


def _rerun_seconds(audit: Audit, planned: FindingPlan) -> float:
    full = planned.scenarios[0]
    shape = _shape(planned, full, min(audit.table.sizes["train"], planned.evaluation_size))
    reruns = [(name, shape) for _, names in what_if_attacks(planned, audit.spec.policy) for name in names]
    if WITHOUT_MODEL in full.attacks:
        reruns += [
            (WITHOUT_MODEL, replace(shape, records=size)) for size in CURVE_SIZES if size < shape.records
        ]
    return sum(
        _fit_seconds(ATTACKS[name], fitted, cross_fit=False) + _guess_seconds(ATTACKS[name], shape)
        for name, fitted in reruns
    )
