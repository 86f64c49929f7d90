"""The evidence in a membership test: the shares of members found, and the doubts about its references."""

import functools
from collections.abc import Iterator, Sequence

from attrisk.analyses.analysis import stricter
from attrisk.analyses.membership.attacks import MEMBERSHIP_ATTACKS
from attrisk.analyses.membership.scoring import FALSE_POSITIVES
from attrisk.feed.target import Target
from attrisk.formats.summary import AnyVerdict, Check, Doubt, Membership, Remedy, Share
from attrisk.policy.doubts import doubt
from attrisk.policy.gate import Evidence, Explanation, Figure
from attrisk.policy.remedies import framed

TIMES_CHANCE = 2  # an attack must surely find this many times what chance, or the baseline, does
NONE_DETECTED = 0.05  # the highest upper bound that counts as no leak
FEWEST_REFERENCES = max(attack.references for attack in MEMBERSHIP_ATTACKS.values())
SHIFTED_AUC = 0.55


def membership_evidence(
    membership: Membership, doubts: Sequence[Doubt], limit: float | None, target: Target | None = None
) -> Evidence:
    """Gather the evidence in a test. `doubts` are those about its references and its holdout."""
    figures = list(_figures(membership))

    def mends(verdict: AnyVerdict, check: Check | None, checks: Sequence[Check]) -> Iterator[Remedy]:
        retrain = stricter(target, membership.members)
        yield framed(retrain, "Or") if check and check.more_records else retrain

    return Evidence(
        "membership",
        membership.model,
        "who was in its training data",
        figures,
        [*doubts, *_on_the_limit(membership, figures, limit)] if figures else [doubt("no-non-members")],
        {} if limit is None else {"max_membership": limit},
        records=membership.members,
        explain=functools.partial(_explain, membership),
        mends=mends,
    )


def _figures(membership: Membership) -> Iterator[Figure]:
    """Give the overall share, and then each group's, the surest first."""
    if (tpr := membership.tpr) is None:
        return

    def explained(found: Share) -> float:
        """Blame a holdout that differs for the baseline's finds, or for all unless there are far more."""
        if (baseline := membership.explained) is None:
            return 0
        return baseline - FALSE_POSITIVES if found.low > TIMES_CHANCE * baseline else found.low

    clause = f"At 1% false positives an attack finds {tpr} of the members"
    bar = TIMES_CHANCE * FALSE_POSITIVES
    yield Figure(
        "identifiable", "max_membership", clause, tpr, bar, NONE_DETECTED, _found(membership), explained(tpr)
    )
    groups = sorted(((one.tpr, one) for one in membership.groups if one.tpr), key=lambda pair: -pair[0].low)
    for place, (found, group) in enumerate(groups):
        clause, bar = f"Where {group.description}, an attack finds {found}", max(tpr.high, NONE_DETECTED)
        says = None if place else f"{clause}."
        yield Figure("identifiable", None, clause, found, bar, says=says, explained=explained(found))


def _on_the_limit(membership: Membership, figures: Sequence[Figure], limit: float | None) -> Iterator[Doubt]:
    if limit is None:
        return
    against = functools.partial(doubt, against="max_membership")
    if limit <= FALSE_POSITIVES:
        yield against("limit-at-chance", percent=100 * limit)
    # An overall figure can hide a few people who are nearly all found. It must not pass them unseen.
    for one in figures[1:]:
        if one.measured and one.sure > limit and one.measured.value > (1 + limit) / 2:
            yield against("hidden-group", figure=one.clause, fix="")
    tpr, baseline = membership.tpr, membership.baseline
    if membership.explained and baseline and tpr and tpr.value > limit:
        yield against("explained-by-holdout", found=str(tpr), baseline=str(baseline.tpr))


def reference_doubts(membership: Membership) -> Iterator[Doubt]:
    """Say if a model has too few references, or a holdout that is unlike its training split."""
    references, baseline = membership.references, membership.baseline
    if references and references.count < FEWEST_REFERENCES:
        yield doubt("few-references", references=FEWEST_REFERENCES)
    if baseline and (baseline.auc.low > SHIFTED_AUC or baseline.tpr.low > TIMES_CHANCE * FALSE_POSITIVES):
        yield doubt("splits-told-apart", auc=baseline.auc.value)


def _found(membership: Membership) -> str:
    return (
        f"At 1% false positives the best attack, {membership.attack}, finds {membership.tpr} of the members."
    )


def _explain(membership: Membership, verdict: AnyVerdict) -> Explanation:
    if (tpr := membership.tpr) is None:
        return Explanation(
            "Nothing shows whether its training data's people can be told. This is no all-clear."
        )
    found = (
        f"An attacker who holds people's records picks out {tpr.value:.1%} of those that the model was "
        "trained on, while wrongly naming 1% of the others."
    )
    first = [_found(membership)]
    if verdict == "identifiable":
        overall, *groups = _figures(membership)
        hidden = [f"{one.clause}." for one in groups if one.sure > one.bar >= overall.bar >= overall.sure]
        return Explanation(" ".join([found, *hidden[:1]]), first=first)
    if membership.explained and membership.baseline:
        first.append(
            f"With no model, an attacker finds {membership.baseline.tpr}, since the holdout differs."
        )
    endings = {
        "none-detected": "Chance alone gives 1%.",
        "not-assessed": "The strong attacks did not run, so this is no all-clear.",
    }
    return Explanation(
        f"{found} {endings.get(verdict, 'That neither shows a leak nor rules one out.')}", first=first
    )
