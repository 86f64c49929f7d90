"""Hold findings against the policy's limits. A limit is met only by evidence, never by the lack of it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from attrisk import limits
from attrisk.errors import listing
from attrisk.formats.summary import Check, Feed, Finding, HotSpot, Outcome, PolicyResult, Strongest
from attrisk.scoring import verdicts
from attrisk.spec.sections import LimitName, PolicySpec


@dataclass(frozen=True)
class _LimitedFigure:
    """A number that a limit applies to."""

    clause: str
    measured: Strongest
    must_be_bounded: bool = True
    """False for a group that the user did not name: it can breach the limit, but need not meet it."""


_Gap = str
"""A sentence on why a limit cannot be met, whatever the figures."""


def judge(findings: Sequence[Finding], policy: PolicySpec, feeds: Sequence[Feed] = ()) -> PolicyResult | None:
    """Hold each limit against each finding; None when no limit is set."""
    if not policy.limits:
        return None
    doubts = {feed.model: feed.doubts for feed in feeds}
    checks = tuple(
        _check(finding, name, policy, doubts.get(finding.model, ()))
        for finding in findings
        for name in policy.limits
    )
    outcomes = {check.outcome for check in checks}
    outcome: Outcome = "breached" if "breached" in outcomes else "met" if outcomes == {"met"} else "undecided"
    return PolicyResult(outcome=outcome, checks=checks)


def _check(finding: Finding, name: LimitName, policy: PolicySpec, doubts: Sequence[str]) -> Check:
    limit = policy.limits[name]
    misfed = [
        f"The model may not be fed as it was trained. {doubt} `saved_answers` would settle it."
        for doubt in doubts
    ]
    found = [*misfed, *_every_attack(finding), *_APPLIES_TO[name](finding, policy)]
    figures = [one for one in found if isinstance(one, _LimitedFigure)]
    gaps = [one for one in found if isinstance(one, _Gap)]
    surest = max(figures, key=lambda one: one.measured.low, default=None)
    widest = max(
        (one for one in figures if one.must_be_bounded), key=lambda one: one.measured.abs_bound, default=None
    )

    def check(outcome: Outcome, figure: _LimitedFigure | None, reason: str) -> Check:
        return Check(
            model=finding.model,
            sensitive=finding.sensitive,
            limit=name,
            at_most=limit,
            outcome=outcome,
            measured=figure.measured.bare() if figure else None,
            reason=reason[0].upper() + reason[1:],
        )

    if surest and surest.measured.low > limit:
        return check("breached", surest, f"{surest.clause}, above {limit:g}.")
    if gaps or widest is None:
        return check(
            "undecided", widest, gaps[0] if gaps else "Nothing that it applies to could be measured."
        )
    if widest.measured.high > limit:
        return check("undecided", widest, f"{widest.clause}, which may lie on either side of {limit:g}.")
    if widest.measured.abs_bound > limit:
        wrong = f"some guess may be reliably wrong (down to {widest.measured.floor:.2f}), which leaks too"
        return check("undecided", widest, f"{widest.clause}, but {wrong}.")
    return check("met", widest, f"{widest.clause}, within {limit:g}.")


def _every_attack(finding: Finding) -> Iterator[_Gap]:
    if not finding.is_input:
        yield "The model does not take this column, so the attacks that query it could not run."
    if left_out := verdicts.attacks_left_out(finding.scenarios):
        yield left_out
    if finding.twins:
        yield verdicts.unvaried(finding.twins)


def _exposure(finding: Finding, policy: PolicySpec) -> Iterator[_LimitedFigure | _Gap]:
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


def _memorisation(finding: Finding, policy: PolicySpec) -> Iterator[_LimitedFigure | _Gap]:
    if finding.memorisation:
        yield _LimitedFigure(f"memorisation is {finding.memorisation}", finding.memorisation)
    else:
        yield f"Memorisation was not measured: that takes a holdout of {limits.SMALLEST_GROUP}+ records."
    if finding.added:
        yield _LimitedFigure(f"added leakage is {finding.added}", finding.added)
    if finding.scenarios[0].added is None:
        yield verdicts.ADDED_NOT_MEASURED


def _subgroup_exposure(finding: Finding, policy: PolicySpec) -> Iterator[_LimitedFigure | _Gap]:
    for spot in verdicts.spots(finding.scenarios):
        if spot.kind != "value":
            yield _LimitedFigure(
                verdicts.describe(spot), spot.exposure, must_be_bounded=spot.kind == "subgroup"
            )
            if spot.exposure.ceiling < -policy.limits["max_subgroup_exposure"]:
                yield verdicts.reliably_wrong([spot.name])
    yield from verdicts.pinned_down(finding.scenarios, policy.limits["max_subgroup_exposure"])
    full = finding.scenarios[0]
    named = [group for group in full.groups if group.kind == "subgroup"]
    if full.small_groups:
        yield f"Some groups of {listing(full.small_groups)} have fewer than {limits.SMALLEST_GROUP} records."
    elif not named:
        yield "The spec lists no subgroups."
    if undefined := [group.description for group in named if group.exposure is None]:
        yield f"Exposure is undefined where everybody has the same value: {listing(undefined)}."


def _value_advantage(finding: Finding, policy: PolicySpec) -> Iterator[_LimitedFigure | _Gap]:
    yield from (
        _LimitedFigure(verdicts.describe(spot), spot.exposure)
        for spot in verdicts.spots(finding.scenarios)
        if spot.kind == "value"
    )
    if finding.scenarios[0].small_values:
        yield f"Some value has fewer than {limits.SMALLEST_GROUP} records; `merge` can join it to another."


def _limit_of(spot: HotSpot) -> LimitName:
    return "max_value_advantage" if spot.kind == "value" else "max_subgroup_exposure"


_APPLIES_TO: dict[LimitName, Callable[[Finding, PolicySpec], Iterator[_LimitedFigure | _Gap]]] = {
    "max_exposure": _exposure,
    "max_memorisation": _memorisation,
    "max_subgroup_exposure": _subgroup_exposure,
    "max_value_advantage": _value_advantage,
}
