"""Hold findings against the policy's limits. A limit is met only by evidence, never by the lack of it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import TypeAlias

from attrisk.analyses.attribute import evidence as verdicts
from attrisk.analyses.membership.evidence import check_membership
from attrisk.core import limits
from attrisk.core.errors import listing
from attrisk.formats.summary import (
    Acceptance,
    Check,
    Feed,
    Finding,
    HotSpot,
    Membership,
    Outcome,
    PolicyResult,
    Scenario,
    Strongest,
)
from attrisk.models.task import TASK_ADVICE
from attrisk.spec.policy import ColumnLimit, Limits, PolicySpec


@dataclass(frozen=True)
class _LimitedFigure:
    """A number that a limit applies to."""

    clause: str
    measured: Strongest
    must_be_bounded: bool = True
    """False for a group that the user did not name: it can breach the limit, but need not meet it."""
    is_two_sided: bool = True
    """Whether a figure far below 0 leaks too, as a guess that is reliably wrong does."""

    @property
    def bound(self) -> float:
        return self.measured.abs_bound if self.is_two_sided else self.measured.high

    def growth_to_decide(self, limit: float) -> float:
        """Estimate how many times the records would bring the interval to one side of a limit."""
        value = self.measured.value
        if value >= limit:
            return ((value - self.measured.low) / (value - limit)) ** 2 if value > limit else math.inf
        lowest = min(value, 0)
        below = (lowest - self.measured.floor) / (limit + lowest) if lowest > -limit else math.inf
        return max((self.measured.high - value) / (limit - value), below if self.is_two_sided else 0) ** 2


@dataclass(frozen=True)
class _Breach:
    """A sentence on why a limit is breached, whatever its size."""

    reason: str


_Gap = str
"""A sentence on why a limit cannot be met, whatever the figures."""
_Found: TypeAlias = Iterator[_LimitedFigure | _Breach | _Gap]
NO_SUBGROUPS = "The spec lists no subgroups."
WORST_FIRST: tuple[Outcome, ...] = ("breached", "undecided", "accepted", "met")


def judge(
    findings: Sequence[Finding],
    policy: PolicySpec,
    feeds: Sequence[Feed] = (),
    own_limits: Mapping[str, Limits | None] | None = None,
    today: date | None = None,
    membership: Sequence[Membership] = (),
) -> PolicyResult | None:
    """Hold each limit against each finding and each model's `membership`; None when no limit is set.

    `own_limits` are those of single sensitive columns, and `today` decides which accepted risks have lapsed.
    """
    misfed, day = {feed.model: _misfed(feed) for feed in feeds}, today or datetime.now(UTC).date()
    checks = []
    for finding in findings:
        own = policy.with_limits((own_limits or {}).get(finding.sensitive))
        checks += [
            _with_acceptance(_check(finding, name, own, misfed.get(finding.model, ())), own, day)
            for name in own.limits
        ]
    if (limit := policy.max_membership) is not None:
        checks += [
            _with_acceptance(check_membership(one, limit, misfed.get(one.model, ())), policy, day)
            for one in membership
        ]
    return PolicyResult(outcome=worst_outcome(checks), checks=tuple(checks)) if checks else None


def worst_outcome(checks: Sequence[Check]) -> Outcome:
    """Pick the outcome that decides whether something may ship."""
    return min((check.outcome for check in checks), key=WORST_FIRST.index)


def _with_acceptance(check: Check, policy: PolicySpec, today: date) -> Check:
    """Attach the latest exception that was signed for an unmet limit, and apply it unless it has lapsed."""
    signed = [risk for risk in policy.accepted if risk.covers(check.model, check.sensitive, check.limit)]
    if check.outcome == "met" or not signed:
        return check
    risk = max(signed, key=lambda one: one.until)
    acceptance = Acceptance(reason=risk.reason, by=risk.by, until=risk.until, instead_of=check.outcome)
    outcome = "accepted" if risk.holds_on(today) else check.outcome
    return check.model_copy(update={"outcome": outcome, "acceptance": acceptance})


def _misfed(feed: Feed) -> list[_Gap]:
    return [
        doubt
        if doubt.endswith(TASK_ADVICE)
        else f"The model may not be fed as it was trained. {doubt} `saved_answers` would settle it."
        for doubt in feed.doubts
    ]


def _check(finding: Finding, name: ColumnLimit, policy: PolicySpec, misfed: Sequence[_Gap]) -> Check:
    limit = policy.limits[name]
    found = [*misfed, *_every_attack(finding), *_APPLIES_TO[name](finding, policy)]
    figures = [one for one in found if isinstance(one, _LimitedFigure)]
    gaps = [one for one in found if isinstance(one, _Gap)]
    surest = max(figures, key=lambda one: one.measured.low, default=None)
    widest = max((one for one in figures if one.must_be_bounded), key=lambda one: one.bound, default=None)

    def check(outcome: Outcome, figure: _LimitedFigure | None, reason: str, more: int | None = None) -> Check:
        return Check(
            model=finding.model,
            sensitive=finding.sensitive,
            limit=name,
            at_most=limit,
            outcome=outcome,
            measured=figure.measured.bare() if figure else None,
            reason=reason[0].upper() + reason[1:],
            more_records=more,
        )

    if surest and surest.measured.low > limit:
        return check("breached", surest, f"{surest.clause}, above {limit:g}.")
    if breach := next((one for one in found if isinstance(one, _Breach)), None):
        return check("breached", None, breach.reason)
    if gaps or widest is None:
        return check(
            "undecided", widest, gaps[0] if gaps else "Nothing that it applies to could be measured."
        )
    if widest.bound <= limit:
        return check("met", widest, f"{widest.clause}, within {limit:g}.")
    growth = max(one.growth_to_decide(limit) for one in figures if one.must_be_bounded and one.bound > limit)
    is_wrong = widest.is_two_sided and widest.measured.ceiling < -limit
    more = (
        None
        if is_wrong or growth > verdicts.MOST_GROWTH
        else verdicts.more_records(finding.records["train"], growth)
    )
    if widest.measured.high > limit:
        return check(
            "undecided", widest, f"{widest.clause}, which may lie on either side of {limit:g}.", more
        )
    wrong = f"some guess may be reliably wrong (down to {widest.measured.floor:.2f}), which leaks too"
    return check("undecided", widest, f"{widest.clause}, but {wrong}.", more)


def _every_attack(finding: Finding) -> Iterator[_Gap]:
    if left_out := verdicts.attacks_left_out(finding.scenarios):
        yield left_out
    if finding.twins:
        yield verdicts.unvaried(finding.twins)
    yield from finding.gaps


def _exposure(finding: Finding, policy: PolicySpec) -> _Found:
    if finding.exposure:
        yield _LimitedFigure(f"exposure is {finding.exposure}", finding.exposure)
    # An overall figure can hide a few people who are fully exposed. It must not pass them unseen.
    glaring = (1 + policy.limits["max_exposure"]) / 2
    for spot in sorted(verdicts.spots(finding.scenarios), key=lambda spot: -spot.exposure.low):
        if (own := _limit_of(spot)) in policy.limits:
            continue
        if spot.exposure.low > glaring:
            yield f"{verdicts.describe(spot)}, which the overall figure hides. Set {own} to decide it."
        elif spot.exposure.ceiling < -glaring:
            yield verdicts.reliably_wrong([spot.name])
    if "max_subgroup_exposure" not in policy.limits:
        yield from verdicts.pinned_down(finding.scenarios, glaring)
    if any(scenario.small_exposed for scenario in finding.scenarios):
        yield verdicts.SMALL_EXPOSED
    # A model can tell the value in a way that only an attacker with examples learns to read.
    added = verdicts.added_on_train(finding.scenarios)
    if added and finding.exposure and added.low > max(policy.limits["max_exposure"], finding.exposure.high):
        yield f"An attacker who knows some people's values gains {added} from the model, beyond exposure."


def _memorisation(finding: Finding, policy: PolicySpec) -> _Found:
    if finding.memorisation:
        yield _LimitedFigure(f"memorisation is {finding.memorisation}", finding.memorisation)
    else:
        yield f"Memorisation was not measured: that takes a holdout of {limits.SMALLEST_GROUP}+ records."
    if finding.added:
        yield _LimitedFigure(f"added leakage is {finding.added}", finding.added, is_two_sided=False)
    for group in verdicts.memorised_groups(finding.scenarios):
        # A small group need not be shown to meet the limit, unless it is shown to be memorised.
        gap = group.memorisation
        is_suspect = gap.low > policy.margin and gap.value > policy.limits["max_memorisation"]
        yield _LimitedFigure(f"memorisation where {group.description} is {gap}", gap, is_suspect, False)
    if certainty := verdicts.certain_about(finding.scenarios):
        yield _Breach(verdicts.describe_certainty(certainty))
    if finding.is_used:
        yield from finding.holdout_doubts
    if finding.scenarios[0].added is None:
        yield verdicts.ADDED_NOT_MEASURED


def _subgroup_exposure(finding: Finding, policy: PolicySpec) -> _Found:
    if (full := _first_attacked(finding, policy)) is None:
        yield from _exposure(finding, policy.with_limits(Limits(max_exposure=policy.max_subgroup_exposure)))
        return
    for spot in verdicts.spots(finding.scenarios):
        if spot.kind != "value":
            yield _LimitedFigure(
                verdicts.describe(spot), spot.exposure, must_be_bounded=spot.kind == "subgroup"
            )
            if spot.exposure.ceiling < -policy.limits["max_subgroup_exposure"]:
                yield verdicts.reliably_wrong([spot.name])
    yield from verdicts.pinned_down(finding.scenarios, policy.limits["max_subgroup_exposure"])
    named = [group for group in full.groups if group.kind == "subgroup"]
    if full.small_groups:
        yield f"Some groups of {listing(full.small_groups)} have fewer than {limits.SMALLEST_GROUP} records."
    elif not named:
        yield NO_SUBGROUPS
    if undefined := [group.description for group in named if group.exposure is None]:
        yield f"Exposure is undefined where everybody has the same value: {listing(undefined)}."


def _value_advantage(finding: Finding, policy: PolicySpec) -> _Found:
    if _first_attacked(finding, policy) is None:
        yield from _exposure(finding, policy.with_limits(Limits(max_exposure=policy.max_value_advantage)))
        return
    yield from (
        _LimitedFigure(verdicts.describe(spot), spot.exposure)
        for spot in verdicts.spots(finding.scenarios)
        if spot.kind == "value"
    )
    if finding.scenarios[0].small_values:
        yield f"Some value has fewer than {limits.SMALLEST_GROUP} records; `merge` can join it to another."


def _first_attacked(finding: Finding, policy: PolicySpec) -> Scenario | None:
    """Find the first scenario in which an attack has anything to go on. Without one, no group is exposed."""
    return next((one for one in finding.scenarios if one.is_used or policy.count_observed), None)


def _limit_of(spot: HotSpot) -> ColumnLimit:
    return "max_value_advantage" if spot.kind == "value" else "max_subgroup_exposure"


_APPLIES_TO: dict[ColumnLimit, Callable[[Finding, PolicySpec], _Found]] = {
    "max_exposure": _exposure,
    "max_memorisation": _memorisation,
    "max_subgroup_exposure": _subgroup_exposure,
    "max_value_advantage": _value_advantage,
}
