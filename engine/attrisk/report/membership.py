"""Say what a membership test found and what to do about it, and plot its ROC curves."""

from collections.abc import Iterator
from typing import Any

from markupsafe import Markup

from attrisk.analyses.attribute.advice import (
    ADD_HOLDOUT,
    AUDIT_AGAIN,
    FEED_RIGHTLY,
    more_records,
    regularisation_advice,
    renew_by,
)
from attrisk.analyses.membership.evidence import FALSE_POSITIVES
from attrisk.core.text import quoted, uncapitalised
from attrisk.formats.summary import Check, Membership, MembershipGroup, StoredInModel, Summary
from attrisk.models.adapter import FEW_RECORDS
from attrisk.policy.verdicts import checks_of
from attrisk.report import html
from attrisk.report.plain_words import Meaning

_MOST_GROUPS = 12
_LINES = ("-", "--", "-.", (0, (3, 1, 1, 1, 1, 1)))  # so that the curves differ without colour too


def membership_meaning(membership: Membership) -> Meaning:
    """Say what the verdict means, without statistics."""
    if (tpr := membership.tpr) is None:
        return Meaning(
            "Not assessed.",
            "Nothing shows whether its training data's people can be told. This is no all-clear.",
        )
    found = (
        f"An attacker who holds people's records picks out {tpr.value:.1%} of those that the model was "
        "trained on, while wrongly naming 1% of the others."
    )
    match membership.verdict:
        case "identifiable":
            return Meaning("It shows who was in its training data.", found)
        case "none-detected":
            lead = "No leak found, but there are doubts." if membership.doubts else "No leak found."
            return Meaning(lead, f"{found} Chance alone gives 1%.")
        case "not-assessed":
            return Meaning(
                "Not assessed.", f"{found} The strong attacks did not run, so this is no all-clear."
            )
        case "inconclusive":
            return Meaning("Not clear yet.", f"{found} That neither shows a leak nor rules one out.")


def membership_actions(membership: Membership, summary: Summary) -> list[str]:
    """List what to do, the surest step first. The advice follows the gate."""
    check = next(iter(checks_of(membership, summary)), None)
    if check and check.outcome == "accepted" and check.acceptance:
        return [renew_by(check.acceptance.until)]
    if check.outcome == "met" if check else membership.verdict == "none-detected" and not membership.doubts:
        return [f"Nothing now. {AUDIT_AGAIN}"]
    return list(_steps(membership, check, summary))


def _steps(membership: Membership, check: Check | None, summary: Summary) -> Iterator[str]:
    retrain = f"Retrain it {regularisation_advice(membership.model, membership.members, summary)}"
    if membership.tpr is None:
        yield ADD_HOLDOUT
    elif check.outcome == "breached" if check else membership.verdict == "identifiable":
        yield retrain
    elif any(feed.doubts for feed in summary.feeds if feed.model == membership.model):
        yield FEED_RIGHTLY
    elif membership.doubts:
        yield from membership.doubts
    elif check and check.at_most <= FALSE_POSITIVES:
        yield "Raise `max_membership`. 0.05 suits most models."
    else:
        more = check and check.more_records
        yield more_records(more) if more else "Audit with a larger holdout, which narrows the interval."
        yield f"Or {uncapitalised(retrain)}"


def most_found(membership: Membership) -> list[MembershipGroup]:
    """Pick the groups to show, by lower bound, so that no small one leads by chance."""
    return sorted(membership.groups, key=lambda one: -one.tpr.low if one.tpr else 1)[:_MOST_GROUPS]


def roc_plot(membership: Membership) -> Markup:
    """Plot each attack's ROC curve on log scales, where the few surest guesses can be seen."""
    if membership.baseline is None:
        return Markup()
    least = min(max(1 / membership.non_members, 1e-4), 0.005)
    with html.figure(4.7, 3.9) as figure:
        axes: Any = figure.subplots()
        styles: list[dict[str, Any]] = [
            {"linestyle": _LINES[at % len(_LINES)]} for at in range(len(membership.attacks))
        ]
        for result, style in zip(
            (*membership.attacks, membership.baseline), (*styles, {"color": html.MUTED}), strict=True
        ):
            # Steps, since no threshold reaches a point between two of these.
            rates, found = zip(*((max(x, least / 2), max(y, least / 2)) for x, y in result.roc), strict=True)
            axes.step(rates, found, where="post", label=result.attack, linewidth=1.4, **style)
        axes.plot([least, 1], [least, 1], color=html.MUTED, linewidth=0.8, linestyle=":")
        axes.axvline(FALSE_POSITIVES, color=html.MUTED, linewidth=0.6)
        axes.set(xscale="log", yscale="log", xlim=(least, 1), ylim=(least, 1.1))
        axes.set(xlabel="non-members wrongly named", ylabel="members found")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
            axis.set_minor_formatter("")
        axes.grid()
        html.legend(figure)
        return html.svg(figure, "Each membership attack's ROC curve")


def stored_sentence(stored: StoredInModel) -> str:
    """Say what a model's file gives away by itself."""
    holder = f"The {stored.part} in {quoted([stored.model])}"
    if stored.kind == "records":
        return (
            f"{holder} stores {stored.count:,} training records. Whoever gets the file can read them, with "
            "no attack."
        )
    return (
        f"{holder} has {stored.count:,} {'leaf' if stored.count == 1 else 'leaves'} of fewer than "
        f"{FEW_RECORDS} training records. Whoever gets the file can read a description of those few people, "
        "with no attack."
    )
