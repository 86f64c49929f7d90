"""One scenario's counts, turned into exposure, memorisation, added leakage and the baselines."""

import math
from collections.abc import Sequence

import numpy as np

from attrisk import limits
from attrisk.scoring import ranking
from attrisk.scoring.baselines import label_rule
from attrisk.scoring.counts import Counts
from attrisk.scoring.evidence import Evidence
from attrisk.scoring.findings import AttackResult, Performance, Role, Scenario
from attrisk.scoring.groups import shown_case_one, who_is_exposed
from attrisk.scoring.intervals import Spread, estimate, paired_spread, shown_mcc, strongest
from attrisk.scoring.metrics import rates
from attrisk.scoring.slices import exposed_slices

_APART: dict[str, Role] = {"informed": "informed", "observed": "observed"}
_CROSS_FITTING = math.sqrt(2)
"""Cross-fitted records each help to guess the other, so their errors are not independent, as counts assume.
Where the learners fit only noise, that doubles the variance."""


def score_scenario(
    evidence: Evidence, full: Evidence, counted: Sequence[str], margin: float, seed: int
) -> Scenario:
    """No family of intervals reaches beyond the scenario, so adding another never changes this one."""
    train, holdout = evidence.counts["train"], evidence.counts.get("holdout")
    attacks = [name for name in counted if name in train.attacks]
    family, where = len(attacks), (evidence.unknown, evidence.exact)
    gaps = {name: _memorisation(name, train, holdout) for name in train.attacks}
    is_shown = train.n >= limits.SMALLEST_GROUP
    added = paired_spread(train.paired) if is_shown and train.paired is not None else None
    exposure = strongest({name: shown_mcc(train.confusion(name)) for name in attacks}, family, *where)
    bar = max(margin, exposure.high if exposure else 1)
    exposed = who_is_exposed(evidence, full.counts["train"], attacks, bar)
    case_1, case_1_right = shown_case_one(train.overall, 0) if is_shown else (None, None)
    results = [
        _attack_result(evidence, name, gaps[name], family if name in attacks else None)
        for name in train.attacks
    ]
    return Scenario(
        unknown=evidence.unknown,
        exact=evidence.exact,
        querying=evidence.querying,
        exposure=exposure,
        memorisation=strongest({name: gaps[name] for name in attacks}, family, *where),
        added=strongest({"informed": added and added.widened(_CROSS_FITTING)}, 1, *where),
        imputation=estimate(shown_mcc(train.confusion("imputation"))) if "imputation" in gaps else None,
        label_rule=estimate(shown_mcc(label_rule(train.overall.population[0]))),
        attacks=tuple(results),
        skipped=dict(evidence.skipped),
        attacks_left_out=tuple(name for name in counted if name not in (*attacks, *evidence.skipped)),
        values=exposed.values,
        groups=(*exposed.groups, *exposed_slices(evidence, attacks, margin, seed)),
        small_values=exposed.small_values,
        small_groups=exposed.small_groups,
        small_exposed=exposed.small_exposed,
        case_1=case_1,
        case_1_right=case_1_right,
        attack_set=evidence.attack_set,
    )


def _memorisation(attack: str, train: Counts, holdout: Counts | None) -> Spread | None:
    if holdout is None or attack not in holdout.attacks:
        return None
    inside, outside = (shown_mcc(part.apart.get(attack, part.confusion(attack))) for part in (train, holdout))
    return None if inside is None or outside is None else inside - outside


def _attack_result(evidence: Evidence, attack: str, gap: Spread | None, family: int | None) -> AttackResult:
    """`family` is the number of exposure attacks, or None when this is not one of them."""
    positive, sample = evidence.layout.positive, evidence.sample
    auc = top_precision = None
    if sample is not None and attack in sample.guesses:
        auc = ranking.auc(sample.guesses[attack], sample.truth)
        top_precision = ranking.top_precision(sample.guesses[attack], sample.truth, positive)
    return AttackResult(
        attack=attack,
        role="exposure" if family else _APART.get(attack, "baseline"),
        train=_performance(evidence.counts["train"], attack, positive, family or 1),
        holdout=_performance(evidence.counts.get("holdout"), attack, positive, family or 1),
        memorisation=estimate(gap, family or 1),
        auc=auc,
        top_precision=top_precision,
    )


def _performance(counts: Counts | None, attack: str, positive: int | None, family: int) -> Performance | None:
    if counts is None or attack not in counts.attacks or counts.n < limits.SMALLEST_GROUP:
        return None
    table = counts.confusion(attack)
    figures = {name: float(rate.value) for name, rate in vars(rates(table, positive)).items()}
    small = (table.sum(axis=1) > 0) & (table.sum(axis=1) < limits.SMALLEST_GROUP)
    if small.any() and len(table) == 2:
        # With two values, the rates and either row of the table would give the small row back.
        figures = dict.fromkeys(figures, np.nan) | {"accuracy": figures["accuracy"]}
        small[:] = True
    return Performance(
        n=counts.n,
        mcc=estimate(shown_mcc(table), family),
        **{name: None if np.isnan(figure) else figure for name, figure in figures.items()},
        tied=counts.overall.ties[attack][0] / counts.n,
        confusion=tuple(None if hide else row for row, hide in zip(table.tolist(), small, strict=True)),
    )
