"""Say what stands in the way when no model meets the policy."""

from collections.abc import Iterator

from attrisk.formats.hardening import Confirmation
from attrisk.formats.summary import Check, Finding, Membership, Summary
from attrisk.report.advice import ways_without_a_model
from attrisk.report.decision import checks_of
from attrisk.report.hardening import score_text
from attrisk.report.text import quoted
from attrisk.scoring.membership_verdicts import FALSE_POSITIVES
from attrisk.workflows.harden.shortlist import Shortlist


def audit_obstacles(summary: Summary) -> list[str]:
    """Explain the limits that an audit leaves unmet, where no other model would mend them."""
    found: list[str] = []
    subjects: list[Finding | Membership] = [*summary.findings, *summary.membership]
    for about in subjects:
        for check in checks_of(about, summary):
            if check.outcome in ("breached", "undecided"):
                found += _obstacles(check, about if isinstance(about, Finding) else None)
    return list(dict.fromkeys(found))


def _obstacles(check: Check, finding: Finding | None) -> Iterator[str]:
    limit = f"`{check.limit}: {check.at_most:g}`" + (f" for {quoted([finding.sensitive])}" if finding else "")
    figure, is_undecided = check.measured, check.outcome == "undecided"
    if finding and (ways := ways_without_a_model(check, finding)):
        yield (
            f"{limit} lies below what the data gives away with no model: {ways[0]}. A model that uses the "
            "column can hardly do better. Raise the limit, or accept the risk in `policy.accepted`."
        )
    elif finding is None and check.at_most <= FALSE_POSITIVES:
        yield f"{limit} lies below what guessing achieves with no model, which is 1%. 0.05 suits most models."
    elif is_undecided and check.more_records and figure and figure.value < check.at_most:
        yield (
            f"There are too few records to show that {limit} is met. About {check.more_records:,} more, and "
            "a holdout grown in step, should decide it."
        )
    elif is_undecided and figure and figure.high - figure.value > check.at_most:
        yield (
            f"There are too few records to show that {limit} is met: the interval alone is wider than that. "
            "Add records, or raise the limit."
        )
    else:
        yield f"{limit} is {check.outcome}. {check.reason}"


def search_obstacles(found: Shortlist, last: Confirmation | None) -> Iterator[str]:
    """Explain where the search itself was held back."""
    search = found.search
    allowed = f"`harden.max_loss: {search.spec.max_loss}`"
    if last and last.is_too_costly:
        lost = f" by {score_text(last.after.loss.value)}" if last.after else ""
        yield f"On the holdout its score falls{lost}, which is more than {allowed} allows."
    if costly := [one for one in found.tried if one.prospect == "too-costly"]:
        yield f"{len(costly)} of the candidates lose more than {allowed} allows, and were not audited."
    for ladder in dict.fromkeys(one.ladder for one in search.candidates if not one.title):
        problems = [search.trials[one].problem for one in search.candidates if one.ladder == ladder]
        if all(problems):
            fix = "List such a model, with a `trainer`, under `harden.candidates`."
            yield f"The model could not be tried as {quoted([ladder])}. {problems[0]} {fix}"
    if search.is_cut_short:
        yield f"The search used its {search.spec.budget} audits before it had ended. Raise `harden.budget`."
    if not found.has_ladder:
        yield (
            "No ladder of stricter settings is known for this model. List your own under `harden.candidates`."
        )
