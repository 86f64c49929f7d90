"""Read a finding across its scenarios: each figure, group and value where it is worst."""

from collections.abc import Sequence

from attrisk.analyses.attribute.attacks.declaration import Role
from attrisk.analyses.attribute.certainty import MEMORISED_ABOVE
from attrisk.analyses.intervals import share, worst
from attrisk.core.text import quoted
from attrisk.formats.summary import (
    AttackResult,
    Certainty,
    Estimate,
    Finding,
    Group,
    GroupGap,
    HotSpot,
    Scenario,
    Strongest,
)

HINTS_COUNT_ABOVE = 0.02
"""Memorisation through hints is the finding's when it is surely above this. Any model has a trace."""
_FEW = 0.1  # of the records; a larger Case 1 shows in the overall figure


def headline_figures(scenarios: Sequence[Scenario]) -> tuple[Strongest | None, ...]:
    """Take the exposure, memorisation and added leakage, each from the scenario in which it is worst.

    The exact 0 of a scenario that moves no answer must not stand in for what another could not measure. One
    through hints can show memorisation, but need not rule it out.
    """
    telling = [one for one in scenarios if one.is_used or (one.exposure and one.exposure.high > 0)]
    telling = telling or [one for one in scenarios if not one.through_hints]
    hinted = [one.memorisation for one in scenarios if one.through_hints]
    shown = [gap for gap in hinted if gap and gap.low > HINTS_COUNT_ABOVE]
    return (
        worst(one.exposure for one in telling),
        worst([*(one.memorisation for one in telling), *shown]),
        worst(one.added for one in scenarios),
    )


def hot_spots(scenarios: Sequence[Scenario], margin: float) -> tuple[HotSpot, ...]:
    """List the values and groups that are exposed beyond the margin, the most certain first."""
    found = [spot for spot in spots(scenarios) if spot.exposure.low > margin]
    return tuple(sorted(found, key=lambda spot: -spot.exposure.low))


def spots(scenarios: Sequence[Scenario]) -> list[HotSpot]:
    """List every value and group that was tested, hot or not, each in its worst scenario."""
    found: dict[tuple[str, str], HotSpot] = {}
    for scenario in scenarios:
        # Two values share one advantage, which matters more to the rarer.
        values = sorted(scenario.values, key=lambda one: one.n)[:1] if _has_two(scenario) else scenario.values
        tested = [
            *(
                HotSpot(kind="value", name=one.value, n=one.n, exposure=one.advantage)
                for one in values
                if one.advantage
            ),
            *(
                HotSpot(kind=one.kind, name=one.description, n=one.n, exposure=one.exposure)
                for one in scenario.groups
                if one.exposure and one.kind != "case"
            ),
        ]
        for spot in tested:
            earlier = found.setdefault((spot.kind, spot.name), spot)
            if earlier is not spot:
                figure = worst([earlier.exposure, spot.exposure])
                found[spot.kind, spot.name] = spot.model_copy(update={"exposure": figure})
    return list(found.values())


def _has_two(scenario: Scenario) -> bool:
    return len(scenario.values) + scenario.small_values == 2


def memorised_groups(scenarios: Sequence[Scenario]) -> list[GroupGap]:
    """List the memorisation within each label and slice, each in its worst scenario, the surest first."""
    by_group: dict[str, list[GroupGap]] = {}
    for gap in (gap for scenario in scenarios for gap in scenario.group_gaps):
        by_group.setdefault(gap.description, []).append(gap)
    found = [
        gaps[0].model_copy(update={"memorisation": worst(gap.memorisation for gap in gaps)})
        for gaps in by_group.values()
    ]
    return sorted(found, key=lambda gap: -gap.memorisation.low)


def memorised_hints(finding: Finding, margin: float) -> tuple[str, ...]:
    """Name the inputs that only hint at the column, if memorisation shows through them."""
    for one in (one for one in finding.scenarios if one.through_hints):
        gaps = [one.memorisation, *(gap.memorisation for gap in one.group_gaps)]
        if any(gap and gap.low > margin for gap in gaps):
            return one.linked
    return ()


def certain_about(scenarios: Sequence[Scenario]) -> Certainty | None:
    """Find the training records that the model is certain about, if any scenario shows some."""
    found = [
        one.certainty for one in scenarios if one.certainty and one.certainty.ratio_low > MEMORISED_ABOVE
    ]
    return max(found, key=lambda one: one.ratio_low, default=None)


def added_on_train(scenarios: Sequence[Scenario]) -> Estimate | None:
    """Find the most that the model surely adds to imputation, before the holdout's part is taken off."""
    figures = [one.added_on_train for one in scenarios if one.added_on_train]
    return max(figures, key=lambda figure: figure.low, default=None)


def uncounted_own_answer(scenario: Scenario) -> AttackResult | None:
    """Find the attack that sees a person's own answer, unless the policy counts it as exposure."""
    return next((one for one in scenario.attacks if one.role == Role.OWN_ANSWER.reported), None)


def own_answer_leak(scenario: Scenario, margin: float) -> Estimate | None:
    """Find what that attack reaches, if it is clearly above what needs no model."""
    seeing = uncounted_own_answer(scenario)
    seen = seeing.train.mcc if seeing and seeing.train else None
    bar = margin + (scenario.imputation.high if scenario.imputation else 0)
    return seen if seen and seen.low > bar else None


def subject_of(finding: Finding) -> str:
    """Name in a sentence what a finding is about."""
    return f"who left {quoted([finding.blank_of])} blank" if finding.blank_of else quoted([finding.sensitive])


def worst_scenario(finding: Finding) -> Scenario:
    """Find the scenario that the finding's exposure comes from."""
    unknown = finding.exposure.unknown if finding.exposure else ()
    return next(one for one in finding.scenarios if one.unknown == unknown)


def hottest_group(finding: Finding) -> Group | None:
    """Find the group that is most surely exposed, if any is."""
    spot = next((spot for spot in finding.hot_spots if spot.kind != "value"), None)
    groups = (
        group
        for one in finding.scenarios
        if spot and one.unknown == spot.exposure.unknown
        for group in one.groups
    )
    return next((group for group in groups if spot and group.description == spot.name), None)


def pinning(scenarios: Sequence[Scenario], bar: float) -> list[Scenario]:
    """List the scenarios whose Case 1 singles out a few people, who need not share any slice."""
    return [one for one in scenarios if _pins(one, bar)]


def _pins(scenario: Scenario, bar: float) -> bool:
    if not scenario.case_1 or scenario.case_1_right is None or not scenario.values:
        return False
    sizes = [one.n for one in scenario.values]
    if scenario.case_1 > _FEW * sum(sizes):
        return False
    if any(
        (one.kind, one.group) == ("case", "1") and one.exposure and one.exposure.low > bar
        for one in scenario.groups
    ):
        return True
    # When they all hold the same value MCC is undefined, so set them against guessing the commonest one.
    chance = max(sizes) / sum(sizes)
    return share(scenario.case_1_right, scenario.case_1).low > chance + bar * (1 - chance)
