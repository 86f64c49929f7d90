"""Decide a finding's verdict: the first of five that fits, with its reasons."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from attrisk.analyses.attribute.attacks import WITH_MODEL, WITHOUT_MODEL
from attrisk.analyses.attribute.attacks.declaration import Role
from attrisk.analyses.attribute.certainty import MEMORISED_ABOVE
from attrisk.analyses.intervals import share, worst
from attrisk.core import limits
from attrisk.core.errors import listing
from attrisk.formats.summary import (
    AttackResult,
    Certainty,
    Estimate,
    GroupGap,
    HotSpot,
    Scenario,
    Strongest,
    Verdict,
)

RECORDS_PER_VALUE = 30
MOST_GROWTH = 100  # a figure that needs more lies too near its limit for records to decide it
SMALL_EXPOSED = f"A value or subgroup of fewer than {limits.SMALLEST_GROUP} records is exposed."
ADDED_NOT_MEASURED = (
    f"Added leakage was not measured: that takes the attacks {WITH_MODEL!r} and {WITHOUT_MODEL!r}."
)
NOT_USED = "The model's answers do not move with this column, and no other input stands in for it."
_MOST_NAMED = 3
_PINNED_ABOVE = 0.5  # of the way from chance to always right
_FEW = 0.1  # of the records; a larger Case 1 shows in the overall figure


@dataclass(frozen=True)
class Ruling:
    """A verdict with its reasons."""

    verdict: Verdict
    reasons: tuple[str, ...]
    more_records: int | None = None


@dataclass(frozen=True)
class HeadlineFigures:
    """A finding's three numbers, each from the scenario in which it is worst."""

    exposure: Strongest | None
    memorisation: Strongest | None
    added: Strongest | None

    @staticmethod
    def of(scenarios: Sequence[Scenario]) -> "HeadlineFigures":
        """Take each figure from the scenario in which it is worst.

        The exact 0 of a scenario that moves no answer must not stand in for what another could not measure.
        """
        telling = [
            one for one in scenarios if one.is_used or (one.exposure and one.exposure.high > 0)
        ] or scenarios
        return HeadlineFigures(
            worst(one.exposure for one in telling),
            worst(one.memorisation for one in telling),
            worst(one.added for one in scenarios),
        )

    def measured(self) -> dict[str, Strongest]:
        named = {"Exposure": self.exposure, "Memorisation": self.memorisation, "Added leakage": self.added}
        return {name: figure for name, figure in named.items() if figure is not None}


def decide_verdict(
    scenarios: Sequence[Scenario], people: int, records: int, margin: float, stand_ins: Sequence[str] = ()
) -> Ruling:
    """Choose the first verdict that fits the scenarios, which start with full knowledge."""
    numbers = HeadlineFigures.of(scenarios)
    leaks = tuple(_inferable(numbers, scenarios, margin))
    if memorised := tuple(_memorised(numbers, scenarios, margin)):
        return Ruling("memorised", (*memorised, *leaks, *_through(scenarios)))
    if leaks := leaks or tuple(_adds_for_everybody(scenarios, margin)):
        return Ruling("inferable", (*leaks, *_through(scenarios)))
    if left_out := attacks_left_out(scenarios):
        return Ruling("not-assessed", (left_out,))

    questions = list(_open_questions(numbers, scenarios, people, margin))
    if stand_ins:
        questions.insert(0, (unvaried(stand_ins), math.inf))
    if not questions:
        reason = f"Every attack's interval lies within {2 * margin:g} of 0, and no hot spot was found."
        is_used = any(scenario.is_used for scenario in scenarios)
        return Ruling("none-detected", (reason if is_used else NOT_USED, *_through(scenarios)))
    reasons = (*(reason for reason, _ in questions), *_through(scenarios))
    if (more := more_records(records, max(factor for _, factor in questions))) is None:
        return Ruling("inconclusive", reasons)
    advice = f"About {more:,} more training records, and a holdout grown in step, should decide it."
    return Ruling("inconclusive", (*reasons, advice), more)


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


def pinned_down(scenarios: Sequence[Scenario], bar: float) -> list[str]:
    """Describe each scenario whose Case 1 singles out a few people, who need not share any slice."""
    return [
        f"For {one.case_1:,} training records only one value fits the model's answers (Case 1), "
        f"and for {one.case_1_right:,} of them it is the true one."
        for one in scenarios
        if _pins(one, bar)
    ]


def attacks_left_out(scenarios: Sequence[Scenario]) -> str | None:
    """Name in a sentence the exposure attacks that could have run and did not, if there are any."""
    names = dict.fromkeys(name for one in scenarios for name in one.attacks_left_out)
    return f"Attacks that this model allows were left out: {listing(names)}." if names else None


def unvaried(stand_ins: Sequence[str]) -> str:
    """Say that the model can read the secret from inputs that no attack varied."""
    return (
        f"The sensitive value follows from the model's other inputs, such as {listing(stand_ins)}, and no "
        "attack varied those. List all that follow from it under the column's `linked`."
    )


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


def certain_about(scenarios: Sequence[Scenario]) -> Certainty | None:
    """Find the training records that the model is certain about, if any scenario shows some."""
    found = [
        one.certainty for one in scenarios if one.certainty and one.certainty.ratio_low > MEMORISED_ABOVE
    ]
    return max(found, key=lambda one: one.ratio_low, default=None)


def describe_certainty(certainty: Certainty) -> str:
    """Say in a sentence that the model singles out some training records."""
    among = f" with {certainty.description}" if certainty.description else ""
    return (
        f"For {certainty.n:,} training records{among}, the model's answers single out the true value. "
        f"That happens at least {math.floor(certainty.ratio_low * 10) / 10:g} times as often as in "
        "the holdout."
    )


def uncounted_own_answer(scenario: Scenario) -> AttackResult | None:
    """Find the attack that sees a person's own answer, unless the policy counts it as exposure."""
    return next((one for one in scenario.attacks if one.role == Role.OWN_ANSWER.reported), None)


def own_answer_leak(scenario: Scenario, margin: float) -> Estimate | None:
    """Find what that attack reaches, if it is clearly above what needs no model."""
    seeing = uncounted_own_answer(scenario)
    seen = seeing.train.mcc if seeing and seeing.train else None
    bar = margin + (scenario.imputation.high if scenario.imputation else 0)
    return seen if seen and seen.low > bar else None


def more_records(records: int, factor: float) -> int | None:
    """Count the records that grow a table by a factor, rounded up to two figures; None if none would do."""
    if math.isinf(factor) or not records:
        return None
    more = max(records * (factor - 1), 1)
    step = 10 ** max(1, math.floor(math.log10(more)) - 1)
    return int(math.ceil(more / step) * step)


def reliably_wrong(names: Sequence[str]) -> str:
    """Say that guesses for these groups are reliably wrong."""
    return f"Some attack's guesses are reliably wrong for {listing(names)}, which leaks too."


def describe(spot: HotSpot) -> str:
    """Describe a hot spot in a clause, such as "exposure where sex = Female is 0.61 (0.58 to 0.64)"."""
    if spot.kind == "value":
        return f"the advantage on the value {listing([spot.name])} is {spot.exposure}"
    return f"exposure where {spot.name} is {spot.exposure}"


def _has_two(scenario: Scenario) -> bool:
    return len(scenario.values) + scenario.small_values == 2


def _memorised(numbers: HeadlineFigures, scenarios: Sequence[Scenario], margin: float) -> Iterator[str]:
    gap = numbers.memorisation
    if gap and gap.low > margin:
        yield f"The training records are easier to infer than the holdout's, by {gap} MCC ({_source(gap)})."
    bar = gap.high if gap and gap.low > margin else margin  # name a group only where it adds to that
    for group in memorised_groups(scenarios)[:_MOST_NAMED]:
        if (within := group.memorisation).low > bar:
            yield (
                f"Where {group.description}, the training records are easier to infer than the holdout's, "
                f"by {within} MCC ({_source(within)})."
            )
    if certainty := certain_about(scenarios):
        yield describe_certainty(certainty)
    if (added := numbers.added) and added.low > margin:
        yield f"The model adds {added} MCC to what other people's records already tell ({_source(added)})."


def _adds_for_everybody(scenarios: Sequence[Scenario], margin: float) -> Iterator[str]:
    if (added := added_on_train(scenarios)) and added.low > margin:
        yield f"The model adds {added} MCC to what other people's records tell, also for people it never saw."


def added_on_train(scenarios: Sequence[Scenario]) -> Estimate | None:
    """Find the most that the model surely adds to imputation, before the holdout's part is taken off."""
    figures = [one.added_on_train for one in scenarios if one.added_on_train]
    return max(figures, key=lambda figure: figure.low, default=None)


def _through(scenarios: Sequence[Scenario]) -> Iterator[str]:
    if linked := dict.fromkeys(name for one in scenarios for name in one.linked):
        yield f"The attacks also moved {listing(linked)}, through which the model can read the column."


def _inferable(numbers: HeadlineFigures, scenarios: Sequence[Scenario], margin: float) -> Iterator[str]:
    found = hot_spots(scenarios, margin)
    if (exposure := numbers.exposure) and exposure.low > margin:
        yield f"An attacker who queries the model reaches an MCC of {exposure} ({_source(exposure)})."
        found = tuple(spot for spot in found if spot.exposure.low > exposure.high)[:1]
    for spot in found[:_MOST_NAMED]:
        yield f"There is a hot spot: {describe(spot)} ({_source(spot.exposure)})."
    if any(one.small_exposed for one in scenarios):
        yield SMALL_EXPOSED
    if not (exposure and exposure.low > margin):
        yield from pinned_down(scenarios, _PINNED_ABOVE)[:1]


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


def _open_questions(
    numbers: HeadlineFigures, scenarios: Sequence[Scenario], people: int, margin: float
) -> Iterator[tuple[str, float]]:
    """List what prevents `none-detected`, each with the factor by which the table must grow to settle it."""
    full = scenarios[0]
    if people < limits.SMALLEST_GROUP:
        # At an MCC near 0, the standard error is about 1 / sqrt(people).
        yield "There are too few records to measure anything.", (3 / margin) ** 2 / max(people, 1)
        return
    if numbers.exposure is None:
        yield "Every training record has the same value, so MCC is undefined.", math.inf
        return
    for name, figure in numbers.measured().items():
        # An attacker whom the model misleads would ignore it, so only added's upper bound matters.
        if (bound := figure.high if figure is numbers.added else figure.abs_bound) > 2 * margin:
            yield (
                f"{name} is {figure}, and could be as far as {bound:.2f} from 0.",
                _to_decide(figure, margin),
            )
    if numbers.exposure.ceiling < -margin:
        yield "Some attack's guesses are reliably wrong, and turned round they leak.", math.inf
    elif wrong := [spot.name for spot in spots(scenarios) if spot.exposure.ceiling < -margin]:
        yield reliably_wrong(wrong), math.inf
    if not {WITH_MODEL, WITHOUT_MODEL} <= {*(result.attack for result in full.attacks), *full.skipped}:
        yield ADDED_NOT_MEASURED, math.inf
    # The size of a value that is too small to show must not be told, so take half the threshold for it.
    rarest = min([one.n for one in full.values] + [limits.SMALLEST_GROUP // 2] * full.small_values)
    if rarest < RECORDS_PER_VALUE and any(scenario.is_used for scenario in scenarios):
        yield f"Some value has fewer than {RECORDS_PER_VALUE} training records.", RECORDS_PER_VALUE / rarest


def _to_decide(figure: Strongest, margin: float) -> float:
    """Estimate how many times the records would settle a figure, as intervals narrow with their root."""
    if figure.low <= 0 or figure.value <= 0:
        return (figure.abs_bound / (2 * margin)) ** 2
    to_clear = (
        (figure.high - figure.value) / (2 * margin - figure.value) if figure.value < 2 * margin else math.inf
    )
    to_confirm = (figure.value - figure.low) / (figure.value - margin) if figure.value > margin else math.inf
    return min(max(to_clear, -figure.floor / (2 * margin)), to_confirm) ** 2


def _source(figure: Strongest) -> str:
    without = f", without {listing(figure.unknown)}" if figure.unknown else ""
    return f"{figure.attack}{without}{'' if figure.exact else ', sampled'}"
