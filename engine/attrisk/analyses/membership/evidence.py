"""Decide whether a model's members are identifiable, and hold that against `max_membership`.

Attacks without good reference models miss most of a leak. So they may convict a model, and never clear one.
"""

import math
from collections.abc import Iterator, Sequence

from attrisk.analyses.attribute.evidence import MOST_GROWTH, more_records
from attrisk.analyses.membership.attacks import MEMBERSHIP_ATTACKS
from attrisk.core import limits
from attrisk.formats.summary import Check, Membership, MembershipGroup, MembershipVerdict, Outcome, Share
from attrisk.references.likeness import (
    MembershipEvidence,
    MembershipSetup,
    ReferenceMismatch,
    reference_mismatch,
)

FALSE_POSITIVES = 0.01
TIMES_CHANCE = 2  # an attack must surely find this many times what chance, or the baseline, does
NONE_DETECTED = 0.05  # the highest upper bound that counts as no leak
FEWEST_REFERENCES = max(attack.references for attack in MEMBERSHIP_ATTACKS.values())
FAR_ACCURACY = 0.05  # beyond what chance explains
SHIFTED_AUC = 0.55

NO_HOLDOUT = (
    f"Membership was not measured: that takes {limits.SMALLEST_GROUP} or more people in each of the "
    "training split and a holdout."
)


def with_verdict(measured: Membership, setup: MembershipSetup, evidence: MembershipEvidence) -> Membership:
    """Complete the figures with the verdict, its reasons, and what weakens it."""
    baseline = measured.baseline
    assert baseline is not None
    is_shifted = baseline.auc.low > 0.5 or baseline.tpr.low > FALSE_POSITIVES
    mismatch = reference_mismatch(evidence)
    weaknesses = tuple(_weaknesses(measured, setup, mismatch))
    doubted = measured.model_copy(
        update={
            "explained": max(baseline.tpr.high, FALSE_POSITIVES) if is_shifted else None,
            "doubts": (*weaknesses, *_other_doubts(measured, setup, mismatch)),
            "notes": tuple(_notes(measured, setup, evidence)),
        }
    )
    verdict, reasons = _ruling(doubted, is_weak=bool(weaknesses))
    return doubted.model_copy(update={"verdict": verdict, "reasons": (*reasons, *_exposed_groups(doubted))})


def _ruling(membership: Membership, *, is_weak: bool) -> tuple[MembershipVerdict, list[str]]:
    tpr = membership.tpr
    assert tpr is not None
    found = f"At 1% false positives the best attack, {membership.attack}, finds {tpr} of the members."
    if _surely_above(membership, tpr, TIMES_CHANCE * FALSE_POSITIVES):
        return "identifiable", [found]
    reasons = [found, *_explained(membership)]
    if membership.references is None:
        return "not-assessed", reasons
    if tpr.high > NONE_DETECTED:
        return "inconclusive", [
            *reasons,
            f"That neither shows a leak nor rules out one of {NONE_DETECTED:.0%}.",
        ]
    return "inconclusive" if is_weak else "none-detected", reasons


def _surely_above(membership: Membership, tpr: Share, limit: float) -> bool:
    """Tell whether an attack surely finds more than a limit, beyond what the baseline explains."""
    if (explained := membership.explained) is None:
        return tpr.low > limit
    return tpr.low > max(TIMES_CHANCE * explained, limit + explained - FALSE_POSITIVES)


def _explained(membership: Membership) -> Iterator[str]:
    if membership.explained and membership.baseline:
        yield f"With no model, an attacker finds {membership.baseline.tpr}, since the holdout differs."


def _groups_above(membership: Membership, above: float) -> list[MembershipGroup]:
    """List the groups in which an attack surely finds more than a share, the surest first."""
    found = [
        (one.tpr.low, one)
        for one in membership.groups
        if one.tpr and _surely_above(membership, one.tpr, above)
    ]
    return [group for _, group in sorted(found, key=lambda pair: -pair[0])]


def _exposed_groups(membership: Membership) -> Iterator[str]:
    assert membership.tpr is not None
    for group in _groups_above(membership, max(membership.tpr.high, NONE_DETECTED))[:1]:
        yield f"Where {group.description}, an attack finds {group.tpr}."


def _weaknesses(membership: Membership, setup: MembershipSetup, mismatch: ReferenceMismatch) -> Iterator[str]:
    """Say why the attacks are known to miss part of a leak."""
    if membership.references is None:
        yield f"{_why_no_references(setup)} Attacks without reference models miss most of a leak."
    elif membership.references.count < FEWEST_REFERENCES:
        yield (
            f"The strongest attack needs {FEWEST_REFERENCES} reference models. Raise `membership.references`."
        )
    elif mismatch.knows_holdout:
        yield (
            "The model treats the holdout as if it had been trained on it, which would hide its members. "
            "The holdout must be of people whom the final model never saw."
        )
    elif mismatch.are_looser or _far_accuracy(membership, "train") < 0:
        yield (
            "The reference models fit their own records less closely than the model fits its training "
            "split. A `trainer` must repeat the model's training, on the records that it is given."
        )
    if setup.full_sample_size:
        yield (
            f"The test took a sample of {100 * setup.shares['train']:.3g}% of the training split. "
            "Reference models that learn from a sample miss much of a leak, so the true figure may be "
            f"higher. `membership.sample: {setup.full_sample_size}` takes all."
        )


def _other_doubts(
    membership: Membership, setup: MembershipSetup, mismatch: ReferenceMismatch
) -> Iterator[str]:
    """Say why the figure may be wrong, in either direction."""
    if mismatch.lacks_members:
        yield (
            "The model fits the training split far less closely than the reference models fit their "
            "records. Check that `data.train` is what it was trained on, and that any `trainer` repeats "
            "its training."
        )
    elif (
        far := [split for split in membership.accuracy if _far_accuracy(membership, split)]
    ) and not mismatch.knows_holdout:
        yield (
            f"{_accuracies(membership, far[0])}, so they may be trained otherwise. A `trainer` that repeats "
            "its training gives closer copies."
        )
    yield from setup.overlaps
    baseline = membership.baseline
    if baseline and (baseline.auc.low > SHIFTED_AUC or baseline.tpr.low > TIMES_CHANCE * FALSE_POSITIVES):
        yield (
            f"The holdout can be told from the training split with no model (AUC {baseline.auc.value:.2f}), "
            "so membership may be overstated or understated. Hold out a random part of the people, and "
            "retrain."
        )


def _why_no_references(setup: MembershipSetup) -> str:
    if setup.no_trainer:
        return f"The model cannot be refitted, since {setup.no_trainer}. Give it a `trainer`."
    if setup.failure:
        return f"No pair of reference models could be fitted. {setup.failure} Give the model a `trainer`."
    return "`membership.references` is 0."


def _far_accuracy(membership: Membership, split: str) -> float:
    """Give the references' accuracy on a split minus the model's, if they are far apart, and else 0."""
    if membership.references is None:
        return 0
    people = membership.members if split == "train" else membership.non_members
    gap = membership.references.accuracy[split] - membership.accuracy[split]
    return gap if abs(gap) > FAR_ACCURACY + 1 / math.sqrt(people) else 0


def _accuracies(membership: Membership, split: str) -> str:
    assert membership.references is not None
    own, theirs = membership.accuracy[split], membership.references.accuracy[split]
    records = "training records" if split == "train" else "holdout"
    right = "right" if membership.tolerance is None else f"right to within {membership.tolerance:.3g}"
    return f"On the {records} the model is {own:.0%} {right} and the reference models {theirs:.0%}"


def _notes(membership: Membership, setup: MembershipSetup, evidence: MembershipEvidence) -> Iterator[str]:
    if (share := setup.shares["holdout"]) < 1:
        yield f"The test took a sample of {100 * share:.3g}% of the holdout."
    if evidence.is_matched:
        yield (
            "The holdout has another mix of labels than the training split. It was thinned to match, which "
            f"leaves {membership.non_members:,} people."
        )
    if setup.reads_margins:
        yield "The model has no probabilities, so its `decision_function` was attacked."
    if membership.references and setup.failure:
        yield f"Some reference models were left out. {setup.failure}"


def check_membership(membership: Membership, limit: float, misfed: Sequence[str]) -> Check:
    """Hold a model's membership against the limit. `misfed` has the doubts about its feed."""
    tpr = membership.tpr

    def check(outcome: Outcome, reason: str, more: int | None = None) -> Check:
        return Check(
            model=membership.model,
            sensitive=None,
            limit="max_membership",
            at_most=limit,
            outcome=outcome,
            measured=tpr and tpr.bare(),
            reason=reason,
            more_records=more,
        )

    if tpr is None:
        return check("undecided", membership.reasons[0])
    found, most = f"At 1% false positives an attack finds {tpr} of the members", f"{100 * limit:g}%"
    if _surely_above(membership, tpr, limit):
        return check("breached", f"{found}, above {most}.")
    if gaps := [*misfed, *membership.doubts]:
        return check("undecided", gaps[0])
    if limit <= FALSE_POSITIVES:
        return check("undecided", f"Chance alone finds 1% of the members, so no model can meet {most}.")
    # An overall figure can hide a few people who are nearly all found. It must not pass them unseen.
    if glaring := [
        one for one in _groups_above(membership, limit) if one.tpr and one.tpr.value > (1 + limit) / 2
    ]:
        return check(
            "undecided",
            f"Where {glaring[0].description}, an attack finds {glaring[0].tpr}, which the overall figure "
            "hides.",
        )
    if tpr.high <= limit:
        return check("met", f"{found}, within {most}.")
    margin = tpr.high - tpr.value if tpr.value < limit else tpr.value - tpr.low
    growth = (margin / abs(limit - tpr.value)) ** 2 if tpr.value != limit else math.inf
    more = more_records(membership.members, growth) if 1 < growth <= MOST_GROWTH else None
    return check("undecided", f"{found}, which may lie on either side of {most}.", more)
