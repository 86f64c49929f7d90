"""Say in people what attackers achieve: by querying the model, with no model, and by seeing a score."""

from dataclasses import dataclass

from attrisk.analyses.attribute.attacks import OWN_ANSWER, WITHOUT_MODEL
from attrisk.analyses.attribute.scenarios import (
    hottest_group,
    memorised_hints,
    uncounted_own_answer,
    worst_scenario,
)
from attrisk.core.text import quoted
from attrisk.formats.summary import AttackResult, Finding, Performance, Scenario, Summary


def in_people(finding: Finding, summary: Summary) -> list[tuple[str, str]]:
    """List the attackers, each as the start of a sentence and its rest."""
    scenario, margin = worst_scenario(finding), summary.margin
    results = {result.attack: result for result in scenario.attacks}
    best = results.get(finding.exposure.attack) if finding.exposure else None
    value = _telling_value(finding, best or results.get(WITHOUT_MODEL))
    is_seeing = best is not None and best.attack == OWN_ANSWER
    attackers = {
        "Seeing people's own scores," if is_seeing else "By querying the model,": _querying(
            finding, best, value, margin
        ),
        "With no model,": _without_model(finding, results.get(WITHOUT_MODEL), value, margin),
        "Seeing the model's score for a person too,": None
        if is_seeing
        else _seeing(finding, scenario, value, margin),
    }
    return [(attacker, achieved) for attacker, achieved in attackers.items() if achieved]


def _querying(finding: Finding, best: AttackResult | None, value: int | None, margin: float) -> str | None:
    if (exposure := finding.exposure) is None:
        return None
    if best is None and (hints := memorised_hints(finding, margin)):
        return f"an attacker learns of its training records' {quoted(hints)}, and so guesses the column."
    if best is None:
        return "an attacker learns nothing."
    if exposure.low > margin and (rates := _rates(finding, best.train, value)):
        unseen = _rates(finding, best.holdout, value) if finding.verdict == "memorised" else None
        others = f" Outside the training data: {unseen.briefly}." if unseen else ""
        return f"an attacker {rates}; by chance, {rates.chance:.0%}.{others}"
    if (group := hottest_group(finding)) and group.accuracy is not None:
        among = f"{group.accuracy:.0%} of the {group.n:,} people with {group.description}"
        return f"an attacker is right about {among}; the commonest value fits {group.majority:.0%}."
    near = "does little better than chance" if exposure.high <= 2 * margin else "does not clearly beat chance"
    return f"an attacker {near}, taken over everybody."


def _without_model(
    finding: Finding, alone: AttackResult | None, value: int | None, margin: float
) -> str | None:
    if alone is None or alone.train is None or alone.train.mcc is None:
        return None
    rates = _rates(finding, alone.train, value) if alone.train.mcc.low > margin else None
    if rates is None:
        return "an attacker who knows other people's values does not clearly beat chance."
    is_told = finding.exposure is not None and finding.exposure.low > margin
    chance = "" if is_told else f"; by chance, {rates.chance:.0%}"
    return f"an attacker who knows other people's values {rates}{chance}."


def _seeing(finding: Finding, scenario: Scenario, value: int | None, margin: float) -> str | None:
    seeing = uncounted_own_answer(scenario)
    if seeing is None or seeing.train is None or (seen := seeing.train.mcc) is None:
        return None
    is_more = seen.low > (scenario.imputation.high if scenario.imputation else margin)
    if not (achieved := _rates(finding, seeing.train, value) if is_more else None):
        return f"that attacker does no better than with no model (MCC {seen.value:z.2f})."
    counted = "If your product shows scores, set `policy.count_observed` to limit this too."
    return f"that attacker {achieved} (MCC {seen.value:z.2f}). {counted}"


@dataclass(frozen=True)
class _HitRates:
    whom: str | None
    """The people that `found` is about; None when it is about everybody."""
    found: float
    right: float
    chance: float

    @property
    def briefly(self) -> str:
        return (
            f"right {self.right:.0%}"
            if self.whom is None
            else f"finds {self.found:.0%}, right {self.right:.0%}"
        )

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


def _rates(finding: Finding, performance: Performance | None, value: int | None) -> _HitRates | None:
    if performance is None or performance.accuracy is None:
        return None
    rows = [row for row in performance.confusion if row is not None]
    own = None if value is None else performance.confusion[value]
    if value is None or own is None or not any(row[value] for row in rows):
        commonest = max(map(sum, rows), default=0) / performance.n
        return _HitRates(None, performance.accuracy, performance.accuracy, commonest) if rows else None
    whom = "those who left it blank" if finding.blank_of else f"those with {quoted([finding.values[value]])}"
    found, right = own[value] / (sum(own) or 1), own[value] / sum(row[value] for row in rows)
    if finding.positive is not None and performance.recall is not None and performance.precision is not None:
        found, right = performance.recall, performance.precision  # which count ties by their expectation
    return _HitRates(whom, found, right, sum(own) / performance.n)
