"""Say what a finding means without statistics: whose doing it is, and what an attacker achieves in people."""

from collections.abc import Iterator
from dataclasses import dataclass

from attrisk.attacks import WITHOUT_MODEL
from attrisk.formats.summary import AttackResult, Finding, Group, Performance, Scenario, Summary
from attrisk.report.text import quoted
from attrisk.scoring import verdicts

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
            return Meaning("No leak found.", f"The model does not use {secret}, and no input gives it away.")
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
            return f"It singles out {secret} for about {few.n:,} of the people that it was trained on."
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
    elif (group := _hottest_group(finding)) and group.exposure:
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
        _DATA, f"{can} The data tells as much with no model: the model passes on a pattern.{unsure}"
    )


def _doubt_about_memorising(finding: Finding, margin: float) -> str:
    if finding.memorisation is None:
        return " Without a holdout, memorisation is not ruled out."
    # Memorisation is measured over everybody, so it says little about the few in a hot spot.
    is_hot_spot = not (finding.exposure and finding.exposure.low > margin)
    is_open = is_hot_spot or finding.memorisation.high > 2 * margin
    return " Memorisation is neither shown nor ruled out." if is_open else ""


def _hottest_group(finding: Finding) -> Group | None:
    spot = next((spot for spot in finding.hot_spots if spot.kind != "value"), None)
    groups = (
        group
        for one in finding.scenarios
        if spot and one.unknown == spot.exposure.unknown
        for group in one.groups
    )
    return next((group for group in groups if spot and group.description == spot.name), None)


def in_people(finding: Finding, summary: Summary) -> list[tuple[str, str]]:
    """List attackers, each with what they achieve: who queries the model, who has none, who sees a score."""
    return list(_in_people(finding, summary.margin))


def _in_people(finding: Finding, margin: float) -> Iterator[tuple[str, str]]:
    scenario, exposure = worst_scenario(finding), finding.exposure
    results = {result.attack: result for result in scenario.attacks}
    best = results.get(exposure.attack) if exposure else None
    value = _telling_value(finding, best or results.get(WITHOUT_MODEL))
    querying = "By querying the model,"
    if not finding.is_used:
        if finding.verdict != "not-assessed":
            yield querying, "an attacker learns nothing."
    elif best and exposure and exposure.low > margin and (rates := _rates(finding, best.train, value)):
        unseen = _rates(finding, best.holdout, value) if finding.verdict == "memorised" else None
        others = (
            f" Of people that the model never saw: {unseen.found:.0%} and {unseen.right:.0%}."
            if unseen
            else ""
        )
        yield querying, f"an attacker {rates}; by chance, {rates.chance:.0%}.{others}"
    elif (group := _hottest_group(finding)) and group.accuracy is not None:
        among = f"{group.accuracy:.0%} of the {group.n:,} people with {group.description}"
        yield querying, f"an attacker is right about {among}; the commonest value fits {group.majority:.0%}."
    elif exposure:
        near = "little better than chance" if exposure.high <= 2 * margin else "not clearly beat chance"
        yield querying, f"an attacker does {near}, taken over everybody."

    alone = results.get(WITHOUT_MODEL)
    if alone and (baseline := alone.train and alone.train.mcc):
        rates = _rates(finding, alone.train, value) if baseline.low > margin else None
        chance = "" if rates is None or finding.is_used else f"; by chance, {rates.chance:.0%}"
        achieved = f"{rates}{chance}" if rates else "does not clearly beat chance"
        yield "With no model,", f"one who knows many other people's values {achieved}."
    seeing = next((result for result in scenario.attacks if result.role == "observed"), None)
    if seeing and (seen := seeing.train and seeing.train.mcc):
        is_more = seen.low > (scenario.imputation.high if scenario.imputation else margin)
        rates = _rates(finding, seeing.train, value) if is_more else None
        achieved = (
            f"{rates} (MCC {seen.value:.2f})" if rates else f"learns little more (MCC {seen.value:z.2f})"
        )
        counted = "If your product shows scores, `policy.count_observed` counts that."
        yield "Seeing a person's own score too,", f"that attacker {achieved}. {counted}"


@dataclass(frozen=True)
class _Rates:
    whom: str | None
    """The people that `found` is about; None when it is about everybody."""
    found: float
    right: float
    chance: float

    def __str__(self) -> str:
        if self.whom is None:
            return f"is right about {self.right:.0%} of people"
        return f"finds {self.found:.0%} of {self.whom}, and is right {self.right:.0%} of the time"


def _telling_value(finding: Finding, result: AttackResult | None) -> int | None:
    """Choose the value to speak of: the positive one, or else the one that an attack tells best."""
    if finding.positive is not None:
        return finding.values.index(finding.positive)
    scores = {at: _rates(finding, result.train if result else None, at) for at in range(len(finding.values))}
    gains = {at: one.found * (one.right - one.chance) for at, one in scores.items() if one and one.whom}
    return max(gains, key=lambda at: gains[at], default=None)


def _rates(finding: Finding, performance: Performance | None, value: int | None) -> _Rates | None:
    if performance is None or performance.accuracy is None:
        return None
    rows = [row for row in performance.confusion if row is not None]
    own = None if value is None else performance.confusion[value]
    if value is None or own is None or not any(row[value] for row in rows):
        commonest = max(map(sum, rows), default=0) / performance.n
        return _Rates(None, performance.accuracy, performance.accuracy, commonest) if rows else None
    whom = "those who left it blank" if finding.blank_of else f"those with {quoted([finding.values[value]])}"
    found, right = own[value] / (sum(own) or 1), own[value] / sum(row[value] for row in rows)
    if finding.positive is not None and performance.recall is not None and performance.precision is not None:
        found, right = performance.recall, performance.precision  # which count ties by their expectation
    return _Rates(whom, found, right, sum(own) / performance.n)
