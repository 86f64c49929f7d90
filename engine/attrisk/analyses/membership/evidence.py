"""The evidence in a membership test: the shares of members found, and the doubts about them."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

from attrisk.analyses.analysis import stricter
from attrisk.analyses.membership.attacks.without_references import LOSS
from attrisk.analyses.membership.scoring import MOST
from attrisk.core.limits import FALSE_POSITIVES
from attrisk.feed.target import Target
from attrisk.formats.summary import AnyVerdict, Check, Doubt, MembersFound, Membership, Remedy, Share
from attrisk.policy.doubts import BY_DRIFT, doubt
from attrisk.policy.gate import Evidence, Explanation, Figure
from attrisk.policy.remedies import framed
from attrisk.spec.policy import LimitName

TIMES_CHANCE = 2  # an attack must surely find this many times what chance, or the baseline, does
NONE_DETECTED = 0.05  # the highest upper bound that counts as no leak
SHIFTED_AUC = 0.55


def membership_evidence(
    membership: Membership,
    doubts: Sequence[Doubt],
    limited: Mapping[LimitName, float],
    target: Target | None = None,
) -> Evidence:
    """Gather the evidence in a test. `doubts` are those about its references and its holdout."""
    figures = _all_figures(membership, limited.get("max_group_membership", math.inf))

    def mends(verdict: AnyVerdict, check: Check | None, checks: Sequence[Check]) -> Iterator[Remedy]:
        retrain = stricter(target, membership.members)
        yield framed(retrain, "Or") if any(one.more_records for one in checks) else retrain

    if not figures:
        doubts = [doubt("no-non-members"), *(one for one in doubts if one.code != "no-non-members")]
    return Evidence(
        "membership",
        membership.model,
        "who was in its training data",
        figures,
        [*doubts, *_on_the_limits(membership, limited)],
        limited,
        records=membership.members,
        explain=functools.partial(_explain, membership),
        mends=mends,
    )


def _all_figures(membership: Membership, in_group: float = math.inf) -> list[Figure]:
    """Give those that decide, and then the model's own against its holdout, which can only convict it."""
    deciding = list(share_figures(membership, "", in_group))
    own = (
        share_figures(membership.on_holdout, " against the holdout", in_group)
        if membership.on_holdout
        else ()
    )
    # A weaker figure of the same leak need not be told again.
    most = max((one.measured.high for one in deciding[:1] if one.measured), default=0)
    return deciding + [
        replace(one, clear=math.inf, must_be_bounded=False, says=one.says if one.sure > most else None)
        for one in own
    ]


def share_figures(found: MembersFound, against: str, in_group: float) -> Iterator[Figure]:
    """Give the overall share, and then each group's, the surest first. Everybody is a group too."""
    if (tpr := found.tpr) is None:
        return

    def explained(share: Share) -> float:
        """Blame a holdout that differs for the baseline's finds, or for all unless there are far more."""
        if (baseline := found.explained) is None:
            return 0
        return baseline - FALSE_POSITIVES if share.low > TIMES_CHANCE * baseline else share.low

    clause = f"At 1% false positives an attack{against} finds {tpr} of the members"
    bar, says = TIMES_CHANCE * FALSE_POSITIVES, _found(found, against)
    overall = Figure("identifiable", "max_membership", clause, tpr, bar, NONE_DETECTED, says, explained(tpr))
    yield overall
    groups = sorted(((one.tpr, one) for one in found.groups if one.tpr), key=lambda pair: -pair[0].low)
    for place, (share, group) in enumerate(groups):
        clause = f"Where {group.description}, an attack{against} finds {share}"
        yield Figure(
            "identifiable",
            "max_group_membership",
            clause,
            share,
            max(tpr.high, NONE_DETECTED),
            in_group,
            None if place else f"{clause}.",
            explained(share),
            goes_by_estimate=True,
        )
    if not groups and math.isfinite(in_group):
        yield replace(overall, limit="max_group_membership", clear=math.inf, says=None)


def _on_the_limits(membership: Membership, limited: Mapping[LimitName, float]) -> Iterator[Doubt]:
    for name, limit in limited.items():
        if limit <= FALSE_POSITIVES:
            yield doubt("limit-at-chance", against=name, percent=100 * limit)
    tpr, baseline, limit = membership.tpr, membership.baseline, limited.get("max_membership", 1)
    if membership.explained and baseline and tpr and tpr.value > limit:
        yield doubt(
            "explained-by-holdout", against="max_membership", found=str(tpr), baseline=str(baseline.tpr)
        )
    for name, own in product(limited, membership.on_holdout.attacks if membership.on_holdout else ()):
        # The other attacks may learn how a holdout differs.
        if own.attack == LOSS.name and tpr and own.tpr.low > max(limited[name], tpr.high) + BY_DRIFT:
            yield doubt("holdout-disagrees", against=name, figure=f"`{own.attack}` finds {own.tpr}")
    unmeasured = [one.description for one in membership.groups if not one.tpr]
    if unmeasured and membership.evidence == "references":
        yield doubt("groups-always-needed", groups=unmeasured)
    if membership.small_exposed and limited.get("max_group_membership", 0) <= MOST:
        yield doubt("small-group-found", columns=membership.small_exposed)
    elif membership.small_groups and limited:
        yield doubt("groups-too-small", names=membership.small_groups)
    if (most := membership.most_exposed) and most.low > limited.get("max_group_membership", 1):
        yield doubt("most-exposed", model=membership.model, share=most.low)


def holdout_doubts(membership: Membership) -> Iterator[Doubt]:
    """Say if a holdout is unlike the training split."""
    baseline = membership.baseline
    if baseline and (baseline.auc.low > SHIFTED_AUC or baseline.tpr.low > TIMES_CHANCE * FALSE_POSITIVES):
        yield doubt("splits-told-apart", auc=baseline.auc.value)


def _found(found: MembersFound, against: str = "") -> str:
    return (
        f"At 1% false positives the best attack{against}, {found.attack}, finds {found.tpr} of the members."
    )


def _explain(membership: Membership, verdict: AnyVerdict) -> Explanation:
    if (tpr := membership.tpr) is None:
        return Explanation(
            "Nothing shows whether its training data's people can be told. This is no all-clear."
        )
    own = membership.on_holdout
    far_more = (
        own.tpr if own and own.tpr and not own.explained and own.tpr.low > TIMES_CHANCE * tpr.high else None
    )
    found = (
        f"An attacker who holds people's records picks out {(far_more or tpr).value:.1%} of those that "
        "the model was trained on, while wrongly naming 1% of the others."
    )
    first, last = [_found(membership)], list(_how_measured(membership))
    if verdict == "identifiable":
        overall, *others = _all_figures(membership)
        hidden = [f"{one.clause}." for one in others if one.says and one.sure > max(one.bar, overall.bound)]
        if far_more and own:
            first, hidden = [_found(own, " against the holdout")], []
            last.append(
                f"Between them an attack finds only {tpr}, as happens when people have several records and "
                "`data.person` does not name them."
            )
        return Explanation(" ".join([found, *hidden[:1]]), first=first, last=last)
    if membership.explained and membership.baseline:
        first.append(
            f"With no model, an attacker finds {membership.baseline.tpr}, since the holdout differs."
        )
    endings = {
        "none-detected": "Chance alone gives 1%.",
        "not-assessed": "The strong attacks did not run, so this is no all-clear.",
    }
    return Explanation(
        f"{found} {endings.get(verdict, 'That neither shows a leak nor rules one out.')}",
        first=first,
        last=last,
    )


def _how_measured(membership: Membership) -> Iterator[str]:
    if membership.most_exposed:
        yield f"Of the most exposed hundredth of them, it finds at least {membership.most_exposed.low:.1%}."
    if membership.evidence == "references" and membership.references:
        yield (
            f"This was measured between {membership.references.count} reference models, so it is about the "
            "way the model was trained."
        )
