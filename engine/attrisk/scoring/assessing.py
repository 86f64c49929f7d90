"""All the scenarios of one model and sensitive column, gathered into a finding."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from attrisk import limits
from attrisk.attacks.table import EXPOSURE
from attrisk.errors import listing
from attrisk.scoring import trials
from attrisk.scoring.evidence import Evidence
from attrisk.scoring.findings import Finding, Scenario
from attrisk.scoring.groupings import groupings_of
from attrisk.scoring.scenarios import score_scenario
from attrisk.scoring.shift import shifted_columns
from attrisk.scoring.verdicts import Numbers, hot_spots, rule
from attrisk.spec.policy import PolicySpec

_RARE = "(rare)"


def assess(evidence: Sequence[Evidence], policy: PolicySpec, seed: int = 0) -> Finding:
    """`evidence` has one item for each scenario, full knowledge among them."""
    evidence = sorted(evidence, key=lambda one: bool(one.unknown))
    full, margin = evidence[0], policy.margin
    assert not full.unknown, "full knowledge always runs"
    counted = (*EXPOSURE, "observed") if policy.count_observed else EXPOSURE
    scenarios = tuple(score_scenario(one, full, counted, margin, seed) for one in evidence)
    numbers, layout, train = Numbers.of(scenarios), full.layout, full.counts["train"]
    is_input = "case" in train.by
    ruling = rule(scenarios, is_input, train.n, margin, full.twins)
    sizes = train.overall.population[0].sum(axis=0)
    values = tuple(
        value if size >= limits.SMALLEST_GROUP else _RARE
        for value, size in zip(layout.values, sizes, strict=True)
    )
    return Finding(
        model=full.model,
        sensitive=full.sensitive,
        verdict=ruling.verdict,
        reasons=ruling.reasons,
        not_tested=tuple(_not_tested(full, scenarios, margin)),
        more_records=ruling.more_records,
        exposure=numbers.exposure,
        memorisation=numbers.memorisation,
        added=numbers.added,
        imputation=scenarios[0].imputation,
        label_rule=scenarios[0].label_rule,
        hot_spots=hot_spots(scenarios, margin),
        is_input=is_input,
        values=values,
        positive=None if layout.positive is None else values[layout.positive],
        records={split: counts.n for split, counts in full.counts.items()},
        left_out={split: full.left_out.get(split, 0) for split in full.counts},
        target_accuracy={
            split: counts.overall.right[0] / counts.n
            for split, counts in full.counts.items()
            if counts.overall.right is not None and counts.n >= limits.SMALLEST_GROUP
        },
        shifted=shifted_columns(full),
        giveaways=full.giveaways,
        twins=full.twins,
        scenarios=scenarios,
        what_ifs=trials.what_ifs(full, counted),
        sweep=trials.sweep(full),
        imputation_curve=trials.imputation_curve(full),
    )


def _not_tested(evidence: Evidence, scenarios: Sequence[Scenario], margin: float) -> Iterator[str]:
    full, layout = scenarios[0], evidence.layout
    few = f"fewer than {limits.SMALLEST_GROUP} records"
    if "holdout" not in evidence.counts:
        yield "Memorisation, since there is no holdout."
    elif full.exposure is not None and full.memorisation is None:
        yield f"Memorisation, since the holdout has {few} or only one value."
    for reason in dict.fromkeys(full.skipped.values()):
        yield f"{_attacks([name for name in full.skipped if full.skipped[name] == reason])}, since {reason}."
    ran = {*(result.attack for result in full.attacks), *full.skipped}
    if absent := [name for name in (*full.attacks_left_out, "imputation", "informed") if name not in ran]:
        yield f"{_attacks(absent)}, which the spec leaves out."
    if full.small_values:
        yield f"Values with {few}: {full.small_values}."
    if not layout.groupings:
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
    crossed = {one.columns for one in groupings_of(layout)}
    if uncrossed := ["+".join(pair) for pair in combinations(layout.groupings, 2) if pair not in crossed]:
        yield f"Intersections, since they or their groups are too many: {listing(uncrossed)}."


def _attacks(names: Sequence[str]) -> str:
    return f"The attack{'s' if len(names) > 1 else ''} {listing(names, most=len(names))}"
