"""Turn the measurements of one model and sensitive column into a finding, and into rows of the metrics."""

from collections.abc import Iterator, Sequence
from itertools import chain, combinations
from typing import TypeAlias

import numpy as np
import pandas as pd

from attrisk.analyses.attribute.attacks import (
    ATTACKS,
    EXPOSURE,
    WITH_MODEL,
    WITHOUT_MODEL,
    applying,
    counted_as_exposure,
)
from attrisk.analyses.attribute.attacks.fitting import Guesses
from attrisk.analyses.attribute.certainty import certainty_about_a_few
from attrisk.analyses.attribute.counts import Breakdown, Counts, Measurements, Rerun, groupings_of
from attrisk.analyses.attribute.memorisation import (
    added_beyond_holdout,
    added_on,
    holdout_shift,
    label_gaps,
    memorisation,
    memorised_slices,
    value_gaps,
)
from attrisk.analyses.attribute.scenarios import HINTS_COUNT_ABOVE, headline_figures, hot_spots
from attrisk.analyses.attribute.stand_ins import GIVES_AWAY
from attrisk.analyses.attribute.subgroups import (
    any_exposed,
    exposed_groups,
    exposed_slices,
    exposed_values,
    shown_case_one,
)
from attrisk.analyses.intervals import ConfidenceInterval, estimate, mcc_interval, shown_mcc, strongest
from attrisk.core import limits
from attrisk.core.arrays import Array, Floats, Ints, normalised
from attrisk.core.errors import listing
from attrisk.core.metrics import binary_auc, label_rule, rates
from attrisk.formats.summary import (
    AttackResult,
    Certainty,
    CurvePoint,
    Doubt,
    Finding,
    Performance,
    Scenario,
    Strongest,
    SweepPoint,
    WhatIf,
)
from attrisk.formats.tables import METRICS_COLUMNS
from attrisk.policy.doubts import doubt, sentences
from attrisk.policy.gate import UNRULED
from attrisk.spec.policy import PolicySpec

HOLDOUT_LACKS = "Memorisation"
"""Starts each line of `not_tested` that is owed to the holdout."""
_RARE = "(rare)"
_NOTHING = Strongest(value=0, low=0, high=0, floor=0, ceiling=0, attack="none")
"""What queries give away when no candidate changes any answer. It is exact, since every record was asked."""
_MEMORISATION_ALONE = {
    **dict.fromkeys(("exposure", "case_1", "case_1_right", "certainty")),
    **dict.fromkeys(("values", "groups", "attacks_left_out"), ()),
    "through_hints": True,
    "is_used": False,
    "small_exposed": False,
}
"""What a scenario through hints leaves out. For others than its members, a hint is a pattern in the data."""
MetricRows: TypeAlias = dict[str, Array]
"""Some rows of the table, by column."""
_TOP = 0.01
_SHARES_ATTACKED = (0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1)
_MOST_RANKED = 1_000_000
"""Records times values. Beyond it the AUC comes from evenly spaced records."""


def assess(
    measured: Sequence[Measurements], policy: PolicySpec, seed: int = 0
) -> tuple[Finding, list[Doubt]]:
    """Score each scenario, full knowledge among them. Gives the doubts that the finding cannot tell too."""
    measured = sorted(measured, key=lambda one: bool(one.unknown))
    full, margin = measured[0], policy.margin
    assert not full.unknown, "full knowledge always runs"
    counted = applying(counted_as_exposure(policy), is_pinned=full.is_pinned)
    scenarios = tuple(score_scenario(one, full, counted, margin, seed) for one in measured)
    exposure, memorised, added = headline_figures(scenarios)
    reweighted, shifted, holdout_doubts = holdout_shift(full)
    codebook, sizes = full.codebook, full.counts["train"].overall.population[0].sum(axis=0)
    values = tuple(
        value if size >= limits.SMALLEST_GROUP else _RARE
        for value, size in zip(codebook.values, sizes, strict=True)
    )
    shown = {split: one.overall for split, one in full.counts.items() if one.n >= limits.SMALLEST_GROUP}
    finding = Finding(
        model=full.model,
        sensitive=full.sensitive,
        **UNRULED,
        not_tested=tuple(_not_tested(full, scenarios, margin)),
        more_records=None,
        exposure=exposure,
        memorisation=memorised,
        added=added,
        imputation=scenarios[0].imputation,
        label_rule=scenarios[0].label_rule,
        hot_spots=hot_spots(scenarios, margin),
        is_input=full.is_input,
        values=values,
        positive=None if codebook.positive is None else values[codebook.positive],
        records={split: counts.records for split, counts in full.counts.items()},
        left_out={split: full.left_out.get(split, 0) for split in full.counts},
        target_accuracy={split: one.accuracy[0] for split, one in shown.items() if one.right is not None},
        target_error={split: one.error(0) for split, one in shown.items() if one.error_sums is not None},
        shifted=(*shifted, *reweighted),
        giveaways=full.giveaways,
        twins=full.unvaried_stand_ins,
        scenarios=scenarios,
        what_ifs=_what_ifs(full, counted) if full.is_used or policy.count_observed else (),
        sweep=_sweep(full),
        imputation_curve=_imputation_curve(full),
        people={split: counts.n for split, counts in full.counts.items() if full.has_people},
        blank_of=full.blank_of,
        reweighted=bool(reweighted) or full.repeats_records,
        gaps=sentences(full.gaps),
        holdout_doubts=sentences(holdout_doubts),
    )
    return finding, [*full.gaps, *(holdout_doubts if finding.is_used else ())]


def _not_tested(measured: Measurements, scenarios: Sequence[Scenario], margin: float) -> Iterator[str]:
    full, codebook = scenarios[0], measured.codebook
    few = f"fewer than {limits.SMALLEST_GROUP} records"
    hinted = next((one for one in scenarios if one.through_hints), None)
    if hinted:
        hints, gap = listing(hinted.linked), hinted.memorisation
        yield f"Exposure through inputs that hint at the column: {hints} moved to test memorisation alone."
        if gap is None:
            yield f"{HOLDOUT_LACKS} through {hints}, since that takes a holdout with enough of each value."
        elif gap.low <= HINTS_COUNT_ABOVE and gap.high > 2 * margin:
            yield f"{HOLDOUT_LACKS} through {hints}, which at {gap} is neither shown nor ruled out."
    if not any(scenario.is_used for scenario in scenarios):
        if not hinted:
            yield f"Inputs that only hint at the column: those that give it at an MCC under {GIVES_AWAY:g}."
        yield "Other uses of the column in training, such as to choose or weigh records."
        if full.added is None:
            yield doubt("added-not-measured", attacks=[WITH_MODEL, WITHOUT_MODEL]).sentence
        return
    if "holdout" not in measured.counts:
        yield f"{HOLDOUT_LACKS}, since there is no holdout."
    elif full.exposure is not None and full.memorisation is None:
        yield f"{HOLDOUT_LACKS}, since the holdout has {few} or only one value."
    elif unseen := _labels_not_compared(measured):
        yield f"{HOLDOUT_LACKS} within labels that have {few} in the holdout: {listing(unseen)}."
    full = next(scenario for scenario in scenarios if scenario.is_used)
    for reason in dict.fromkeys(full.skipped.values()):
        yield f"{_attacks([name for name in full.skipped if full.skipped[name] == reason])}, since {reason}."
    ran = {*(result.attack for result in full.attacks), *full.skipped}
    if absent := [name for name in (*full.attacks_left_out, WITHOUT_MODEL, WITH_MODEL) if name not in ran]:
        yield f"{_attacks(absent)}, which the spec leaves out."
    if full.small_values:
        yield f"Values with {few}: {full.small_values}."
    if not codebook.groupings:
        yield "Named subgroups, since the spec lists none."
    for column, groups in full.small_groups.items():
        yield f"Groups of {listing([column])} with {few}: {groups}."
    named = [group for group in full.groups if group.kind == "subgroup"]
    if full.exposure and (constant := [group.description for group in named if group.exposure is None]):
        yield f"Subgroups in which everybody has the same value: {listing(constant)}."
    wide = [
        one.description
        for one in named
        if one.exposure and one.exposure.low <= margin < one.exposure.high / 4
    ]
    if wide:
        yield f"Subgroups too small to rule out an MCC of {4 * margin:g}: {listing(wide)}."
    crossed = {one.columns for one in groupings_of(codebook)}
    if uncrossed := ["+".join(pair) for pair in combinations(codebook.groupings, 2) if pair not in crossed]:
        yield f"Intersections, since they or their groups are too many: {listing(uncrossed)}."


def _labels_not_compared(measured: Measurements) -> list[str]:
    inside, outside = (counts.by_label.sizes >= limits.SMALLEST_GROUP for counts in measured.counts.values())
    return [measured.codebook.classes[label] for label in np.flatnonzero(inside & ~outside)]


def _attacks(names: Sequence[str]) -> str:
    return f"The attack{'s' if len(names) > 1 else ''} {listing(names, most=len(names))}"


def score_scenario(
    measured: Measurements, full: Measurements, counted: Sequence[str], margin: float, seed: int
) -> Scenario:
    """Measure one scenario's exposure, memorisation, added leakage and baselines.

    No family of intervals reaches beyond the scenario, so adding another never changes this one.
    """
    train, holdout = measured.counts["train"], measured.counts.get("holdout")
    # Without a reaction, the attacks that only query are blind, whether or not they could be run.
    counted = [name for name in counted if measured.is_used or name not in EXPOSURE]
    attacks = [name for name in counted if name in train.attacks]
    family, where = len(attacks), (measured.unknown, measured.exact)
    gaps = {name: memorisation(name, train, holdout) for name in train.attacks}
    is_shown = train.n >= limits.SMALLEST_GROUP
    exposure = strongest({name: shown_mcc(train.confusion(name)) for name in attacks}, family, *where)
    bar = max(margin, exposure.high if exposure else 1)
    groups, small_groups = exposed_groups(measured, full.counts["train"], attacks)
    values, small_values = exposed_values(measured, attacks)
    case_1, case_1_right = shown_case_one(train.overall, 0) if is_shown else (None, None)
    results = [
        _attack_result(measured, name, gaps[name], family if name in attacks else None)
        for name in train.attacks
    ]
    scenario = Scenario(
        unknown=measured.unknown,
        exact=measured.exact,
        querying=measured.querying,
        exposure=exposure if counted else _NOTHING,
        memorisation=strongest({name: gaps[name] for name in attacks}, family, *where)
        if counted
        else _NOTHING,
        added=strongest({WITH_MODEL: added_beyond_holdout(train, holdout)}, 1, *where),
        imputation=estimate(shown_mcc(train.confusion(WITHOUT_MODEL))) if WITHOUT_MODEL in gaps else None,
        label_rule=estimate(shown_mcc(label_rule(train.overall.population[0]))),
        attacks=tuple(results),
        skipped=dict(measured.skipped),
        attacks_left_out=tuple(name for name in counted if name not in (*attacks, *measured.skipped)),
        values=tuple(values),
        groups=(*groups, *exposed_slices(measured, attacks, margin, seed)),
        small_values=len(small_values),
        small_groups={column: len(small) for column, small in small_groups.items()},
        small_exposed=any_exposed([*chain(*small_groups.values()), *small_values], bar),
        case_1=case_1,
        case_1_right=case_1_right,
        attack_set=measured.attack_set,
        linked=measured.linked,
        is_used=measured.is_used,
        added_on_train=estimate(added_on(train)),
        group_gaps=(
            *label_gaps(measured, attacks),
            *value_gaps(measured, attacks),
            *memorised_slices(measured, attacks, margin),
        ),
        certainty=certainty_of(measured),
    )
    return scenario.model_copy(update=_MEMORISATION_ALONE) if measured.through_hints else scenario


def certainty_of(measured: Measurements) -> Certainty | None:
    train, holdout, codebook = measured.counts["train"], measured.counts.get("holdout"), measured.codebook
    if not measured.is_used or holdout is None or train.lifts is None or holdout.lifts is None:
        return None
    labels = [codebook.describe_label(label) for label in range(len(codebook.classes))]
    return certainty_about_a_few(train.lifts, holdout.lifts, labels)


def _attack_result(
    measured: Measurements, attack: str, gap: ConfidenceInterval | None, family: int | None
) -> AttackResult:
    """Score one attack. `family` is the number of exposure attacks, or None if it is not one."""
    positive, sample = measured.codebook.positive, measured.sample
    area, precision, curve = None, None, list[tuple[float, float]]()
    if sample is not None and attack in sample.guesses:
        area = auc(sample.guesses[attack], sample.truth)
        precision = top_precision(sample.guesses[attack], sample.truth, positive)
        curve = surest(sample.guesses[attack], sample.truth, sample.weights)
    return AttackResult(
        attack=attack,
        role="exposure" if family else ATTACKS[attack].role.reported,
        train=_performance(measured.counts["train"], attack, positive, family or 1),
        holdout=_performance(measured.counts.get("holdout"), attack, positive, family or 1),
        memorisation=estimate(gap, family or 1),
        auc=area,
        top_precision=precision,
        surest=tuple(curve),
    )


def _performance(counts: Counts | None, attack: str, positive: int | None, family: int) -> Performance | None:
    if counts is None or attack not in counts.attacks or counts.n < limits.SMALLEST_GROUP:
        return None
    table = counts.confusion(attack)
    figures = {name: float(rate.value) for name, rate in rates(table, positive).items()}
    small = (table.sum(axis=1) > 0) & (table.sum(axis=1) < limits.SMALLEST_GROUP)
    if small.any() and len(table) == 2:
        # With two values, the rates and either row of the table would give the small row back.
        figures = dict.fromkeys(figures, np.nan) | {"accuracy": figures["accuracy"]}
        small[:] = True
    return Performance(
        n=counts.n,
        mcc=estimate(shown_mcc(table), family),
        **{name: None if np.isnan(figure) else figure for name, figure in figures.items()},
        tied=counts.overall.ties[attack][0] / counts.overall.sizes[0],
        confusion=tuple(
            None if hide else row
            for row, hide in zip(counts.stored[attack].round().tolist(), small, strict=True)
        ),
    )


def _what_ifs(measured: Measurements, attacks: Sequence[str]) -> tuple[WhatIf, ...]:
    found = []
    for change, rerun in measured.what_ifs.items():
        scored = _intervals(rerun)
        intervals = {name: scored[name] for name in attacks if name in scored}
        exposure = strongest(intervals, len(intervals), measured.unknown, rerun.exact)
        found.append(WhatIf(change=change, exposure=exposure))
    return tuple(found)


def _sweep(measured: Measurements) -> tuple[SweepPoint, ...]:
    return tuple(
        SweepPoint(attack=attack, hidden=hidden, mcc=estimate(interval), exact=rerun.exact)
        for hidden, rerun in sorted(measured.sweep.items(), key=lambda item: len(item[0]))
        for attack, interval in _intervals(rerun).items()
    )


def _imputation_curve(measured: Measurements) -> tuple[CurvePoint, ...]:
    return tuple(
        CurvePoint(labelled=labelled, mcc=estimate(interval))
        for labelled in sorted(measured.curve)
        for interval in _intervals(measured.curve[labelled]).values()
    )


def _intervals(rerun: Rerun) -> dict[str, ConfidenceInterval | None]:
    return {name: shown_mcc(table) for name, table in rerun.confusions.items()}


def metric_rows(measured: Sequence[Measurements]) -> list[MetricRows]:
    """Compute a row for each scenario, split, attack and group with records. Each interval stands alone."""
    return [part for scenario in measured for part in _parts(scenario, measured)]


def metrics_table(parts: Sequence[MetricRows]) -> pd.DataFrame:
    if not parts:
        return pd.DataFrame(columns=list(METRICS_COLUMNS)).astype(METRICS_COLUMNS)
    return pd.DataFrame({name: np.concatenate([part[name] for part in parts]) for name in METRICS_COLUMNS})


def _parts(scenario: Measurements, measured: Sequence[Measurements]) -> Iterator[MetricRows]:
    full = next(other for other in measured if other.key == scenario.key and not other.unknown)
    for split, counts in scenario.counts.items():
        if not counts.attacks:
            continue
        group_by, group = [""], [""]
        breakdowns, answered = [counts.overall], [full.counts[split].overall]
        for grouping in groupings_of(scenario.codebook):
            if (breakdown := counts.by.get(grouping.name)) is not None:
                group_by += [grouping.name] * len(grouping)
                group += map(grouping.group, range(len(grouping)))
                breakdowns.append(breakdown)
                # The cases differ between scenarios; every other group holds the same records in each.
                source = counts if grouping.kind == "case" else full.counts[split]
                answered.append(source.by[grouping.name])
        sizes = np.concatenate([breakdown.sizes for breakdown in breakdowns])
        kept = np.flatnonzero(sizes)
        case_one_right = np.concatenate([_or_nan(part.case_one_right, part) for part in breakdowns])
        by_group = {
            "group_by": np.array(group_by, object)[kept],
            "group": np.array(group, object)[kept],
            "n": np.ceil(sizes[kept].round(1)).clip(1).astype(np.int64),
            "target_accuracy": np.concatenate([part.accuracy for part in answered])[kept],
            "target_error": np.array(
                [part.error(group) for part in answered for group in range(len(part.population))], float
            )[kept],
            "case_1_right": case_one_right[kept],
            "exact": np.full(len(kept), scenario.exact),
        }
        for attack in counts.attacks:
            names = {
                "model": scenario.model,
                "sensitive": scenario.sensitive,
                "unknown": "+".join(sorted(scenario.unknown)),
                "split": split,
                "attack": attack,
            }
            tables = np.concatenate([breakdown.confusions[attack] for breakdown in breakdowns])[kept]
            ties = np.concatenate([breakdown.ties[attack] for breakdown in breakdowns])[kept]
            yield {
                **{column: np.full(len(kept), name, object) for column, name in names.items()},
                **by_group,
                **_metrics(tables, scenario.codebook.positive),
                "tied": ties / sizes[kept],
            }


def _metrics(tables: Floats, positive: int | None) -> dict[str, Array]:
    intervals = map(mcc_interval, tables)
    mcc = np.array([[np.nan] * 3 if one is None else [one.value, *one.bounds()] for one in intervals])
    columns = dict(zip(("mcc", "mcc_low", "mcc_high"), mcc.reshape(-1, 3).T, strict=True))
    for name, rate in rates(tables, positive).items():
        columns |= {name: rate.value, f"{name}_low": rate.low, f"{name}_high": rate.high}
    return columns


def _or_nan(counts: Floats | None, breakdown: Breakdown) -> Array:
    return np.full(len(breakdown.population), np.nan) if counts is None else counts.astype(float)


def auc(guesses: Guesses, truth: Ints) -> float | None:
    """Compute the area under the ROC curve, or its mean over each value against the rest."""
    values = guesses.decisions.shape[1]
    step = 1 + len(truth) * values // _MOST_RANKED
    truth, guess, margin = truth[::step], guesses.values[::step], guesses.score[::step]
    decisions = guesses.decisions[::step]
    sizes = np.bincount(truth, minlength=values)
    shown = np.flatnonzero(np.minimum(sizes, len(truth) - sizes) >= limits.SMALLEST_GROUP)
    best = decisions[np.arange(len(truth)), guess]
    areas = [
        binary_auc(np.where(guess == value, margin, decisions[:, value] - best), truth == value)
        for value in (shown[:1] if values == 2 else shown)
    ]
    return float(np.mean(areas)) if areas else None


def top_precision(guesses: Guesses, truth: Ints, positive: int | None) -> float | None:
    """Measure the share of positives among the 1% that are ranked likeliest to be positive.

    Without a positive value, it is the share rightly guessed of the 1% with the surest guesses. Records tied
    at the cut share the places left.
    """
    places = int(_TOP * len(truth))
    if places < limits.SMALLEST_GROUP:
        return None
    if positive is None:
        ranks, right = guesses.score, guesses.values == truth
    else:
        ranks, right = guesses.favouring(positive), truth == positive
    return float(_mean_of_top(ranks, right, np.ones(len(truth)), np.array([places]))[0])


def surest(guesses: Guesses, truth: Ints, weights: Floats | None) -> list[tuple[float, float]]:
    """Measure the accuracy among each share of the people, taking the surest guesses first."""
    weights = np.ones(len(truth)) if weights is None else weights
    right, tied = 1.0 * (guesses.values == truth), np.flatnonzero(guesses.tied)
    right[tied] = normalised(1.0 * guesses.tied_values(tied))[np.arange(len(tied)), truth[tied]]
    shares = [share for share in _SHARES_ATTACKED if share * weights.sum() >= limits.SMALLEST_GROUP]
    accuracies = _mean_of_top(guesses.sureness, right, weights, np.array(shares) * weights.sum())
    return list(zip(shares, accuracies.tolist(), strict=True))


def _mean_of_top(ranks: Floats, right: Array, weights: Floats, places: Array) -> Floats:
    """Average over so many of the highest ranked people. Those who tie at a cut share the places left."""
    level = np.unique(-ranks, return_inverse=True)[1]
    people, hits = (np.append(0, np.bincount(level, one).cumsum()) for one in (weights, weights * right))
    return np.asarray(np.interp(places, people, hits) / places)
