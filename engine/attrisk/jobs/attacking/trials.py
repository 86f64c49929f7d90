"""Attacks run again on the sample with one thing changed. None of them makes a query."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

from attrisk.arrays import Ints
from attrisk.attacks.curve import imputation_curve
from attrisk.attacks.preparing import Prepared
from attrisk.attacks.table import EXPOSURE
from attrisk.attacks.whatifs import SCORE_ATTACKS, rounded
from attrisk.jobs.attacking.learning import Lesson
from attrisk.runtime.executor import Executor
from attrisk.scoring.evidence import Trial
from attrisk.scoring.outcomes import Outcomes

_ROUNDINGS = {"scores rounded to 2 decimals": 2, "scores rounded to 1 decimal": 1}
_LABELS_ONLY = "labels only"
_MOST_SWEEP_STEPS = 20

Hidden: TypeAlias = tuple[str, ...]


@dataclass(frozen=True)
class Trials:
    what_ifs: Mapping[str, Trial]
    sweep: Mapping[Hidden, Trial]
    curve: Mapping[int, Trial]


def run_trials(
    lesson: Lesson, prepared: Mapping[str, Prepared], kept: Outcomes, executor: Executor
) -> Trials:
    """`lesson.sample` and `kept` hold the same records, under full knowledge."""
    # With an attack left out, a change would seem to help more than it does.
    roundings = _ROUNDINGS if set(EXPOSURE) <= set(prepared) else {}
    unchanged = {
        name: kept.guesses[name].values for name in EXPOSURE if roundings and name not in SCORE_ATTACKS
    }
    done = dict(executor.as_tasks(lesson, _rounded, roundings))
    what_ifs = {change: Trial(kept.truth, {**unchanged, **done[change]}) for change in roundings}
    if roundings:
        what_ifs[_LABELS_ONLY] = Trial(kept.truth, unchanged)

    steps = sweep_steps(prepared.get("lomia"))
    swept = dict(executor.as_tasks((lesson, prepared["lomia"]), _hiding, steps)) if steps else {}
    curves = executor.as_tasks(lesson, _curve, ["imputation's curve"] if "imputation" in prepared else [])
    return Trials(
        what_ifs,
        {hidden: Trial(kept.truth, {"lomia": swept[hidden]}) for hidden in steps},
        {
            size: Trial(kept.truth, {"imputation": values})
            for curve in curves
            for size, values in curve.items()
        },
    )


def sweep_steps(lomia: Prepared | None) -> list[Hidden]:
    """The columns to hide at each step, least important first. A wide table takes several at a step."""
    steps = lomia.attack_set.sweep() if lomia and lomia.attack_set else ()
    stride = -(-len(steps) // _MOST_SWEEP_STEPS) or 1
    return list(steps[::-stride][::-1])


def _rounded(lesson: Lesson, change: str) -> tuple[str, dict[str, Ints]]:
    victims = rounded(lesson.sample.victims, _ROUNDINGS[change])
    coarse = replace(lesson, sample=replace(lesson.sample, victims=victims), cross_fit=False)
    return change, {
        name: coarse.prepare(name).guess(victims, lesson.sample.rows, "train").values
        for name in SCORE_ATTACKS
    }


def _hiding(shared: tuple[Lesson, Prepared], hidden: Hidden) -> tuple[Hidden, Ints]:
    lesson, lomia = shared
    return hidden, lomia.hiding(hidden).guess(lesson.sample.victims, lesson.sample.rows, "train").values


def _curve(lesson: Lesson, _: str) -> dict[int, Ints]:
    people = lesson.sample
    curve = imputation_curve(people.victims, people.rows, lesson.background, people.truth)
    return {size: guesses.values for size, guesses in curve.items()}
