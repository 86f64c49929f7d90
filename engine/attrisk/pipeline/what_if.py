"""Stage 6: run attacks again on a sample, with one thing changed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from attrisk.arrays import Ints
from attrisk.attacks import ATTACKS, EXPOSURE
from attrisk.attacks.imputation import IMPUTATION
from attrisk.attacks.shared.fitting import FittedAttack, Guesses, fit_attack, fold_of
from attrisk.attacks.shared.interface import AuxiliaryKnowledge, Capability, KnownRecords
from attrisk.pipeline.fit import TrainingSet
from attrisk.queries.tallies import Tallies
from attrisk.runtime.executor import Executor
from attrisk.scoring.counts import Outcomes
from attrisk.scoring.evidence import Rerun

_ROUNDINGS = {"scores rounded to 2 decimals": 2, "scores rounded to 1 decimal": 1}
_LABELS_ONLY = "labels only"
_MOST_SWEEP_STEPS = 20

Hidden: TypeAlias = tuple[str, ...]

SCORE_ATTACKS = tuple(name for name in EXPOSURE if Capability.SCORES in ATTACKS[name].needs)
"""The exposure attacks that rounding can change. The others are the exposure of a label-only model."""

SIZES = (100, 500, 5_000)


@dataclass(frozen=True)
class Trials:
    what_ifs: Mapping[str, Rerun]
    sweep: Mapping[Hidden, Rerun]
    curve: Mapping[int, Rerun]


def run_trials(
    training_set: TrainingSet, fitted: Mapping[str, FittedAttack], kept: Outcomes, executor: Executor
) -> Trials:
    """`lesson.sample` and `kept` hold the same records, under full knowledge."""
    # With an attack left out, a change would seem to help more than it does.
    roundings = _ROUNDINGS if set(EXPOSURE) <= set(fitted) else {}
    unchanged = {
        name: kept.guesses[name].values for name in EXPOSURE if roundings and name not in SCORE_ATTACKS
    }
    done = dict(executor.as_tasks(training_set, _rounded, roundings))
    what_ifs = {change: Rerun(kept.truth, {**unchanged, **done[change]}) for change in roundings}
    if roundings:
        what_ifs[_LABELS_ONLY] = Rerun(kept.truth, unchanged)

    steps = sweep_steps(fitted.get("lomia"))
    swept = dict(executor.as_tasks((training_set, fitted["lomia"]), _hiding, steps)) if steps else {}
    curves = executor.as_tasks(training_set, _curve, ["imputation's curve"] if "imputation" in fitted else [])
    return Trials(
        what_ifs,
        {hidden: Rerun(kept.truth, {"lomia": swept[hidden]}) for hidden in steps},
        {
            size: Rerun(kept.truth, {"imputation": values})
            for curve in curves
            for size, values in curve.items()
        },
    )


def sweep_steps(lomia: FittedAttack | None) -> list[Hidden]:
    """The columns to hide at each step, least important first. A wide table takes several at a step."""
    steps = lomia.attack_set.sweep() if lomia and lomia.attack_set else ()
    stride = -(-len(steps) // _MOST_SWEEP_STEPS) or 1
    return list(steps[::-stride][::-1])


def _rounded(training_set: TrainingSet, change: str) -> tuple[str, dict[str, Ints]]:
    known = rounded(training_set.sample.known, _ROUNDINGS[change])
    coarse = replace(training_set, sample=replace(training_set.sample, known=known), cross_fit=False)
    return change, {
        name: coarse.fit(name).guess(known, training_set.sample.rows, "train").values
        for name in SCORE_ATTACKS
    }


def _hiding(shared: tuple[TrainingSet, FittedAttack], hidden: Hidden) -> tuple[Hidden, Ints]:
    training_set, lomia = shared
    return hidden, lomia.hiding(hidden).guess(
        training_set.sample.known, training_set.sample.rows, "train"
    ).values


def _curve(training_set: TrainingSet, _: str) -> dict[int, Ints]:
    audited = training_set.sample
    curve = imputation_curve(audited.known, audited.rows, training_set.auxiliary, audited.truth)
    return {size: guesses.values for size, guesses in curve.items()}


def rounded(known: KnownRecords, decimals: int) -> KnownRecords:
    """The same labels with rounded scores. Full knowledge only: sums over a grid cannot be redone."""
    tallies = known.answers
    assert tallies.confidence is not None
    assert tallies.probability is not None
    coarse = Tallies(tallies.share, tallies.confidence.round(decimals), tallies.probability.round(decimals))
    observed = None if known.observed is None else known.observed.round(decimals)
    return replace(known, tallies=coarse, observed=observed)


def imputation_curve(
    sample: KnownRecords, rows: Ints, auxiliary: AuxiliaryKnowledge, truth: Ints
) -> Mapping[int, Guesses]:
    """Cross-fitted guesses for the sample, for each number of examples that it can supply to every fold."""
    supply = len(rows) - np.bincount(fold_of(auxiliary.seed, "train", rows)).max(initial=0)
    return {
        size: fit_attack(IMPUTATION, sample, rows, auxiliary, truth, most=size).guess(sample, rows, "train")
        for size in SIZES
        if size <= supply
    }
