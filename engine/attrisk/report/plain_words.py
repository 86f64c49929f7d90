"""Say what a finding means without statistics, and whether it is the model's doing or the data's."""

from dataclasses import dataclass

from attrisk.analyses.attribute import evidence as verdicts
from attrisk.core.text import quoted
from attrisk.formats.summary import Finding, Group, Scenario, Summary

_MODEL, _DATA = "The model's doing.", "The data's doing."


@dataclass(frozen=True)
class Meaning:
    """A finding's first words, and the sentence or two that explain them."""

    lead: str
    text: str

    def __str__(self) -> str:
        return f"{self.lead} {self.text}"


def meaning(finding: Finding, summary: Summary) -> Meaning:
    """Say what a finding's verdict means, and whether the model or the data is the cause."""
    secret = subject_of(finding)
    match finding.verdict:
        case "memorised":
            return Meaning(_MODEL, f"{_memorised(finding, summary.margin)}{_through(finding)}")
        case "inferable":
            return _inferable(finding, summary.margin)
        case "none-detected" if not finding.is_used:
            return Meaning(
                "No leak found.", f"The model does not use {secret}, and no input reveals it outright."
            )
        case "none-detected":
            text = f"No attack that queries the model inferred {secret} noticeably better than chance."
            return Meaning("No leak found.", text)
        case "not-assessed":
            return Meaning("Not assessed.", f"Some attacks on {secret} did not run. This is no all-clear.")
        case "inconclusive" if finding.twins:
            text = f"The model may read {secret} through inputs that no attack varied."
            return Meaning("Not clear yet.", text)
        case "inconclusive":
            return Meaning(
                "Not clear yet.", f"The evidence neither shows a leak of {secret} nor rules one out."
            )


def subject_of(finding: Finding) -> str:
    """Name in a sentence what a finding is about."""
    return f"who left {quoted([finding.blank_of])} blank" if finding.blank_of else quoted([finding.sensitive])


def worst_scenario(finding: Finding) -> Scenario:
    """Find the scenario that the finding's exposure comes from."""
    unknown = finding.exposure.unknown if finding.exposure else ()
    return next(one for one in finding.scenarios if one.unknown == unknown)


def _memorised(finding: Finding, margin: float) -> str:
    secret, gap = subject_of(finding), finding.memorisation
    if not (gap and gap.low > margin):
        if groups := [
            one for one in verdicts.memorised_groups(finding.scenarios) if one.memorisation.low > margin
        ]:
            whom = f"the {groups[0].n:,} people with {groups[0].description} that it was trained on"
            return f"It gives away {secret} for {whom}, more than for others like them."
        if few := verdicts.certain_about(finding.scenarios):
            what = f"whether they left {quoted([finding.blank_of])} blank" if finding.blank_of else secret
            return f"For about {few.n:,} of the people that it was trained on, it singles out {what}."
    return f"It gives away {secret} for the people that it was trained on, beyond patterns in the population."


def _through(finding: Finding) -> str:
    linked = worst_scenario(finding).linked
    return f" It reads that through {quoted(linked)}." if linked else ""


def _inferable(finding: Finding, margin: float) -> Meaning:
    secret, scenario, exposure = subject_of(finding), worst_scenario(finding), finding.exposure
    added = verdicts.added_on_train(finding.scenarios)
    is_added = bool(added and added.low > margin)
    if exposure and exposure.low > margin:
        can = f"Someone who queries the model can infer {secret}."
        figure, imputation, rule = exposure, scenario.imputation, scenario.label_rule
    elif (group := hottest_group(finding)) and group.exposure:
        can = f"Someone who queries the model can infer {secret} where {group.description}."
        figure, imputation, rule = group.exposure, group.imputation, group.label_rule
    elif is_added:
        return Meaning(_MODEL, f"Its answers help someone who knows other people's values to infer {secret}.")
    else:
        return Meaning(
            "Cause not known.", f"Someone who queries the model can infer {secret} for some people."
        )
    can += _through(finding)
    unsure = _doubt_about_memorising(finding, margin)
    baselines = [one for one in (imputation, rule) if one]
    is_above = all(figure.low > one.high for one in baselines)
    if is_added or (is_above and imputation):
        return Meaning(_MODEL, f"{can} That is more than the data tells without the model.{unsure}")
    if is_above or all(one.low <= margin for one in baselines):
        return Meaning("Cause not known.", f"{can} What the data tells by itself is not clear.{unsure}")
    return Meaning(
        _DATA, f"{can} It can be guessed as well without the model, from patterns in the data.{unsure}"
    )


def _doubt_about_memorising(finding: Finding, margin: float) -> str:
    if finding.memorisation is None:
        return " Without a holdout, memorisation is not ruled out."
    # Memorisation is measured over everybody, so it says little about the few in a hot spot.
    is_hot_spot = not (finding.exposure and finding.exposure.low > margin)
    is_open = is_hot_spot or finding.memorisation.high > 2 * margin
    return " Memorisation is neither shown nor ruled out." if is_open else ""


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
