"""The evidence in a finding: the figures that limits apply to, and the doubts that its scenarios raise."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from attrisk.analyses.attribute.advice import Advisor
from attrisk.analyses.attribute.attacks import OWN_ANSWER, WITH_MODEL, WITHOUT_MODEL
from attrisk.analyses.attribute.scenarios import (
    added_on_train,
    certain_about,
    memorised_groups,
    own_answer_leak,
    pinning,
    spots,
    subject_of,
    worst_scenario,
)
from attrisk.core import limits
from attrisk.core.errors import listing
from attrisk.core.text import capitalised
from attrisk.formats.summary import AnyVerdict, Doubt, Finding, HotSpot, Scenario, Strongest
from attrisk.policy.doubts import doubt
from attrisk.policy.gate import Evidence, Explanation, Figure
from attrisk.spec.policy import ColumnLimit, LimitName

RECORDS_PER_VALUE = 30
_MOST_NAMED = 3
_PINNED_ABOVE = 0.5  # of the way from chance to always right
_STRONG_HINT = 0.6  # MCC
_BY_GROUP: tuple[ColumnLimit, ...] = ("max_subgroup_exposure", "max_value_advantage")

Limited: TypeAlias = Mapping[LimitName, float]


def finding_evidence(advisor: Advisor, doubts: Sequence[Doubt], limited: Limited) -> Evidence:
    """Gather the evidence in an advisor's finding. `doubts` are those that the finding itself cannot tell."""
    finding, margin = advisor.finding, advisor.margin
    memorised = list(memorisation_figures(finding, margin, limited.get("max_memorisation", math.inf)))

    def explain(verdict: AnyVerdict) -> Explanation:
        words = advisor.explain(verdict)
        how = (
            f"Memorisation was measured between {finding.references} reference models, so it is about the "
            "way the model was trained."
        )
        return words._replace(last=[*words.last, how]) if finding.references else words

    return Evidence(
        "attribute",
        finding.model,
        subject_of(finding),
        [*_exposure(finding, margin, is_memorised=any(one.sure > margin for one in memorised)), *memorised],
        [
            *_on_the_attacks(finding),
            *doubts,
            *_on_the_figures(finding, margin),
            *_on_the_limits(finding, limited),
        ],
        limited,
        finding.sensitive,
        finding.records["train"],
        explain=explain,
        mends=advisor.mends,
    )


def _exposure(finding: Finding, margin: float, *, is_memorised: bool) -> Iterator[Figure]:
    inferable = functools.partial(Figure, "inferable", bar=margin)
    exposure, named = finding.exposure, finding.hot_spots
    is_exposed = bool(exposure and exposure.low > margin)
    if exposure:
        says = f"An attacker who queries the model reaches an MCC of {exposure} ({_source(exposure)})."
        for limit in _overall_limits(finding):
            yield inferable(
                limit, f"exposure is {exposure}", exposure, clear=2 * margin, says=says, is_two_sided=True
            )
        if is_exposed:  # name a group only where it adds to that
            named = tuple(spot for spot in named if spot.exposure.low > exposure.high)[:1]

    for spot in _surest_first(finding):
        is_named = spot in named[:_MOST_NAMED]
        yield inferable(
            _limit_of(spot),
            _describe(spot),
            spot.exposure,
            says=f"There is a hot spot: {_describe(spot)} ({_source(spot.exposure)})." if is_named else None,
            must_be_bounded=spot.kind in ("subgroup", "value"),
            is_two_sided=True,
        )

    few = [doubt("small-exposed")] if any(one.small_exposed for one in finding.scenarios) else []
    few += [] if is_exposed else _pinned_down(finding, _PINNED_ABOVE)[:1]
    yield from (inferable(None, one.sentence, says=one.sentence) for one in few)
    if added := added_on_train(finding.scenarios):
        clause = (
            f"the model adds {added} MCC to what other people's records tell, also for people it never saw"
        )
        is_alone = not (is_exposed or is_memorised or finding.hot_spots or few)
        yield inferable(None, clause, added, says=f"{capitalised(clause)}." if is_alone else None)


def memorisation_figures(finding: Finding, margin: float, limit: float) -> Iterator[Figure]:
    memorised = functools.partial(Figure, "memorised", "max_memorisation", bar=margin)
    is_paired = finding.evidence == "references"
    others = "in reference models that lacked them" if is_paired else "the holdout's"
    easier = f"the training records are easier to infer than {others}, by {{}} MCC ({{}})."
    if gap := finding.memorisation:
        says = capitalised(easier.format(gap, _source(gap)))
        yield memorised(f"memorisation is {gap}", gap, clear=2 * margin, says=says, is_two_sided=True)

    beyond = gap.high if gap and gap.low > margin else margin  # name a group only where it adds to that
    for place, group in enumerate(memorised_groups(finding.scenarios)):
        within = group.memorisation
        says = f"Where {group.description}, {easier.format(within, _source(within))}"
        clause = f"memorisation where {group.description} is {within}"
        if group.kind == "value":
            clause = f"the advantage on the value {listing([group.group])} is higher for members by {within}"
            says = f"{capitalised(clause)} ({_source(within)})."
        yield memorised(
            clause,
            within,
            says=says if place < _MOST_NAMED and within.low > beyond else None,
            # A small group need not be shown to meet the limit, unless it is shown to be memorised.
            must_be_bounded=within.low > margin and within.value > limit,
        )

    if certainty := certain_about(finding.scenarios):
        among = f" with {certainty.description}" if certainty.description else ""
        says = (
            f"For {certainty.n:,} training records{among}, the model's answers single out the true value. "
            f"That happens at least {math.floor(certainty.ratio_low * 10) / 10:g} times as often as in "
            f"{'reference models that lacked them' if is_paired else 'the holdout'}."
        )
        yield memorised(says, says=says)
    if added := finding.added:  # an attacker whom the model misleads would ignore it, so it is one-sided
        says = f"The model adds {added} MCC to what other people's records already tell ({_source(added)})."
        yield memorised(f"added leakage is {added}", added, clear=2 * margin, says=says)


def _on_the_attacks(finding: Finding) -> Iterator[Doubt]:
    if names := dict.fromkeys(name for one in finding.scenarios for name in one.attacks_left_out):
        yield doubt("attacks-left-out", attacks=list(names))
    if finding.twins:
        yield doubt("stand-ins-unvaried", columns=finding.twins)


def _on_the_figures(finding: Finding, margin: float) -> Iterator[Doubt]:
    """Raise what holds whatever the limits are. A `growth` is how many times the records would settle it."""
    full, people = finding.scenarios[0], (finding.people or finding.records)["train"]
    if not finding.memorisation and people >= limits.SMALLEST_GROUP:
        yield doubt("no-holdout")
    if not finding.blank_of and own_answer_leak(worst_scenario(finding), margin):
        yield doubt("own-scores", names=[finding.sensitive])
    if not finding.is_used and finding.imputation and finding.imputation.low > _STRONG_HINT:
        yield doubt("hinted-at")
    if people < limits.SMALLEST_GROUP:
        # At an MCC near 0, the standard error is about 1 / sqrt(people).
        yield doubt("too-few-records", growth=(3 / margin) ** 2 / max(people, 1))
        return
    if finding.exposure is None:
        yield doubt("one-value")
        return

    if finding.exposure.ceiling < -margin:
        yield doubt("turned-round")
    elif wrong := [spot.name for spot in spots(finding.scenarios) if spot.exposure.ceiling < -margin]:
        yield doubt("reliably-wrong", groups=wrong)
    if full.added is None:
        yield doubt("added-not-measured", attacks=[WITH_MODEL, WITHOUT_MODEL])
    # The size of a value that is too small to show must not be told, so take half the threshold for it.
    rarest = min([one.n for one in full.values] + [limits.SMALLEST_GROUP // 2] * full.small_values)
    if rarest < RECORDS_PER_VALUE and any(scenario.is_used for scenario in finding.scenarios):
        yield doubt("rare-value", records=RECORDS_PER_VALUE, growth=RECORDS_PER_VALUE / rarest)


def _on_the_limits(finding: Finding, limited: Limited) -> Iterator[Doubt]:
    for name in _overall_limits(finding):
        if name in limited:
            yield from _hidden_by_the_overall(finding, name, limited)
    if (attacked := _first_attacked(finding)) is None:
        return

    if (limit := limited.get(name := "max_subgroup_exposure")) is not None:
        groups = [spot for spot in spots(finding.scenarios) if spot.kind != "value"]
        if wrong := [spot.name for spot in groups if spot.exposure.ceiling < -limit]:
            yield doubt("reliably-wrong", against=name, groups=wrong)
        yield from _pinned_down(finding, limit, name)
        named = [group for group in attacked.groups if group.kind == "subgroup"]
        if attacked.small_groups:
            yield doubt("small-groups", against=name, columns=list(attacked.small_groups))
        elif not named:
            yield doubt("no-subgroups", against=name)
        if undefined := [group.description for group in named if group.exposure is None]:
            yield doubt("uniform-groups", against=name, groups=undefined)
    if "max_value_advantage" in limited and finding.scenarios[0].small_values:
        yield doubt("small-values", against="max_value_advantage")


def _hidden_by_the_overall(finding: Finding, name: LimitName, limited: Limited) -> Iterator[Doubt]:
    """Raise the few people who are fully exposed, whom an overall figure must not pass unseen."""
    glaring = (1 + limited[name]) / 2
    for spot in (one for one in _surest_first(finding) if _limit_of(one) not in limited):
        if spot.exposure.low > glaring:
            fix = f" Set {_limit_of(spot)} to decide it."
            yield doubt("hidden-group", against=name, figure=_describe(spot), fix=fix)
        elif spot.exposure.ceiling < -glaring:
            yield doubt("reliably-wrong", against=name, groups=[spot.name])
    if "max_subgroup_exposure" not in limited:
        yield from _pinned_down(finding, glaring, name)
    if any(scenario.small_exposed for scenario in finding.scenarios):
        yield doubt("small-exposed", against=name)
    # A model can tell the value in a way that only an attacker with examples learns to read.
    added = added_on_train(finding.scenarios)
    if added and finding.exposure and added.low > max(limited[name], finding.exposure.high):
        yield doubt("added-beyond-exposure", against=name, figure=str(added))


def _pinned_down(finding: Finding, bar: float, against: LimitName | None = None) -> list[Doubt]:
    pinned = pinning(finding.scenarios, bar)
    return [
        doubt("pinned-down", against=against, records=one.case_1, right=one.case_1_right) for one in pinned
    ]


def _overall_limits(finding: Finding) -> tuple[LimitName, ...]:
    """Name the limits on the overall exposure. Where nothing was attacked, it stands for every group's."""
    return ("max_exposure",) if _first_attacked(finding) else ("max_exposure", *_BY_GROUP)


def _first_attacked(finding: Finding) -> Scenario | None:
    """Find the first scenario in which an attack that counts as exposure has anything to go on."""

    def is_attacked(one: Scenario) -> bool:
        counted = [*one.attacks_left_out, *(own.attack for own in one.attacks if own.role == "exposure")]
        return one.is_used or OWN_ANSWER in counted

    return next(filter(is_attacked, finding.scenarios), None)


def _surest_first(finding: Finding) -> list[HotSpot]:
    return sorted(spots(finding.scenarios), key=lambda spot: -spot.exposure.low)


def _limit_of(spot: HotSpot) -> ColumnLimit:
    return "max_value_advantage" if spot.kind == "value" else "max_subgroup_exposure"


def _describe(spot: HotSpot) -> str:
    """Describe a hot spot in a clause, such as "exposure where sex = Female is 0.61 (0.58 to 0.64)"."""
    if spot.kind == "value":
        return f"the advantage on the value {listing([spot.name])} is {spot.exposure}"
    return f"exposure where {spot.name} is {spot.exposure}"


def _source(figure: Strongest) -> str:
    without = f", without {listing(figure.unknown)}" if figure.unknown else ""
    return f"{figure.attack}{without}{'' if figure.exact else ', sampled'}"
